//! Writes each line of the input as a record.
//!
//! Whatever stops it early stops the reading first. What was read is still sent, and counted.

use std::cell::Cell;
use std::io::Read;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use serde::Serialize;
use stave_client::admin::{Admin, SEE_CLUSTER, failed};
use stave_client::producer::{Acks, IDEMPOTENT_IN_FLIGHT_MAX, Router, Source, Transport};
use stave_client::runtime::{Clock, Interrupts, block_on, nanoseconds, unix_time_ms};
use stave_client::{Bootstrap, Client, Context, Error, authorization_fix};
use stave_protocol::batch::Codec;
use tokio::time::MissedTickBehavior;

use super::client_topic;
use super::json::{Field, JsonRecord};
use super::lines::Lines;
use super::partitioner::Partitioner;
use super::queue::{Entry, Header, Queue};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// However short `--retry-for` is, a healthy cluster gets this long for each step before the first write.
const START_MIN: Duration = Duration::from_secs(1);
/// How often timeouts and signals are looked for.
const TICK: Duration = Duration::from_millis(200);

/// How lines become records, and how those are sent.
#[derive(Clone, Debug)]
pub(crate) struct Writing {
    /// The topic, which must exist.
    pub(crate) topic: String,
    /// The partition for every record, whatever its key.
    pub(crate) partition: Option<i32>,
    /// Each line is a whole record in JSON.
    pub(crate) from_json: bool,
    /// Each record goes to the partition that its JSON names.
    pub(crate) keep_partitions: bool,
    /// What comes before its first occurrence in a line is the key. Not empty.
    pub(crate) key_separator: Option<String>,
    /// A key or a value that is exactly this is null.
    pub(crate) null_marker: Option<String>,
    pub(crate) headers: Vec<(String, String)>,
    /// With acks=all the producer is idempotent.
    pub(crate) acks: Acks,
    pub(crate) compression: Codec,
    /// The largest batch before compression, unless it is a single record.
    pub(crate) batch_bytes: usize,
    /// How long a partition may go without an acknowledgement.
    pub(crate) retry_for: Duration,
}

/// What became of the input.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Produced {
    /// The lines that were made into records.
    pub(crate) records: u64,
    /// With acks=0, this counts the records that were sent.
    pub(crate) acknowledged: u64,
    #[serde(skip)]
    stopped_by: Option<Error>,
}

impl Produced {
    /// Fails unless all of the input was read and acknowledged.
    pub(crate) fn check(self) -> Result<(), Error> {
        let Self { records, acknowledged, stopped_by } = self;
        let Some(error) = stopped_by else { return Ok(()) };
        let cause = match (records - acknowledged, &error) {
            (0, Error::Interrupted { .. }) => return Err(error),
            (0, _) => format!("{error}; the {records} before it were acknowledged"),
            (missing, _) => {
                format!("{missing} of {records} records were not acknowledged: {error}")
            }
        };
        Err(Error::with_fix(cause, error.fix().unwrap_or_default()))
    }
}

