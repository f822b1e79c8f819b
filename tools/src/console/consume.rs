//! Reads a topic, alone or as a member of a KIP-848 group.
//!
//! It alternates between two steps. First, with nothing being printed, it finds its partitions and
//! their offsets. Then it only fetches, heartbeats and commits, until either of those must change.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use stave_client::admin::{Admin, OffsetSpec, SEE_CLUSTER, Topic, failed};
use stave_client::consumer::{Fetcher, GroupMembership};
use stave_client::runtime::{EventLoop, Interrupts};
use stave_client::{Bootstrap, ClientError, Error, Positions};
use stave_protocol::Offset;
use tokio::time::{Instant, sleep, timeout};

use super::client_topic;
use super::printer::{Printer, Sink};

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// How long the last commit waits for a sink that is still printing.
const SINK_GRACE: Duration = Duration::from_secs(1);
/// Between looks at whether the other members have reached the end too.
const END_PAUSE: Duration = Duration::from_millis(200);

/// What to read, and when to stop.
#[derive(Clone, Debug)]
pub(crate) struct Reading {
    /// The topic, which must exist.
    pub(crate) topic: String,
    /// All of them if there are none. In a group, the coordinator chooses instead.
    pub(crate) partitions: Vec<i32>,
    /// Where to begin in a partition, unless the group has a commit there.
    pub(crate) start: Start,
    /// The group to join, and to commit for.
    pub(crate) group: Option<String>,
    /// Whether to pass over aborted transactions, and wait for open ones.
    pub(crate) committed_only: bool,
    /// Stop after this many records.
    pub(crate) records_max: Option<u64>,
    /// Stop where the partitions ended at the start. A group must get there as a whole.
    pub(crate) exit_at_end: bool,
    /// Stop when no record has come for this long.
    pub(crate) idle_max: Option<Duration>,
    /// How long a partition may be unreadable.
    pub(crate) retry_for: Duration,
}

/// Where to begin in a partition.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Start {
    /// At a place that its leader finds.
    At(OffsetSpec),
    /// At an offset, which must be in the log.
    Offset(Offset),
}

/// Gives `sink` each record once, in each partition's order. A signal is a normal way to end it.
pub(crate) fn consume(
    bootstrap: &Bootstrap,
    reading: &Reading,
    sink: impl Sink,
    warn: &dyn Fn(String),
) -> Result<(), Error> {
    let mut admin = Admin::connect(bootstrap)?;
    let mut topic = admin.topic(&reading.topic)?;
    let source = client_topic(&topic, reading.committed_only);
    topic.narrow(&reading.partitions)?;
    let member = reading.group.as_ref().map(|group| {
        let id = format!("stave-{:032x}", fastrand::u128(..));
        GroupMembership::new(group, id.into(), &source, &admin.bootstrap())
    });
    let event_loop = EventLoop::new()?;
    let mut consumer = Consumer {
        reading,
        ends: Arc::default(),
        printer: Printer::new(sink, reading.records_max.unwrap_or(u64::MAX)),
        interrupts: event_loop.run(async { Interrupts::listen() })?,
        admin,
        source,
        member,
        warn,
        event_loop,
    };
    let outcome = match consumer.run(&topic) {
        Err(Error::Interrupted { .. }) => Ok(()),
        outcome => outcome,
    };
    outcome.and(consumer.leave())
}

struct Consumer<'a> {
    reading: &'a Reading,
    admin: Admin,
    source: stave_client::Topic,
    member: Option<GroupMembership>,
    /// Where to stop, if anywhere.
    ends: Arc<Positions>,
    printer: Printer,
    interrupts: Interrupts,
    warn: &'a dyn Fn(String),
    event_loop: EventLoop,
}

/// Why the consumer stopped fetching.
enum Ending {
    Finished,
    /// Every partition of this consumer is at its end.
    AtEnd,
    Reassigned,
    /// The topic now has this many partitions.
    Grown(usize),
    OutOfRange(usize),
}

