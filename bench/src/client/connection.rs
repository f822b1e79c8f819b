//! One connection to a broker: version negotiation, framing and correlation.
//!
//! After any error, or a call that was dropped half way, the connection must be dropped too.

use std::fmt::Display;
use std::io;
use std::marker::PhantomData;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{self, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, VersionRange};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use super::ClientError;

const CLIENT_ID: &str = "stave";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RESPONSE_MAX_BYTES: usize = 128 << 20;

/// A request that this client sends.
pub(crate) trait Api: Request {
    /// The versions that it can fill in. They stop before topic ids replace names.
    const SPOKEN: VersionRange;
    const NAME: &'static str;
}

macro_rules! speak {
    ($($request:ident $min:literal ..= $max:literal,)*) => {$(
        impl Api for messages::$request {
            const SPOKEN: VersionRange = VersionRange { min: $min, max: $max };
            const NAME: &'static str = stringify!($request);
        }
    )*};
}

speak! {
    AddPartitionsToTxnRequest 0..=3,
    AlterPartitionReassignmentsRequest 0..=1,
    AlterUserScramCredentialsRequest 0..=0,
    ApiVersionsRequest 0..=3,
    ConsumerGroupDescribeRequest 0..=1,
    ConsumerGroupHeartbeatRequest 0..=1,
    CreatePartitionsRequest 0..=3,
    CreateTopicsRequest 2..=7,
    DeleteGroupsRequest 0..=2,
    DeleteRecordsRequest 0..=2,
    DeleteTopicsRequest 1..=5,
    DescribeClusterRequest 2..=2,
    DescribeConfigsRequest 1..=4,
    DescribeGroupsRequest 0..=6,
    DescribeLogDirsRequest 1..=4,
    DescribeQuorumRequest 0..=2,
    DescribeUserScramCredentialsRequest 0..=0,
    ElectLeadersRequest 1..=2,
    EndTxnRequest 0..=5,
    FetchRequest 4..=12,
    FindCoordinatorRequest 1..=3,
    IncrementalAlterConfigsRequest 0..=1,
    InitProducerIdRequest 0..=4,
    ListGroupsRequest 0..=5,
    ListOffsetsRequest 2..=7,
    ListPartitionReassignmentsRequest 0..=0,
    MetadataRequest 4..=12,
    OffsetCommitRequest 2..=9,
    OffsetFetchRequest 2..=7,
    ProduceRequest 3..=12,
    UnregisterBrokerRequest 0..=0,
}

/// From version 3 a broker wants to know who is asking.
pub(crate) fn versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(CLIENT_ID.into())
        .with_client_software_version(env!("CARGO_PKG_VERSION").into())
}

pub(crate) struct Connection {
    pub(crate) sender: Sender,
    pub(crate) receiver: Receiver,
}

pub(crate) struct Sender {
    socket: OwnedWriteHalf,
    served: Vec<ApiVersion>,
    correlation_id: i32,
    frame: BytesMut,
}

pub(crate) struct Receiver(BufReader<OwnedReadHalf>);

/// What it takes to read the answer to a request.
pub(crate) struct Ticket<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl Connection {
    pub(super) async fn open(address: &str) -> Result<Self, ClientError> {
        let socket =
            within(CONNECT_TIMEOUT, async { Ok(TcpStream::connect(address).await?) }).await?;
        socket.set_nodelay(true)?;
        let (reader, socket) = socket.into_split();
        let served = vec![ApiVersion::default().with_api_key(ApiVersionsRequest::KEY)];
        let mut connection = Self {
            sender: Sender { socket, served, correlation_id: 0, frame: BytesMut::new() },
            receiver: Receiver(BufReader::new(reader)),
        };
        let versions = connection.call(&ApiVersionsRequest::default(), CONNECT_TIMEOUT).await?;
        ClientError::check(versions.error_code, None)?;
        connection.sender.served = versions.api_keys;
        Ok(connection)
    }