/// Fails only if nothing was read: see [`Produced::check`] for the rest.
///
/// The first signal stops the reading, and a second the wait for acknowledgements.
pub(crate) fn produce(
    bootstrap: &Bootstrap,
    writing: &Writing,
    input: impl Read + Send + 'static,
) -> Result<Produced, Error> {
    let start_timeout = writing.retry_for.max(START_MIN);
    let mut admin = Admin::connect(bootstrap)?.with_timeout(start_timeout);
    let found = admin.topic(&writing.topic)?;
    found.clone().narrow(writing.partition.as_slice())?;
    let (topic, mut client) = (client_topic(&found, false), Client::new(admin.bootstrap()));
    drop(admin);
    block_on(async {
        let lacking = |what: &str, error| {
            failed(
                format_args!("cannot write to {:?}: no {what} in {start_timeout:?}", found.name),
                &error,
            )
        };
        let layout =
            client.persist(start_timeout, async |client| client.layout(&topic).await).await;
        let layout = layout.map_err(|error| lacking("leaders", error))?;
        let (idempotence, in_flight_max) = match writing.acks {
            Acks::All => {
                let id = client.producer_id(start_timeout).await;
                (Some(id.map_err(|error| lacking("producer id", error))?), IDEMPOTENT_IN_FLIGHT_MAX)
            }
            // Nothing else would keep a retry from falling behind a later batch.
            _ => (None, 1),
        };
        let (partitions, clock) = (topic.partitions, Clock::start());
        let queue = Queue::new(partitions, writing.batch_bytes, writing.compression, idempotence);
        let mut router = Router::new(queue, partitions, in_flight_max);
        let transport =
            Transport::new(&mut router, &topic, layout, writing.acks, RETRY_PAUSE, clock);
        let mut interrupts = Interrupts::listen()?;
        let mut producer = Producer {
            writing,
            lines: Lines::start(input)?,
            line_number: 0,
            partitioner: Partitioner::new(
                partitions,
                writing.batch_bytes,
                fastrand::usize(..partitions),
            ),
            partitions,
            router,
            clock,
            stopped_by: None,
        };
        let is_interrupted = Cell::new(false);
        let run = producer.run(transport, &is_interrupted);
        let ending = interrupts.wind_down(run, || is_interrupted.set(true)).await;
        let Queue { read: records, acknowledged, .. } = producer.router.source;
        let refusal = producer.router.refusal.map(refused);
        let stopped_by =
            refusal.or(ending.err()).or(producer.stopped_by).or(interrupts.check().err());
        Ok(Produced { records, acknowledged, stopped_by })
    })
}

struct Producer<'a> {
    writing: &'a Writing,
    lines: Lines,
    /// The number of the last line that was taken.
    line_number: u64,
    partitioner: Partitioner,
    partitions: usize,
    router: Router<Queue>,
    clock: Clock,
    /// What was wrong with the input.
    stopped_by: Option<Error>,
}

