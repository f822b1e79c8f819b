//! Replication: the links between shards, and what leaders and followers send over them.
//!
//! A follower opens one link to each leader's shard. On it the follower has one *pull* for each
//! partition: a replication stream, which the leader feeds without a request for each batch.

mod following;
pub(super) mod frame;
mod joining;
mod leading;
mod throttle;
mod truncation;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use self::following::Upstream;
use self::frame::ProtocolError;
use self::leading::Downstream;
pub(crate) use self::leading::{Backlog, Loaded};
pub use self::throttle::Throttle;
pub(super) use self::throttle::Throttles;
pub(crate) use self::truncation::RescueStep;
pub(super) use self::truncation::Truncations;
use super::{ReplicaManager, Wake};
use crate::Moment;
use crate::replica::{LinkId, Peer};

/// A shard's open links.
#[derive(Default)]
pub(crate) struct Links {
    /// To the leaders that this shard follows.
    upstreams: BTreeMap<Peer, Upstream>,
    /// From its followers.
    downstreams: BTreeMap<LinkId, Downstream>,
}

/// When a link last carried a frame, each way.
struct Heartbeat {
    heard: Duration,
    sent: Duration,
    /// A frame should go now, even an empty one.
    due: bool,
}

impl Heartbeat {
    fn new(now: Moment) -> Self {
        Self { heard: now.monotonic, sent: now.monotonic, due: true }
    }

    /// Schedules a heartbeat if one is due, and says whether the peer has been heard from within
    /// `timeout`. A network partition closes no socket.
    fn check(&mut self, now: Moment, timeout: Duration) -> bool {
        self.due |= now.monotonic >= self.sent + timeout / 4;
        now.monotonic < self.heard + timeout
    }

    fn send(&mut self, now: Moment) {
        (self.sent, self.due) = (now.monotonic, false);
    }
}

impl Links {
    pub(crate) fn is_open(&self, link: LinkId) -> bool {
        self.downstreams.contains_key(&link) || self.upstream_peer(link).is_some()
    }

    /// The leader at the other end, if this shard is the follower.
    pub(super) fn upstream_peer(&self, link: LinkId) -> Option<Peer> {
        self.upstreams.iter().find(|(_, upstream)| upstream.link == link).map(|(&peer, _)| peer)
    }

    pub(super) fn upstream_link(&self, leader: Peer) -> Option<LinkId> {
        self.upstreams.get(&leader).map(|upstream| upstream.link)
    }

    /// For a link that is known to be open, as that of any pull is.
    fn downstream(&mut self, link: LinkId) -> &mut Downstream {
        self.downstreams.get_mut(&link).expect("the link is open")
    }

    /// The links to shards that are not among `leaders`.
    pub(super) fn unwanted(&self, leaders: &BTreeMap<Peer, usize>) -> Vec<LinkId> {
        let unwanted = self.upstreams.iter().filter(|(peer, _)| !leaders.contains_key(peer));
        unwanted.map(|(_, upstream)| upstream.link).collect()
    }

    /// Sends every leader a frame now.
    pub(super) fn notify_leaders(&mut self, wakes: &mut Vec<Wake>) {
        for upstream in self.upstreams.values_mut() {
            upstream.heartbeat.due = true;
            wakes.push(Wake::Link(upstream.link));
        }
    }

    /// Part of a frame has come. On a slow link, all of it may take longer than the timeout.
    pub(crate) fn handle_partial_frame(&mut self, link: LinkId, now: Moment) {
        let upstream = self.upstreams.values_mut().find(|upstream| upstream.link == link);
        let downstream =
            self.downstreams.get_mut(&link).map(|downstream| &mut downstream.heartbeat);
        if let Some(heartbeat) = upstream.map(|upstream| &mut upstream.heartbeat).or(downstream) {
            heartbeat.heard = now.monotonic;
        }
    }

    /// Schedules heartbeats, and returns the links whose peers have been silent for `timeout`.
    fn check(&mut self, timeout: Duration, now: Moment, wakes: &mut Vec<Wake>) -> Vec<LinkId> {
        let upstreams = self.upstreams.values_mut().map(|up| (up.link, &mut up.heartbeat));
        let downstreams = self.downstreams.iter_mut().map(|(&link, down)| {
            down.heartbeat.due |= down.has_updates();
            (link, &mut down.heartbeat)
        });
        let mut silent = Vec::new();
        for (link, heartbeat) in upstreams.chain(downstreams) {
            if !heartbeat.check(now, timeout) {
                silent.push(link);
            } else if heartbeat.due {
                wakes.push(Wake::Link(link));
            }
        }
        silent
    }
}

impl ReplicaManager {
    /// Handles a frame, given without its size prefix.
    pub(crate) fn receive(
        &mut self,
        link: LinkId,
        frame: Bytes,
        now: Moment,
    ) -> Result<(), ProtocolError> {
        match self.links.upstream_peer(link) {
            Some(leader) => self.handle_leader_frame(leader, frame, now),
            None => self.handle_follower_frame(link, frame, now),
        }
    }

    pub(crate) fn take_frame(&mut self, link: LinkId, now: Moment) -> Option<Vec<Bytes>> {
        self.repairer.take_frame(&self.links, link).or_else(|| {
            match self.links.upstream_peer(link) {
                Some(leader) => self.frame_for_leader(leader, now),
                None => self.frame_for_follower(link, now),
            }
        })
    }

    pub(crate) fn close(&mut self, link: LinkId, now: Moment) {
        if let Some(leader) = self.links.upstream_peer(link)
            && let Some(upstream) = self.links.upstreams.remove(&leader)
        {
            self.interrupt_streams(leader, upstream.heartbeat.heard);
        }
        self.close_downstream(link, now);
        self.wakes.push(Wake::Backlog(link));
    }

    pub(super) fn check_links(&mut self, now: Moment) {
        let timeout = (self.config.replica_lag_max / 2).max(Duration::from_secs(2));
        for link in self.links.check(timeout, now, &mut self.wakes) {
            self.close(link, now);
        }
        if let Some(cutoff) = now.monotonic.checked_sub(timeout) {
            self.expire_streams(cutoff);
        }
    }
}
