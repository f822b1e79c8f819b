//! The cases of the APIs that are about the cluster, or open to anybody.

use kafka_protocol::messages::*;

use super::Operation::{Alter, AlterConfigs, Describe, DescribeConfigs};
use super::ResourceType::Cluster;
use super::{CLUSTER, Case, Code, Need, case};
use crate::kafka::tests::log_dirs::place;
use crate::kafka::wire::{text, topic_name};

const WATCHER: &[Need] = &[(Describe, Cluster, CLUSTER)];
const OPERATOR: &[Need] = &[(Alter, Cluster, CLUSTER)];
const ANY: i8 = 1;

pub(super) fn create_acl(topic: &str) -> CreateAclsRequest {
    let acl = create_acls_request::AclCreation::default()
        .with_resource_type(2)
        .with_resource_name(text(topic))
        .with_resource_pattern_type(3)
        .with_principal(text("User:*"))
        .with_host(text("*"))
        .with_operation(3)
        .with_permission_type(3);
    CreateAclsRequest::default().with_creations(vec![acl])
}

pub(super) fn describe_acls() -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

pub(super) fn delete_acls(name: Option<&str>) -> DeleteAclsRequest {
    let filter = delete_acls_request::DeleteAclsFilter::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(name.map(text))
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    DeleteAclsRequest::default().with_filters(vec![filter])
}

pub(super) fn reassign(topic: &str) -> AlterPartitionReassignmentsRequest {
    use alter_partition_reassignments_request::*;
    let partition = ReassignablePartition::default().with_replicas(Some(vec![2.into(), 3.into()]));
    let topic =
        ReassignableTopic::default().with_name(topic_name(topic)).with_partitions(vec![partition]);
    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
}

pub(super) fn cases() -> Vec<Case> {
    [open(), security(), operation()].into_iter().flatten().collect()
}

fn open() -> Vec<Case> {
    let no_sasl = Code::IllegalSaslState;
    vec![
        case(&[], |_| ApiVersionsRequest::default(), |it| vec![it.error_code]),
        case(&[], |_| DescribeClusterRequest::default(), |it| vec![it.error_code]),
        case(&[], |_| SaslHandshakeRequest::default(), |it| vec![it.error_code]).or(no_sasl),
        case(&[], |_| SaslAuthenticateRequest::default(), |it| vec![it.error_code]).or(no_sasl),
    ]
}

fn security() -> Vec<Case> {
    let set_user = |_| {
        let new = alter_user_scram_credentials_request::ScramCredentialUpsertion::default()
            .with_name(text("user"))
            .with_mechanism(1)
            .with_iterations(4096)
            .with_salt(vec![1; 32].into())
            .with_salted_password(vec![2; 32].into());
        AlterUserScramCredentialsRequest::default().with_upsertions(vec![new])
    };
    let set_quota = |_| {
        use alter_client_quotas_request::*;
        let user = EntityData::default()
            .with_entity_type(text("user"))
            .with_entity_name(Some(text("user")));
        let rate = OpData::default().with_key(text("producer_byte_rate")).with_value(1e6);
        AlterClientQuotasRequest::default()
            .with_entries(vec![EntryData::default().with_entity(vec![user]).with_ops(vec![rate])])
    };
    vec![
        case(WATCHER, |_| describe_acls(), |it| vec![it.error_code]),
        case(OPERATOR, |_| create_acl("own"), |it| vec![it.results[0].error_code]),
        case(OPERATOR, |_| delete_acls(None), |it| vec![it.filter_results[0].error_code]),
        case(OPERATOR, set_user, |it| vec![it.results[0].error_code]),
        case(WATCHER, |_| DescribeUserScramCredentialsRequest::default(), |it| vec![it.error_code]),
        case(&[(AlterConfigs, Cluster, CLUSTER)], set_quota, |it| vec![it.entries[0].error_code]),
        case(
            &[(DescribeConfigs, Cluster, CLUSTER)],
            |_| DescribeClientQuotasRequest::default(),
            |it| vec![it.error_code],
        ),
    ]
}

fn operation() -> Vec<Case> {
    let elect = |_| {
        let topic = elect_leaders_request::TopicPartitions::default().with_topic(topic_name("own"));
        ElectLeadersRequest::default()
            .with_topic_partitions(Some(vec![topic.with_partitions(vec![0])]))
    };
    let elect_all = |_| ElectLeadersRequest::default().with_topic_partitions(None);
    // Before v3 a refusal is an empty list.
    let directories = |it: &DescribeLogDirsResponse| match it.error_code {
        0 if it.results.is_empty() => vec![Code::ClusterAuthorizationFailed.code()],
        code => vec![code],
    };
    let abort = |_| {
        use write_txn_markers_request::*;
        let topic = WritableTxnMarkerTopic::default().with_name(topic_name("own"));
        let marker =
            WritableTxnMarker::default().with_topics(vec![topic.with_partition_indexes(vec![0])]);
        WriteTxnMarkersRequest::default().with_markers(vec![marker])
    };
    let moves = |_| ListPartitionReassignmentsRequest::default().with_topics(None);
    let unregister = |_| UnregisterBrokerRequest::default().with_broker_id(3.into());
    vec![
        case(WATCHER, |_| DescribeLogDirsRequest::default().with_topics(None), directories),
        case(
            OPERATOR,
            |_| place("/nowhere", "own", 0),
            |it| vec![it.results[0].partitions[0].error_code],
        )
        .or(Code::LogDirNotFound),
        case(OPERATOR, abort, |it| vec![it.markers[0].topics[0].partitions[0].error_code]),
        case(WATCHER, |_| DescribeQuorumRequest::default(), |it| vec![it.error_code]),
        case(
            &[(DescribeConfigs, Cluster, CLUSTER)],
            |_| ListConfigResourcesRequest::default(),
            |it| vec![it.error_code],
        ),
        case(OPERATOR, elect, |it| {
            vec![it.replica_election_results[0].partition_result[0].error_code]
        })
        .or(Code::ElectionNotNeeded),
        case(OPERATOR, elect_all, |it| vec![it.error_code]).since(1),
        case(
            OPERATOR,
            |_| reassign("away"),
            |it| vec![it.error_code, it.responses[0].partitions[0].error_code],
        ),
        case(WATCHER, moves, |it| vec![it.error_code]),
        case(OPERATOR, unregister, |it| vec![it.error_code]),
        case(OPERATOR, |_| AddRaftVoterRequest::default(), |it| vec![it.error_code])
            .or(Code::InconsistentClusterId),
        case(OPERATOR, |_| RemoveRaftVoterRequest::default(), |it| vec![it.error_code])
            .or(Code::InconsistentClusterId),
    ]
}
