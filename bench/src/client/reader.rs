//! Reads partitions up to their closing record, from all their leaders at once.
//!
//! The closing record is written with acks=all after the load has ended. A reader that meets it
//! has therefore seen all that the partition will ever hold of the load, however far the high
//! watermark lagged, and a reader that does not meet it has failed.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use stave_engine::batch::Record;

use super::cursor::Cursor;
use super::{Bootstrap, Client, ClientError, Positions, Topic};

const PARTITION_FETCH_BYTES: i32 = 1 << 20;
const FETCH_BYTES: i32 = 16 << 20;
const FETCH_WAIT_MS: i32 = 500;
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives `visit` each committed record of the load with its partition, once and in log order.
/// Fails when no record has arrived for `patience`.
pub(crate) async fn read_until_closed(
    client: &mut Client,
    topic: &Topic,
    from: Positions,
    patience: Duration,
    visit: impl FnMut(usize, Record<'_>),
) -> Result<(), ClientError> {
    let mut cursors: Vec<_> = from.into_iter().map(Cursor::new).collect();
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

impl<V: FnMut(usize, Record<'_>)> Reader<'_, V> {
    async fn read_from_leaders(
        &self,
        client: &mut Client,
        cursors: &mut [Cursor],
    ) -> Result<(), ClientError> {
        let layout = client.layout(self.topic).await?;
        let open = cursors.iter_mut().filter(|cursor| !cursor.closed);
        let mut reads = Vec::new();
        for (address, cursors) in layout.by_leader(open, |cursor| cursor.partition)? {
            reads.push(self.read_from(&layout.bootstrap, address, cursors));
        }
        futures::future::try_join_all(reads).await.map(drop)
    }

    /// `cursors` are in order of partition.
    async fn read_from(
        &self,
        bootstrap: &Bootstrap,
        address: &str,
        mut cursors: Vec<&mut Cursor>,
    ) -> Result<(), ClientError> {
        let mut connection = bootstrap.dial(address).await?;
        for round in 0.. {
            let response = connection.call(&self.request(&cursors, round), FETCH_TIMEOUT).await?;
            ClientError::check(response.error_code, None)?;
            for answer in response.responses.into_iter().flat_map(|topic| topic.partitions) {
                ClientError::check(answer.error_code, None)?;
                let partition = answer.partition_index as usize;
                if let Ok(index) =
                    cursors.binary_search_by_key(&partition, |cursor| cursor.partition)
                {
                    self.feed(cursors[index], answer)?;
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
            .with_isolation_level(self.topic.is_transactional.into())
            .with_max_bytes(FETCH_BYTES)
            .with_topics(vec![topic])
    }

    fn feed(&self, cursor: &mut Cursor, answer: PartitionData) -> Result<(), ClientError> {
        let records = answer.records.unwrap_or_default();
        let aborted = answer.aborted_transactions.unwrap_or_default();
        let mut sink = self.sink.lock().expect("a panic ends the only task that locks this");
        let before = cursor.next;
        cursor.advance(records, aborted, &mut sink.visit).map_err(|cause| {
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
