//! The lag of the groups that this broker coordinates.
//!
//! The coordinator has the committed offsets, and asks each partition's leader for its HW. Nothing is
//! done until somebody asks. A group's lag in a topic is unknown if a leader does not answer, since a
//! partial sum would look like a group that has caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::future::{join_all, try_join_all};
use stave_protocol::usage::GroupLag;
use stave_protocol::{BrokerId, Offset, PartitionId, ShardId};

use super::link::{self, Purpose};
use super::{Shard, Stopped};
use crate::coordinator::groups::GroupOffsets;
use crate::net::{self, FrameReader, FrameWriter};

/// Of more groups and topics than this, those with the greatest lags are reported.
const LAGS_MAX: usize = 10_000;
const FRESH_FOR: Duration = Duration::from_millis(900);
const LEADER_TIMEOUT: Duration = Duration::from_secs(1);
/// How many partitions are asked for at once, and the most that their frame can take.
const PARTITIONS_PER_FRAME: usize = 4096;
const FRAME_BYTES_MAX: usize = 64 * PARTITIONS_PER_FRAME;
const GROUPS_PER_YIELD: usize = 64;

type Watermarks = Vec<(PartitionId, Offset)>;

impl Shard {
    /// In the order of their ranks. However many ask, the broker works them out once a second.
    ///
    /// A broker that is out of touch with the controller gives none, since it may no longer be the
    /// coordinator or the leader.
    pub(crate) async fn group_lags(self: &Rc<Self>) -> Result<Vec<GroupLag>, Stopped> {
        if !self.control.views().borrow().is_current {
            return Ok(Vec::new());
        }
        let mut latest = self.shared.lags.lock().await;
        if let Some((_, lags)) = latest.as_ref().filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return Ok(lags.clone());
        }
        let lags = self.measure_lags().await?;
        Ok(latest.insert((Instant::now(), lags)).1.clone())
    }

    async fn measure_lags(self: &Rc<Self>) -> Result<Vec<GroupLag>, Stopped> {
        let on = |id| self.run_on(ShardId(id), async |shard| shard.committed_offsets().await);
        let by_shard = try_join_all((0..self.config.shards).map(on)).await?;
        let groups = Vec::from_iter(by_shard.into_iter().flatten());
        let image = self.control.views().borrow().image.clone();

        let mut by_leader = BTreeMap::<BrokerId, BTreeSet<PartitionId>>::new();
        for some in groups.chunks(GROUPS_PER_YIELD) {
            for &(id, _) in some.iter().flat_map(|group| &group.offsets) {
                if let Some(leader) = image.partition(id).and_then(|(_, one)| one.state.leader) {
                    by_leader.entry(leader).or_default().insert(id);
                }
            }
            net::yield_to_reactor().await;
        }
        let answers = join_all(by_leader.into_iter().map(async |(leader, partitions)| {
            let asking = self.ask_leader(leader, Vec::from_iter(partitions));
            net::timeout(LEADER_TIMEOUT, asking).await?.ok()
        }));
        let watermarks = BTreeMap::from_iter(answers.await.into_iter().flatten().flatten());

        let mut lags = Vec::new();
        for some in groups.chunks(GROUPS_PER_YIELD) {
            for GroupOffsets { group, offsets } in some {
                lags.extend(offsets.chunk_by(|a, b| a.0.topic == b.0.topic).filter_map(
                    |in_topic| {
                        let topic = image.topics.get(&in_topic[0].0.topic)?.name.to_string();
                        let records = total_lag(in_topic, &watermarks);
                        Some(GroupLag { group: group.clone(), topic, records })
                    },
                ));
            }
            net::yield_to_reactor().await;
        }
        lags.sort_by_key(GroupLag::rank);
        lags.truncate(LAGS_MAX);
        Ok(lags)
    }

    async fn committed_offsets(&self) -> Vec<GroupOffsets> {
        let (coordinator, mut all) = (&self.coordinators.groups, Vec::new());
        for partition in coordinator.partitions() {
            // A commit that is not replicated yet is near enough for a measurement.
            let read = coordinator.step(partition, |groups, _| groups.committed_offsets());
            all.extend(read.into_iter().flat_map(|tentative| tentative.value));
            net::yield_to_reactor().await;
        }
        all
    }

    async fn ask_leader(
        self: &Rc<Self>,
        leader: BrokerId,
        partitions: Vec<PartitionId>,
    ) -> io::Result<Watermarks> {
        let mut link = match leader == self.config.node_id {
            true => None,
            false => Some(link::dial_broker(self, leader, Purpose::Watermarks).await?),
        };
        let mut watermarks = Vec::new();
        for some in partitions.chunks(PARTITIONS_PER_FRAME) {
            watermarks.extend(match &mut link {
                None => self.watermarks(some.to_vec()).await?,
                Some((reader, writer)) => {
                    writer.push(link::encode(&some));
                    writer.flush().await?;
                    link::receive::<Watermarks>(reader, FRAME_BYTES_MAX).await?
                }
            });
        }
        Ok(watermarks)
    }

    /// The HW of each of `partitions` that this broker leads.
    async fn watermarks(self: &Rc<Self>, partitions: Vec<PartitionId>) -> io::Result<Watermarks> {
        let reads = self.by_owner(partitions, |&id| id).into_iter().map(|(owner, partitions)| {
            self.run_on(owner, async move |shard| {
                let read = |id| Some((id, shard.engine.bounds(id, None).ok()?.high_watermark));
                Vec::from_iter(partitions.into_iter().filter_map(read))
            })
        });
        Ok(try_join_all(reads).await.map_err(io::Error::other)?.concat())
    }
}

fn total_lag(
    committed: &[(PartitionId, Offset)],
    watermarks: &BTreeMap<PartitionId, Offset>,
) -> Option<u64> {
    // A client may commit any number, and a negative one means that it has no position.
    committed.iter().filter(|(_, offset)| offset.0 >= 0).try_fold(0, |sum: u64, (id, offset)| {
        Some(sum.saturating_add((watermarks.get(id)?.0 - offset.0).try_into().unwrap_or(0)))
    })
}

/// A leader's end of the link.
pub(super) async fn answer(
    shard: &Rc<Shard>,
    mut reader: FrameReader,
    mut writer: FrameWriter,
) -> io::Result<Infallible> {
    loop {
        let exchange = async {
            let partitions = link::receive(&mut reader, FRAME_BYTES_MAX).await?;
            writer.push(link::encode(&shard.watermarks(partitions).await?));
            writer.flush().await
        };
        net::timeout(LEADER_TIMEOUT, exchange).await.ok_or(io::ErrorKind::TimedOut)??;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lag_is_never_negative_and_is_unknown_if_one_leader_is_silent() {
        let at = |index, offset| (PartitionId { topic: Default::default(), index }, Offset(offset));
        let watermarks = BTreeMap::from([at(0, 10), at(1, 10), at(2, 10)]);
        assert_eq!(total_lag(&[at(0, 4), at(1, i64::MAX), at(2, i64::MIN)], &watermarks), Some(6));
        assert_eq!(total_lag(&[at(0, 4), at(3, 0)], &watermarks), None);
    }
}
