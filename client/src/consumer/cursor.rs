//! Which of a fetch's records count, and how far they take a reader. Does no IO.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};
use stave_protocol::Offset;
use stave_protocol::batch::{Batch, BatchError, Record};

use crate::error::ClientError;

/// Offers `visit` each record from `next` on, and moves `next` past them. If `visit` breaks, `next`
/// stays at the record that it would not take.
pub fn read_answer(
    next: &mut Offset,
    answer: PartitionData,
    visit: impl FnMut(Record<'_>) -> ControlFlow<()>,
) -> Result<ControlFlow<()>, ClientError> {
    let (partition, records) = (answer.partition_index, answer.records.unwrap_or_default());
    advance(next, records, answer.aborted_transactions.unwrap_or_default(), visit).map_err(
        |cause| {
            ClientError::Protocol(format!("at offset {next} of partition {partition}, {cause}"))
        },
    )
}

/// A fetch may begin before the offset asked for, and end in the middle of a batch. It holds
/// the records of aborted transactions too, and lists where each of those began.
fn advance(
    next: &mut Offset,
    mut records: Bytes,
    mut aborted: Vec<AbortedTransaction>,
    mut visit: impl FnMut(Record<'_>) -> ControlFlow<()>,
) -> Result<ControlFlow<()>, BatchError> {
    let mut flow = ControlFlow::Continue(());
    aborted.sort_by_key(|transaction| transaction.first_offset);
    let (mut aborted, mut hidden) = (aborted.into_iter().peekable(), BTreeSet::new());
    while let Some(batch) = Batch::split_from(&mut records)? {
        if !batch.is_intact() {
            return Err(BatchError::Corrupt("it does not match its CRC"));
        }
        while let Some(begun) = aborted.next_if(|one| one.first_offset < batch.end_offset().0) {
            hidden.insert(*begun.producer_id);
        }
        let producer = batch.sequence().filter(|_| batch.is_transactional());
        let is_hidden = producer.is_some_and(|one| hidden.contains(&one.producer_id));
        if let Some(marker) = batch.marker().filter(|marker| !marker.committed) {
            hidden.remove(&marker.producer_id);
        }
        if !is_hidden && !batch.is_control() {
            batch.for_each_record(|record| {
                if record.offset >= *next && flow.is_continue() {
                    flow = visit(record);
                    *next = Offset(record.offset.0.saturating_add(flow.is_continue().into()));
                }
            })?;
        }
        if flow.is_break() {
            break;
        }
        *next = batch.end_offset().max(*next);
    }
    Ok(flow)
}

#[cfg(test)]
mod tests {
    use stave_protocol::batch::{Builder, Marker, Sequence};

    use super::*;

    fn builder(values: &[Option<&[u8]>]) -> Builder {
        let mut builder = Builder::default();
        values.iter().for_each(|&value| builder.push(0, None, value));
        builder
    }

    fn at(base_offset: i64, batch: &[u8]) -> Vec<u8> {
        [&base_offset.to_be_bytes(), &batch[8..]].concat()
    }

    fn batch(base_offset: i64, values: &[Option<&[u8]>]) -> Vec<u8> {
        at(base_offset, &builder(values).finish(None))
    }

    /// `aborted` has producer ids and first offsets.
    fn advance(
        next: &mut Offset,
        records: &[u8],
        aborted: &[(i64, i64)],
    ) -> Result<Vec<u8>, BatchError> {
        let aborted = aborted.iter().map(|&(producer, first)| {
            AbortedTransaction::default().with_producer_id(producer.into()).with_first_offset(first)
        });
        let mut seen = Vec::new();
        let records = Bytes::copy_from_slice(records);
        let flow = super::advance(next, records, aborted.collect(), |record| {
            seen.push(record.value.unwrap()[0]);
            ControlFlow::Continue(())
        });
        assert!(flow?.is_continue());
        Ok(seen)
    }

    #[test]
    fn markers_and_aborted_records_are_passed_over() {
        let write = |producer_id, value: &[u8]| {
            let sequence = Sequence { producer_id, producer_epoch: 0, first: 0 };
            builder(&[Some(value)]).finish_in_transaction(sequence)
        };
        let end = |producer_id, committed| {
            Marker { producer_id, producer_epoch: 0, coordinator_epoch: 0, committed }.encode(0)
        };
        let batches = [
            write(1, b"a"),
            end(1, true),
            write(1, b"X"),
            write(2, b"b"),
            write(3, b"Y"),
            write(1, b"Z"),
            end(1, false),
            end(2, true),
            write(1, b"c"),
            end(3, false),
            end(1, true),
        ];
        let log = Vec::from_iter((0..).zip(batches).flat_map(|(offset, one)| at(offset, &one)));
        let mut next = Offset(0);
        assert_eq!(advance(&mut next, &log, &[(3, 4), (1, 2)]).unwrap(), b"abc");
        assert_eq!(next, Offset(11));
    }

    #[test]
    fn a_batch_that_fails_its_crc_stops_the_read() {
        let mut damaged = batch(0, &[Some(b"value")]);
        let in_value = damaged.len() - 2;
        damaged[in_value] ^= 1;
        assert!(matches!(advance(&mut Offset(0), &damaged, &[]), Err(BatchError::Corrupt(_))));
    }
}
