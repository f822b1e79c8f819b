//! Divides the brokers' limits on replication among the cores that send.
//!
//! Every core works this out from the same metadata, so none has to tell another. A limit is shared
//! equally by the copies that it covers, and the shares grow as copies catch up and join their ISRs.

use std::collections::BTreeMap;

use stave_engine::{BrokerId, PartitionId, Throttle};

use crate::config::throttle::{self, Side};
use crate::metadata::Image;

/// The limits for what `broker` sends of the partitions that one of its cores `owns`, by the broker
/// whose limit each is.
pub(super) fn shares(
    image: &Image,
    broker: BrokerId,
    owns: impl Fn(PartitionId) -> bool,
) -> BTreeMap<BrokerId, Throttle> {
    let side = |id| if id == broker { Side::Leader } else { Side::Follower };
    let rate = |&id: &BrokerId| Some((id, throttle::rate(&image.broker_settings, id, side(id))?));
    let rates = BTreeMap::from_iter(image.brokers.keys().filter_map(rate));
    if rates.is_empty() {
        return BTreeMap::new();
    }

    let (mut shares, mut totals) = (BTreeMap::<_, Throttle>::new(), BTreeMap::<_, u128>::new());
    for topic in image.topics.values() {
        let sending = throttle::Replicas::of(&topic.settings, Side::Leader);
        let receiving = throttle::Replicas::of(&topic.settings, Side::Follower);
        for (index, partition) in (0..).zip(&topic.partitions) {
            let (id, state) = (PartitionId { topic: topic.id, index }, &partition.state);
            let Some(leader) = state.leader else { continue };
            let catches_up = |id: &&BrokerId| !state.isr.contains(id) && image.is_active(**id);
            for &follower in state.replicas.iter().filter(catches_up) {
                let limiting = [
                    (leader == broker && sending.contains(index, leader)).then_some(leader),
                    (follower != broker && receiving.contains(index, follower)).then_some(follower),
                ];
                for owner in limiting.into_iter().flatten().filter(|id| rates.contains_key(id)) {
                    *totals.entry(owner).or_default() += 1;
                    if leader == broker && owns(id) {
                        shares.entry(owner).or_default().copies.insert((id, follower));
                    }
                }
            }
        }
    }
    for (owner, share) in &mut shares {
        let part = u128::from(rates[owner]) * share.copies.len() as u128;
        share.bytes_per_second = part.div_ceil(totals[owner]) as u64;
    }
    shares
}
