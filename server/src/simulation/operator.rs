//! An operator who deletes records, changes topics' settings and holds elections, at any time.

use std::collections::BTreeMap;
use std::rc::Rc;

use stave_protocol::PartitionId;

use super::clients::{Client, Clients};
use super::executor::Process;
use super::{SimulatedEngine, World};
use crate::cluster::controller::{Admin, Answer, Election, Request, Resource};
use crate::config::dynamic::{Edit, Edits};

impl Client {
    /// Records are deleted only from the partition `trimmed`.
    pub(super) async fn operate(&mut self, clients: &Clients, trimmed: PartitionId) {
        while !clients.finishing.get() {
            self.world.sleep_ms(0..300).await;
            match self.world.draw(0..5) {
                0 => change_minimum(&self.world).await,
                1 => elect_preferred(&self.world).await,
                _ => self.delete_records(trimmed).await,
            }
        }
    }

    async fn delete_records(&mut self, partition: PartitionId) {
        let known_records =
            Vec::from_iter(self.world.ledger.borrow().known_records(partition).rev().take(20));
        let before = self
            .world
            .pick(&known_records)
            .map(|(offset, _)| offset)
            .filter(|_| !self.world.one_in(8));
        let delete = async move |world: Rc<World>, engine: SimulatedEngine| {
            let start = engine.delete_records(partition, before).await.ok()?;
            assert!(Some(start) >= before);
            world.observe_deletion(partition, start);
            Some(())
        };
        if self.call(delete).await.flatten().is_none() {
            self.back_off().await;
        }
    }
}

/// Never sets it to 1: a replica that is alone in an ISR may be the one that loses its disk.
async fn change_minimum(world: &Rc<World>) {
    let (topic, minimum) = (any_partition(world).0, world.draw(2..4).to_string());
    let is_changed = set(world, Resource::Topic(topic), "min.insync.replicas", &minimum).await;
    world.count("changes of min.insync.replicas", is_changed.into());
}

/// Changes the commit scheme of one topic, or the cluster's default, a few times.
pub(super) async fn switch_scheme(world: Rc<World>) -> bool {
    let resource = match world.one_in(2) {
        true => Resource::Topic(any_partition(&world).0),
        false => Resource::Broker(None),
    };
    let mut happened = false;
    for _ in 0..world.draw(1..5) {
        let scheme = world.pick(&["isr", "majority"]).unwrap();
        happened |= set(&world, resource.clone(), "commit.quorum", scheme).await;
        world.sleep_ms(0..if world.one_in(2) { 20 } else { 600 }).await;
    }
    happened
}

async fn set(world: &Rc<World>, resource: Resource, name: &str, value: &str) -> bool {
    let by_name = BTreeMap::from([(name.into(), Edit::Set(value.into()))]);
    let resources = vec![(resource, Edits { replace: false, by_name })];
    administer(world, Admin::AlterConfigs { resources, validate_only: false }).await
}

async fn elect_preferred(world: &Rc<World>) {
    let (topic, index) = any_partition(world);
    let change =
        Admin::ElectLeaders { election: Election::Preferred, topics: vec![(topic, vec![index])] };
    world.count("elections by an operator", administer(world, change).await.into());
}

fn any_partition(world: &World) -> (String, i32) {
    let id = world.pick(&world.partitions()).unwrap();
    (world.quorum.latest().topics[&id.topic].name.to_string(), id.index)
}

/// Says whether the change is known to have been made.
pub(super) async fn administer(world: &Rc<World>, change: Admin) -> bool {
    let answer =
        world.ask(Process::Outside, Request::Admin { request: world.uuid(), change }).await;
    matches!(answer, Answer::Administered { results, .. } if results.iter().all(Result::is_ok))
}
