//! A transactional producer's requests, for either value of `transaction.version`.
//!
//! One transaction is open at a time, and a partition has one batch in flight. A retry sends the
//! same bytes. After any error, call [`TransactionalProducer::restart`] before writing again.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, ProduceRequest,
    TransactionalId,
};
use stave_protocol::batch::Sequence;

use super::request::{Acks, produce_errors};
use crate::connection::{Connection, versions_request};
use crate::coordinator::{Coordinator, first_error};
use crate::error::ClientError;
use crate::metadata::{Client, Layout};
use crate::timeouts::{CALL_TIMEOUT, RETRY_TIMEOUT};
use crate::topic::Topic;

/// Short enough that an abandoned transaction ends before a `read_committed` consumer times out.
const TRANSACTION_TIMEOUT_MS: i32 = 15_000;

/// The value of `transaction.version`. A broker infers a producer's from the versions of its
/// requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionVersion {
    /// The producer sends AddPartitionsToTxn before it writes to a partition.
    V1 = 1,
    /// KIP-890: a write adds its partition to the transaction, and each transaction has an epoch of
    /// its own.
    V2 = 2,
}

impl TransactionVersion {
    /// The latest that the cluster offers.
    pub async fn offered(client: &mut Client) -> Result<Self, ClientError> {
        let request = versions_request();
        let call = client
            .persist(RETRY_TIMEOUT, async |client| client.call(&request, RETRY_TIMEOUT).await);
        let response = call.await?;
        ClientError::check(response.error_code, None)?;
        let mut features = response.finalized_features.iter();
        let feature = features.find(|feature| feature.name.as_str() == "transaction.version");
        let is_v2 = feature.is_some_and(|feature| feature.max_version_level >= 2);
        Ok(if is_v2 { Self::V2 } else { Self::V1 })
    }

    fn produce_version_max(self) -> i16 {
        if self == Self::V1 { 11 } else { 12 }
    }

    fn end_version_max(self) -> i16 {
        if self == Self::V1 { 4 } else { 5 }
    }
}

/// A transactional producer.
pub struct TransactionalProducer {
    id: TransactionalId,
    version: TransactionVersion,
    topic: Topic,
    layout: Layout,
    client: Client,
    coordinator: Coordinator,
    /// To leaders, by address.
    connections: BTreeMap<String, Connection>,
    producer_id: i64,
    producer_epoch: i16,
    /// The records that each partition has been given in this epoch.
    sequences: BTreeMap<usize, u64>,
    /// Why a write last had to be repeated.
    pub last_error: Option<String>,
}

impl TransactionalProducer {
    /// Initializes the transactional id for the topic's producer number `index`. The result holds
    /// no connection, so any thread may use it.
    pub async fn start(
        topic: &Topic,
        layout: &Layout,
        index: u16,
        version: TransactionVersion,
    ) -> Result<Self, ClientError> {
        let id = topic.name_for(index.into());
        let mut session = Self {
            id: TransactionalId(id.clone()),
            version,
            topic: topic.clone(),
            layout: layout.clone(),
            client: Client::new(layout.bootstrap.clone()),
            coordinator: Coordinator::of_transactions(id, layout.bootstrap.clone()),
            connections: BTreeMap::new(),
            producer_id: -1,
            producer_epoch: -1,
            sequences: BTreeMap::new(),
            last_error: None,
        };
        session.restart().await?;
        session.coordinator.disconnect();
        Ok(session)
    }

