//! Disks that are rolled back, in ways that recovery cannot detect.
//!
//! The short replica is a danger only in an election from outside the ISR. So the other nodes
//! usually go down with it, and return later than any timer would wait.

use std::rc::Rc;

use futures::future::join_all;
use stave_protocol::{BrokerId, Offset};

use super::World;
use super::quorum::lose_controller;
use crate::metadata::Image;

/// Copies the unlucky node's disk while it runs, and later starts the node from that copy.
pub(super) async fn restore_disk(world: Rc<World>) -> bool {
    let node = &world.nodes[world.plan.unlucky_node];
    let (backup, directory) = (node.disk.borrow().copy(), node.directory.get());
    world.sleep_ms(0..1000).await;
    outage(&world, || {
        node.disk.borrow().restore(&backup);
        node.directory.set(directory);
        true
    })
    .await
}

/// Flips a bit in each block that the unlucky node's journals wrote last.
pub(super) async fn rot_last_groups(world: Rc<World>) -> bool {
    outage(&world, || {
        let disk = world.nodes[world.plan.unlucky_node].disk.borrow().clone();
        let mut happened = false;
        for name in disk.names().iter().filter(|name| name.ends_with(".journal")) {
            let blocks = (4096..disk.edit(name, |bytes| bytes.len())).step_by(4096);
            for at in blocks.filter(|&at| disk.is_recent(name, at)) {
                disk.edit(name, |bytes| bytes[at + world.draw(0..40) as usize] ^= 4);
                happened = true;
            }
        }
        happened
    })
    .await
}

/// Stops the unlucky node and some others, and does `harm` to its disk before it starts again.
async fn outage(world: &Rc<World>, harm: impl FnOnce() -> bool) -> bool {
    let (unlucky, is_total) = (world.plan.unlucky_node, world.one_in(2));
    let goes_down = |&node: &usize| node == unlucky || is_total || world.one_in(2);
    let nodes = Vec::from_iter((0..world.nodes.len()).filter(goes_down));
    nodes.iter().for_each(|&node| world.stop(node, node == unlucky || world.one_in(2)));
    let happened = harm();
    world.nodes[unlucky].rolled_back.set(true);
    let returns = nodes.iter().map(async |&node| {
        world.sleep_ms(0..if node == unlucky { 300 } else { 2000 }).await;
        world.start(node);
    });
    let failover = async { world.one_in(2) && lose_controller(world.clone()).await };
    futures::join!(join_all(returns), failover);
    happened
}

impl World {
    /// Whether a broker's logs may have silently lost records.
    pub(super) fn may_be_short(&self, broker: BrokerId) -> bool {
        self.nodes[broker.0 as usize].rolled_back.get()
    }

    /// Counts the times when electing this replica without comparing logs would have lost records.
    pub(super) fn count_short_candidates(&self, image: &Image) {
        let id = BrokerId(self.plan.unlucky_node as i32);
        let Some(broker) = self.broker(id).filter(|_| image.is_active(id)) else { return };
        for partition in self.partitions() {
            let Some((_, offline)) = image.partition(partition) else { continue };
            let end = broker.engine(partition).position(partition).map_or(Offset(0), |at| at.end);
            let is_passed_over = offline.state.leader.is_none()
                && offline.state.eligible.contains(&id)
                && end < self.ledger.borrow().end(partition);
            self.count("short eligible replicas passed over", is_passed_over.into());
        }
    }
}
