//! AddRaftVoter and RemoveRaftVoter (KIP-853).
//!
//! A node joins Raft as an observer before it can vote, so the quorum knows its address and its
//! directory id already. The request's listeners are ignored, and it may leave the directory id zero.

use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};
use stave_protocol::BrokerId;
use uuid::Uuid;

use super::{code_and_message, latest_image, timeout};
use crate::cluster::control::ApiError;
use crate::cluster::raft::VoterChange;
use crate::kafka::Fault;
use crate::kafka::access::denied;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{I16, I32, STRING, Shape, UUID, structures};

pub(crate) const ADD: Shape = &[STRING, I32, I32, UUID, structures(&[STRING, STRING, I16])];
pub(crate) const REMOVE: Shape = &[STRING, I32, UUID];

/// RemoveRaftVoter has no timeout field. This one is shorter than clients', so they get the error.
const REMOVE_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) async fn add(
    call: &Call,
    request: AddRaftVoterRequest,
) -> Result<AddRaftVoterResponse, Fault> {
    let change = voter_change(request.voter_id, request.voter_directory_id, true);
    let result = apply(call, request.cluster_id.as_deref(), change, timeout(request.timeout_ms));
    let (code, message) = code_and_message(&result.await);
    Ok(AddRaftVoterResponse::default().with_error_code(code).with_error_message(message))
}

pub(crate) async fn remove(
    call: &Call,
    request: RemoveRaftVoterRequest,
) -> Result<RemoveRaftVoterResponse, Fault> {
    let change = voter_change(request.voter_id, request.voter_directory_id, false);
    let result = apply(call, request.cluster_id.as_deref(), change, REMOVE_TIMEOUT);
    let (code, message) = code_and_message(&result.await);
    Ok(RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message))
}

fn voter_change(node: i32, directory: Uuid, votes: bool) -> VoterChange {
    let directory = (!directory.is_nil()).then_some(directory);
    VoterChange { node: BrokerId(node), directory, votes }
}

async fn apply(
    call: &Call,
    cluster_id: Option<&str>,
    change: VoterChange,
    timeout: Duration,
) -> Result<(), ApiError> {
    call.check_cluster().map_err(denied)?;
    let own_id = latest_image(call).cluster_id();
    if cluster_id.is_some_and(|id| id != own_id) {
        let message = format!("the request is for another cluster: this one is {own_id}");
        return Err(ApiError::new(Code::InconsistentClusterId, message));
    }
    if change.node.0 < 0 {
        return Err(ApiError::new(Code::InvalidRequest, "a voter's id cannot be negative"));
    }
    call.session.shard.control.change_voters(change, timeout).await
}
