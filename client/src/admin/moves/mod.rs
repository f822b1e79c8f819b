//! Starts moves, and follows them to their end.
//!
//! All that has to be remembered is in the cluster, so this may stop at any point. The moves then go
//! on, under their throttle, until a later command sees them end and lifts it.

mod planner;
mod plans;
mod throttle;

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::{
    self, AlterPartitionReassignmentsRequest, DescribeLogDirsRequest,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
pub use plans::Goal;
use serde::Serialize;
use stave_protocol::BrokerId;

use super::{Admin, CHANGE_TIMEOUT_MS, PartitionName, RETRY_PAUSE, by_topic, failed};
use crate::error::{ClientError, Error};

const MOVES_PER_REQUEST: usize = 1000;
/// The pause between two looks starts short, since most moves are, and grows to this.
const LOOK_INTERVAL_MAX: Duration = Duration::from_secs(1);
/// How long a broker is given to hear of moves that were started through another.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(5);

/// The reassignment of one partition.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Move {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// Its replicas before.
    pub from: Vec<BrokerId>,
    /// Its replicas afterwards, the preferred leader first.
    pub to: Vec<BrokerId>,
    pub(crate) running: bool,
    /// How much the new replicas need, all together.
    pub bytes: u64,
    /// How many of those bytes they have copied.
    pub copied_bytes: u64,
    /// Those of `to` that are down, which the move may have to wait for.
    pub down: Vec<BrokerId>,
}

impl Move {
    fn new(topic: &str, partition: i32, from: &[BrokerId], to: &[BrokerId]) -> Self {
        Self {
            topic: topic.to_owned(),
            partition,
            from: from.to_vec(),
            to: to.to_vec(),
            running: false,
            bytes: 0,
            copied_bytes: 0,
            down: Vec::new(),
        }
    }

    fn undone(self) -> Self {
        Self { from: self.to, to: self.from, running: false, ..self }
    }

    /// The brokers that need a copy.
    fn adding(&self) -> impl Iterator<Item = BrokerId> {
        self.to.iter().copied().filter(|id| !self.from.contains(id))
    }
}

impl Admin {
    /// Starts `plan`, which [`Self::plan`] made for `goal`, and waits until nothing is moving. It
    /// then lifts the throttle. `progress` is shown the moves that are left, over and over.
    pub fn carry_out(
        &mut self,
        goal: &Goal,
        plan: &[Move],
        throttle_bytes_per_second: Option<NonZeroU64>,
        mut progress: impl FnMut(&[Move]),
    ) -> Result<(), Error> {
        let mut plan = plan.to_vec();
        while !plan.is_empty() {
            if let Some(rate) = throttle_bytes_per_second {
                self.throttle(&plan, rate)?;
            }
            let new = Vec::from_iter(plan.iter().filter(|one| !one.running));
            for some in new.chunks(MOVES_PER_REQUEST) {
                self.start_moves(some, *goal == Goal::Cancel)?;
            }
            // Kafka's protocol does not tell the order that a cancelled partition goes back to.
            let expected = if *goal == Goal::Cancel { &[] } else { &plan[..] };
            self.follow_moves(expected, &mut progress)?;
            // Topics that were created meanwhile may have been given that broker.
            plan = if matches!(goal, Goal::Drain(_)) { self.plan(goal)? } else { Vec::new() };
        }
        let topics = self.topics()?;
        self.lift_throttles(&topics)?;
        if *goal == Goal::Rebalance {
            // A replica that is out of sync just now is for the controller to return to later.
            self.elect_preferred(&topics)?;
        }
        Ok(())
    }

    /// The reassignments in progress, without the sizes that [`Self::measure`] fills in.
    fn running_moves(&mut self) -> Result<Vec<Move>, Error> {
        let request = ListPartitionReassignmentsRequest::default().with_topics(None);
        self.ask(&request, listed_moves).map_err(|error| failed("cannot list the moves", &error))
    }

    /// The same, for a description that can do without them.
    pub(super) fn survey_moves(&mut self) -> Vec<Move> {
        let request = ListPartitionReassignmentsRequest::default().with_topics(None);
        self.ask_once(&request).and_then(|response| listed_moves(response).ok()).unwrap_or_default()
    }

