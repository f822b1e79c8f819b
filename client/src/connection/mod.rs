//! One connection to a broker: version negotiation, framing and correlation.
//!
//! After any error, or a call that was dropped half way, the connection must be dropped too.

mod sasl;

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{io, mem};

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{self, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, Request, StrBytes, VersionRange,
};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::net::TcpStream;

use crate::error::ClientError;
use crate::security::Security;
use crate::timeouts::CALL_TIMEOUT;

pub(crate) const SOFTWARE_NAME: &str = "stave";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RESPONSE_MAX_BYTES: usize = 128 << 20;
/// The longest that a broker can hold this client back with one answer.
const THROTTLE_MAX: Duration = Duration::from_secs(300);
/// How an alert, in any version of TLS, begins.
const TLS_ALERT: [u8; 2] = [21, 3];

/// A request that this client sends.
pub trait Api: Request {
    /// The versions that this client can send. They stop before topic ids replace names (KIP-516).
    const VERSIONS_SENT: VersionRange;
    /// The request's name, for error messages.
    const NAME: &'static str;

    /// The response's throttle time. Only Produce and Fetch are subject to byte quotas.
    fn throttle_time_ms(_: &Self::Response) -> i32 {
        0
    }
}

macro_rules! apis {
    ($($request:ident $min:literal ..= $max:literal $(=> $throttle:ident)?,)*) => {$(
        impl Api for messages::$request {
            const VERSIONS_SENT: VersionRange = VersionRange { min: $min, max: $max };
            const NAME: &'static str = stringify!($request);
            $(fn throttle_time_ms(response: &Self::Response) -> i32 {
                response.$throttle
            })?
        }
    )*};
}

apis! {
    AddPartitionsToTxnRequest 0..=3,
    AddRaftVoterRequest 0..=0,
    AlterPartitionReassignmentsRequest 0..=1,
    AlterUserScramCredentialsRequest 0..=0,
    ApiVersionsRequest 0..=3,
    ConsumerGroupDescribeRequest 0..=1,
    ConsumerGroupHeartbeatRequest 0..=1,
    CreateAclsRequest 1..=3,
    CreatePartitionsRequest 0..=3,
    CreateTopicsRequest 2..=7,
    DeleteAclsRequest 1..=3,
    DeleteGroupsRequest 0..=2,
    DeleteRecordsRequest 0..=2,
    DeleteTopicsRequest 1..=5,
    DescribeAclsRequest 1..=3,
    DescribeClusterRequest 2..=2,
    DescribeConfigsRequest 1..=4,
    DescribeGroupsRequest 0..=6,
    DescribeLogDirsRequest 1..=4,
    DescribeQuorumRequest 0..=2,
    DescribeUserScramCredentialsRequest 0..=0,
    ElectLeadersRequest 1..=2,
    EndTxnRequest 0..=5,
    FetchRequest 4..=12 => throttle_time_ms,
    FindCoordinatorRequest 1..=3,
    IncrementalAlterConfigsRequest 0..=1,
    InitProducerIdRequest 0..=4,
    ListGroupsRequest 0..=5,
    ListOffsetsRequest 2..=7,
    ListPartitionReassignmentsRequest 0..=0,
    MetadataRequest 4..=12,
    OffsetCommitRequest 2..=9,
    OffsetFetchRequest 2..=7,
    ProduceRequest 3..=12 => throttle_time_ms,
    RemoveRaftVoterRequest 0..=0,
    SaslAuthenticateRequest 0..=2,
    SaslHandshakeRequest 1..=1,
    UnregisterBrokerRequest 0..=0,
}

/// From version 3, ApiVersions must name the client's software (KIP-511).
pub(crate) fn versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(SOFTWARE_NAME.into())
        .with_client_software_version(env!("CARGO_PKG_VERSION").into())
}

/// How long the broker wants no further request, since the client is over its quota.
pub(crate) fn throttle<R: Api>(response: &R::Response) -> Option<Duration> {
    let time_ms = u64::try_from(R::throttle_time_ms(response)).ok().filter(|&time| time > 0)?;
    Some(Duration::from_millis(time_ms).min(THROTTLE_MAX))
}

