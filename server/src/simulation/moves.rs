//! An operator who reassigns partitions during faults, and cancels reassignments.

use std::rc::Rc;

use stave_protocol::{BrokerId, PartitionId};

use super::World;
use super::operator::administer;
use crate::cluster::controller::{Admin, Move, Resource};
use crate::config::dynamic::{Edit, Edits};
use crate::metadata::Partition;

/// Reassigns one partition several times, often before the last reassignment has finished.
pub(super) async fn reassign(world: Rc<World>) -> bool {
    let id = world.pick(&world.partitions()).unwrap();
    let topic = world.quorum.latest().topics[&id.topic].name.to_string();
    if world.one_in(2) {
        throttle(&world, &topic).await;
    }
    let mut happened = false;
    for _ in 0..world.draw(1..6) {
        let mut brokers = Vec::from_iter((0..world.nodes.len() as i32).map(BrokerId));
        world.rng.borrow_mut().shuffle(&mut brokers);
        // A single replica would not outlive the unlucky node's disk.
        brokers.truncate(world.draw(2..4) as usize);
        let replicas = (!world.one_in(5)).then_some(brokers);
        let is_cancel = replicas.is_none();
        let topics = vec![(topic.clone(), vec![Move { partition: id.index, replicas }])];
        let change = Admin::Reassign { topics, allow_replication_factor_change: true };
        let accepted = administer(&world, change).await;
        world.count("reassignments cancelled", (accepted && is_cancel).into());
        happened |= accepted;
        world.sleep_ms(0..if world.one_in(2) { 30 } else { 800 }).await;
    }
    happened
}

/// The throttle is never lifted, so it also slows replicas that return from an outage.
async fn throttle(world: &Rc<World>, topic: &str) {
    let side = if world.one_in(2) { "leader" } else { "follower" };
    let set = |setting: &str, value: String| Edits {
        replace: false,
        by_name: [(format!("{side}.replication.throttled.{setting}"), Edit::Set(value))].into(),
    };
    let resources = vec![
        (Resource::Broker(None), set("rate", world.draw(100_000..400_000).to_string())),
        (Resource::Topic(topic.to_owned()), set("replicas", "*".to_owned())),
    ];
    let accepted = administer(world, Admin::AlterConfigs { resources, validate_only: false }).await;
    world.count("throttles set", accepted.into());
}

impl World {
    pub(super) fn observe_move(&self, old: &Partition, new: &Partition) {
        let gone =
            Vec::from_iter(old.state.replicas.iter().filter(|id| !new.state.replicas.contains(id)));
        assert!(gone.is_empty() || new.state.leader_epoch > old.state.leader_epoch);
        let gained = new.original().iter().any(|id| !old.original().contains(id));
        self.count("reassignments completed", gained.into());
        let lost_leader = old.state.leader.is_some_and(|leader| gone.contains(&&leader));
        self.count("replicas moved away", gone.len() as u64);
        self.count("leaders moved away", lost_leader.into());
    }

    /// Whether a partition is not moving, and no broker but its replicas has any of it.
    pub(super) fn is_at_rest(&self, id: PartitionId) -> bool {
        let image = self.quorum.latest();
        let (_, partition) = image.partition(id).unwrap();
        let prefix = format!("{id}-");
        let is_clear = |node: usize| {
            let names = self.nodes[node].disk.borrow().names();
            !names.iter().any(|name| name.contains(&prefix) && name.ends_with(".log"))
        };
        let is_replica = |node: usize| partition.state.replicas.contains(&BrokerId(node as i32));
        partition.reassignment.is_none()
            && (0..self.nodes.len()).all(|node| is_replica(node) || is_clear(node))
    }
}