impl Consumer<'_> {
    fn run(&mut self, topic: &Topic) -> Result<(), Error> {
        let partitions = Vec::from_iter(topic.partitions.iter().map(|one| one.partition as usize));
        if self.member.is_none() {
            let starts = self.starts(&partitions)?;
            self.seek(starts);
        }
        if self.reading.exit_at_end {
            self.ends = Arc::new(self.offsets(
                &partitions,
                OffsetSpec::End,
                self.reading.committed_only,
            )?);
        }
        loop {
            self.take_share()?;
            match self.fetch_and_commit()? {
                Ending::Finished => return Ok(()),
                Ending::AtEnd if self.has_group_ended()? => return Ok(()),
                Ending::AtEnd => std::thread::sleep(END_PAUSE),
                Ending::Reassigned => {}
                Ending::Grown(count) => {
                    self.seek(
                        (self.source.partitions..count).map(|new| (new, Offset(0))).collect(),
                    );
                    self.source.partitions = count;
                }
                Ending::OutOfRange(partition) => self.return_to_log(partition)?,
            }
        }
    }

    /// Reads until there is an [`Ending`], and then commits.
    fn fetch_and_commit(&mut self) -> Result<Ending, Error> {
        let Self { reading, printer, member, .. } = self;
        let fetcher = Fetcher::new(self.admin.bootstrap(), self.source.clone());
        let read = read(reading, fetcher, self.source.partitions, printer, &self.ends);
        self.event_loop.run(self.interrupts.guard(async {
            let Some(member) = member else { return read.await };
            let keep_share = async {
                while !member.is_reassigned() {
                    sleep(member.interval.min(COMMIT_INTERVAL)).await;
                    member.report(printer.positions()).await.map_err(|error| in_group(&error))?;
                }
                Ok::<_, Error>(Ending::Reassigned)
            };
            let ending = tokio::select! {
                ending = read => ending?,
                ending = keep_share => ending?,
            };
            printer.settle().await;
            member.report(printer.positions()).await.map_err(|error| in_group(&error))?;
            Ok(ending)
        }))
    }

    /// Gives up the partitions that the group has taken away, and finds its place in new ones.
    fn take_share(&mut self) -> Result<(), Error> {
        let Some((member, group)) = self.member.as_mut().zip(self.reading.group.as_ref()) else {
            return Ok(());
        };
        while member.is_reassigned() {
            let accept = async { member.accept().await.map_err(|error| in_group(&error)) };
            let accepted = self.event_loop.run(self.interrupts.guard(accept));
            let owned = BTreeSet::from_iter(member.partitions());
            self.printer
                .progress
                .send_modify(|all| all.positions.retain(|one, _| owned.contains(one)));
            accepted?;
        }
        let known = self.printer.positions();
        let mut new = Vec::from_iter(member.partitions().filter(|one| !known.contains_key(one)));
        if !new.is_empty() {
            let mut positions = self.committed(group)?;
            positions.retain(|partition, _| new.binary_search(partition).is_ok());
            new.retain(|partition| !positions.contains_key(partition));
            positions.extend(self.starts(&new)?);
            self.seek(positions);
        }
        Ok(())
    }

    fn has_group_ended(&mut self) -> Result<bool, Error> {
        let Some(group) = &self.reading.group else { return Ok(true) };
        let committed = self.committed(group)?;
        let is_behind = |(partition, end): &(&usize, &Offset)| committed.get(partition) < Some(end);
        let behind = Vec::from_iter(self.ends.iter().filter(is_behind).map(|(one, _)| *one));
        // Nobody need commit in a partition that holds nothing.
        let starts = self.offsets(&behind, OffsetSpec::Start, false)?;
        Ok(starts.iter().all(|(partition, start)| *start >= self.ends[partition]))
    }

    fn return_to_log(&mut self, partition: usize) -> Result<(), Error> {
        let (from, (start, end)) = (self.printer.positions()[&partition], self.range(partition)?);
        let to = from.max(start).min(end);
        if to != from {
            (self.warn)(format!(
                "partition {partition} no longer has offset {from}, so reading goes on from {to}"
            ));
        }
        if to < from && self.reading.exit_at_end {
            Arc::make_mut(&mut self.ends).insert(partition, to);
        }
        self.seek(Positions::from([(partition, to)]));
        Ok(())
    }

    /// Commits what has been printed, and leaves the group.
    fn leave(mut self) -> Result<(), Error> {
        let Some(mut member) = self.member else { return Ok(()) };
        self.event_loop.run(self.interrupts.guard(async {
            let _ = timeout(SINK_GRACE, self.printer.settle()).await;
            let positions = self.printer.positions();
            if !member.report(positions).await.map_err(|error| in_group(&error))? {
                (self.warn)(
                    "the group took no last commit, so it will read some records again".into(),
                );
            }
            member.leave().await.map_err(|error| in_group(&error))
        }))
    }

    fn seek(&self, positions: Positions) {
        self.printer.progress.send_modify(|all| {
            all.positions.extend(positions);
            // Time spent in finding offsets does not count towards `idle_max`.
            all.last_record_at = Instant::now();
        });
    }

    fn starts(&mut self, partitions: &[usize]) -> Result<Positions, Error> {
        let offset = match self.reading.start {
            Start::At(spec) => {
                return self.offsets(partitions, spec, self.reading.committed_only);
            }
            Start::Offset(offset) => offset,
        };
        let checked = partitions.iter().map(|&partition| match self.range(partition)? {
            (start, end) if (start..=end).contains(&offset) => Ok((partition, offset)),
            (start, end) => Err(Error::with_fix(
                format_args!("partition {partition} has no offset {offset}"),
                format_args!("give --offset a number from {start} to {end}"),
            )),
        });
        checked.collect()
    }

    fn range(&mut self, partition: usize) -> Result<(Offset, Offset), Error> {
        let mut find =
            |spec| self.offsets(&[partition], spec, false).map(|found| found[&partition]);
        Ok((find(OffsetSpec::Start)?, find(OffsetSpec::End)?))
    }

    fn offsets(
        &mut self,
        partitions: &[usize],
        spec: OffsetSpec,
        committed_only: bool,
    ) -> Result<Positions, Error> {
        if partitions.is_empty() {
            return Ok(Positions::new());
        }
        let mut topic = self.admin.topic(&self.reading.topic)?;
        topic.narrow(&Vec::from_iter(partitions.iter().map(|&partition| partition as i32)))?;
        let found = self.admin.offsets(&topic, spec, committed_only)?;
        Ok(found.into_iter().map(|(partition, offset)| (partition as usize, offset)).collect())
    }

    fn committed(&self, group: &str) -> Result<Positions, Error> {
        let all = self.admin.committed(group)?.into_iter();
        let own = all.filter(|((topic, _), _)| *topic == self.reading.topic);
        Ok(own.map(|((_, partition), offset)| (partition as usize, offset)).collect())
    }
}