/// What all the connections to one cluster share.
#[derive(Debug)]
pub(crate) struct Dialer {
    pub(crate) client_id: StrBytes,
    pub(crate) security: Security,
    /// How many answers have said that the client is over a quota.
    pub(crate) throttles: AtomicU64,
}

/// An open and authenticated connection to one broker.
pub struct Connection {
    pub(crate) sender: Sender,
    pub(crate) receiver: Receiver,
    address: String,
    /// The broker reads no request before then.
    throttled_until: Option<Instant>,
}

pub(crate) struct Sender {
    socket: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    dialer: Arc<Dialer>,
    served: Vec<ApiVersion>,
    correlation_id: i32,
    frame: BytesMut,
    /// When to stop sending, which is some time before the SASL session ends (KIP-368).
    expires_at: Option<Instant>,
}

pub(crate) struct Receiver {
    socket: Box<dyn AsyncBufRead + Send + Sync + Unpin>,
    dialer: Arc<Dialer>,
}

/// The correlation id and version that are needed to decode a request's response.
pub(crate) struct PendingResponse<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl Connection {
    /// Returns once TLS and SASL, where they apply, are done.
    pub(crate) async fn open(dialer: &Arc<Dialer>, address: &str) -> Result<Self, ClientError> {
        let socket =
            within(CONNECT_TIMEOUT, async { Ok(TcpStream::connect(address).await?) }).await?;
        socket.set_nodelay(true)?;
        crate::runtime::keep_alive(&socket)?;
        let mut connection = match &dialer.security.tls {
            Some(tls) => {
                let stream = within(CONNECT_TIMEOUT, tls.connect(address, socket)).await?;
                let (reader, writer) = tokio::io::split(stream);
                Self::over(reader, writer, dialer, address)
            }
            None => {
                let (reader, writer) = socket.into_split();
                Self::over(reader, writer, dialer, address)
            }
        };
        within(CONNECT_TIMEOUT, connection.fetch_versions()).await?;
        if let Some(login) = &dialer.security.login {
            let expiry = within(CALL_TIMEOUT, login.perform(&mut connection)).await?;
            connection.sender.expires_at = expiry;
        }
        Ok(connection)
    }

    fn over(
        reader: impl AsyncRead + Send + Sync + Unpin + 'static,
        writer: impl AsyncWrite + Send + Sync + Unpin + 'static,
        dialer: &Arc<Dialer>,
        address: &str,
    ) -> Self {
        let sender = Sender {
            socket: Box::new(writer),
            dialer: dialer.clone(),
            served: vec![ApiVersion::default().with_api_key(ApiVersionsRequest::KEY)],
            correlation_id: 0,
            frame: BytesMut::new(),
            expires_at: None,
        };
        let receiver =
            Receiver { socket: Box::new(BufReader::new(reader)), dialer: dialer.clone() };
        Self { sender, receiver, address: address.to_owned(), throttled_until: None }
    }

    /// Learns the broker's versions. With TLS 1.3, a broker's refusal of the client's certificate
    /// arrives only now.
    async fn fetch_versions(&mut self) -> Result<(), ClientError> {
        let answer = match self.sender.send(&ApiVersionsRequest::default()).await {
            Ok(pending) => self.receiver.receive(pending).await,
            // The broker may have sent a TLS alert before it closed the connection.
            Err(error) => Err(self.receiver.frame().await.err().unwrap_or(error)),
        };
        let versions = answer.map_err(|error| self.sender.dialer.security.explain(error))?;
        ClientError::check(versions.error_code, None)?;
        self.sender.served = versions.api_keys;
        Ok(())
    }

    /// Puts a new connection, with a new SASL session, in this one's place.
    pub(crate) async fn renew(&mut self) -> Result<(), ClientError> {
        let mut fresh = Self::open(&self.sender.dialer, &self.address).await?;
        // The old list has the caps that `limit` set.
        fresh.sender.served = mem::take(&mut self.sender.served);
        *self = fresh;
        Ok(())
    }

    /// From here on, `R` is sent at no later version than this.
    pub(crate) fn limit<R: Api>(&mut self, version_max: i16) {
        for api in self.sender.served.iter_mut().filter(|api| api.api_key == R::KEY) {
            api.max_version = api.max_version.min(version_max);
        }
    }

