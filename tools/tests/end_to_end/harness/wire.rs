//! Single requests, for what a well-behaved client will not send or does not show.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    ApiVersionsRequest, FetchRequest, MetadataRequest, MetadataResponse, ProduceRequest,
    ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use rustls::{ClientConnection, Stream};
use stave_protocol::batch::{Batch, Builder, Sequence};

use super::client::PartitionState;
use super::{WAIT_TIMEOUT, eventually};

/// The newest version of Produce, Fetch and Metadata whose headers have no tagged fields.
const VERSION: i16 = 8;

pub(crate) struct Socket(TcpStream, Option<ClientConnection>);

impl Socket {
    pub(crate) fn connect(address: &str) -> Self {
        Self(TcpStream::connect(address).unwrap(), None)
    }

    /// A connection on which a broker has answered, unless it is refused or reset.
    pub(crate) fn answering(address: &str) -> Option<Self> {
        Self(TcpStream::connect(address).ok()?, None).greet()
    }

    pub(crate) fn answering_with_tls(address: &str, session: ClientConnection) -> Option<Self> {
        Self(TcpStream::connect(address).ok()?, Some(session)).greet()
    }

    fn greet(mut self) -> Option<Self> {
        self.0.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        self.write(&frame(ApiVersionsRequest::KEY, 0, &[])).ok()?;
        self.receive_bytes().map(|_| self)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.1 {
            Some(session) => Stream::new(session, &mut self.0).write_all(bytes),
            None => self.0.write_all(bytes),
        }
    }

    pub(crate) fn read(&mut self, into: &mut [u8]) -> io::Result<()> {
        match &mut self.1 {
            Some(session) => Stream::new(session, &mut self.0).read_exact(into),
            None => self.0.read_exact(into),
        }
    }

    pub(crate) fn send_bytes(&mut self, bytes: &[u8]) {
        self.write(bytes).unwrap();
    }

    pub(crate) fn send<R: Request>(&mut self, request: &R, version: i16) {
        // A flexible version's header ends with its count of tagged fields.
        let mut body = vec![0; usize::from(R::header_version(version) == 2)];
        request.encode(&mut body, version).unwrap();
        self.send_bytes(&frame(R::KEY, version, &body));
    }

    /// The next response without its header, or None if the broker closes the connection.
    pub(crate) fn receive_bytes(&mut self) -> Option<Bytes> {
        self.0.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        let mut size = [0; 4];
        match self.read(&mut size).map_err(|error| error.kind()) {
            Err(io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => return None,
            // An alert.
            Err(io::ErrorKind::InvalidData) if self.1.is_some() => return None,
            outcome => outcome.unwrap(),
        }
        let mut response = vec![0; u32::from_be_bytes(size) as usize];
        self.read(&mut response).unwrap();
        let mut response = Bytes::from(response);
        assert_eq!(ResponseHeader::decode(&mut response, 0).unwrap().correlation_id, 1);
        Some(response)
    }

    pub(crate) fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let response = self.receive_bytes().expect("an answer");
        let tagged_fields = R::Response::header_version(version) as usize;
        R::Response::decode(&mut response.slice(tagged_fields..), version).unwrap()
    }

    pub(crate) fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.send(request, version);
        self.receive::<R>(version)
    }

    pub(crate) fn stays_silent_for(&mut self, time: Duration) -> bool {
        self.0.set_read_timeout(Some(time)).unwrap();
        self.0.peek(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// The controller, according to this broker.
    pub(crate) fn controller(&mut self) -> usize {
        self.metadata().controller_id.0 as usize
    }

    /// A topic's partitions as this broker sees them. A client would ask any broker that it liked.
    pub(crate) fn states(&mut self, topic: &str) -> Vec<PartitionState> {
        let topics = self.metadata().topics.into_iter();
        let found = topics.filter(|found| found.name == Some(name(topic)));
        let states = found.flat_map(|topic| topic.partitions).map(|partition| PartitionState {
            leader: partition.leader_id.0,
            replicas: partition.replica_nodes.iter().map(|node| node.0).collect(),
            isr: partition.isr_nodes.iter().map(|node| node.0).collect(),
        });
        states.collect()
    }

    fn metadata(&mut self) -> MetadataResponse {
        self.call(&MetadataRequest::default().with_topics(None), VERSION)
    }

    /// Writes to partition 0 with acks=all, once this broker knows that it leads.
    pub(crate) fn produce(&mut self, topic: &str, batch: &Bytes) -> Result<i64, ResponseError> {
        eventually("the broker leads", || {
            self.send_produce(topic, batch);
            let outcome = self.receive_produce();
            let is_early = matches!(
                outcome,
                Err(ResponseError::UnknownTopicOrPartition | ResponseError::NotLeaderOrFollower)
            );
            (!is_early).then_some(outcome)
        })
    }

    pub(crate) fn send_produce(&mut self, topic: &str, batch: &Bytes) {
        let partition = PartitionProduceData::default().with_records(Some(batch.clone()));
        let topic =
            TopicProduceData::default().with_name(name(topic)).with_partition_data(vec![partition]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(WAIT_TIMEOUT.as_millis() as i32);
        self.send(&request.with_topic_data(vec![topic]), VERSION);
    }

    pub(crate) fn receive_produce(&mut self) -> Result<i64, ResponseError> {
        let response = self.receive::<ProduceRequest>(VERSION);
        let answer = &response.responses[0].partition_responses[0];
        ResponseError::try_from_code(answer.error_code).map_or(Ok(answer.base_offset), Err)
    }

    /// Asks for at least a byte of partition 0.
    pub(crate) fn send_fetch(&mut self, topic: &str, offset: i64, wait: Duration) {
        self.send_bytes(&fetch_frame(topic, offset, wait));
    }

    /// The values in the answer.
    pub(crate) fn receive_fetch(&mut self) -> Result<Vec<Vec<u8>>, ResponseError> {
        let answer = self.receive::<FetchRequest>(VERSION).responses.remove(0).partitions.remove(0);
        let (mut records, mut values) =
            (answer.records.expect("records are never null"), Vec::new());
        while let Some(batch) = Batch::split_from(&mut records).unwrap() {
            batch.for_each_record(|record| values.push(record.value.unwrap().to_vec())).unwrap();
        }
        ResponseError::try_from_code(answer.error_code).map_or(Ok(values), Err)
    }
}

/// A request with correlation id 1 and no client id.
pub(crate) fn frame(api_key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let request =
        [&api_key.to_be_bytes(), &version.to_be_bytes(), &[0, 0, 0, 1, 0xff, 0xff][..], body]
            .concat();
    [&(request.len() as u32).to_be_bytes()[..], &request].concat()
}

/// What [`Socket::send_fetch`] sends.
pub(crate) fn fetch_frame(topic: &str, offset: i64, wait: Duration) -> Vec<u8> {
    let partition =
        FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_topic(name(topic)).with_partitions(vec![partition]);
    let request =
        FetchRequest::default().with_min_bytes(1).with_max_wait_ms(wait.as_millis() as i32);
    let mut body = Vec::new();
    request.with_topics(vec![topic]).encode(&mut body, VERSION).unwrap();
    frame(FetchRequest::KEY, VERSION, &body)
}

/// A batch of one record.
pub(crate) fn batch(value: &str, sequence: Option<Sequence>) -> Bytes {
    let mut builder = Builder::default();
    builder.push(now_ms(), None, Some(value.as_bytes()));
    builder.finish(sequence)
}

pub(crate) fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}
