//! Fetches some partitions of a topic from all their leaders at once, wherever those move.
//!
//! Each leader has one fetch in flight, and a partition in trouble holds up no other. An answer is
//! passed on only if it is for the offset that is wanted now, so a late one can repeat nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::stream::{BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use stave_protocol::BrokerId;
use tokio::sync::Notify;

use super::session::FetchSession;
use crate::bootstrap::Bootstrap;
use crate::connection::Connection;
use crate::error::ClientError;
use crate::metadata::{Client, Layout};
use crate::timeouts::CALL_TIMEOUT;
use crate::topic::{Positions, Topic};

const FETCH_BYTES: i32 = 16 << 20;
const FETCH_WAIT_MS: i32 = 500;
/// The time between routine metadata lookups, which find new partitions and a hung leader's
/// successor.
const LOOK_UP_INTERVAL: Duration = Duration::from_secs(5);

/// What became of one fetch in a session.
type Fetched = (BrokerId, FetchSession, Result<(Connection, FetchResponse), ClientError>);

/// The fetches in flight for one topic, and the connections to its leaders.
pub struct Fetcher {
    topic: Topic,
    /// A partition whose fetch failed has no leader here until the next look-up.
    layout: Layout,
    look_ups: BoxStream<'static, Result<Layout, ClientError>>,
    hurry: Arc<Notify>,
    fetches: FuturesUnordered<BoxFuture<'static, Fetched>>,
    busy: BTreeSet<BrokerId>,
    idle: BTreeMap<BrokerId, (Connection, FetchSession)>,
    /// The time spent in [`Self::next`]. A caller that is slow does not count against the cluster.
    waited: Duration,
    /// For each failing partition, the value of `waited` when it began to fail.
    failing_since: BTreeMap<usize, Duration>,
    last_error: Option<ClientError>,
}

impl Fetcher {
    /// Looks the leaders up with the first [`Self::next`].
    pub fn new(bootstrap: Bootstrap, topic: Topic) -> Self {
        let hurry = Arc::new(Notify::new());
        Self {
            look_ups: look_ups(Client::new(bootstrap.clone()), topic.clone(), hurry.clone()),
            layout: Layout { bootstrap, addresses: BTreeMap::new(), leaders: Vec::new() },
            topic,
            hurry,
            fetches: FuturesUnordered::new(),
            busy: BTreeSet::new(),
            idle: BTreeMap::new(),
            waited: Duration::ZERO,
            failing_since: BTreeMap::new(),
            last_error: None,
        }
    }

    /// How many partitions the topic had when it was last looked up.
    pub fn partitions(&self) -> usize {
        self.layout.leaders.len()
    }

    /// A partition that could not be fetched for longer than `timeout`.
    pub fn stuck(&self, timeout: Duration) -> Option<usize> {
        let mut failing_since = self.failing_since.iter();
        failing_since.find(|(_, since)| self.waited - **since > timeout).map(|(index, _)| *index)
    }

    /// Why a partition might be stuck.
    pub fn take_error(&mut self) -> Option<ClientError> {
        self.last_error.take()
    }

    /// Waits until something happens, and returns the answers that came of it, often none. Their
    /// only error is OFFSET_OUT_OF_RANGE. Cancel-safe.
    pub async fn next(&mut self, wanted: &Positions) -> Result<Vec<PartitionData>, ClientError> {
        self.start_fetches(wanted);
        let started = Instant::now();
        let outcome = tokio::select! {
            Some(fetched) = self.fetches.next() => self.handle_fetched(fetched, wanted),
            Some(found) = self.look_ups.next() => match found {
                Ok(layout) => {
                    self.layout = layout;
                    Ok(Vec::new())
                }
                Err(error) => self.note_if_retriable(error).map(|()| Vec::new()),
            },
        };
        self.waited += started.elapsed();
        outcome
    }

