//! The two halves of a link between cores. Whoever holds them carries the frames, in order.

use std::rc::Rc;

use bytes::Bytes;

use super::Engine;
use crate::replica::LinkId;
use crate::replicas::{Backlog, Loaded, Wake};
use crate::{Disk, Peer, ProtocolError};

/// Takes the other core's frames. Dropping it closes the link.
pub struct Inbound<D: Disk> {
    core: Rc<Engine<D>>,
    link: LinkId,
}

/// Gives the frames for the other core.
pub struct Outbound<D> {
    core: Rc<Engine<D>>,
    link: LinkId,
}

impl<D: Disk> Engine<D> {
    /// Opens a link to a core that this one follows.
    pub fn follow(self: &Rc<Self>, leader: Peer) -> (Inbound<D>, Outbound<D>) {
        self.halves(self.step(|shard, now| shard.open_upstream(leader, now)))
    }

    /// Opens a link to a core that follows this one.
    pub fn lead(self: &Rc<Self>, follower: Peer) -> (Inbound<D>, Outbound<D>) {
        self.halves(self.step(|shard, now| shard.open_downstream(follower, now)))
    }

    fn halves(self: &Rc<Self>, link: LinkId) -> (Inbound<D>, Outbound<D>) {
        (Inbound { core: self.clone(), link }, Outbound { core: self.clone(), link })
    }
}

impl<D: Disk> Inbound<D> {
    /// Takes one frame, without its four bytes of size.
    pub fn receive(&self, frame: Bytes) -> Result<(), ProtocolError> {
        self.core.step(|shard, now| shard.receive(self.link, frame, now))
    }

    /// Notes that part of a frame has come, which shows that the other core is still there.
    pub fn receive_part(&self) {
        self.core.step(|shard, now| shard.hear_bytes(self.link, now));
    }

    /// Reads from disk what the other core needs, until this one gives up on the link.
    pub async fn maintain(&self) {
        let Self { core, link } = self;
        let next = || {
            core.step(|shard, now| match shard.is_open(*link) {
                true => shard.take_backlog(*link, now).map(Some),
                false => Some(None),
            })
        };
        while let Some(Backlog { pull, generation, read }) =
            core.until(Wake::Backlog(*link), next).await
        {
            let loaded = Loaded { pull, generation, batches: read.run(&core.disk).await };
            core.step(|shard, _| shard.backlog_loaded(*link, loaded));
        }
    }
}

impl<D: Disk> Drop for Inbound<D> {
    fn drop(&mut self) {
        self.core.step(|shard, now| shard.close(self.link, now));
    }
}

impl<D: Disk> Outbound<D> {
    /// Waits for the next frame, and gives its chunks, size first.
    pub async fn next_frame(&mut self) -> Vec<Bytes> {
        let take = || self.core.step(|shard, now| shard.take_frame(self.link, now));
        self.core.until(Wake::Link(self.link), take).await
    }
}
