//! A blocking client, and the requests that several tests need.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{ProduceRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use stave_protocol::batch::Builder;

use super::broker::topic_id;
use crate::kafka::apis::APIS;
use crate::kafka::call::layout;
use crate::kafka::wire::topic_name;

/// Only turns a hang into a failure.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Client {
    pub(super) socket: TcpStream,
}

impl Client {
    pub(super) fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(READ_TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket }
    }

    pub(super) fn send<R: Request>(&mut self, version: i16, request: &R) {
        let mut frame = Vec::new();
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(R::KEY.into())
            .with_client_id(None)
            .with_unknown_tagged_fields(
                (R::header_version(version) > 1).then(|| (9, "?".into())).into_iter().collect(),
            );
        header.encode(&mut frame, R::header_version(version)).unwrap();
        request.encode(&mut frame, layout::<R>(version)).unwrap();
        self.send_frame(&frame);
    }

    pub(super) fn send_frame(&mut self, frame: &[u8]) {
        self.socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).unwrap();
    }

    pub(super) fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let mut size = [0; 4];
        self.socket.read_exact(&mut size).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.socket.read_exact(&mut frame).unwrap();
        let mut frame = Bytes::from(frame);
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
        assert_eq!(header.unwrap().correlation_id, i32::from(R::KEY));
        let response = R::Response::decode(&mut frame, layout::<R>(version)).unwrap();
        assert_eq!(frame, "", "bytes follow the response");
        response
    }

    pub(super) fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive::<R>(version)
    }

    /// Waits for the broker to close, with nothing more sent.
    pub(super) fn is_closed(&mut self) -> bool {
        let end = self.socket.read_exact(&mut [0]).map_err(|error| error.kind());
        matches!(end, Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset))
    }

    pub(super) fn write(&mut self, topic: &str, index: i32, records: Bytes) -> i64 {
        let answer = self.produce(9, &produce(-1, topic, [(index, records)]));
        assert_eq!(answer[0].error_code, 0);
        answer[0].base_offset
    }

    pub(super) fn produce(
        &mut self,
        version: i16,
        request: &ProduceRequest,
    ) -> Vec<PartitionProduceResponse> {
        let topics = self.call(version, request).responses;
        topics.into_iter().flat_map(|topic| topic.partition_responses).collect()
    }
}

pub(super) fn versions<R: Request>() -> RangeInclusive<i16> {
    APIS.iter().find(|api| api.key == R::KEY).unwrap().versions.clone()
}

pub(super) fn batch_at(timestamp_ms: i64, value: &[u8]) -> Bytes {
    let mut builder = Builder::default();
    builder.push(timestamp_ms, None, Some(value));
    builder.finish(None)
}

pub(super) fn batch(value: &[u8]) -> Bytes {
    batch_at(1000, value)
}

/// The same batch, with its records in one uncompressed zstd block.
pub(super) fn zstd_batch(value: &[u8]) -> Bytes {
    let plain = batch(value);
    let (header, records) = plain.split_at(61);
    let size = u8::try_from(records.len()).unwrap();
    let block = (u32::from(size) << 3 | 1).to_le_bytes();
    seal_as_zstd([header, b"\x28\xb5\x2f\xfd\x20", &[size], &block[..3], records].concat())
}

/// Sets a batch's codec, length and CRC.
pub(super) fn seal_as_zstd(mut bytes: Vec<u8>) -> Bytes {
    bytes[22] |= 4;
    let (length, crc) = (bytes.len() as u32 - 12, crc32c::crc32c(&bytes[21..]));
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes.into()
}

pub(super) fn produce(
    acks: i16,
    topic: &str,
    batches: impl IntoIterator<Item = (i32, Bytes)>,
) -> ProduceRequest {
    let partitions = batches.into_iter().map(|(index, records)| {
        PartitionProduceData::default().with_index(index).with_records(Some(records))
    });
    let topic = TopicProduceData::default()
        .with_name(topic_name(topic))
        .with_topic_id(topic_id(topic).0)
        .with_partition_data(partitions.collect());
    ProduceRequest::default().with_acks(acks).with_timeout_ms(i32::MAX).with_topic_data(vec![topic])
}