/// Prints until there is an [`Ending`]. The topic has had `partitions` so far.
async fn read(
    reading: &Reading,
    mut fetcher: Fetcher,
    partitions: usize,
    printer: &Printer,
    ends: &Arc<Positions>,
) -> Result<Ending, Error> {
    let follows_growth =
        reading.partitions.is_empty() && reading.group.is_none() && !reading.exit_at_end;
    loop {
        let progress = printer.progress.borrow().clone();
        let time_left = reading
            .idle_max
            .unwrap_or(Duration::MAX)
            .saturating_sub(progress.last_record_at.elapsed());
        // A partition that cannot be read may have records, so it gets all of `retry_for`.
        let is_troubled = fetcher.stuck(Duration::ZERO).is_some();
        let time_left = if is_troubled { Duration::MAX } else { time_left };
        if progress.records_left == 0 || time_left.is_zero() {
            return Ok(Ending::Finished);
        }
        let mut wanted = progress.positions;
        if reading.exit_at_end {
            wanted.retain(|partition, next| ends.get(partition).is_some_and(|end| *next < *end));
            if wanted.is_empty() {
                return Ok(Ending::AtEnd);
            }
        }
        let Ok(answers) = timeout(time_left, fetcher.next(&wanted)).await else { continue };
        let mut answers = answers.map_err(|error| failed("cannot fetch", &error))?;
        if let Some(refused) = answers.iter().find(|answer| answer.error_code != 0) {
            return Ok(Ending::OutOfRange(refused.partition_index as usize));
        }
        answers.retain(|answer| answer.records.as_ref().is_some_and(|bytes| !bytes.is_empty()));
        if !answers.is_empty() {
            printer.print(answers, ends.clone()).await?;
        } else if let Some(partition) = fetcher.stuck(reading.retry_for) {
            let error =
                fetcher.take_error().map_or("it has no leader".into(), |error| error.to_string());
            let cause = format!(
                "partition {partition} could not be read for {:?} ({error})",
                reading.retry_for
            );
            return Err(Error::with_fix(cause, SEE_CLUSTER));
        }
        if follows_growth && fetcher.partitions() > partitions {
            return Ok(Ending::Grown(fetcher.partitions()));
        }
    }
}

fn in_group(error: &ClientError) -> Error {
    let attempt = "cannot take part in the group";
    if error.is(Code::GroupIdNotFound) || error.is(Code::InconsistentGroupProtocol) {
        let cause = format!("{attempt}: its members speak the classic protocol, and not KIP-848");
        return Error::with_fix(cause, "choose another --group, or stop those members");
    }
    failed(attempt, error)
}
