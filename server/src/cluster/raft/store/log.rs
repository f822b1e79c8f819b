//! Raft's log and vote: whole in memory, and on disk as the operations that built them.
//!
//! A dedicated task writes the operations in order, on another thread, so that a slow flush never
//! delays a heartbeat. After one failure it writes nothing more.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{EntryPayload, LogState, RaftLogReader, Vote};
use stave_protocol::schema;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use super::log_file::{Frames, LogFile};
use super::space::Space;
use crate::cluster::raft::{Host, Types};
use crate::format::{Format, FormatError};
use crate::metadata::MetadataRecord;

const QUEUED_WRITES_MAX: usize = 64;
/// One AppendEntries request is filled with entries until it passes this size.
const READ_TARGET_BYTES: usize = 1 << 20;

type LogId = LogIdOf<Types>;

/// A frame's body is a list of these.
#[derive(Clone)]
enum Operation {
    Vote(VoteOf<Types>),
    /// An entry stays encoded, which takes a fraction of the memory.
    Append(LogId, Arc<[u8]>),
    TruncateFrom(u64),
    Purge(LogId),
}

// Format 1.
schema! {
    enum Operation {
        Vote(VoteOf<Types>),
        Append(LogId, Arc<[u8]>),
        TruncateFrom(u64),
        Purge(LogId),
    }
}

#[derive(Default)]
struct Contents {
    vote: Option<VoteOf<Types>>,
    purged: Option<LogId>,
    entries: BTreeMap<u64, (LogId, Arc<[u8]>)>,
}

impl Contents {
    fn replay(path: &Path, bodies: &[Vec<u8>]) -> Result<Self, FormatError> {
        let mut contents = Self::default();
        for body in bodies {
            let operations: Vec<_> = postcard::from_bytes(body).map_err(|_| undecodable(path))?;
            operations.into_iter().for_each(|operation| contents.apply(operation));
        }
        Ok(contents)
    }

    fn apply(&mut self, operation: Operation) {
        match operation {
            Operation::Vote(vote) => self.vote = Some(vote),
            Operation::Append(id, entry) => drop(self.entries.insert(id.index, (id, entry))),
            Operation::TruncateFrom(index) => drop(self.entries.split_off(&index)),
            Operation::Purge(id) => {
                self.entries = self.entries.split_off(&(id.index + 1));
                self.purged = Some(id);
            }
        }
    }

    /// The fewest operations that rebuild these contents.
    fn operations(&self) -> Vec<Operation> {
        let entries =
            self.entries.values().map(|(id, entry)| Operation::Append(*id, entry.clone()));
        let marks = [self.vote.map(Operation::Vote), self.purged.map(Operation::Purge)];
        marks.into_iter().flatten().chain(entries).collect()
    }
}

enum Write {
    Append(Vec<Operation>, Box<dyn FnOnce(io::Result<()>) + Send>),
    /// Replaces the file with one that holds only these operations.
    Compact(Vec<Operation>),
    /// Records in the identity file that the following writes need this format.
    Require(Format),
}

#[derive(Clone)]
pub(crate) struct Reader(Arc<Mutex<Contents>>);

pub(crate) struct Log {
    reader: Reader,
    writes: mpsc::Sender<Write>,
}

impl Log {
    /// Nothing becomes durable unless the writer runs.
    pub(super) fn open(path: &Path, host: Arc<dyn Host>) -> Result<(Self, Writer), FormatError> {
        let space = Space::of(&*host);
        let (file, bodies) = match LogFile::open(path, &space)? {
            Some(opened) => opened,
            None => (LogFile::create(path, &space, &encode(&[])?)?, Vec::new()),
        };
        let reader = Reader(Arc::new(Mutex::new(Contents::replay(path, &bodies)?)));
        let (writes, queue) = mpsc::channel(QUEUED_WRITES_MAX);
        let flush_time = watch::Sender::new(Duration::ZERO);
        Ok((Self { reader, writes }, Writer { file, host, queue, flush_time }))
    }

    pub(crate) fn reader(&self) -> Reader {
        self.reader.clone()
    }

    pub(super) fn purged(&self) -> Option<LogId> {
        self.reader.contents().purged
    }

    /// The operations are readable on return, and durable when `done` is called.
    async fn submit(
        &self,
        operations: Vec<Operation>,
        done: impl FnOnce(io::Result<()>) + Send + 'static,
    ) -> io::Result<()> {
        operations.iter().for_each(|operation| self.reader.contents().apply(operation.clone()));
        let write = Write::Append(operations, Box::new(done));
        self.writes.send(write).await.map_err(|_| writer_gone())
    }

    async fn persist(&self, operation: Operation) -> io::Result<()> {
        let (sender, outcome) = oneshot::channel();
        self.submit(vec![operation], |result| drop(sender.send(result))).await?;
        outcome.await.map_err(|_| writer_gone())?
    }
}

