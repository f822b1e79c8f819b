//! The two halves of a link between shards. Whoever holds them carries the frames, in order.

use std::rc::Rc;

use bytes::Bytes;

use super::Engine;
use crate::replica::LinkId;
use crate::replicas::{Backlog, Loaded, Wake};
use crate::{Disk, Peer, ProtocolError};

/// Takes the other shard's frames. Dropping it closes the link.
pub struct Inbound<D: Disk> {
    engine: Rc<Engine<D>>,
    link: LinkId,
}

/// Gives the frames for the other shard.
pub struct Outbound<D> {
    engine: Rc<Engine<D>>,
    link: LinkId,
}

impl<D: Disk> Engine<D> {
    /// Opens a link to a shard that this one follows.
    pub fn follow(self: &Rc<Self>, leader: Peer) -> (Inbound<D>, Outbound<D>) {
        self.halves(self.step(|manager, now| manager.open_upstream(leader, now)))
    }

    /// Opens a link to a shard that follows this one.
    pub fn lead(self: &Rc<Self>, follower: Peer) -> (Inbound<D>, Outbound<D>) {
        self.halves(self.step(|manager, now| manager.open_downstream(follower, now)))
    }

    fn halves(self: &Rc<Self>, link: LinkId) -> (Inbound<D>, Outbound<D>) {
        (Inbound { engine: self.clone(), link }, Outbound { engine: self.clone(), link })
    }
}

impl<D: Disk> Inbound<D> {
    /// Handles one frame, without its four-byte size prefix.
    pub fn receive(&self, frame: Bytes) -> Result<(), ProtocolError> {
        self.engine.step(|manager, now| manager.receive(self.link, frame, now))
    }

    /// Notes that part of a frame has come, which shows that the other shard is still there.
    pub fn receive_part(&self) {
        self.engine.step(|manager, now| manager.links.handle_partial_frame(self.link, now));
    }

    /// Reads from disk the batches that a lagging follower needs, until the link closes.
    pub async fn maintain(&self) {
        let Self { engine, link } = self;
        let next = || {
            engine.step(|manager, _| match manager.links.is_open(*link) {
                true => manager.take_backlog(*link).map(Some),
                false => Some(None),
            })
        };
        while let Some(Backlog { pull, generation, read }) =
            engine.until(Wake::Backlog(*link), next).await
        {
            let loaded = Loaded { pull, generation, batches: read.run(&engine.disk).await };
            engine.step(|manager, _| manager.backlog_loaded(*link, loaded));
        }
    }
}

impl<D: Disk> Drop for Inbound<D> {
    fn drop(&mut self) {
        self.engine.step(|manager, now| manager.close(self.link, now));
    }
}

impl<D: Disk> Outbound<D> {
    /// Waits for the next frame, and gives its chunks, size first.
    pub async fn next_frame(&mut self) -> Vec<Bytes> {
        let take = || self.engine.step(|manager, now| manager.take_frame(self.link, now));
        self.engine.until(Wake::Link(self.link), take).await
    }
}