    /// From here on, `R` is sent at no later version than this.
    pub(super) fn limit<R: Api>(&mut self, version_max: i16) {
        for api in self.sender.served.iter_mut().filter(|api| api.api_key == R::KEY) {
            api.max_version = api.max_version.min(version_max);
        }
    }

    pub(crate) async fn call<R: Api>(
        &mut self,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response, ClientError> {
        within(timeout, async {
            let ticket = self.sender.send(request).await?;
            self.receiver.receive(ticket).await
        })
        .await
    }
}

impl Sender {
    /// Returns once the socket has taken the whole request.
    pub(crate) async fn send<R: Api>(&mut self, request: &R) -> Result<Ticket<R>, ClientError> {
        let version = negotiate::<R>(&self.served)?;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(CLIENT_ID.into()));
        self.frame.clear();
        self.frame.put_u32(0);
        header.encode(&mut self.frame, R::header_version(version)).map_err(malformed)?;
        request.encode(&mut self.frame, version).map_err(malformed)?;
        let size = u32::try_from(self.frame.len() - 4).map_err(malformed)?;
        self.frame[..4].copy_from_slice(&size.to_be_bytes());
        self.socket.write_all(&self.frame).await?;
        Ok(Ticket { correlation_id: self.correlation_id, version, request: PhantomData })
    }
}

impl Receiver {
    /// Tickets must come in the order in which they were issued.
    pub(crate) async fn receive<R: Api>(
        &mut self,
        ticket: Ticket<R>,
    ) -> Result<R::Response, ClientError> {
        let mut frame = self.frame().await?;
        let header_version = R::Response::header_version(ticket.version);
        let header = ResponseHeader::decode(&mut frame, header_version).map_err(malformed)?;
        if header.correlation_id != ticket.correlation_id {
            return Err(malformed("it answers another request"));
        }
        R::Response::decode(&mut frame, ticket.version).map_err(malformed)
    }

    async fn frame(&mut self) -> Result<Bytes, ClientError> {
        let closed = || io::Error::other("the broker closed the connection");
        if self.0.fill_buf().await?.is_empty() {
            return Err(closed().into());
        }
        let size = self.0.read_u32().await? as usize;
        if size > RESPONSE_MAX_BYTES {
            return Err(malformed(format_args!("it claims to be {size} bytes long")));
        }
        let mut frame = BytesMut::with_capacity(size).limit(size);
        while frame.has_remaining_mut() {
            if self.0.read_buf(&mut frame).await? == 0 {
                return Err(closed().into());
            }
        }
        Ok(frame.into_inner().freeze())
    }
}

/// The newest version that both sides know.
fn negotiate<R: Api>(served: &[ApiVersion]) -> Result<i16, ClientError> {
    served
        .iter()
        .find(|api| api.api_key == R::KEY)
        .map(|api| {
            R::SPOKEN.intersect(&VersionRange { min: api.min_version, max: api.max_version })
        })
        .filter(|shared| !shared.is_empty())
        .map(|shared| shared.max)
        .ok_or_else(|| {
            ClientError::Protocol(format!(
                "the broker takes no {} of versions {}",
                R::NAME,
                R::SPOKEN
            ))
        })
}

async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, ClientError>>,
) -> Result<T, ClientError> {
    tokio::time::timeout(timeout, work).await.map_err(io::Error::from)?
}

fn malformed(cause: impl Display) -> ClientError {
    ClientError::Protocol(format!("a message is not in Kafka's plaintext protocol: {cause}"))
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{FetchRequest, ProduceRequest};

    use super::*;

    #[test]
    fn the_newest_shared_version_is_chosen() {
        let serving = |min, max| {
            let api = ApiVersion::default().with_api_key(ProduceRequest::KEY);
            negotiate::<ProduceRequest>(&[api.with_min_version(min).with_max_version(max)]).ok()
        };
        assert_eq!(serving(0, 7), Some(7));
        assert_eq!(serving(3, 13), Some(12));
        assert_eq!((serving(0, 2), serving(13, 14)), (None, None));
        assert!(negotiate::<FetchRequest>(&[]).is_err());
    }
}