pub(super) struct Writer {
    file: LogFile,
    host: Arc<dyn Host>,
    queue: mpsc::Receiver<Write>,
    flush_time: watch::Sender<Duration>,
}

impl Writer {
    pub(super) fn flush_time(&self) -> watch::Receiver<Duration> {
        self.flush_time.subscribe()
    }

    /// Ends once the [`Log`] is gone, and all that it was given is written.
    pub(super) async fn run(self) {
        let Self { file, host, mut queue, flush_time } = self;
        let mut outcome = Ok(file);
        while let Some(write) = queue.recv().await {
            outcome = match (outcome, write) {
                (Ok(mut file), Write::Append(operations, done)) => {
                    let began = Instant::now();
                    let append = move || file.append(&encode(&operations)?).map(|()| file);
                    let outcome = host.blocking(append).await;
                    flush_time.send_replace(began.elapsed());
                    done(outcome.as_ref().map(|_| ()).map_err(copy));
                    outcome
                }
                (Ok(file), Write::Compact(operations)) => {
                    host.blocking(move || file.replace(&encode(&operations)?)).await
                }
                (Ok(file), Write::Require(format)) => {
                    super::require(&host, format).await.map(|()| file)
                }
                (Err(error), write) => {
                    if let Write::Append(_, done) = write {
                        done(Err(copy(&error)));
                    }
                    Err(error)
                }
            };
        }
    }
}

fn copy(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}

/// The format to which an entry moves the cluster, if it does.
fn upgrade_in(entry: &EntryOf<Types>) -> Option<Format> {
    let EntryPayload::Normal(change) = &entry.payload else { return None };
    change.records.iter().find_map(|record| match record {
        MetadataRecord::Format(format) => Some(*format),
        _ => None,
    })
}

type VoteAndEntries = (Option<VoteOf<Types>>, Vec<EntryOf<Types>>);

/// Reads the log of a stopped node.
pub(super) fn read(path: &Path) -> Result<VoteAndEntries, FormatError> {
    let bodies = Frames::read(path)?.map(|frames| frames.bodies).unwrap_or_default();
    let contents = Contents::replay(path, &bodies)?;
    let entries: io::Result<_> =
        contents.entries.values().map(|(_, entry)| decode(entry)).collect();
    Ok((contents.vote, entries.map_err(|_| undecodable(path))?))
}

/// Writes a log with no entries, which goes on from a snapshot that ends at `purged`.
pub(super) fn create(path: &Path, space: &Space, purged: Option<LogId>) -> io::Result<()> {
    let vote = purged.map(|last| Vote::new(last.leader_id.term, last.leader_id.node_id));
    let contents = Contents { vote, purged, entries: BTreeMap::new() };
    LogFile::create(path, space, &encode(&contents.operations())?).map(drop)
}

fn undecodable(path: &Path) -> FormatError {
    FormatError::Damaged { path: path.to_owned(), reason: "a frame does not decode" }
}

fn encode(operations: &[Operation]) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(operations).map_err(io::Error::other)
}

fn decode(entry: &[u8]) -> io::Result<EntryOf<Types>> {
    postcard::from_bytes(entry).map_err(io::Error::other)
}

fn writer_gone() -> io::Error {
    io::Error::other("the task that writes the metadata log has ended")
}

impl Reader {
    pub(crate) fn vote(&self) -> Option<VoteOf<Types>> {
        self.contents().vote
    }

    pub(crate) fn last_log(&self) -> Option<LogId> {
        let contents = self.contents();
        contents.entries.last_key_value().map(|(_, (id, _))| *id).or(contents.purged)
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().expect("no holder panics")
    }
}

impl RaftLogReader<Types> for Reader {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        self.contents().entries.range(range).map(|(_, (_, entry))| decode(entry)).collect()
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for (_, (_, entry)) in self.contents().entries.range(start..end) {
            entries.push(decode(entry)?);
            bytes += entry.len();
            if bytes >= READ_TARGET_BYTES {
                break;
            }
        }
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.vote())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Reader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState { last_purged_log_id: self.purged(), last_log_id: self.reader.last_log() })
    }

    async fn get_log_reader(&mut self) -> Reader {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.persist(Operation::Vote(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        let mut operations = Vec::new();
        for entry in entries {
            if let Some(format) = upgrade_in(&entry) {
                self.writes.send(Write::Require(format)).await.map_err(|_| writer_gone())?;
            }
            let bytes = postcard::to_stdvec(&entry).map_err(io::Error::other)?;
            operations.push(Operation::Append(entry.log_id, bytes.into()));
        }
        self.submit(operations, |done| flushed.io_completed(done)).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.persist(Operation::TruncateFrom(last.map_or(0, |id| id.index + 1))).await
    }

    /// Does not wait for the disk. A lost purge is repeated, and a failed one fails the next write.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.reader.contents().apply(Operation::Purge(last));
        let operations = self.reader.contents().operations();
        self.writes.send(Write::Compact(operations)).await.map_err(|_| writer_gone())
    }
}
