//! What only the controller knows: whether a broker's metadata is current, and why a partition
//! has no leader.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::MetadataRequest;
use stave_protocol::BrokerId;
use stave_protocol::tags::{CONFIRMATION_TAG, Confirmation};

use super::topics::metadata_request;
use super::{Admin, PartitionName, Topic};
use crate::error::Error;

/// Longer than a broker waits for the controller.
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
/// No further broker is asked after this.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a partition has no leader.
#[derive(Clone, Default)]
pub(super) struct Offline {
    pub(super) waits_for: Vec<BrokerId>,
    pub(super) winner: Option<BrokerId>,
}

impl Admin {
    /// Turns to a broker whose metadata a controller with a majority has just confirmed. Without
    /// one, the metadata may show a leader or an ISR that is long gone. Kafka's brokers have no
    /// such tag, so their metadata is accepted.
    pub fn confirm_metadata(&mut self) -> Result<(), Error> {
        let (started, request) = (Instant::now(), request(&[]));
        for _ in 0..self.client.bootstrap().addresses().len() {
            if let Ok(response) = self.event_loop.run(self.client.call(&request, CALL_TIMEOUT))
                && response.unknown_tagged_fields.get(&CONFIRMATION_TAG).is_none_or(|bytes| {
                    postcard::from_bytes::<Confirmation>(bytes).is_ok_and(|told| told.is_some())
                })
            {
                return Ok(());
            }
            self.client.move_on();
            if started.elapsed() > CONFIRMATION_TIMEOUT {
                break;
            }
        }
        Err(Error::with_fix(
            "no controller confirms the brokers' metadata, so it may be stale",
            "start a majority of the voters, and see what is down with `stave cluster describe`",
        ))
    }

    /// What the controller says of the listed partitions that have no leader, if it answers.
    pub(super) fn offline(&self, topics: &[Topic]) -> BTreeMap<PartitionName, Offline> {
        let is_offline = |topic: &&Topic| topic.partitions.iter().any(|one| one.leader.is_none());
        let names =
            BTreeMap::from_iter(topics.iter().filter(is_offline).map(|one| (one.id, &*one.name)));
        if names.is_empty() {
            return BTreeMap::new();
        }
        let request = request(&Vec::from_iter(names.values().copied()));
        let told = self.event_loop.run(async {
            let bootstrap = self.client.bootstrap();
            let mut connection = bootstrap.dial(&bootstrap.addresses()[0]).await.ok()?;
            let response = connection.call(&request, CALL_TIMEOUT).await.ok()?;
            let bytes = response.unknown_tagged_fields.get(&CONFIRMATION_TAG)?;
            postcard::from_bytes::<Confirmation>(bytes).ok()?
        });
        let named = told.into_iter().flatten().filter_map(|(id, waits_for, winner)| {
            Some(((names.get(&id.topic)?.to_string(), id.index), Offline { waits_for, winner }))
        });
        named.collect()
    }
}

fn request(topics: &[&str]) -> MetadataRequest {
    metadata_request(Some(topics)).with_unknown_tagged_field(CONFIRMATION_TAG, Bytes::new())
}
