//! Turns away a Kafka client that has dialled the internal port, as `--bootstrap-controller` does.
//!
//! A client retries a closed connection until it times out. So it is given just enough of Kafka's
//! protocol to reach an error that it does not retry. No request's body is looked at.

use std::io;

use bytes::Buf;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, DescribeClusterResponse, ResponseHeader, SaslAuthenticateResponse,
    SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// A request's size, API key, version and correlation id. A greeting is just as long.
type Head = [u8; 12];

const REQUESTS_MAX: usize = 8;
const REQUEST_MAX_BYTES: u32 = 64 << 10;
const ADVICE: &str = "this is the port between Stave's nodes, which serves no clients: \
                      use --bootstrap-server with a broker's listener";
/// Each API's oldest and newest version. Metadata is left out, as on Kafka's controllers, and a
/// client that needs it then fails by itself.
const SERVED: [(ApiKey, i16, i16); 4] = [
    (ApiKey::SaslHandshake, 0, 1),
    (ApiKey::ApiVersions, 0, 4),
    (ApiKey::SaslAuthenticate, 0, 2),
    (ApiKey::DescribeCluster, 0, 2),
];

/// Whether a connection's first bytes are an ApiVersions request, with which Kafka's clients begin.
pub(super) fn is_kafka_client(head: Head) -> bool {
    head[..2] == [0, 0] && head[4..6] == (ApiKey::ApiVersions as i16).to_be_bytes()
}

/// Answers the request that begins with `head`, and a few more, until the client closes.
pub(super) async fn turn_away(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    mut head: Head,
) -> io::Result<()> {
    for _ in 0..REQUESTS_MAX {
        let mut fields = &head[..];
        let (size, key) = (fields.get_u32(), fields.get_i16());
        let (version, correlation_id) = (fields.get_i16(), fields.get_i32());
        let body_bytes = size.checked_sub(8).filter(|_| size <= REQUEST_MAX_BYTES);
        let Some((body_bytes, response)) = body_bytes.zip(respond(key, version, correlation_id))
        else {
            break;
        };
        let mut body = (&mut *stream).take(body_bytes.into());
        tokio::io::copy(&mut body, &mut tokio::io::sink()).await?;
        stream.write_all(&response).await?;
        stream.flush().await?;
        stream.read_exact(&mut head).await?;
    }
    Ok(())
}

fn respond(key: i16, version: i16, correlation_id: i32) -> Option<Vec<u8>> {
    let &(key, oldest, newest) = SERVED.iter().find(|api| api.0 as i16 == key)?;
    let is_served = (oldest..=newest).contains(&version);
    match key {
        ApiKey::ApiVersions => {
            let keys = SERVED.map(|(key, oldest, newest)| {
                let api = ApiVersion::default().with_api_key(key as i16);
                api.with_min_version(oldest).with_max_version(newest)
            });
            let (code, version) =
                if is_served { (0, version) } else { (Code::UnsupportedVersion.code(), 0) };
            let response = ApiVersionsResponse::default().with_error_code(code);
            frame(&response.with_api_keys(keys.into()), version, correlation_id)
        }
        _ if !is_served => None,
        // Only the response after this one has room for a message.
        ApiKey::SaslHandshake => frame(&SaslHandshakeResponse::default(), version, correlation_id),
        ApiKey::SaslAuthenticate => {
            let response = SaslAuthenticateResponse::default()
                .with_error_code(Code::SaslAuthenticationFailed.code())
                .with_error_message(Some(ADVICE.into()));
            frame(&response, version, correlation_id)
        }
        _ => {
            let response = DescribeClusterResponse::default()
                .with_error_code(Code::UnsupportedEndpointType.code())
                .with_error_message(Some(ADVICE.into()));
            frame(&response, version, correlation_id)
        }
    }
}

fn frame<R: Encodable + HeaderVersion>(
    response: &R,
    version: i16,
    correlation_id: i32,
) -> Option<Vec<u8>> {
    let (header, mut bytes) = (ResponseHeader::default(), Vec::new());
    header
        .with_correlation_id(correlation_id)
        .encode(&mut bytes, R::header_version(version))
        .ok()?;
    response.encode(&mut bytes, version).ok()?;
    Some([&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat())
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use kafka_protocol::protocol::Decodable;

    use super::*;
    use crate::net::greeting;

    fn request(key: ApiKey, version: i16) -> Vec<u8> {
        let head = [[0, 0], [0, 12], (key as i16).to_be_bytes(), version.to_be_bytes()];
        [head.as_flattened(), b"\0\0\0\x07body"].concat()
    }

    /// All that a client is sent in answer to `requests`.
    async fn answers(requests: &[Vec<u8>]) -> Bytes {
        let (sent, mut received) = (requests.concat(), Vec::new());
        let (&head, rest) = sent.split_first_chunk().unwrap();
        assert!(is_kafka_client(head));
        _ = turn_away(&mut tokio::io::join(rest, &mut received), head).await;
        received.into()
    }

    fn next<R: Decodable + HeaderVersion>(bytes: &mut Bytes, version: i16) -> R {
        let size = bytes.get_u32() as usize;
        let mut frame = bytes.split_to(size);
        let header = ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
        assert_eq!(header.correlation_id, 7);
        R::decode(&mut frame, version).unwrap()
    }

    #[tokio::test]
    async fn a_tool_reaches_an_error_that_names_the_fix_with_or_without_sasl() {
        use ApiKey::*;
        let asked = [(ApiVersions, 99), (ApiVersions, 4), (DescribeCluster, 2)];
        let mut bytes = answers(&asked.map(|(key, version)| request(key, version))).await;
        assert_eq!(next::<ApiVersionsResponse>(&mut bytes, 0).error_code, 35);
        assert_eq!(next::<ApiVersionsResponse>(&mut bytes, 4).api_keys.len(), SERVED.len());
        let refusal = next::<DescribeClusterResponse>(&mut bytes, 2);
        assert_eq!((refusal.error_code, refusal.error_message), (115, Some(ADVICE.into())));

        let asked = [(ApiVersions, 0), (SaslHandshake, 1), (SaslAuthenticate, 2)];
        let mut bytes = answers(&asked.map(|(key, version)| request(key, version))).await;
        assert_eq!(next::<ApiVersionsResponse>(&mut bytes, 0).error_code, 0);
        assert_eq!(next::<SaslHandshakeResponse>(&mut bytes, 1).error_code, 0);
        let refusal = next::<SaslAuthenticateResponse>(&mut bytes, 2);
        assert_eq!((refusal.error_code, refusal.error_message), (58, Some(ADVICE.into())));
    }

    #[tokio::test]
    async fn other_apis_impossible_sizes_and_endless_requests_end_the_connection() {
        let first = request(ApiKey::ApiVersions, 0);
        let one = answers(std::slice::from_ref(&first)).await.len();
        let sized = |size: u32| [&size.to_be_bytes()[..], &first[4..]].concat();
        for second in [request(ApiKey::Metadata, 1), sized(7), sized(REQUEST_MAX_BYTES + 1)] {
            assert_eq!(answers(&[first.clone(), second, first.clone()]).await.len(), one);
        }
        assert_eq!(answers(&vec![first; 100]).await.len(), REQUESTS_MAX * one);
        assert!(!is_kafka_client(greeting::for_control()));
    }
}
