//! When a live group changes its type, under `group.consumer.migration.policy` (KIP-848).
//!
//! The first `consumer` member upgrades a classic group, whose members stay on as classic members
//! of a `consumer` group. A group with only such members left is downgraded. Each change is one
//! batch, so a replay finds the group whole in one type or the other.
//!
//! A release of format 1 would replay a classic member as a `consumer` one, so nothing here happens
//! before format 2.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::classic::Classic;
use super::consumer::Consumer;
use super::membership::Membership;
use super::records::Key;
use super::{Caller, Step};
use crate::cluster::controller::ApiError;
use crate::config::MigrationPolicy;
use crate::metadata::Format;

/// Whether a classic member may join, or rejoin, a `consumer` group that has members.
pub(super) fn admits_classic_members(step: &Step<'_>) -> bool {
    step.image.format >= Format::V2 && step.settings.migration_policy != MigrationPolicy::Disabled
}

/// Upgrades a group that has members, for the member that joins with `request`. If that member is
/// refused, the classic group is not disturbed.
pub(super) fn upgrade(
    step: &mut Step<'_>,
    classic: &mut Classic,
    caller: &Caller,
    request: &ConsumerGroupHeartbeatRequest,
) -> Result<(Consumer, ConsumerGroupHeartbeatResponse), ApiError> {
    let upgraded = if !step.settings.migration_policy.allows_upgrade() {
        Err("group.consumer.migration.policy forbids it. Change that, or stop every member first")
    } else if step.image.format < Format::V2 {
        Err("the cluster is still in format 1. Finish upgrading its nodes first")
    } else {
        Consumer::upgraded(step, classic)
    };
    let mut group = upgraded.map_err(|why| {
        let message = format!("cannot upgrade this classic group to the consumer protocol: {why}");
        ApiError::new(Code::GroupIdNotFound, message)
    })?;
    let response = group.heartbeat(step, caller, request)?;
    for (id, reply) in classic.take_joins() {
        let joined = group.answer_waiting_join(step, &id);
        _ = reply.send(joined);
    }
    // The records so far are changes to a group that the log does not have yet.
    step.records.discard();
    step.records.erase(Key::Classic);
    group.store(&mut step.records);
    Ok((group, response))
}

impl Membership {
    /// Downgrades a `consumer` group that has only classic members, once they are ready for that.
    pub(super) fn downgrade_if_due(&mut self, step: &mut Step<'_>) {
        if let Self::Consumer(group) = self
            && step.settings.migration_policy.allows_downgrade()
            && let Some(generation) = group.generation(step)
        {
            group.erase(&mut step.records);
            *self = Self::Classic(Classic::downgraded(step, generation));
        }
    }
}
