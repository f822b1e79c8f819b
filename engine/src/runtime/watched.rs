//! Descriptors that a shard waits for, in one edge-triggered epoll instance.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

/// More than this many are left for the next turn.
const EVENTS_MAX: usize = 128;
/// After any of these, no operation waits again.
const ENDED: EventFlags = EventFlags::HUP.union(EventFlags::ERR);

thread_local! {
    static EPOLL: RefCell<Weak<Epoll>> = RefCell::default();
}

pub(super) struct Epoll {
    pub(super) descriptor: OwnedFd,
    watched: RefCell<BTreeMap<RawFd, Rc<Readiness>>>,
}

impl Epoll {
    /// It becomes this thread's. An edge on `doorbell` ends a wait, and does nothing else.
    pub(super) fn new(doorbell: BorrowedFd) -> io::Result<Rc<Self>> {
        let descriptor = epoll::create(CreateFlags::CLOEXEC)?;
        let epoll = Rc::new(Self { descriptor, watched: RefCell::default() });
        epoll.add(doorbell, EventFlags::IN)?;
        EPOLL.set(Rc::downgrade(&epoll));
        Ok(epoll)
    }

    fn add(&self, source: BorrowedFd, events: EventFlags) -> io::Result<()> {
        let key = EventData::new_u64(source.as_raw_fd() as u64);
        epoll::add(&self.descriptor, source, key, events | EventFlags::ET).map_err(|error| {
            match error {
                Errno::NOSPC => io::Error::other("the sysctl fs.epoll.max_user_watches is too low"),
                error => error.into(),
            }
        })
    }

    /// Wakes the tasks whose descriptors are ready, and says whether anything happened.
    pub(super) fn wait(&self, may_sleep: bool) -> bool {
        let (mut events, at_once) = ([MaybeUninit::uninit(); EVENTS_MAX], Timespec::default());
        let timeout = (!may_sleep).then_some(&at_once);
        let events = match epoll::wait(&self.descriptor, &mut events, timeout) {
            Ok((events, _)) => events,
            // Each completion on one of this thread's rings ends the wait as a signal would.
            Err(Errno::INTR) => return true,
            Err(error) => panic!("cannot wait for an epoll instance: {error}"),
        };
        for event in &*events {
            let readiness = self.watched.borrow().get(&(event.data.u64() as RawFd)).cloned();
            if let Some(readiness) = readiness {
                readiness.read.note(event.flags, EventFlags::IN, ENDED | EventFlags::RDHUP);
                readiness.write.note(event.flags, EventFlags::OUT, ENDED);
            }
        }
        !events.is_empty()
    }
}

#[derive(Default)]
struct Readiness {
    read: Direction,
    write: Direction,
}

#[derive(Default)]
struct Direction {
    /// An operation would wait, until the next edge.
    is_spent: Cell<bool>,
    has_ended: Cell<bool>,
    waker: RefCell<Option<Waker>>,
}

impl Direction {
    fn note(&self, happened: EventFlags, ready: EventFlags, ended: EventFlags) {
        self.has_ended.update(|before| before || happened.intersects(ended));
        if happened.intersects(ready | ended) {
            self.is_spent.set(false);
            self.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    fn poll<T>(
        &self,
        context: &mut Context<'_>,
        operation: impl FnOnce() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        if !self.is_spent.get() {
            match operation() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.is_spent.set(true),
                outcome => return Poll::Ready(outcome),
            }
        }
        let mut waker = self.waker.borrow_mut();
        waker.get_or_insert_with(|| context.waker().clone()).clone_from(context.waker());
        Poll::Pending
    }
}

/// The owner of a descriptor that this shard waits for. One task may wait to read, and one to write.
pub struct Watched<S: AsFd> {
    source: S,
    readiness: Rc<Readiness>,
    epoll: Rc<Epoll>,
}

impl<S: AsFd> Watched<S> {
    /// For a source that is only read.
    pub fn for_reading(source: S) -> io::Result<Self> {
        Self::new(source, EventFlags::IN)
    }

    /// For a connected socket.
    pub fn socket(source: S) -> io::Result<Self> {
        Self::new(source, EventFlags::IN | EventFlags::RDHUP | EventFlags::OUT)
    }

    fn new(source: S, events: EventFlags) -> io::Result<Self> {
        let epoll = EPOLL.with_borrow(Weak::upgrade);
        let epoll = epoll.ok_or_else(|| io::Error::other("this thread has no reactor"))?;
        let watched = Self { source, readiness: Rc::default(), epoll };
        watched.epoll.add(watched.descriptor(), events)?;
        let (key, readiness) = (watched.descriptor().as_raw_fd(), watched.readiness.clone());
        watched.epoll.watched.borrow_mut().insert(key, readiness);
        Ok(watched)
    }

    /// The descriptor, for calls that do not wait.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }

    /// The source, which must keep its descriptor.
    pub(crate) fn source(&mut self) -> &mut S {
        &mut self.source
    }

    /// Calls `read`, unless it is known to have nothing. `WouldBlock` from it means to wait.
    pub fn poll_read<T>(
        &mut self,
        context: &mut Context<'_>,
        read: impl FnOnce(&mut S) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        self.readiness.read.poll(context, || read(&mut self.source))
    }

    /// Notes a short read from a stream, so that the next read waits for more without a system call.
    pub fn note_drained(&self) {
        // If the stream's end came with its last bytes, there will be no edge for it.
        self.readiness.read.is_spent.set(!self.readiness.read.has_ended.get());
    }

    /// As [`Self::poll_read`], for room to write.
    pub fn poll_write<T>(
        &mut self,
        context: &mut Context<'_>,
        write: impl FnOnce(&mut S) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        self.readiness.write.poll(context, || write(&mut self.source))
    }
}

/// Closing the descriptor would not end its events, if another shard has a duplicate.
impl<S: AsFd> Drop for Watched<S> {
    fn drop(&mut self) {
        // This fails only if adding it did.
        _ = epoll::delete(&self.epoll.descriptor, self.descriptor());
        self.epoll.watched.borrow_mut().remove(&self.descriptor().as_raw_fd());
    }
}
