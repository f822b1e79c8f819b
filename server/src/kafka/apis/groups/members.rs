//! What members send: JoinGroup, SyncGroup, Heartbeat, LeaveGroup and ConsumerGroupHeartbeat.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::Request;
use uuid::Uuid;

use super::{error_code, if_allowed};
use crate::coordinator::groups::{Caller, Groups};
use crate::kafka::Fault;
use crate::kafka::call::{Call, Work};
use crate::kafka::errors::ErrorCodes;
use crate::kafka::wire::shape::{BYTES, I32, STRING, Shape, UUID, array, structures};
use crate::kafka::wire::text;
use crate::security::acl::ResourceType;

pub(in crate::kafka) const JOIN: Shape = &[
    STRING,
    I32,
    I32.since(1),
    STRING,
    STRING.since(5),
    STRING,
    structures(&[STRING, BYTES]),
    STRING.since(8),
];

pub(in crate::kafka) const SYNC: Shape = &[
    STRING,
    I32,
    STRING,
    STRING.since(3),
    STRING.since(5),
    STRING.since(5),
    structures(&[STRING, BYTES]),
];

pub(in crate::kafka) const HEARTBEAT: Shape = &[STRING, I32, STRING, STRING.since(3)];

pub(in crate::kafka) const LEAVE: Shape =
    &[STRING, STRING.until(2), structures(&[STRING, STRING, STRING.since(5)]).since(3)];

pub(in crate::kafka) const CONSUMER_HEARTBEAT: Shape = &[
    STRING,
    STRING,
    I32,
    STRING,
    STRING,
    I32,
    array(&STRING),
    STRING.since(1),
    STRING,
    structures(&[UUID, array(&I32)]),
];

/// Serves a request that may wait for other members, and so must release the memory that their
/// requests need. The coordinator copies what it keeps, within its own limits.
fn for_member<R: Request<Response: ErrorCodes> + 'static>(
    mut call: Call,
    answer: impl AsyncFnOnce(&Call, Caller, R) -> R::Response + 'static,
) -> Work {
    Work::InTurn(Box::pin(async move {
        // Kafka's tools expect a host as Java prints one.
        let host = call.session.peer.map(|address| format!("/{address}")).unwrap_or_default();
        let caller = Caller::new(&call.client_id(), host, call.version, Uuid::new_v4());
        call.release_memory_with_frame();
        let request = call.decode()?;
        let response = answer(&call, caller, request).await;
        call.encode::<R>(response).map(Some)
    }))
}

pub(in crate::kafka) fn join(call: Call) -> Work {
    for_member(call, async |call, caller, request: JoinGroupRequest| {
        let (group, member) = (request.group_id.to_string(), text(&request.member_id));
        let joined = call.session.shard.park::<Groups, _>(&group, move |groups, context, reply| {
            groups.join(context, &caller, &request, reply);
        });
        if_allowed(call, &group, joined).await.unwrap_or_else(|code| {
            JoinGroupResponse::default()
                .with_error_code(retried(code).code())
                .with_protocol_name(Some(text("")))
                .with_member_id(member)
        })
    })
}

pub(in crate::kafka) fn sync(call: Call) -> Work {
    for_member(call, async |call, _, request: SyncGroupRequest| {
        let group = request.group_id.to_string();
        let synced = call.session.shard.park::<Groups, _>(&group, move |groups, context, reply| {
            groups.sync(context, &request, reply);
        });
        let failure = |code| SyncGroupResponse::default().with_error_code(retried(code).code());
        if_allowed(call, &group, synced).await.unwrap_or_else(failure)
    })
}

/// Some clients give up on COORDINATOR_LOAD_IN_PROGRESS during a rebalance.
fn retried(code: Code) -> Code {
    if code == Code::CoordinatorLoadInProgress { Code::CoordinatorNotAvailable } else { code }
}

pub(in crate::kafka) async fn heartbeat(
    call: &Call,
    request: HeartbeatRequest,
) -> Result<HeartbeatResponse, Fault> {
    let group = request.group_id.clone();
    let heard = (call.session.shard)
        .step::<Groups, _>(&group, move |groups, context| groups.heartbeat(context, &request));
    let code = match if_allowed(call, &group, heard).await.flatten() {
        // As in Kafka, the member keeps consuming. Its session restarts once its group is loaded.
        Err(Code::CoordinatorLoadInProgress) => 0,
        result => error_code(&result),
    };
    Ok(HeartbeatResponse::default().with_error_code(code))
}

pub(in crate::kafka) async fn leave(
    call: &Call,
    request: LeaveGroupRequest,
) -> Result<LeaveGroupResponse, Fault> {
    let LeaveGroupRequest { group_id, member_id, mut members, .. } = request;
    let is_batch = call.version >= 3;
    if !is_batch {
        members.push(MemberIdentity::default().with_member_id(member_id));
    }
    let name = group_id.clone();
    let left = call.session.shard.change::<Groups, _>(&group_id, move |groups, context| {
        let leavers = members.iter().map(|one| (&*one.member_id, one.group_instance_id.as_deref()));
        let results = groups.leave(context, &name, leavers);
        Vec::from_iter(members.into_iter().zip(results).map(|(member, result)| {
            MemberResponse::default()
                .with_member_id(member.member_id)
                .with_group_instance_id(member.group_instance_id)
                .with_error_code(error_code(&result))
        }))
    });
    let response = LeaveGroupResponse::default();
    Ok(match if_allowed(call, &group_id, left).await {
        Ok(members) if is_batch => response.with_members(members),
        Ok(members) => response.with_error_code(members[0].error_code),
        Err(code) => response.with_error_code(code.code()),
    })
}

pub(in crate::kafka) fn consumer_heartbeat(call: Call) -> Work {
    for_member(call, async |call, caller, request: ConsumerGroupHeartbeatRequest| {
        let failure = |code| ConsumerGroupHeartbeatResponse::default().with_error_code(code);
        let group = request.group_id.to_string();
        let admitted = call.check(ResourceType::Group, &group).and_then(|()| {
            let mut topics = request.subscribed_topic_names.iter().flatten();
            topics.try_for_each(|name| call.check(ResourceType::Topic, name))
        });
        if let Err(code) = admitted {
            return failure(code.code());
        }
        let caller =
            caller.with_subject(call.bound().map(|(subject, acls)| acls.generalize(subject)));
        let heard = call.session.shard.change::<Groups, _>(&group, move |groups, context| {
            groups.consumer_heartbeat(context, &caller, &request)
        });
        match heard.await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => failure(error.code).with_error_message(Some(error.message.into())),
            Err(code) => failure(code.code()),
        }
    })
}
