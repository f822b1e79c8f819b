//! Finds the replaced records of a log whose dirty keys do not fit in memory, with one pass of
//! compaction and a scratch file.
//!
//! 1. Each record's digest and offset are pushed, in the log's order, on the stack of one *bucket*.
//!    The digest chooses the bucket, and there are enough that one bucket's keys fit in memory.
//! 2. Each bucket in turn is popped, so newest first. A record whose key has been seen is replaced,
//!    and its offset is pushed on a second stack.
//! 3. Those stacks give their offsets back oldest first, which is the order of the rewrite.

use std::collections::HashSet;
use std::ops::Range;

use stave_protocol::Offset;
use zerocopy::little_endian::{I64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::CleanerIo;
use super::keys::{Digest, DigestHasher};
use super::stacks::{Stack, StackFile};

const CHUNK_BYTES: usize = 16 << 10;
const RECENT_MAX: usize = 1 << 14;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    digest: U128,
    offset: I64,
}

#[derive(Default)]
struct Bucket {
    /// Holds entries until the bucket is matched, and then the offsets of replaced records.
    stack: Stack,
    /// At least the number of distinct dirty keys.
    keys: usize,
}

enum Phase {
    /// `recent` has digests that are counted already, so that a hot key does not fill its bucket.
    Collecting {
        recent: Vec<Option<Digest>>,
    },
    Matching {
        bucket: usize,
        seen: HashSet<Digest, DigestHasher>,
        replaced: Stack,
    },
    Rewriting,
}

pub(super) struct Spill {
    file: StackFile,
    buckets: Vec<Bucket>,
    bucket_keys_max: usize,
    /// Records before this replace none, so their keys need no room.
    dirty_from: Offset,
    phase: Phase,
    /// The batch that the rewrite last waited to know about.
    wanted: Range<Offset>,
    /// The bucket whose top chunk is being read.
    reading: usize,
}

impl Spill {
    /// `memory_bytes` must be enough for `bucket_keys_max` digests.
    pub(super) fn new(
        name: String,
        dirty: Range<Offset>,
        bucket_keys_max: usize,
        memory_bytes: usize,
    ) -> Self {
        // The margin covers uneven buckets, and what each holds beside one chunk.
        let wanted = ((dirty.end.0 - dirty.start.0) as usize).div_ceil(bucket_keys_max * 4 / 5);
        let count = wanted.clamp(2, (memory_bytes * 2 / 3 / CHUNK_BYTES).max(4));
        let chunk_bytes = (memory_bytes * 2 / 3 / count).clamp(size_of::<Entry>(), CHUNK_BYTES);
        Self {
            file: StackFile::new(name, chunk_bytes),
            buckets: std::iter::repeat_with(Bucket::default).take(count).collect(),
            bucket_keys_max,
            dirty_from: dirty.start,
            phase: Phase::Collecting { recent: vec![None; bucket_keys_max.min(RECENT_MAX) / 2] },
            wanted: Range::default(),
            reading: 0,
        }
    }

    pub(super) fn file_name(&self) -> &str {
        &self.file.name
    }

    fn bucket_of(&self, digest: Digest) -> usize {
        (digest >> 64) as usize % self.buckets.len()
    }

    /// Takes the records in the log's order. Returns false if the key's bucket is full.
    pub(super) fn insert(&mut self, digest: Digest, offset: Offset) -> bool {
        let index = self.bucket_of(digest);
        let (Phase::Collecting { recent }, bucket) = (&mut self.phase, &mut self.buckets[index])
        else {
            unreachable!("every key comes before the first match");
        };
        let slot = (digest as u32) as usize % recent.len();
        if offset >= self.dirty_from && recent[slot] != Some(digest) {
            if bucket.keys == self.bucket_keys_max {
                return false;
            }
            (bucket.keys, recent[slot]) = (bucket.keys + 1, Some(digest));
        }
        let entry = Entry { digest: digest.into(), offset: offset.0.into() };
        self.file.push(&mut bucket.stack, entry.as_bytes());
        true
    }

