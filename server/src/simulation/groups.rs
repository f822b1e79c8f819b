//! Members of a classic group and of a KIP-848 group, which check that no committed offset is lost.
//!
//! A commit takes its value from a counter when a coordinator runs it, so the values in a log rise.
//! A coordinator must never return less than was acknowledged in its own or an earlier epoch.

use std::cell::Cell;
use std::rc::Rc;

use futures::channel::oneshot::{self, Sender};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::JoinGroupResponse;
use stave_protocol::LeaderEpoch;

use super::World;
use super::clients::Clients;
use crate::coordinator::Context;
use crate::coordinator::groups::tests::requests::{self, Consumer};
use crate::coordinator::groups::{Caller, Groups};

const MEMBERS: usize = 2;
const SESSION_MS: i32 = 800;
const REBALANCE_MS: i32 = 500;

pub(super) struct Group {
    world: Rc<World>,
    name: &'static str,
    topic: String,
    counter: Cell<i64>,
    /// The highest offset that a client has seen, and the coordinator epoch that first returned it.
    seen: Cell<(i64, LeaderEpoch)>,
}

pub(super) fn start(world: &Rc<World>, clients: &Rc<Clients>, topic: &str) -> [Rc<Group>; 2] {
    ["classic", "consumer"].map(|name| {
        let (counter, seen) = Default::default();
        let group =
            Rc::new(Group { world: world.clone(), name, topic: topic.into(), counter, seen });
        for number in 0..MEMBERS {
            let group = group.clone();
            clients.spawn(world, async move |clients: &Clients| match name {
                "classic" => group.be_classic_member(clients).await,
                _ => group.be_consumer(clients, number).await,
            });
        }
        group
    })
}

fn outcome(error_code: i16) -> Result<(), Code> {
    Code::try_from_code(error_code).map_or(Ok(()), Err)
}

impl Group {
    /// Runs until the member has committed once after the faults.
    async fn be_classic_member(self: &Rc<Self>, clients: &Clients) {
        let (mut joined, mut is_assigned) = (JoinGroupResponse::default(), false);
        loop {
            let is_last = clients.finishing.get();
            let turn = async {
                if !is_assigned {
                    self.rebalance(&mut joined).await?;
                    is_assigned = true;
                }
                let request = requests::heartbeat(self.name, &joined);
                self.ask(move |groups, context| groups.heartbeat(context, &request)).await?;
                self.work(joined.member_id.to_string(), joined.generation_id).await
            };
            match turn.await {
                Ok(()) if is_last => return,
                Err(Code::UnknownMemberId) => (joined, is_assigned) = Default::default(),
                Err(
                    Code::RebalanceInProgress | Code::IllegalGeneration | Code::GroupIdNotFound,
                ) => {
                    is_assigned = false;
                }
                _ => {}
            }
            self.pause().await;
        }
    }

    async fn rebalance(&self, joined: &mut JoinGroupResponse) -> Result<(), Code> {
        let request = requests::join(self.name, &joined.member_id, &self.topic, &["range"])
            .with_session_timeout_ms(SESSION_MS)
            .with_rebalance_timeout_ms(REBALANCE_MS);
        let caller = self.caller(5);
        *joined = self
            .park(move |all, context, reply| all.join(context, &caller, &request, reply))
            .await?;
        outcome(joined.error_code)?;
        let request = requests::sync(self.name, joined);
        let share =
            self.park(move |all, context, reply| all.sync(context, &request, reply)).await?;
        outcome(share.error_code)?;
        assert_eq!(
            share.assignment,
            joined.member_id.as_bytes(),
            "a member got another's assignment"
        );
        self.world.count("classic assignments", 1);
        Ok(())
    }

    async fn be_consumer(self: &Rc<Self>, clients: &Clients, number: usize) {
        let mut member = Consumer::new(number, &self.topic);
        loop {
            let is_last = clients.finishing.get();
            let (request, caller) = (member.request(self.name), self.caller(1));
            let heard = self.ask(move |groups, context| {
                let heard = groups.consumer_heartbeat(context, &caller, &request);
                heard.map_err(|error| outcome(error.code).unwrap_err())
            });
            match heard.await {
                Ok(response) => {
                    let before = member.owned.len();
                    member.apply(response);
                    self.world.count("KIP-848 assignments", (member.owned.len() > before).into());
                    if self.work(member.id.clone(), member.epoch).await.is_ok() && is_last {
                        return;
                    }
                }
                Err(Code::UnknownMemberId | Code::FencedMemberEpoch) => member.start_over(),
                Err(_) => {}
            }
            self.pause().await;
        }
    }

    async fn work(self: &Rc<Self>, member: String, generation: i32) -> Result<(), Code> {
        self.check().await?;
        let group = self.clone();
        let committed = self.ask(move |groups, context| {
            group.counter.update(|counter| counter + 1);
            let (offset, place) = (group.counter.get(), (&*group.topic, 0));
            let commit = requests::commit(group.name, (&member, generation), place, offset);
            groups.commit(context, &commit)?[0].map(|()| (offset, context.epoch))
        });
        self.note(committed.await?);
        self.world.count("committed offsets", 1);
        Ok(())
    }

    /// Fails with NOT_COORDINATOR if a deposed coordinator answered.
    pub(super) async fn check(&self) -> Result<(), Code> {
        let (name, topic, (least, since)) = (self.name, self.topic.clone(), self.seen.get());
        let found = self.ask(move |groups, context| {
            let found = groups.fetch(context.image, name, (&topic, 0), true)?;
            Ok((found.map_or(0, |found| found.offset), context.epoch))
        });
        let (offset, epoch) = found.await?;
        if epoch < since {
            return Err(Code::NotCoordinator);
        }
        assert!(
            offset >= least || !self.world.promises_hold(),
            "group {name} had committed {least}, and now has {offset}"
        );
        self.world.count("offsets found after a failover", (least > 0 && epoch > since).into());
        self.note((offset, epoch));
        Ok(())
    }

    fn note(&self, (offset, epoch): (i64, LeaderEpoch)) {
        self.seen.update(|seen| if offset > seen.0 { (offset, epoch) } else { seen });
    }

    fn caller(&self, version: i16) -> Caller {
        Caller::new("", String::new(), version, self.world.uuid())
    }

    async fn pause(&self) {
        self.world.sleep_ms(20..self.world.plan.pause_ms).await;
    }

    async fn ask<T: 'static>(
        &self,
        event: impl FnOnce(&mut Groups, &mut Context<'_>) -> Result<T, Code> + 'static,
    ) -> Result<T, Code> {
        self.world.change::<Groups, _>(self.name, event).await?
    }

    async fn park<T: 'static>(
        &self,
        event: impl FnOnce(&mut Groups, &mut Context<'_>, Sender<T>) + 'static,
    ) -> Result<T, Code> {
        let call = self.world.on_coordinator::<Groups, _, _>(self.name, async |all, partition| {
            let (reply, answer) = oneshot::channel();
            let parked =
                all.groups.change(partition, |groups, context| event(groups, context, reply))?;
            all.groups.committed(all.groups.answered(parked, answer).await?).await
        });
        call.await
    }
}
