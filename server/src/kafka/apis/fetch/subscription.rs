//! The partitions that a consumer reads on one shard, as a task of that shard.
//!
//! The task lasts for one fetch, or for a whole fetch session. It reads only the partitions that
//! have news, so a fetch costs what has changed and not what the consumer is assigned.

use std::collections::{BTreeSet, HashMap};
use std::pin::pin;
use std::rc::Rc;

use futures::channel::oneshot;
use futures::future::select;
use stave_engine::{Bounds, DirectDisk, Watch};
use stave_protocol::PartitionId;

use super::progress::Readings;
use super::read::{Cursor, Limits, Share};
use crate::shard::Shard;

/// How a fetch changes a subscription.
#[derive(Default)]
pub(super) struct Changes {
    /// The bounds that the last response gave the client.
    pub(super) reported: Vec<(PartitionId, Bounds)>,
    pub(super) cursors: Vec<Cursor>,
    pub(super) forgotten: Vec<PartitionId>,
}

/// One fetch, as it reaches a shard.
pub(super) struct ShardFetch {
    pub(super) changes: Changes,
    pub(super) limits: Limits,
    pub(super) replies: flume::Sender<Reply>,
    /// Ends when the fetch needs no more.
    pub(super) answered: oneshot::Receiver<()>,
}

pub(super) struct Reply {
    /// How many partitions the subscription has. Only the first reply to a fetch says so.
    pub(super) partitions: Option<usize>,
    pub(super) readings: Readings,
}

struct Subscription {
    shard: Rc<Shard>,
    /// Each cursor is at the client's fetch offset. A fetch advances a copy.
    watch: Watch<DirectDisk, Cursor>,
    /// The partitions to look at in the next fetch. One leaves only when it is found to have nothing
    /// for the client, so it does not matter whether a reply made it into a response.
    due: BTreeSet<PartitionId>,
}

/// Serves fetches until their sender is dropped.
pub(super) async fn serve(shard: Rc<Shard>, fetches: flume::Receiver<ShardFetch>) {
    let mut subscription =
        Subscription { watch: shard.engine.watch(), due: BTreeSet::new(), shard };
    while let Ok(ShardFetch { changes, limits, replies, answered }) = fetches.recv_async().await {
        subscription.apply(changes);
        select(answered, pin!(subscription.feed(limits, replies))).await;
    }
}

impl Subscription {
    fn apply(&mut self, Changes { reported, cursors, forgotten }: Changes) {
        for (partition, bounds) in reported {
            self.watch.get_mut(partition).into_iter().for_each(|cursor| cursor.seen = Some(bounds));
        }
        for mut cursor in cursors {
            cursor.seen = self.watch.get_mut(cursor.partition).and_then(|old| old.seen);
            self.due.insert(cursor.partition);
            self.watch.insert(cursor.partition, cursor);
        }
        forgotten.into_iter().for_each(|partition| self.watch.remove(partition));
    }

    /// Replies at once, and then whenever there is news, until the fetch has reason to end.
    async fn feed(&mut self, limits: Limits, replies: flume::Sender<Reply>) {
        let mut partitions = Some(self.watch.count());
        let mut share = Share::new(limits, self.watch.count());
        let (mut candidates, mut advanced) = (std::mem::take(&mut self.due), HashMap::new());
        loop {
            candidates.append(&mut self.watch.take_news());
            for partition in std::mem::take(&mut candidates) {
                let Some(asked) = self.watch.get_mut(partition) else { continue };
                let cursor: &Cursor = advanced.get(&partition).unwrap_or(asked);
                if !cursor.is_up_to_date(&self.shard, &share.limits) {
                    share.cursors.push(cursor.clone());
                    self.due.insert(partition);
                }
            }
            if partitions.is_some() || !share.cursors.is_empty() {
                share.cursors.sort_unstable_by_key(|cursor| cursor.slot);
                let readings = share.read(&self.shard).await;
                let is_last = readings.are_urgent();
                let reply = Reply { partitions: partitions.take(), readings };
                if replies.send_async(reply).await.is_err() || is_last {
                    return;
                }
            }
            let cursors = std::mem::take(&mut share.cursors);
            advanced.extend(cursors.into_iter().map(|cursor| (cursor.partition, cursor)));
            self.watch.until_news().await;
        }
    }
}