impl Producer<'_> {
    async fn run(
        &mut self,
        mut transport: Transport,
        is_interrupted: &Cell<bool>,
    ) -> Result<(), Error> {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let now_ns = self.clock.now_ns();
            if self.is_reading() && !is_interrupted.get() {
                self.stopped_by = self.take_lines(now_ns).err();
            }
            while let Some(action) = self.router.poll_action(now_ns) {
                transport.perform(action);
            }
            let (router, is_reading) = (&self.router, self.is_reading() && !is_interrupted.get());
            let is_done = |index| router.is_done(index, router.source.is_ready(index, now_ns));
            if !is_reading && (0..self.partitions).all(is_done) {
                transport.close().await;
                return Ok(());
            }
            let wants_input = is_reading && router.source.has_room();
            tokio::select! {
                heard = transport.listen(&mut self.router, self.clock) => heard.context("cannot write")?,
                filled = self.lines.fill(), if wants_input => self.stopped_by = filled.err(),
                _ = ticks.tick() => self.check_progress()?,
            }
        }
    }

    fn is_reading(&self) -> bool {
        self.stopped_by.is_none() && self.router.refusal.is_none() && !self.lines.is_exhausted()
    }

    /// Queues the lines that have been read, as far as there is room.
    fn take_lines(&mut self, now_ns: u64) -> Result<(), Error> {
        let Writing { key_separator, null_marker, headers, .. } = self.writing;
        let headers = headers.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
        let (headers, timestamp_ms) = (Vec::from_iter(headers), unix_time_ms());
        let is_present =
            |field: &&[u8]| null_marker.as_ref().is_none_or(|null| null.as_bytes() != *field);
        while self.router.source.has_room()
            && let Some(line) = self.lines.take()
        {
            self.line_number += 1;
            if self.writing.from_json {
                self.take_json(&line, &headers, timestamp_ms, now_ns)?;
                continue;
            }
            let (key, value) = match key_separator {
                None => (None, &line[..]),
                Some(separator) => match split(&line, separator, self.line_number) {
                    // A blank line has neither key nor value, and editors leave one at a file's end.
                    Err(_) if line.trim_ascii().is_empty() => continue,
                    parts => parts?,
                },
            };
            let (key, value) = (key.filter(is_present), Some(value).filter(is_present));
            self.queue(&Entry { timestamp_ms, key, value, headers: &headers }, None, now_ns);
        }
        Ok(())
    }

    /// Queues a line of JSON, with `more_headers` after its own, and `now_ms` if it has no timestamp.
    fn take_json(
        &mut self,
        line: &[u8],
        more_headers: &[Header<'_>],
        now_ms: i64,
        now_ns: u64,
    ) -> Result<(), Error> {
        let (number, count) = (self.line_number, self.partitions);
        let Some(record) = JsonRecord::parse(line, number)? else { return Ok(()) };
        let partition = match record.partition {
            _ if !self.writing.keep_partitions => None,
            Some(partition) if partition < count => Some(partition),
            Some(partition) => {
                return Err(Error::with_fix(
                    format_args!(
                        "line {number} is for partition {partition}, and the topic has only {count}"
                    ),
                    "add partitions with `stave topic alter`, or leave out --keep-partitions",
                ));
            }
            None => {
                return Err(Error::with_fix(
                    format_args!("line {number} has no partition"),
                    "give every line a partition, or leave out --keep-partitions",
                ));
            }
        };
        let own_headers = (record.headers.iter().flatten())
            .map(|header| (header.key.bytes(), header.value.as_ref().map(Field::bytes)));
        let entry = Entry {
            timestamp_ms: record.timestamp_ms.unwrap_or(now_ms),
            key: record.key.as_ref().map(Field::bytes),
            value: record.value.as_ref().map(Field::bytes),
            headers: &Vec::from_iter(own_headers.chain(more_headers.iter().copied())),
        };
        self.queue(&entry, partition, now_ns);
        Ok(())
    }

    /// `partition` is the one that the record's line asks for.
    fn queue(&mut self, entry: &Entry<'_>, partition: Option<usize>, now_ns: u64) {
        let chosen = partition.or(self.writing.partition.map(|partition| partition as usize));
        let partition = match (chosen, entry.key) {
            (Some(partition), _) => partition,
            (None, Some(key)) => self.partitioner.for_key(key),
            (None, None) => {
                self.partitioner.without_key(entry.size(), |one| self.router.has_leader(one))
            }
        };
        self.router.source.push(partition, entry, now_ns);
        self.router.offer(partition, now_ns);
    }

    fn check_progress(&self) -> Result<(), Error> {
        let timeout = self.writing.retry_for;
        let since_ns = self.clock.now_ns().saturating_sub(nanoseconds(timeout));
        let Some(partition) = self.router.source.stuck_since(since_ns) else { return Ok(()) };
        let error = self.router.last_error.as_deref().unwrap_or("it has no leader that answers");
        let cause = format!("partition {partition} took nothing for {timeout:?} ({error})");
        Err(Error::with_fix(cause, SEE_CLUSTER))
    }
}

/// The key and the value of the line with this number.
fn split<'a>(
    line: &'a [u8],
    separator: &str,
    number: u64,
) -> Result<(Option<&'a [u8]>, &'a [u8]), Error> {
    match (0..line.len()).find(|&at| line[at..].starts_with(separator.as_bytes())) {
        Some(at) => Ok((Some(&line[..at]), &line[at + separator.len()..])),
        None => Err(Error::with_fix(
            format_args!("line {number} has no key separator {separator:?}"),
            "give every line a key, or leave out --key-separator",
        )),
    }
}

fn refused((partition, code): (usize, Code)) -> Error {
    let cause = format!("partition {partition} refused a batch with {code}");
    let fix = match code {
        Code::MessageTooLarge | Code::RecordListTooLarge => {
            "raise the topic's max.message.bytes with `stave topic alter` (for a compressed batch, perhaps the brokers' max.decompressed.batch.bytes), or send shorter lines or a lower --batch-size"
        }
        Code::InvalidRecord => {
            "a compacted topic needs keys: add --key-separator, or give each line of JSON a key"
        }
        Code::InvalidTimestamp => {
            "raise the topic's message.timestamp.before.max.ms or message.timestamp.after.max.ms, or leave out timestamp_ms"
        }
        Code::InvalidTopicException => "choose a topic that is not the brokers' own",
        _ => return Error::with_fix(cause, authorization_fix(code).unwrap_or_default()),
    };
    Error::with_fix(cause, fix)
}
