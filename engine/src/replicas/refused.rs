//! Batches that were rejected recently.
//!
//! A producer that a log does not know may start at any sequence. If its first batch is refused a
//! moment before this broker leads, its second must not overtake the retry.

use std::collections::VecDeque;
use std::time::Duration;

use stave_protocol::PartitionId;
use stave_protocol::batch::Header;

use super::Moment;
use crate::PartitionError;

const MAX_NOTES: usize = 1024;
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Refused(VecDeque<Note>);

struct Note {
    writer: (PartitionId, i64, i16),
    sequence: i32,
    at: Duration,
}

fn writer(partition: PartitionId, header: &Header) -> (PartitionId, i64, i16) {
    (partition, header.producer_id.get(), header.producer_epoch.get())
}

impl Refused {
    pub(super) fn note(&mut self, partition: PartitionId, header: &Header, now: Moment) {
        if header.producer_id.get() < 0 || self.check(partition, header, now).is_err() {
            return;
        }
        let writer = writer(partition, header);
        self.0.retain(|note| note.writer != writer);
        if self.0.len() == MAX_NOTES {
            self.0.pop_front();
        }
        self.0.push_back(Note { writer, sequence: header.base_sequence.get(), at: now.monotonic });
    }

    /// The log is about to know this producer.
    pub(super) fn forget(&mut self, partition: PartitionId, header: &Header) {
        self.0.retain(|note| note.writer != writer(partition, header));
    }

    /// Rejects a batch that overtakes a rejected one. For a producer that the log does not know.
    pub(super) fn check(
        &self,
        partition: PartitionId,
        header: &Header,
        now: Moment,
    ) -> Result<(), PartitionError> {
        let (writer, found) = (writer(partition, header), header.base_sequence.get());
        let overtaken = |note: &&Note| {
            note.writer == writer && note.sequence < found && now.monotonic < note.at + MEMORY
        };
        match self.0.iter().find(overtaken) {
            Some(note) => {
                Err(PartitionError::OutOfOrderSequence { expected: note.sequence, found })
            }
            None => Ok(()),
        }
    }
}
