//! Finds out that a leader which does not answer has been fenced.
//!
//! A broker that hangs keeps its connections open. Without this, its partitions would wait for the
//! request timeout, long after the cluster has elected other leaders.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use stave_protocol::BrokerId;
use tokio::time::{Interval, MissedTickBehavior};

use crate::bootstrap::Bootstrap;
use crate::metadata::Client;

/// How often the requests in flight are checked for overdue answers.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The pause between two questions about an overdue broker.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The `host:port` of each broker that is up.
type Addresses = BTreeMap<BrokerId, String>;

pub(super) struct FenceWatch {
    checks: Interval,
    /// One for each broker whose answer is overdue.
    watches: BTreeMap<BrokerId, BoxFuture<'static, Addresses>>,
}

impl FenceWatch {
    pub(super) fn new() -> Self {
        let mut checks = tokio::time::interval(CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { checks, watches: BTreeMap::new() }
    }

    /// Waits until a broker in `overdue()` is fenced. Returns it, and the brokers that are left.
    /// Cancel-safe.
    pub(super) async fn next(
        &mut self,
        overdue: impl Fn() -> Vec<BrokerId>,
        bootstrap: &Bootstrap,
        addresses: &Addresses,
    ) -> (BrokerId, Addresses) {
        poll_fn(|context| {
            while self.checks.poll_tick(context).is_ready() {
                self.watch(&overdue(), bootstrap, addresses);
            }
            let fenced = self.watches.iter_mut().find_map(|(&broker, watch)| {
                let Poll::Ready(left) = watch.poll_unpin(context) else { return None };
                Some((broker, left))
            });
            let Some((broker, left)) = fenced else { return Poll::Pending };
            self.watches.remove(&broker);
            Poll::Ready((broker, left))
        })
        .await
    }

    fn watch(&mut self, overdue: &[BrokerId], bootstrap: &Bootstrap, addresses: &Addresses) {
        self.watches.retain(|broker, _| overdue.contains(broker));
        // A lone broker has no other to ask.
        for &broker in overdue.iter().filter(|_| addresses.len() > 1) {
            self.watches.entry(broker).or_insert_with(|| {
                let others = addresses.iter().filter(|(other, _)| **other != broker);
                let others =
                    others.map(|(_, address)| Client::new(bootstrap.at([address.clone()])));
                until_unlisted(others.collect(), broker).boxed()
            });
        }
    }
}

/// Metadata lists only the brokers that are not fenced. The others are asked in turn, since any one
/// of them may be cut off and out of date. Each keeps its connection between turns.
async fn until_unlisted(mut others: Vec<Client>, broker: BrokerId) -> Addresses {
    loop {
        match others[0].brokers().await {
            Ok(listed) if !listed.is_empty() && !listed.contains_key(&broker) => return listed,
            _ => tokio::time::sleep(POLL_INTERVAL).await,
        }
        others.rotate_left(1);
    }
}
