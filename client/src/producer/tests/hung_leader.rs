//! A leader that takes a write and never answers, while the cluster fences it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, MetadataResponse, TopicName};
use kafka_protocol::protocol::Encodable;
use stave_protocol::BrokerId;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::bootstrap::Bootstrap;
use crate::metadata::Layout;
use crate::producer::{Acks, Outgoing, Router, Source, Transport};
use crate::runtime::Clock;
use crate::timeouts::RETRY_TIMEOUT;
use crate::topic::Topic;

const SERVED: [(ApiKey, i16); 3] =
    [(ApiKey::ApiVersions, 0), (ApiKey::Metadata, 4), (ApiKey::Produce, 8)];

/// Always has an empty batch.
struct Endless;

impl Source for Endless {
    fn is_ready(&self, _: usize, _: u64) -> bool {
        true
    }

    fn next_batch(&mut self, _: usize, _: u64, now_ns: u64) -> Outgoing {
        Outgoing { sequences: 0..0, batched_ns: now_ns, bytes: Bytes::new() }
    }

    fn acknowledge(&mut self, _: usize, _: Outgoing, _: u64) {
        panic!("no broker answers a write");
    }
}

/// Answers Metadata with the `listed` brokers, and Produce never.
async fn serve(mut socket: TcpStream, listed: Vec<MetadataResponseBroker>) -> std::io::Result<()> {
    loop {
        let mut request = vec![0; socket.read_u32().await? as usize];
        socket.read_exact(&mut request).await?;
        let (key, version) = SERVED.into_iter().find(|one| one.0 as u8 == request[1]).unwrap();
        let api = |(key, version)| {
            ApiVersion::default().with_api_key(key as i16).with_max_version(version)
        };
        let mut frame = BytesMut::from(&request[4..8]);
        let encoded = match key {
            ApiKey::ApiVersions => ApiVersionsResponse::default()
                .with_api_keys(SERVED.map(api).into())
                .encode(&mut frame, version),
            ApiKey::Metadata => {
                MetadataResponse::default().with_brokers(listed.clone()).encode(&mut frame, version)
            }
            _ => continue,
        };
        encoded.unwrap();
        socket.write_u32(frame.len() as u32).await?;
        socket.write_all(&frame).await?;
    }
}

/// Starts brokers 0, 1 and 2, of which only the last knows that broker 0 is fenced.
async fn start_brokers() -> BTreeMap<BrokerId, String> {
    let (mut listeners, mut all, mut addresses) = (Vec::new(), Vec::new(), BTreeMap::new());
    for id in 0..3 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let broker = MetadataResponseBroker::default().with_node_id(id.into());
        all.push(broker.with_host("127.0.0.1".into()).with_port(address.port().into()));
        addresses.insert(BrokerId(id), address.to_string());
        listeners.push(listener);
    }
    for (listener, listed) in
        listeners.into_iter().zip([all.clone(), all.clone(), all[1..].to_vec()])
    {
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, listed.clone()));
            }
        });
    }
    addresses
}

#[tokio::test]
async fn a_hung_leader_is_given_up_once_any_other_broker_stops_listing_it() {
    let addresses = start_brokers().await;
    let bootstrap = Bootstrap::plaintext(addresses.values().cloned().collect());
    let layout = Layout { bootstrap, addresses, leaders: vec![Some(BrokerId(0))] };
    let topic = Topic { name: TopicName("orders".into()), partitions: 1, is_transactional: false };
    let (mut router, clock) = (Router::new(Endless, 1, 1), Clock::start());
    let mut transport =
        Transport::new(&mut router, &topic, layout, Acks::All, Duration::ZERO, clock);
    transport.perform(router.poll_action(clock.now_ns()).unwrap());

    // The router is not polled again, so its request timeout cannot end the wait.
    let heard = tokio::time::timeout(RETRY_TIMEOUT, transport.listen(&mut router, clock)).await;
    heard.expect("the producer still waits for the fenced leader").unwrap();
    assert_eq!(
        router.last_error.as_deref(),
        Some("broker 0: it does not answer, and has been fenced")
    );
    assert!(router.wants_leaders());
}
