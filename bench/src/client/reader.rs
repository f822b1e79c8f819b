//! Reads partitions from their start to their closing record, from all their leaders at once.
//!
//! The closing record is written with acks=all after the load has ended. A reader that meets it
//! has therefore seen all that the partition will ever hold of the load, however far the high
//! watermark lagged, and a reader that does not meet it has failed.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use stave_engine::Offset;
use stave_engine::batch::{Batch, BatchError};

use super::{Client, ClientError, Connection, Topic};
use crate::payload::{CLOSING, OPENING};

const PARTITION_FETCH_BYTES: i32 = 1 << 20;
const FETCH_BYTES: i32 = 16 << 20;
const FETCH_WAIT_MS: i32 = 500;
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives `visit` the partition, key and value of each record of the load, once and in log order.
/// Fails when no record has arrived for `patience`.
pub(crate) async fn read_until_closed(
    client: &mut Client,
    topic: &Topic,
    partitions: impl Iterator<Item = usize>,
    patience: Duration,
    visit: impl FnMut(usize, Option<&[u8]>, &[u8]),
) -> Result<(), ClientError> {
    let mut cursors: Vec<_> = partitions.map(Cursor::new).collect();
    let reader =
        Reader { topic, patience, sink: Mutex::new(Sink { visit, fed_at: Instant::now() }) };
    loop {
        match reader.read_from_leaders(client, &mut cursors).await {
            Err(error) if error.is_retriable() && !reader.is_starved() => client.back_off().await,
            outcome => return outcome,
        }
    }
}

struct Reader<'a, V> {
    topic: &'a Topic,
    patience: Duration,
    /// Shared by the fetches of one task, so never contended.
    sink: Mutex<Sink<V>>,
}

struct Sink<V> {
    visit: V,
    fed_at: Instant,
}

impl<V: FnMut(usize, Option<&[u8]>, &[u8])> Reader<'_, V> {
    async fn read_from_leaders(
        &self,
        client: &mut Client,
        cursors: &mut [Cursor],
    ) -> Result<(), ClientError> {
        let layout = client.layout(self.topic).await?;
        let open = cursors.iter_mut().filter(|cursor| !cursor.closed);
        let mut reads = Vec::new();
        for (address, cursors) in layout.by_leader(open, |cursor| cursor.partition)? {
            reads.push(self.read_from(address, cursors));
        }
        futures::future::try_join_all(reads).await.map(drop)
    }

    /// `cursors` are in order of partition.
    async fn read_from(
        &self,
        address: &str,
        mut cursors: Vec<&mut Cursor>,
    ) -> Result<(), ClientError> {
        let mut connection = Connection::open(address).await?;
        for round in 0.. {
            let response = connection.call(&self.request(&cursors, round), FETCH_TIMEOUT).await?;
            ClientError::check(response.error_code, None)?;
            for answer in response.responses.into_iter().flat_map(|topic| topic.partitions) {
                ClientError::check(answer.error_code, None)?;
                let partition = answer.partition_index as usize;
                if let Ok(index) =
                    cursors.binary_search_by_key(&partition, |cursor| cursor.partition)
                {
                    self.feed(cursors[index], answer.records.unwrap_or_default())?;
                }
            }
            cursors.retain(|cursor| !cursor.closed);
            let Some(Cursor { partition, next, .. }) = cursors.first() else { break };
            if self.is_starved() {
                let cause = format!("partition {partition} gives nothing from offset {next}");
                return Err(io::Error::new(io::ErrorKind::TimedOut, cause).into());
            }
        }
        Ok(())
    }

    fn request(&self, cursors: &[&mut Cursor], round: usize) -> FetchRequest {
        let partition = |cursor: &&mut Cursor| {
            FetchPartition::default()
                .with_partition(cursor.partition as i32)
                .with_fetch_offset(cursor.next.0)
                .with_partition_max_bytes(PARTITION_FETCH_BYTES)
        };
        let mut partitions: Vec<_> = cursors.iter().map(partition).collect();
        // A broker fills its answer in request order, so take turns at being first.
        partitions.rotate_left(round % cursors.len());
        let topic =
            FetchTopic::default().with_topic(self.topic.name.clone()).with_partitions(partitions);
        FetchRequest::default()
            .with_max_wait_ms(FETCH_WAIT_MS)
            .with_min_bytes(1)
            .with_max_bytes(FETCH_BYTES)
            .with_topics(vec![topic])
    }

    fn feed(&self, cursor: &mut Cursor, records: Bytes) -> Result<(), ClientError> {
        let mut sink = self.sink.lock().expect("a panic ends the only task that locks this");
        let before = cursor.next;
        cursor.advance(records, &mut sink.visit).map_err(|cause| {
            let Cursor { partition, next, .. } = cursor;
            ClientError::Protocol(format!("at offset {next} of partition {partition}, {cause}"))
        })?;
        if cursor.next > before {
            sink.fed_at = Instant::now();
        }
        Ok(())
    }

    fn is_starved(&self) -> bool {
        let sink = self.sink.lock().expect("a panic ends the only task that locks this");
        sink.fed_at.elapsed() > self.patience
    }
}

/// How far one partition has been read.
struct Cursor {
    partition: usize,
    next: Offset,
    closed: bool,
}

impl Cursor {
    fn new(partition: usize) -> Self {
        Self { partition, next: Offset(0), closed: false }
    }

    /// A fetch may begin before the offset asked for, and end in the middle of a batch.
    fn advance(
        &mut self,
        mut records: Bytes,
        visit: &mut impl FnMut(usize, Option<&[u8]>, &[u8]),
    ) -> Result<(), BatchError> {
        let asked = self.next;
        while let Some(batch) = Batch::split_from(&mut records)? {
            if !batch.is_intact() {
                return Err(BatchError::Corrupt("it does not match its CRC"));
            }
            batch.for_each_record(|record| {
                self.closed |= record.value == CLOSING;
                if record.offset >= asked && !self.closed && record.value != OPENING {
                    visit(self.partition, record.key, record.value.unwrap_or_default());
                }
            })?;
            self.next = self.next.max(batch.end_offset());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use stave_engine::batch::Builder;

    use super::*;

    fn batch(base_offset: i64, values: &[Option<&[u8]>]) -> Vec<u8> {
        let mut builder = Builder::default();
        values.iter().for_each(|&value| builder.push(0, None, value));
        [&base_offset.to_be_bytes(), &builder.finish(None)[8..]].concat()
    }

    fn advance(cursor: &mut Cursor, records: &[u8]) -> Result<Vec<u8>, BatchError> {
        let mut seen = Vec::new();
        let mut visit = |_, _: Option<&[u8]>, value: &[u8]| seen.push(value[0]);
        cursor.advance(Bytes::copy_from_slice(records), &mut visit).map(|()| seen)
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
            let mut cursor = Cursor::new(0);
            let mut seen = advance(&mut cursor, &log[..cut]).unwrap();
            assert!(!cursor.closed);
            seen.extend(advance(&mut cursor, &log).unwrap());
            assert_eq!((&seen[..], cursor.closed), (&b"abc"[..], true));
        }
    }

    #[test]
    fn a_batch_that_fails_its_crc_stops_the_read() {
        let mut damaged = batch(0, &[Some(b"value")]);
        let in_value = damaged.len() - 2;
        damaged[in_value] ^= 1;
        assert!(matches!(advance(&mut Cursor::new(0), &damaged), Err(BatchError::Corrupt(_))));
    }
}
