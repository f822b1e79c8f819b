//! Members of a classic group, of a KIP-848 group and of a group that keeps changing its protocol,
//! which check that no committed offset is lost.
//!
//! A commit takes its value from a counter when a coordinator runs it, so the values in a log rise.
//! A coordinator must never return less than was acknowledged in its own or an earlier epoch.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use futures::channel::oneshot::{self, Sender};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::JoinGroupResponse;
use stave_protocol::LeaderEpoch;

use super::World;
use super::clients::Clients;
use crate::coordinator::Context;
use crate::coordinator::groups::tests::classic_consumer::ClassicConsumer;
use crate::coordinator::groups::tests::requests::{self, Consumer};
use crate::coordinator::groups::{Caller, Groups};

const MEMBERS: usize = 2;
/// The group whose members leave after a few commits, and come back with either protocol.
const MIGRATING: &str = "migrating";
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

pub(super) fn start(world: &Rc<World>, clients: &Rc<Clients>, topic: &str) -> [Rc<Group>; 3] {
    ["classic", "consumer", MIGRATING].map(|name| {
        let (counter, seen) = Default::default();
        let group =
            Rc::new(Group { world: world.clone(), name, topic: topic.into(), counter, seen });
        for number in 0..MEMBERS {
            let group = group.clone();
            clients.spawn(world, async move |clients: &Clients| match name {
                "classic" => group.be_classic_member(clients).await,
                "consumer" => group.be_consumer(clients, number).await,
                _ => group.be_migrating_member(clients).await,
            });
        }
        group
    })
}

fn outcome(error_code: i16) -> Result<(), Code> {
    Code::try_from_code(error_code).map_or(Ok(()), Err)
}

/// Checks that a `consumer` group has assigned no partition twice.
fn audit_members(world: &World, groups: &Groups, context: &Context<'_>, name: &str) {
    let Ok(group) = groups.describe_consumer(context.image, name) else { return };
    let types = BTreeSet::from_iter(group.members.iter().map(|member| member.member_type));
    world.count("groups with members of both protocols", (types.len() > 1).into());
    let topics = group.members.iter().flat_map(|member| &member.assignment.topic_partitions);
    let mut seen = BTreeSet::new();
    let is_disjoint = topics.flat_map(|topic| &topic.partitions).all(|index| seen.insert(index));
    assert!(is_disjoint || !world.promises_hold(), "group {name} gave a partition two owners");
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
            if self.heartbeat(&mut member).await.is_ok()
                && self.work(member.id.clone(), member.epoch).await.is_ok()
                && is_last
            {
                return;
            }
            self.pause().await;
        }
    }

    async fn heartbeat(&self, member: &mut Consumer) -> Result<(), Code> {
        let (name, world) = (self.name, self.world.clone());
        let (request, caller) = (member.request(name), self.caller(1));
        let heard = self.ask(move |groups, context| {
            let heard = groups.consumer_heartbeat(context, &caller, &request);
            let response = heard.map_err(|error| outcome(error.code).unwrap_err())?;
            // A heartbeat that succeeds leaves a classic group only by downgrading it.
            world.count("groups downgraded", groups.describe_classic(name).is_ok().into());
            audit_members(&world, groups, context, name);
            Ok(response)
        });
        let response = heard.await.inspect_err(|code| {
            if matches!(code, Code::UnknownMemberId | Code::FencedMemberEpoch) {
                member.start_over();
            }
        })?;
        let before = member.owned.len();
        member.apply(response);
        self.world.count("KIP-848 assignments", (member.owned.len() > before).into());
        Ok(())
    }

    async fn be_migrating_member(self: &Rc<Self>, clients: &Clients) {
        loop {
            let is_last = clients.finishing.get();
            let stay = match self.world.one_in(2) {
                true => self.stay_as_classic().await,
                false => self.stay_as_consumer().await,
            };
            if stay.is_ok() && is_last {
                return;
            }
            self.pause().await;
        }
    }

    /// Joins, commits a few times and leaves. After an error the member is left to expire.
    async fn stay_as_consumer(self: &Rc<Self>) -> Result<(), Code> {
        let mut member = Consumer::new(self.world.uuid(), &self.topic);
        for _ in 0..self.world.draw(1..4) {
            self.heartbeat(&mut member).await?;
            self.work(member.id.clone(), member.epoch).await?;
            self.pause().await;
        }
        member.epoch = -1;
        self.heartbeat(&mut member).await
    }

    /// [`Self::stay_as_consumer`] for an eager or a cooperative member.
    async fn stay_as_classic(self: &Rc<Self>) -> Result<(), Code> {
        let mut member = ClassicConsumer::new(&self.topic, self.world.one_in(2));
        let (mut commits_left, mut must_join) = (self.world.draw(1..4), true);
        while commits_left > 0 {
            let turn = async {
                while must_join {
                    must_join = self.rejoin(&mut member).await?;
                }
                let request = member.heartbeat(self.name);
                self.ask(move |groups, context| groups.heartbeat(context, &request)).await?;
                self.work(member.id.clone(), member.generation).await
            };
            match turn.await {
                Ok(()) => commits_left -= 1,
                Err(Code::RebalanceInProgress) => must_join = true,
                Err(code) => return Err(code),
            }
            self.pause().await;
        }
        let name = self.name;
        self.ask(move |all, context| all.leave(context, name, [(&*member.id, None)].into_iter())[0])
            .await
    }

    /// Returns whether the member has to revoke partitions and rejoin.
    async fn rejoin(&self, member: &mut ClassicConsumer) -> Result<bool, Code> {
        let request = member.join(self.name);
        let request =
            request.with_session_timeout_ms(SESSION_MS).with_rebalance_timeout_ms(REBALANCE_MS);
        let (name, world, caller) = (self.name, self.world.clone(), self.caller(3));
        let joined = self.park(move |all, context, reply| {
            all.join(context, &caller, &request, reply);
            audit_members(&world, all, context, name);
        });
        let joined = joined.await?;
        outcome(joined.error_code)?;
        let request = member.sync(self.name, &joined, 1);
        let share =
            self.park(move |all, context, reply| all.sync(context, &request, reply)).await?;
        outcome(share.error_code)?;
        Ok(member.apply(share.assignment))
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