    /// Fills in the sizes, as far as brokers answer, and who is down.
    fn measure(&self, moves: &mut [Move]) {
        if moves.is_empty() {
            return;
        }
        let topics = by_topic(moves.iter().map(|one| (one.topic.clone(), one.partition))).map(
            |(name, some)| DescribableLogDirTopic::default().with_topic(name).with_partitions(some),
        );
        let request = DescribeLogDirsRequest::default().with_topics(Some(topics.collect()));
        let mut sizes = BTreeMap::<PartitionName, BTreeMap<BrokerId, u64>>::new();
        for (broker, answer) in self.ask_all(&request) {
            let directories = answer.into_iter().flat_map(|response| response.results);
            for topic in directories.flat_map(|directory| directory.topics) {
                for one in topic.partitions {
                    let copies = sizes.entry((topic.name.to_string(), one.partition_index));
                    copies.or_default().insert(broker, one.partition_size.try_into().unwrap_or(0));
                }
            }
        }
        for one in moves {
            let copies = sizes.remove(&(one.topic.clone(), one.partition)).unwrap_or_default();
            let whole = copies.values().copied().max().unwrap_or(0);
            one.bytes = whole.saturating_mul(one.adding().count() as u64);
            one.copied_bytes =
                one.adding().filter_map(|id| copies.get(&id).copied()).fold(0, u64::saturating_add);
            one.down =
                one.to.iter().copied().filter(|id| !self.addresses.contains_key(id)).collect();
        }
    }

    fn start_moves(&mut self, moves: &[&Move], is_cancel: bool) -> Result<(), Error> {
        let partitions = moves.iter().map(|one| {
            let replicas = (!is_cancel).then(|| one.to.iter().map(|id| id.0.into()).collect());
            let partition = ReassignablePartition::default().with_partition_index(one.partition);
            (one.topic.clone(), partition.with_replicas(replicas))
        });
        let topics = by_topic(partitions)
            .map(|(name, some)| ReassignableTopic::default().with_name(name).with_partitions(some));
        let request = AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(CHANGE_TIMEOUT_MS)
            .with_topics(topics.collect());
        let started = self.ask(&request, |response| {
            ClientError::check(response.error_code, response.error_message.as_deref())?;
            let mut results = response.responses.iter().flat_map(|topic| &topic.partitions);
            results.try_for_each(|one| {
                match ClientError::check(one.error_code, one.error_message.as_deref()) {
                    // Since the plan was made, the move has ended or the topic has gone.
                    Err(error) if error.is(Code::NoReassignmentInProgress) => Ok(()),
                    Err(error) if error.is(Code::UnknownTopicOrPartition) => Ok(()),
                    outcome => outcome,
                }
            })
        });
        started.map_err(|error| failed("cannot move replicas", &error))
    }

    /// Returns once nothing is moving, and the partitions are where `expected` has them go.
    fn follow_moves(
        &mut self,
        expected: &[Move],
        progress: &mut impl FnMut(&[Move]),
    ) -> Result<(), Error> {
        let (mut pause, mut last_seen_moving) = (RETRY_PAUSE, Instant::now());
        loop {
            let left = self.plan(&Goal::Finish)?;
            progress(&left);
            if !left.is_empty() {
                last_seen_moving = Instant::now();
            } else {
                let Some(Move { topic, partition, .. }) = self.find_misplaced(expected)? else {
                    return Ok(());
                };
                if last_seen_moving.elapsed() > PROPAGATION_TIMEOUT {
                    return Err(Error::with_fix(
                        format_args!(
                            "somebody has cancelled or changed the move of partition {partition} of {topic:?}"
                        ),
                        "run this again, or lift the throttle with `stave cluster moves --wait`",
                    ));
                }
            }
            std::thread::sleep(pause);
            pause = LOOK_INTERVAL_MAX.min(pause * 5 / 4);
        }
    }

    fn find_misplaced<'a>(&mut self, moves: &'a [Move]) -> Result<Option<&'a Move>, Error> {
        let topics = self.topics()?;
        let replicas = |one: &Move| {
            let topic = topics.binary_search_by(|topic| topic.name.cmp(&one.topic)).ok()?;
            Some(&topics[topic].partitions.get(usize::try_from(one.partition).ok()?)?.replicas)
        };
        Ok(moves.iter().find(|one| replicas(one).is_some_and(|replicas| *replicas != one.to)))
    }
}

fn listed_moves(response: ListPartitionReassignmentsResponse) -> Result<Vec<Move>, ClientError> {
    ClientError::check(response.error_code, response.error_message.as_deref())?;
    let moves = response.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|one| {
            let without = |others: &[messages::BrokerId]| {
                let rest = one.replicas.iter().filter(|id| !others.contains(id));
                Vec::from_iter(rest.map(|id| BrokerId(id.0)))
            };
            let (from, to) = (without(&one.adding_replicas), without(&one.removing_replicas));
            Move { running: true, ..Move::new(&topic.name, one.partition_index, &from, &to) }
        })
    });
    Ok(moves.collect())
}