    /// The wait that a quota imposes comes first, and does not count against `timeout`.
    pub async fn call<R: Api>(
        &mut self,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response, ClientError> {
        if let Some(until) = self.throttled_until.take() {
            tokio::time::sleep_until(until.into()).await;
        }
        if self.sender.is_expiring() {
            Box::pin(self.renew()).await?;
        }
        let response = within(timeout, self.exchange(request)).await?;
        self.throttled_until = throttle::<R>(&response).map(|pause| Instant::now() + pause);
        Ok(response)
    }

    /// One request and its answer, on this socket and with no time limit.
    pub(crate) async fn exchange<R: Api>(
        &mut self,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        let pending = self.sender.send(request).await?;
        self.receiver.receive(pending).await
    }
}

impl Sender {
    /// Whether the connection must be renewed before it takes another request.
    pub(crate) fn is_expiring(&self) -> bool {
        self.expires_at.is_some_and(|moment| moment <= Instant::now())
    }

    /// Returns once the socket has taken the whole request.
    pub(crate) async fn send<R: Api>(
        &mut self,
        request: &R,
    ) -> Result<PendingResponse<R>, ClientError> {
        let version = negotiate::<R>(&self.served)?;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(self.dialer.client_id.clone()));
        self.frame.clear();
        self.frame.put_u32(0);
        header.encode(&mut self.frame, R::header_version(version)).map_err(malformed)?;
        request.encode(&mut self.frame, version).map_err(malformed)?;
        let size = u32::try_from(self.frame.len() - 4).map_err(malformed)?;
        self.frame[..4].copy_from_slice(&size.to_be_bytes());
        self.socket.write_all(&self.frame).await?;
        self.socket.flush().await?;
        Ok(PendingResponse { correlation_id: self.correlation_id, version, request: PhantomData })
    }
}

impl Receiver {
    /// Responses must be received in the order in which their requests were sent.
    pub(crate) async fn receive<R: Api>(
        &mut self,
        pending: PendingResponse<R>,
    ) -> Result<R::Response, ClientError> {
        let mut frame = self.frame().await?;
        let header_version = R::Response::header_version(pending.version);
        let header = ResponseHeader::decode(&mut frame, header_version).map_err(malformed)?;
        if header.correlation_id != pending.correlation_id {
            return Err(malformed("it answers another request"));
        }
        let response = R::Response::decode(&mut frame, pending.version).map_err(malformed)?;
        if R::throttle_time_ms(&response) > 0 {
            self.dialer.throttles.fetch_add(1, Ordering::Relaxed);
        }
        Ok(response)
    }

    async fn frame(&mut self) -> Result<Bytes, ClientError> {
        let closed = || io::Error::other("the broker closed the connection");
        match self.socket.fill_buf().await {
            Ok([]) => return Err(closed().into()),
            // rustls reports a close without `close_notify` in this way.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Err(closed().into());
            }
            Err(error) => return Err(error.into()),
            Ok(start) if start.starts_with(&TLS_ALERT) => {
                return Err(ClientError::denied(
                    "the port speaks TLS, and this client does not",
                    "give --command-config a file with security.protocol=SSL or SASL_SSL",
                ));
            }
            Ok(_) => {}
        }
        let size = self.socket.read_u32().await? as usize;
        if size > RESPONSE_MAX_BYTES {
            return Err(malformed(format_args!("it claims to be {size} bytes long")));
        }
        let mut frame = BytesMut::with_capacity(size).limit(size);
        while frame.has_remaining_mut() {
            if self.socket.read_buf(&mut frame).await? == 0 {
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
            R::VERSIONS_SENT.intersect(&VersionRange { min: api.min_version, max: api.max_version })
        })
        .filter(|shared| !shared.is_empty())
        .map(|shared| shared.max)
        .ok_or_else(|| {
            ClientError::Protocol(format!(
                "the broker takes no {} of versions {}",
                R::NAME,
                R::VERSIONS_SENT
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
    ClientError::Protocol(format!("a message is not in Kafka's protocol: {cause}"))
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
