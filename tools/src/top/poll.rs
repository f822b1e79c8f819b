//! Asks every broker for its counters, once in each interval, on connections that it keeps.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use stave_client::{Bootstrap, Client, Error, broker_addresses, discover};
use stave_protocol::BrokerId;
use stave_protocol::tags::{LAGS_TAG, SNAPSHOT_TAG, USAGE_TAG};
use tokio::time::{Interval, MissedTickBehavior, timeout};

use super::frame::{Frame, Reading};

/// A broker takes up to a second to find its groups' lag when a leader is silent.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Monitor {
    /// Asks for the metadata.
    client: Client,
    /// A broker stays here once it has been seen, so that its absence shows.
    brokers: BTreeMap<BrokerId, Client>,
    readings: BTreeMap<BrokerId, Reading>,
    ticks: Interval,
}

impl Monitor {
    /// Takes the first readings.
    pub(super) async fn start(bootstrap: &Bootstrap, interval: Duration) -> Result<Self, Error> {
        let client = Client::new(bootstrap.at(discover(bootstrap).await?));
        let mut ticks = tokio::time::interval(interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut monitor =
            Self { client, brokers: BTreeMap::new(), readings: BTreeMap::new(), ticks };
        monitor.next_frame().await;
        monitor.ticks.reset();
        Ok(monitor)
    }

    pub(super) async fn next_frame(&mut self) -> Frame {
        self.ticks.tick().await;
        let metadata = self.metadata().await;
        for (id, address) in metadata.iter().flat_map(|(_, metadata)| broker_addresses(metadata)) {
            let bootstrap = self.client.bootstrap().at([address]);
            if self
                .brokers
                .get(&id)
                .is_none_or(|known| known.bootstrap().addresses() != bootstrap.addresses())
            {
                self.brokers.insert(id, Client::new(bootstrap));
            }
        }
        let readings = self.brokers.iter_mut().map(async |(&id, client)| (id, read(client).await));
        let readings = join_all(readings).await.into_iter().collect();
        let earlier = std::mem::replace(&mut self.readings, readings);
        let (source, metadata) = metadata.unzip();
        let has_controller = |one: &Reading| one.usage.as_ref().map(|usage| usage.has_controller);
        let is_confirmed = source.flatten().and_then(|id| has_controller(self.readings.get(&id)?));
        // Brokers that have no counters cannot tell, and their metadata is taken as it is.
        let is_stale =
            is_confirmed != Some(true) && self.readings.values().any(|one| one.usage.is_some());
        Frame::new(metadata.as_ref(), is_stale, &earlier, &self.readings)
    }

    /// With the id of the broker that gave it. One that was in touch with the controller is asked first.
    async fn metadata(&mut self) -> Option<(Option<BrokerId>, MetadataResponse)> {
        let request = MetadataRequest::default().with_topics(None);
        let answering = self.readings.iter().filter(|(_, reading)| reading.answers);
        let best = answering
            .min_by_key(|(_, one)| !one.usage.as_ref().is_some_and(|usage| usage.has_controller));
        if let Some((&id, _)) = best
            && let Ok(metadata) = self.brokers.get_mut(&id)?.call(&request, ANSWER_TIMEOUT).await
        {
            return Some((Some(id), metadata));
        }
        for _ in 0..self.client.bootstrap().addresses().len() {
            if let Ok(metadata) = self.client.call(&request, ANSWER_TIMEOUT).await {
                return Some((None, metadata));
            }
        }
        None
    }
}

async fn read(client: &mut Client) -> Reading {
    let mut reading =
        Reading { address: client.bootstrap().addresses()[0].clone(), ..Reading::default() };
    let ask = async {
        reading.usage = client.inspect(USAGE_TAG, Default::default(), ANSWER_TIMEOUT).await.ok()?;
        reading.answers = true;
        reading.writes =
            client.inspect(SNAPSHOT_TAG, Default::default(), ANSWER_TIMEOUT).await.ok()?;
        reading.lags = client.inspect(LAGS_TAG, Default::default(), ANSWER_TIMEOUT).await.ok()?;
        Some(())
    };
    _ = timeout(ANSWER_TIMEOUT, ask).await;
    reading
}
