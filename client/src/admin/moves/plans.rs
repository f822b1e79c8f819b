//! Turns what an operator wants into moves, or says why it cannot be had.
//!
//! A partition that is moving counts as being where it is going. So a command that is run again
//! finds the moves that it started, and adds only those that it had not got to.

use std::collections::BTreeMap;

use stave_protocol::BrokerId;

use super::planner::Planner;
use crate::admin::{Admin, Broker, BrokerState, Move, SEE_CLUSTER, Topic};
use crate::error::Error;

/// What some moves are for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Goal {
    /// Every broker holds and leads its share.
    Rebalance,
    /// This broker holds nothing.
    Drain(BrokerId),
    /// Each partition of a topic has so many replicas.
    Replicate {
        /// Its name.
        topic: String,
        /// At least 1.
        replication_factor: usize,
    },
    /// The moves that are running are undone.
    Cancel,
    /// The moves that are running are over.
    Finish,
}

impl Admin {
    /// The moves that lead to `goal`, with those that are running already. It changes nothing.
    pub fn plan(&mut self, goal: &Goal) -> Result<Vec<Move>, Error> {
        if let Goal::Replicate { topic, .. } = goal {
            self.topic(topic)?;
        }
        self.confirm_metadata()?;
        let running = self.running_moves()?;
        let is_for_all = !matches!(goal, Goal::Replicate { .. } | Goal::Cancel | Goal::Finish);
        let topics = if is_for_all { self.every_topic()? } else { self.topics()? };
        let mut moves = match goal {
            Goal::Finish => running,
            Goal::Cancel => running.into_iter().map(Move::undone).collect(),
            _ => arrange(goal, &self.brokers(&topics)?, &topics, running)?,
        };
        self.measure(&mut moves);
        Ok(moves)
    }
}

fn arrange(
    goal: &Goal,
    brokers: &[Broker],
    topics: &[Topic],
    running: Vec<Move>,
) -> Result<Vec<Move>, Error> {
    let mut running = BTreeMap::from_iter(
        running.into_iter().map(|one| ((one.topic.clone(), one.partition), one)),
    );
    let (mut moves, mut placements) = (Vec::new(), Vec::new());
    for (number, topic) in topics.iter().enumerate() {
        for one in &topic.partitions {
            let stays = || Move::new(&topic.name, one.partition, &one.replicas, &one.replicas);
            let current =
                running.remove(&(topic.name.clone(), one.partition)).unwrap_or_else(stays);
            placements.push((number, current.to.clone()));
            moves.push(current);
        }
    }

    let is_host = |one: &&Broker| one.state == BrokerState::Active && *goal != Goal::Drain(one.id);
    let hosts = Vec::from_iter(brokers.iter().filter(is_host).map(|one| one.id));
    check(goal, brokers, &hosts, &moves)?;
    let racks = brokers.iter().filter_map(|one| Some((one.id, one.rack.clone()?)));
    let planner = Planner::new(hosts, racks.collect(), placements);
    let planned = match goal {
        Goal::Drain(broker) => planner.drain(*broker),
        Goal::Replicate { topic, replication_factor } => {
            let number = topics.iter().position(|one| one.name == *topic);
            planner.replicate(number.unwrap_or(usize::MAX), *replication_factor)
        }
        _ => planner.rebalance(),
    };
    let changes = moves.into_iter().zip(planned).filter_map(|(one, (_, to))| match one.to == to {
        true => one.running.then_some(one),
        false => Some(Move { to, running: false, ..one }),
    });
    Ok(changes.collect())
}

/// Whether the planner can reach `goal` with `hosts`. `all` has every partition.
fn check(goal: &Goal, brokers: &[Broker], hosts: &[BrokerId], all: &[Move]) -> Result<(), Error> {
    let free_hosts = |one: &Move| hosts.iter().filter(|id| !one.to.contains(id)).count();
    match goal {
        Goal::Rebalance => {
            let mut holders = all.iter().flat_map(|one| &one.to);
            let Some(down) = holders.find(|id| !hosts.contains(id)) else { return Ok(()) };
            Err(Error::with_fix(
                format_args!("cannot rebalance: broker {down} has replicas, and is down"),
                format_args!("start it, or replace its replicas with `stave cluster drain {down}`"),
            ))
        }
        Goal::Drain(broker) if !brokers.iter().any(|one| one.id == *broker) => {
            Err(Error::with_fix(
                format_args!("cannot drain broker {broker}: the cluster has none such"),
                "see its brokers with `stave cluster describe`",
            ))
        }
        Goal::Drain(broker) => {
            let stuck = all.iter().find(|one| one.to.contains(broker) && free_hosts(one) == 0);
            let Some(Move { topic, to, .. }) = stuck else { return Ok(()) };
            let (factor, left) = (to.len(), hosts.len());
            let lower = format!(
                ", or lower that with `stave topic replicate --topic {topic:?} --replication-factor {left}`"
            );
            Err(Error::with_fix(
                format_args!(
                    "cannot drain broker {broker}: too few brokers would remain. {topic:?} has a \
                     replication factor of {factor}, and the others that are up number {left}"
                ),
                format_args!("start another broker{}", if left > 0 { &lower } else { "" }),
            ))
        }
        Goal::Replicate { topic, replication_factor: factor } => {
            let is_short = |one: &Move| one.to.len() + free_hosts(one) < *factor;
            if *factor > 0 && !all.iter().any(|one| one.topic == *topic && is_short(one)) {
                return Ok(());
            }
            let up = hosts.len();
            Err(Error::with_fix(
                format_args!(
                    "cannot give {topic:?} {factor} replicas: the brokers that are up number {up}"
                ),
                format_args!("ask for 1 to {up}, or {SEE_CLUSTER}"),
            ))
        }
        Goal::Cancel | Goal::Finish => Ok(()),
    }
}