    fn start_fetches(&mut self, wanted: &Positions) {
        let mut shares = BTreeMap::<BrokerId, Positions>::new();
        for (&partition, &offset) in wanted {
            match self.layout.leaders.get(partition).copied().flatten() {
                Some(leader) if self.busy.contains(&leader) => {}
                Some(leader) => _ = shares.entry(leader).or_default().insert(partition, offset),
                None => {
                    self.failing_since.entry(partition).or_insert(self.waited);
                    self.hurry.notify_one();
                }
            }
        }
        self.failing_since.retain(|partition, _| wanted.contains_key(partition));
        for (broker, share) in shares {
            let (connection, session) = self.idle.remove(&broker).unzip();
            let mut session = session.unwrap_or_default();
            let request = self.limit(session.request(&self.topic.name, share));
            let route = connection.ok_or_else(|| {
                (self.layout.bootstrap.clone(), self.layout.addresses[&broker].clone())
            });
            let call = async move {
                let mut connection = match route {
                    Ok(connection) => connection,
                    Err((bootstrap, address)) => bootstrap.dial(&address).await?,
                };
                let response = connection.call(&request, CALL_TIMEOUT).await?;
                Ok((connection, response))
            };
            self.busy.insert(broker);
            self.fetches.push(call.map(move |outcome| (broker, session, outcome)).boxed());
        }
    }

    fn limit(&self, request: FetchRequest) -> FetchRequest {
        request
            .with_max_wait_ms(FETCH_WAIT_MS)
            .with_min_bytes(1)
            .with_isolation_level(self.topic.is_transactional.into())
            .with_max_bytes(FETCH_BYTES)
    }

    fn handle_fetched(
        &mut self,
        (broker, mut session, outcome): Fetched,
        wanted: &Positions,
    ) -> Result<Vec<PartitionData>, ClientError> {
        self.busy.remove(&broker);
        let outcome = outcome.and_then(|(connection, response)| {
            session.handle_response(&response).map(|()| (connection, response))
        });
        let (connection, response) = match outcome {
            Ok(answered) => answered,
            Err(error) => {
                session
                    .positions
                    .keys()
                    .for_each(|&partition| self.forget_leader(broker, partition));
                return self.note_if_retriable(error).map(|()| Vec::new());
            }
        };
        let (mut answers, mut answered) = (Vec::new(), BTreeSet::new());
        for answer in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            let partition = answer.partition_index as usize;
            let asked = session.positions.get(&partition);
            if asked.is_none() || asked != wanted.get(&partition) || !answered.insert(partition) {
                continue;
            }
            match ClientError::check(answer.error_code, None) {
                Err(error) if !error.is(ResponseError::OffsetOutOfRange) => {
                    self.forget_leader(broker, partition);
                    self.note_if_retriable(error)?;
                }
                _ => {
                    self.failing_since.remove(&partition);
                    answers.push(answer);
                }
            }
        }
        if response.session_id != 0 {
            // A session says nothing of a partition that is well, and has no news.
            let is_well =
                |index| session.positions.contains_key(&index) && !answered.contains(&index);
            self.failing_since.retain(|&index, _| !is_well(index));
        }
        self.idle.insert(broker, (connection, session));
        Ok(answers)
    }

    /// Stops asking `broker` for `partition`, until a look-up names it again.
    fn forget_leader(&mut self, broker: BrokerId, partition: usize) {
        if let Some(leader) = self.layout.leaders.get_mut(partition) {
            leader.take_if(|leader| *leader == broker);
        }
    }

    /// Fails unless `error` is retriable.
    fn note_if_retriable(&mut self, error: ClientError) -> Result<(), ClientError> {
        if !error.is_retriable() {
            return Err(error);
        }
        self.last_error = Some(error);
        Ok(())
    }
}

/// Metadata lookups. The first is made at once, and each later one after an interval or when
/// `hurry` is notified.
fn look_ups(
    client: Client,
    topic: Topic,
    hurry: Arc<Notify>,
) -> BoxStream<'static, Result<Layout, ClientError>> {
    let look_ups = futures::stream::unfold((client, true), move |(mut client, is_first)| {
        let (topic, hurry) = (topic.clone(), hurry.clone());
        async move {
            if !is_first && tokio::time::timeout(LOOK_UP_INTERVAL, hurry.notified()).await.is_ok() {
                client.back_off().await;
            }
            Some((client.layout(&topic).await, (client, false)))
        }
    });
    look_ups.boxed()
}
