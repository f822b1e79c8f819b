//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DeleteGroupsRequest,
    DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, GroupId,
    ListGroupsRequest, ListGroupsResponse, consumer_group_describe_response,
    describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;

use super::{distinct, each, error_code, if_allowed};
use crate::coordinator::groups::Groups;
use crate::kafka::Fault;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{BOOL, STRING, Shape, array};
use crate::security::acl::{Operation, ResourceType};

pub(in crate::kafka) const LIST: Shape = &[array(&STRING).since(4), array(&STRING).since(5)];
pub(in crate::kafka) const DESCRIBE: Shape = &[array(&STRING), BOOL.since(3)];
pub(in crate::kafka) const DESCRIBE_CONSUMERS: Shape = &[array(&STRING), BOOL];
pub(in crate::kafka) const DELETE: Shape = &[array(&STRING)];

/// Before this version, DescribeGroups shows an unknown group as a dead one, with no error.
const NOT_FOUND_SINCE: i16 = 6;

/// Lists the groups that this broker coordinates. A client asks every broker.
pub(in crate::kafka) async fn list(
    call: &Call,
    request: ListGroupsRequest,
) -> Result<ListGroupsResponse, Fault> {
    let listed = call.session.shard.visit::<Groups, _>(|groups, _| groups.list()).await;
    let response = ListGroupsResponse::default().with_error_code(error_code(&listed));
    let (has_state, has_type) = (filter(&request.states_filter), filter(&request.types_filter));
    let sees_all = call.may_on_cluster(Operation::Describe);
    let groups = listed.into_iter().flatten().flatten();
    let groups = groups.filter(|group| sees_all || call.sees(ResourceType::Group, &group.group_id));
    let wanted =
        groups.filter(|group| has_state(&group.group_state) && has_type(&group.group_type));
    Ok(response.with_groups(wanted.collect()))
}

/// An empty filter lets everything pass, and case does not matter.
fn filter(names: &[StrBytes]) -> impl Fn(&str) -> bool {
    let names = BTreeSet::from_iter(names.iter().map(|name| name.trim().to_lowercase()));
    move |name| names.is_empty() || names.contains(&name.to_lowercase())
}

pub(in crate::kafka) async fn describe(
    call: &Call,
    request: DescribeGroupsRequest,
) -> Result<DescribeGroupsResponse, Fault> {
    let ask = async |id: GroupId| {
        let name = id.clone();
        let described = (call.session.shard)
            .step::<Groups, _>(&id, move |groups, _| groups.describe_classic(&name));
        let none = describe_groups_response::DescribedGroup::default();
        let mut group = match if_allowed(call, &id, described).await {
            Ok(Ok(group)) => group,
            Ok(Err(_)) if call.version < NOT_FOUND_SINCE => none.with_group_state("Dead".into()),
            Ok(Err(code)) => none
                .with_group_state("Dead".into())
                .with_error_code(code.code())
                .with_error_message(Some("there is no classic group with this id".into())),
            Err(code) => none.with_error_code(code.code()),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = call.operations(ResourceType::Group, &id);
        }
        group.with_group_id(id)
    };
    let groups = each(distinct(request.groups, GroupId::clone), ask).await;
    Ok(DescribeGroupsResponse::default().with_groups(groups))
}

/// On GROUP_ID_NOT_FOUND, clients go on to try DescribeGroups.
pub(in crate::kafka) async fn describe_consumers(
    call: &Call,
    request: ConsumerGroupDescribeRequest,
) -> Result<ConsumerGroupDescribeResponse, Fault> {
    let ask = async |id: GroupId| {
        let name = id.clone();
        let described = call.session.shard.step::<Groups, _>(&id, move |groups, context| {
            groups.describe_consumer(context.image, &name)
        });
        let described = if_allowed(call, &id, described).await.flatten().and_then(|mut group| {
            check_topics(call, &group)?;
            if request.include_authorized_operations {
                group.authorized_operations = call.operations(ResourceType::Group, &id);
            }
            Ok(group)
        });
        let group = described.unwrap_or_else(|code| {
            let message = "there is no consumer group with this id";
            consumer_group_describe_response::DescribedGroup::default()
                .with_error_code(code.code())
                .with_error_message((code == Code::GroupIdNotFound).then(|| message.into()))
        });
        group.with_group_id(id)
    };
    let groups = each(distinct(request.group_ids, GroupId::clone), ask).await;
    Ok(ConsumerGroupDescribeResponse::default().with_groups(groups))
}

/// A group is not shown at all if it would show a topic that the sender may not describe.
fn check_topics(
    call: &Call,
    group: &consumer_group_describe_response::DescribedGroup,
) -> Result<(), Code> {
    let topics = group.members.iter().flat_map(|member| {
        let shares = [&member.assignment, &member.target_assignment].into_iter();
        let assigned = shares.flat_map(|share| &share.topic_partitions).map(|one| &one.topic_name);
        assigned.chain(&member.subscribed_topic_names)
    });
    BTreeSet::from_iter(topics)
        .into_iter()
        .try_for_each(|name| call.check(ResourceType::Topic, name))
}

pub(in crate::kafka) async fn delete(
    call: &Call,
    request: DeleteGroupsRequest,
) -> Result<DeleteGroupsResponse, Fault> {
    let ask = async |id: GroupId| {
        let name = id.clone();
        let deleted = (call.session.shard)
            .change::<Groups, _>(&id, move |groups, context| groups.delete(context, &name));
        let code = error_code(&if_allowed(call, &id, deleted).await.flatten());
        DeletableGroupResult::default().with_error_code(code).with_group_id(id)
    };
    let results = each(distinct(request.groups_names, GroupId::clone), ask).await;
    Ok(DeleteGroupsResponse::default().with_results(results))
}
