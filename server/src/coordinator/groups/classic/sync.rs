//! SyncGroup: the leader sends every member's assignment, and each member receives its own.

use bytes::Bytes;
use futures::channel::oneshot::Sender;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Classic, Phase};
use crate::coordinator::groups::{STATE_MAX_BYTES, Step, text};

pub(in crate::coordinator::groups) fn sync_error(code: Code) -> SyncGroupResponse {
    SyncGroupResponse::default().with_error_code(code.code())
}

impl Classic {
    pub(in crate::coordinator::groups) fn sync(
        &mut self,
        step: &mut Step<'_>,
        request: &SyncGroupRequest,
        reply: Sender<SyncGroupResponse>,
    ) {
        if let Err(code) = self.admit_sync(step, request) {
            return drop(reply.send(sync_error(code)));
        }
        let member = self.members.get_mut(&*request.member_id).expect("it was admitted");
        member.fail_requests(Code::RebalanceInProgress);
        (member.syncing, member.sync_by) = (Some(reply), None);
        if self.phase == Phase::Syncing && *request.member_id == *self.leader {
            self.assign(step, request);
        }
        if self.phase == Phase::Stable {
            self.send_assignments(step);
        }
    }

    fn admit_sync(&mut self, step: &Step<'_>, request: &SyncGroupRequest) -> Result<(), Code> {
        let sender = (&*request.member_id, request.group_instance_id.as_deref());
        self.validate_member(step.now.monotonic, sender, request.generation_id)?;
        let differs = |sent: &Option<StrBytes>, own| sent.as_deref().is_some_and(|it| it != own);
        let bytes: usize =
            request.assignments.iter().map(|assigned| assigned.assignment.len()).sum();
        // Just after a downgrade, a member may name the protocol that the `consumer` group gave it.
        let is_joining = matches!(self.phase, Phase::Joining { .. });
        if differs(&request.protocol_type, &*self.protocol_type)
            || (differs(&request.protocol_name, &*self.protocol) && !is_joining)
        {
            Err(Code::InconsistentGroupProtocol)
        } else if is_joining {
            Err(Code::RebalanceInProgress)
        } else if bytes > STATE_MAX_BYTES {
            Err(Code::MessageTooLarge)
        } else {
            Ok(())
        }
    }

    /// A member that the leader leaves out gets nothing.
    fn assign(&mut self, step: &mut Step<'_>, request: &SyncGroupRequest) {
        self.members.values_mut().for_each(|member| member.assignment = Bytes::new());
        for assigned in &request.assignments {
            if let Some(member) = self.members.get_mut(&*assigned.member_id) {
                member.assignment = Bytes::copy_from_slice(&assigned.assignment);
            }
        }
        self.phase = Phase::Stable;
        self.store(step);
    }

    fn send_assignments(&mut self, step: &Step<'_>) {
        for member in self.members.values_mut() {
            let Some(reply) = member.syncing.take() else { continue };
            member.renew_session(step.now.monotonic);
            let assigned = SyncGroupResponse::default()
                .with_protocol_type(Some(text(&self.protocol_type)))
                .with_protocol_name(Some(text(&self.protocol)))
                .with_assignment(member.assignment.clone());
            _ = reply.send(assigned);
        }
    }
}