    /// Takes a new epoch, which aborts the open transaction if there is one.
    pub async fn restart(&mut self) -> Result<(), ClientError> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_transaction_timeout_ms(TRANSACTION_TIMEOUT_MS);
        let response = self.coordinator.call(&request, |response| response.error_code).await?;
        self.adopt(*response.producer_id, response.producer_epoch);
        Ok(())
    }

    /// Opens a transaction that will write to `partitions`.
    pub async fn begin(&mut self, partitions: Vec<i32>) -> Result<(), ClientError> {
        if self.version == TransactionVersion::V2 {
            return Ok(());
        }
        let topic = AddPartitionsToTxnTopic::default().with_name(self.topic.name.clone());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer_id.into())
            .with_v3_and_below_producer_epoch(self.producer_epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions)]);
        let call = self.coordinator.call(&request, |response| {
            let topics = response.results_by_topic_v3_and_below.iter();
            let results = topics.flat_map(|topic| &topic.results_by_partition);
            // OPERATION_NOT_ATTEMPTED only says that another partition is at fault.
            let not_attempted = ResponseError::OperationNotAttempted.code();
            let codes = results.map(|result| result.partition_error_code);
            first_error(codes.filter(|&code| code != not_attempted))
        });
        call.await.map(drop)
    }

    /// What goes in the header of the partition's next batch, which has `records`.
    pub fn stamp(&mut self, partition: usize, records: u64) -> Sequence {
        let next = self.sequences.entry(partition).or_default();
        // Kafka's sequences wrap from i32::MAX to zero.
        let first = (*next % (1 << 31)) as i32;
        *next += records;
        Sequence { producer_id: self.producer_id, producer_epoch: self.producer_epoch, first }
    }

    /// Writes a batch to each of some partitions, at all their leaders at once.
    pub async fn write(&mut self, mut batches: BTreeMap<usize, Bytes>) -> Result<(), ClientError> {
        let started = Instant::now();
        loop {
            match self.write_once(&mut batches).await {
                Err(error) if error.is_retriable() && started.elapsed() < RETRY_TIMEOUT => {
                    self.last_error = Some(error.to_string());
                    tokio::time::sleep(error.pause()).await;
                    if let Ok(layout) = self.client.layout(&self.topic).await {
                        self.layout = layout;
                    }
                    self.client.move_on();
                }
                outcome => return outcome,
            }
        }
    }

    /// Commits the open transaction.
    pub async fn commit(&mut self) -> Result<(), ClientError> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.producer_epoch)
            .with_committed(true);
        let version_max = self.version.end_version_max();
        let call = self.coordinator.call_up_to(version_max, &request, |answer| answer.error_code);
        let response = call.await?;
        if self.version == TransactionVersion::V2 {
            self.adopt(*response.producer_id, response.producer_epoch);
        }
        Ok(())
    }

    fn adopt(&mut self, producer_id: i64, producer_epoch: i16) {
        (self.producer_id, self.producer_epoch) = (producer_id, producer_epoch);
        self.sequences.clear();
    }

    /// Takes the batches that were acknowledged out of `batches`, and fails if any is left.
    async fn write_once(
        &mut self,
        batches: &mut BTreeMap<usize, Bytes>,
    ) -> Result<(), ClientError> {
        let version_max = self.version.produce_version_max();
        let (bootstrap, mut calls) = (&self.layout.bootstrap, Vec::new());
        for (address, own) in self.layout.by_leader(batches.clone().into_iter(), |one| one.0)? {
            let request = self.topic.produce_request(Acks::All, own);
            let request = request.with_transactional_id(Some(self.id.clone()));
            let connection = self.connections.remove(address);
            calls.push(async move {
                let mut connection = match connection {
                    Some(connection) => connection,
                    None => bootstrap.dial(address).await?,
                };
                connection.limit::<ProduceRequest>(version_max);
                let response = connection.call(&request, CALL_TIMEOUT).await?;
                Ok((address.to_owned(), connection, response))
            });
        }
        let mut failure = ClientError::from(ResponseError::NetworkException);
        for outcome in futures::future::join_all(calls).await {
            match outcome {
                Ok((address, connection, response)) => {
                    self.connections.insert(address, connection);
                    for (partition, error) in produce_errors(&response) {
                        match error {
                            None | Some(ResponseError::DuplicateSequenceNumber) => {
                                batches.remove(&partition);
                            }
                            Some(error) => failure = error.into(),
                        }
                    }
                }
                Err(error) => failure = error,
            }
        }
        if batches.is_empty() { Ok(()) } else { Err(failure) }
    }
}
