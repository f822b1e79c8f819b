//! The two halves of a link between cores. Whoever holds them carries the frames, in order.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::Core;
use crate::replica::LinkId;
use crate::shard::{Backlog, Loaded, Wake};
use crate::{Disk, Peer, ProtocolError};

/// Takes the other core's frames. Dropping it closes the link.
pub struct Inbound<D: Disk> {
    core: Rc<Core<D>>,
    link: LinkId,
}

/// Gives the frames for the other core.
pub struct Outbound<D> {
    core: Rc<Core<D>>,
    link: LinkId,
    backlog: Option<LocalBoxFuture<'static, Loaded>>,
}

impl<D: Disk + 'static> Core<D> {
    /// Opens a link to a core that this one follows.
    pub fn follow(self: &Rc<Self>, leader: Peer) -> (Inbound<D>, Outbound<D>) {
        self.halves(self.step(|shard, now| shard.open_upstream(leader, now)))
    }

    /// Opens a link to a core that follows this one.
    pub fn lead(self: &Rc<Self>, follower: Peer) -> (Inbound<D>, Outbound<D>) {
        self.halves(self.step(|shard, now| shard.open_downstream(follower, now)))
    }

    fn halves(self: &Rc<Self>, link: LinkId) -> (Inbound<D>, Outbound<D>) {
        (Inbound { core: self.clone(), link }, Outbound { core: self.clone(), link, backlog: None })
    }
}

impl<D: Disk> Inbound<D> {
    /// Takes one frame, without its four bytes of size.
    pub fn receive(&self, frame: Bytes) -> Result<(), ProtocolError> {
        self.core.step(|shard, now| shard.receive(self.link, frame, now))
    }

    /// Waits until the core gives up on the link.
    pub async fn closed(&self) {
        let closed = || (!self.core.shard.borrow().is_open(self.link)).then_some(());
        self.core.until(Wake::Closed(self.link), closed).await;
    }
}

impl<D: Disk> Drop for Inbound<D> {
    fn drop(&mut self) {
        self.core.step(|shard, now| shard.close(self.link, now));
    }
}

impl<D: Disk + 'static> Outbound<D> {
    /// Waits for the next frame, and gives its chunks, size first.
    pub async fn next_frame(&mut self) -> Vec<Bytes> {
        let (core, link) = (self.core.clone(), self.link);
        let mut _ticket = None;
        poll_fn(|context| {
            // The backlog comes first, or a link that always has a frame would never read it.
            self.poll_backlog(context);
            // Enrolled before asking, because asking can find that the backlog has work.
            _ticket = Some(core.waiters.enrol(Wake::Link(link), context.waker()));
            core.step(|shard, now| shard.take_frame(link, now)).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn poll_backlog(&mut self, context: &mut Context<'_>) {
        if self.backlog.is_none()
            && let Some(Backlog { pull, read }) =
                self.core.step(|shard, _| shard.take_backlog(self.link))
        {
            let core = self.core.clone();
            let load = async move { Loaded { pull, batches: read.run(&core.disk).await } };
            self.backlog = Some(load.boxed_local());
        }
        if let Some(Poll::Ready(loaded)) = self.backlog.as_mut().map(|b| b.poll_unpin(context)) {
            self.backlog = None;
            self.core.step(|shard, _| shard.backlog_loaded(self.link, loaded));
        }
    }
}