    /// The disk work that must come before the pass's next step.
    pub(super) fn take_io(&mut self, has_every_key: bool) -> Option<CleanerIo> {
        while !self.file.is_write_due() {
            match &mut self.phase {
                Phase::Collecting { .. } if !has_every_key => return None,
                Phase::Collecting { .. } => {
                    let mut stacks = self.buckets.iter_mut().map(|bucket| &mut bucket.stack);
                    if let Some(stack) = stacks.find(|stack| !stack.buffer.is_empty()) {
                        self.file.spill(stack);
                        continue;
                    }
                    let seen =
                        HashSet::with_capacity_and_hasher(self.bucket_keys_max, Default::default());
                    self.phase = Phase::Matching { bucket: 0, seen, replaced: Stack::default() };
                    if let Some(write) = self.file.take_write() {
                        return Some(CleanerIo::SpillWrite(write));
                    }
                }
                Phase::Matching { bucket, .. } if *bucket == self.buckets.len() => {
                    self.phase = Phase::Rewriting;
                    if let Some(write) = self.file.take_write() {
                        return Some(CleanerIo::SpillWrite(write));
                    }
                }
                &mut Phase::Matching { bucket, .. } if self.buckets[bucket].stack.top.is_some() => {
                    return self.read(bucket);
                }
                Phase::Matching { bucket, seen, replaced } => {
                    self.file.spill(replaced);
                    self.buckets[*bucket].stack = std::mem::take(replaced);
                    seen.clear();
                    *bucket += 1;
                }
                Phase::Rewriting => {
                    // Reading ahead saves most steps from stopping short.
                    let is_low = |Bucket { stack, .. }: &Bucket| {
                        stack.top.is_some_and(|top| stack.buffer.len() < top.bytes / 4)
                            || known_end(stack) < self.wanted.end
                    };
                    return self.read(self.buckets.iter().position(is_low)?);
                }
            }
        }
        self.file.take_write().map(CleanerIo::SpillWrite)
    }

    fn read(&mut self, bucket: usize) -> Option<CleanerIo> {
        self.reading = bucket;
        Some(CleanerIo::SpillRead(self.file.name.clone(), self.buckets[bucket].stack.top?))
    }

    /// Takes the chunk that was asked for. `None` if it is damaged.
    pub(super) fn handle_read(&mut self, chunk: &[u8]) -> Option<()> {
        let stack = &mut self.buckets[self.reading].stack;
        stack.restore(chunk)?;
        if let Phase::Matching { seen, replaced, .. } = &mut self.phase {
            while let Some(bytes) = stack.pop::<{ size_of::<Entry>() }>() {
                let Entry { digest, offset } = transmute!(bytes);
                let is_replaced = match Offset(offset.get()) >= self.dirty_from {
                    true => !seen.insert(digest.get()),
                    false => seen.contains(&digest.get()),
                };
                if is_replaced {
                    self.file.push(replaced, offset.as_bytes());
                }
            }
        } else {
            // Retention may have removed any number of records that the rewrite will never ask about.
            pop_before(stack, self.wanted.start);
        }
        Some(())
    }

    /// [`Self::is_replaced`] can answer for the records before this.
    pub(super) fn known_end(&self) -> Offset {
        self.buckets.iter().map(|bucket| known_end(&bucket.stack)).min().expect("it has buckets")
    }

    pub(super) fn want(&mut self, batch: Range<Offset>) {
        self.wanted = batch;
    }

    /// Asked in the log's order.
    pub(super) fn is_replaced(&mut self, digest: Digest, offset: Offset) -> bool {
        let index = self.bucket_of(digest);
        pop_before(&mut self.buckets[index].stack, offset) == Some(offset)
    }
}

/// Drops a stack's replaced offsets that are before `offset`, and returns the next.
fn pop_before(stack: &mut Stack, offset: Offset) -> Option<Offset> {
    loop {
        let next = Offset(i64::from_le_bytes(*stack.buffer.last_chunk()?));
        if next >= offset {
            return Some(next);
        }
        stack.pop::<8>();
    }
}

/// A stack of replaced offsets has all those before this in its buffer.
fn known_end(stack: &Stack) -> Offset {
    match (stack.top, stack.buffer.first_chunk()) {
        (None, _) => Offset(i64::MAX),
        (Some(_), Some(&greatest)) => Offset(i64::from_le_bytes(greatest) + 1),
        (Some(_), None) => Offset(-1),
    }
}
