//! What the control plane has promised, and the checks that it never says otherwise.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stave_protocol::{BrokerEpoch, BrokerId, LeaderEpoch, TopicId};
use uuid::Uuid;

use crate::metadata::{BrokerStatus, Image};

#[derive(Default)]
pub(super) struct Ledger {
    first_founding: Option<Uuid>,
    /// The id that was given, or else the first that was seen.
    cluster_id: Option<String>,
    /// Every image seen, by founding and version.
    images: BTreeMap<(Option<Uuid>, u64), Arc<Image>>,
    /// The topics whose creation was acknowledged.
    pub(super) topics: BTreeSet<TopicId>,
    producer_ids: BTreeSet<i64>,
    broker_epochs: BTreeMap<BrokerEpoch, Uuid>,
    leaders: BTreeMap<(TopicId, LeaderEpoch), BrokerId>,
    /// The brokers that are fenced in any image that has appeared since this was last cleared.
    pub(super) fenced: BTreeSet<BrokerId>,
}

impl Ledger {
    pub(super) fn new(cluster_id: Option<String>) -> Self {
        Self { cluster_id, ..Self::default() }
    }

    /// All nodes apply the same changes in the same order, and no epoch ever has two holders.
    pub(super) fn check(&mut self, node: BrokerId, founding: Option<Uuid>, image: &Arc<Image>) {
        let version = image.version;
        if let Some(known) = self.images.get(&(founding, version)) {
            return assert!(known == image, "node {node} has other metadata at version {version}");
        }
        self.images.insert((founding, version), image.clone());
        if !image.first_founding.is_nil() {
            let first = *self.first_founding.get_or_insert(image.first_founding);
            assert_eq!(first, image.first_founding, "node {node} is in a second cluster");
            let id = self.cluster_id.get_or_insert_with(|| image.cluster_id());
            assert_eq!(*id, image.cluster_id(), "node {node} has another cluster id");
        }
        for (&id, broker) in &image.brokers {
            self.fenced.extend((broker.status == BrokerStatus::Fenced).then_some(id));
            let holder = *self.broker_epochs.entry(broker.epoch).or_insert(broker.incarnation);
            assert_eq!(holder, broker.incarnation, "broker epoch {} is reused", broker.epoch);
        }
        for topic in image.topics.values() {
            let state = &topic.partitions[0].state;
            let Some(leader) = state.leader else { continue };
            let holder = *self.leaders.entry((topic.id, state.leader_epoch)).or_insert(leader);
            assert_eq!(holder, leader, "a leader epoch of {} is reused", topic.name);
        }
    }

    pub(super) fn add_producer_id(&mut self, id: i64) {
        assert!(self.producer_ids.insert(id), "producer id {id} was given out twice");
    }

    /// `image` must be no older than any acknowledgement in `topics`.
    pub(super) fn check_kept(topics: &BTreeSet<TopicId>, image: &Image) {
        let lost = topics.iter().filter(|id| !image.topics.contains_key(*id)).count();
        assert_eq!(lost, 0, "acknowledged topics are lost");
    }
}
