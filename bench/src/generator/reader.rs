//! Reads a run's partitions up to their closing record.
//!
//! The closing record is written with acks=all after the load has ended. A reader that meets it
//! has therefore seen all that the partition will ever hold of the load, however far the high
//! watermark lagged, and a reader that does not meet it has failed.

use std::io;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use stave_client::consumer::{Fetcher, read_answer};
use stave_client::{Bootstrap, ClientError, Positions, Topic};
use stave_protocol::batch::Record;

use crate::workload::payload::{CLOSING, OPENING};

/// Gives `visit` each committed record of the load with its partition, once and in log order. Fails
/// when no record has arrived for `timeout`.
pub(crate) async fn read_until_closed(
    bootstrap: &Bootstrap,
    topic: &Topic,
    mut open: Positions,
    timeout: Duration,
    mut visit: impl FnMut(usize, Record<'_>),
) -> Result<(), ClientError> {
    let mut fetcher = Fetcher::new(bootstrap.clone(), topic.clone());
    let mut fed_at = Instant::now();
    while let Some((partition, next)) = open.first_key_value() {
        if fed_at.elapsed() > timeout {
            let error = fetcher.take_error().map(|error| format!(": {error}")).unwrap_or_default();
            let cause = format!("partition {partition} gives nothing from offset {next}{error}");
            return Err(io::Error::new(io::ErrorKind::TimedOut, cause).into());
        }
        for answer in fetcher.next(&open).await? {
            ClientError::check(answer.error_code, None)?;
            let partition = answer.partition_index as usize;
            let Some(next) = open.get_mut(&partition) else { continue };
            let before = *next;
            let flow = read_answer(next, answer, |record| {
                between_marks(record, |record| visit(partition, record))
            })?;
            if *next > before {
                fed_at = Instant::now();
            }
            if flow.is_break() {
                open.remove(&partition);
            }
        }
    }
    Ok(())
}

fn between_marks(record: Record<'_>, visit: impl FnOnce(Record<'_>)) -> ControlFlow<()> {
    if record.value == CLOSING {
        return ControlFlow::Break(());
    }
    if record.value != OPENING {
        visit(record);
    }
    ControlFlow::Continue(())
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::PartitionData;
    use stave_protocol::Offset;
    use stave_protocol::batch::Builder;

    use super::*;

    fn batch(base_offset: i64, values: &[Option<&[u8]>]) -> Vec<u8> {
        let mut builder = Builder::default();
        values.iter().for_each(|&value| builder.push(0, None, value));
        [&base_offset.to_be_bytes(), &builder.finish(None)[8..]].concat()
    }

    #[test]
    fn each_record_between_the_marks_is_visited_once_wherever_a_fetch_is_cut() {
        let log = [
            batch(0, &[OPENING]),
            batch(1, &[Some(b"a"), Some(b"b")]),
            batch(3, &[Some(b"c")]),
            batch(4, &[CLOSING]),
        ]
        .concat();
        for cut in 0..log.len() {
            let (mut next, mut seen) = (Offset(0), Vec::new());
            let closed = [&log[..cut], &log[..]].map(|records| {
                let answer = PartitionData::default().with_records(Some(records.to_vec().into()));
                let flow = read_answer(&mut next, answer, |record| {
                    between_marks(record, |record| seen.push(record.value.unwrap()[0]))
                });
                flow.unwrap().is_break()
            });
            assert_eq!((&seen[..], closed), (&b"abc"[..], [false, true]));
        }
    }
}
