//! What a consumer's rack means for one fetch (KIP-392). The engine chooses among the replicas.

use stave_protocol::BrokerId;

use crate::kafka::call::Call;
use crate::kafka::partitions;

/// The first version of Fetch that has the client's rack and the preferred replica.
pub(super) const RACKS_SINCE: i16 = 11;

#[derive(Clone)]
pub(super) struct Locality {
    /// A client that names a rack also follows a preferred replica.
    pub(super) has_rack: bool,
    pub(super) accepts_follower: bool,
    /// The brokers to which a leader may send the client. It is empty if this one is in the rack.
    pub(super) nearby: Box<[BrokerId]>,
}

impl Locality {
    pub(super) fn of(call: &Call, rack: &str) -> Self {
        let (shard, has_rack) = (&call.session.shard, !rack.is_empty());
        let has_selector = shard.config.follower_reads;
        // While the setting is being rolled out, a leader that has it sends consumers to followers
        // that do not. A follower that refused them would only get them again.
        let accepts_follower = call.version >= RACKS_SINCE && (has_selector || has_rack);
        let mut nearby = Box::default();
        if has_selector && has_rack && shard.config.rack.as_deref() != Some(rack) {
            let image = &shard.view.borrow().image;
            let reach = |&id| partitions::endpoint(image, id, &call.session.listener);
            let brokers = image.brokers.keys().filter_map(reach);
            nearby = brokers.filter(|one| one.rack == Some(rack)).map(|one| one.id).collect();
        }
        Self { has_rack, accepts_follower, nearby }
    }
}
