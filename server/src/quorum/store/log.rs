//! Raft's log and vote: whole in memory, and on disk as the operations that built them.
//!
//! A thread of its own writes them in order, so that a slow flush never delays a heartbeat. After
//! one failure it writes nothing more.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{EntryPayload, LogState, RaftLogReader};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::log_file::{Frames, LogFile};
use super::space::Space;
use crate::format::FormatError;
use crate::metadata::Change;
use crate::quorum::Types;

const QUEUED_WRITES_MAX: usize = 64;
/// One message to a follower takes entries until it has passed this.
const READ_TARGET_BYTES: usize = 1 << 20;

type LogId = LogIdOf<Types>;

/// A frame's body is a list of these.
#[derive(Clone, Serialize, Deserialize)]
enum Operation {
    Vote(VoteOf<Types>),
    /// An entry stays encoded, which takes a fraction of the memory.
    Append(LogId, Arc<[u8]>),
    TruncateFrom(u64),
    Purge(LogId),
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

    /// The fewest operations that build this.
    fn operations(&self) -> Vec<Operation> {
        let entries =
            self.entries.values().map(|(id, entry)| Operation::Append(*id, entry.clone()));
        let marks = [self.vote.map(Operation::Vote), self.purged.map(Operation::Purge)];
        marks.into_iter().flatten().chain(entries).collect()
    }
}

enum Write {
    Append(Vec<Operation>, Box<dyn FnOnce(io::Result<()>) + Send>),
    /// Starts a new file with these.
    Compact(Vec<Operation>),
}

#[derive(Clone)]
pub(crate) struct Reader(Arc<Mutex<Contents>>);

pub(crate) struct Log {
    reader: Reader,
    // Dropped in this order: closing the queue is what ends the thread.
    writes: mpsc::Sender<Write>,
    _writer: Joined,
}

/// Waits for its thread, so that the file is still once a [`Log`] is gone.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Log {
    pub(super) fn open(path: PathBuf, space: Space) -> Result<Self, FormatError> {
        let (file, bodies) = match LogFile::open(&path, &space)? {
            Some(opened) => opened,
            None => (LogFile::create(&path, &space, &encode(&[])?)?, Vec::new()),
        };
        let contents = Contents::replay(&path, &bodies)?;
        let (writes, queue) = mpsc::channel(QUEUED_WRITES_MAX);
        let writer = thread::Builder::new().name("metadata-log".to_owned());
        let writer = writer.spawn(move || write_all(file, queue))?;
        let reader = Reader(Arc::new(Mutex::new(contents)));
        Ok(Self { reader, writes, _writer: Joined(Some(writer)) })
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

/// The changes in a log that is not open.
pub(super) fn read_changes(path: &Path) -> Result<Vec<Change>, FormatError> {
    let bodies = Frames::read(path)?.map(|frames| frames.bodies).unwrap_or_default();
    let mut changes = Vec::new();
    for (_, entry) in Contents::replay(path, &bodies)?.entries.values() {
        if let EntryPayload::Normal(change) = decode(entry).map_err(|_| undecodable(path))?.payload
        {
            changes.push(change);
        }
    }
    Ok(changes)
}

fn undecodable(path: &Path) -> FormatError {
    FormatError::Damaged { path: path.to_owned(), reason: "a frame does not decode" }
}

fn write_all(file: LogFile, mut queue: mpsc::Receiver<Write>) {
    let mut file = Ok(file);
    while let Some(write) = queue.blocking_recv() {
        match write {
            Write::Append(operations, done) => {
                file = file.and_then(|mut file| file.append(&encode(&operations)?).map(|()| file));
                let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
                done(file.as_ref().map(|_| ()).map_err(copy));
            }
            Write::Compact(operations) => {
                file = file.and_then(|old| old.replace(&encode(&operations)?));
            }
        }
    }
}

fn encode(operations: &[Operation]) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(operations).map_err(io::Error::other)
}

fn decode(entry: &[u8]) -> io::Result<EntryOf<Types>> {
    postcard::from_bytes(entry).map_err(io::Error::other)
}

fn writer_gone() -> io::Error {
    io::Error::other("the thread that writes the metadata log has ended")
}

impl Reader {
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
        Ok(self.contents().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Reader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.reader.contents();
        let last = contents.entries.last_key_value().map(|(_, (id, _))| *id);
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id: last.or(contents.purged) })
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
        let operation = |entry: EntryOf<Types>| {
            postcard::to_stdvec(&entry).map(|bytes| Operation::Append(entry.log_id, bytes.into()))
        };
        let operations: Result<_, _> = entries.into_iter().map(operation).collect();
        self.submit(operations.map_err(io::Error::other)?, |done| flushed.io_completed(done)).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.persist(Operation::TruncateFrom(last.map_or(0, |id| id.index + 1))).await
    }

    /// Does not wait for the disk: a purge that is lost is made again, and one that fails, fails
    /// the next write.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.reader.contents().apply(Operation::Purge(last));
        let operations = self.reader.contents().operations();
        self.writes.send(Write::Compact(operations)).await.map_err(|_| writer_gone())
    }
}
