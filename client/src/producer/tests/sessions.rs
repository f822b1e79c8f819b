//! Connections whose SASL sessions end, against a broker that ends each one at once.

use std::future::poll_fn;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, ProduceRequest, ProduceResponse, SaslAuthenticateResponse,
    SaslHandshakeResponse,
};
use kafka_protocol::protocol::Encodable;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::bootstrap::Bootstrap;
use crate::producer::pipeline::Pipeline;
use crate::runtime::EventLoop;
use crate::timeouts::RETRY_TIMEOUT;

const SERVED: [(ApiKey, i16); 4] = [
    (ApiKey::ApiVersions, 0),
    (ApiKey::SaslHandshake, 1),
    (ApiKey::SaslAuthenticate, 1),
    (ApiKey::Produce, 8),
];

/// Serves one connection, and returns how many writes it carried.
async fn serve(mut socket: TcpStream) -> usize {
    let mut writes = 0;
    while let Ok(size) = socket.read_u32().await {
        let mut request = vec![0; size as usize];
        socket.read_exact(&mut request).await.unwrap();
        let (key, version) = SERVED.into_iter().find(|one| one.0 as u8 == request[1]).unwrap();
        let mut frame = BytesMut::from(&request[4..8]);
        let encoded = match key {
            ApiKey::ApiVersions => {
                let api = |(key, version)| {
                    ApiVersion::default().with_api_key(key as i16).with_max_version(version)
                };
                ApiVersionsResponse::default()
                    .with_api_keys(SERVED.map(api).into())
                    .encode(&mut frame, version)
            }
            ApiKey::SaslHandshake => SaslHandshakeResponse::default().encode(&mut frame, version),
            ApiKey::SaslAuthenticate => {
                // The session is over before the client hears of it.
                tokio::time::sleep(Duration::from_millis(1)).await;
                SaslAuthenticateResponse::default()
                    .with_session_lifetime_ms(1)
                    .encode(&mut frame, version)
            }
            _ => {
                writes += 1;
                ProduceResponse::default().encode(&mut frame, version)
            }
        };
        encoded.unwrap();
        let mut response = Vec::new();
        response.put_u32(frame.len() as u32);
        response.put(frame);
        socket.write_all(&response).await.unwrap();
    }
    writes
}

#[test]
fn each_request_after_the_end_of_a_session_goes_on_a_new_connection() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let settings =
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=a\nsasl.password=b";
    std::fs::write(&file, settings).unwrap();
    let bootstrap = Bootstrap::from_properties(file.path(), None).unwrap();
    EventLoop::new().unwrap().run(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let broker = async {
            let mut connections = Vec::new();
            for _ in 0..7 {
                connections.push(tokio::spawn(serve(listener.accept().await.unwrap().0)));
            }
            futures::future::try_join_all(connections).await.unwrap()
        };
        let client = async {
            let request = ProduceRequest::default().with_acks(-1);
            let mut connection = bootstrap.dial(&address).await.unwrap();
            for _ in 0..2 {
                connection.call(&request, RETRY_TIMEOUT).await.unwrap();
            }
            drop(connection);
            let mut pipeline = Pipeline::open(bootstrap.clone(), address.clone(), 3);
            (0..3).for_each(|_| pipeline.send(request.clone()));
            for _ in 0..3 {
                poll_fn(|context| pipeline.poll_event(context)).await.unwrap();
            }
            drop(pipeline);
        };
        assert_eq!(tokio::join!(broker, client).0, [0, 1, 1, 0, 1, 1, 1]);
    });
}
