//! One partition's unacknowledged batches.
//!
//! A batch is built once, and a retry sends the same bytes. Batches go out in order, and the
//! window never reaches further past the oldest unacknowledged one than there may be requests in
//! flight, because a broker remembers only so many when it looks for a repeat.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

/// A batch that is ready to send.
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// The numbers of its records, counted from zero in its partition.
    pub sequences: Range<u64>,
    /// When it was built.
    pub batched_ns: u64,
    /// The encoded batch.
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Unsent,
    InFlight,
    Acked,
}

#[derive(Debug, Default)]
pub(super) struct Window {
    batches_max: usize,
    batches: VecDeque<(Outgoing, Status)>,
    /// Whether an acknowledgement has come since the start or the last failure. Until then batches
    /// go one at a time: a broker takes any sequence from a producer that it does not know, so a
    /// second batch could be accepted in place of a refused first.
    proven: bool,
}

impl Window {
    pub(super) fn new(batches_max: usize) -> Self {
        Self { batches_max, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn has_in_flight(&self) -> bool {
        self.position(Status::InFlight).is_some()
    }

    /// Whether [`Self::send`] may be called, given whether there are records for a new batch.
    pub(super) fn can_send(&self, has_backlog: bool) -> bool {
        let has_new = has_backlog && self.batches.len() < self.batches_max;
        (self.proven || !self.has_in_flight())
            && (has_new || self.position(Status::Unsent).is_some())
    }

    /// The oldest batch that needs sending again, or else a new one.
    pub(super) fn send(&mut self, build: impl FnOnce() -> Outgoing) -> &Outgoing {
        let index = self.position(Status::Unsent).unwrap_or_else(|| {
            self.batches.push_back((build(), Status::Unsent));
            self.batches.len() - 1
        });
        assert!(self.batches.len() <= self.batches_max);
        let (batch, status) = &mut self.batches[index];
        *status = Status::InFlight;
        batch
    }

    /// The oldest batch in flight was acknowledged.
    pub(super) fn acknowledge(&mut self) -> Outgoing {
        let batch = self.settle(Status::Acked).clone();
        self.proven = true;
        while self.batches.front().is_some_and(|(_, status)| *status == Status::Acked) {
            self.batches.pop_front();
        }
        batch
    }

    /// The oldest batch in flight may or may not have been written.
    pub(super) fn fail(&mut self) {
        self.settle(Status::Unsent);
        self.proven = false;
    }

    fn settle(&mut self, outcome: Status) -> &Outgoing {
        let index = self.position(Status::InFlight).expect("every answer is to a batch in flight");
        let (batch, status) = &mut self.batches[index];
        *status = outcome;
        batch
    }

    fn position(&self, wanted: Status) -> Option<usize> {
        self.batches.iter().position(|(_, status)| *status == wanted)
    }
}
