//! How other threads wake a shard's tasks. glommio's own way needs a turn of its loop.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{AcqRel, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};

use rustix::event::{EventfdFlags, eventfd};

thread_local! {
    static MAILBOX: RefCell<Option<Arc<Mailbox>>> = const { RefCell::new(None) };
}

/// A waker that any thread may call, for the task of this thread that glommio wakes by `task`.
pub(super) fn waker_for(task: Waker) -> Waker {
    let mailbox = MAILBOX.with_borrow(Clone::clone).expect("a task needs a reactor");
    Arc::new(TaskWaker { task, mailbox, is_posted: false.into() }).into()
}

struct TaskWaker {
    /// glommio's waker, which is called only on the task's own thread.
    task: Waker,
    mailbox: Arc<Mailbox>,
    is_posted: AtomicBool,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.mailbox.is_of_this_thread() {
            self.task.wake_by_ref();
        } else if !self.is_posted.swap(true, AcqRel) {
            self.mailbox.post(self.clone());
        }
    }
}

impl TaskWaker {
    /// Takes it from the mailbox, on its own thread.
    fn deliver(self: Arc<Self>) {
        // Unlike a store, this makes the task see what was done before a wake that found it posted.
        self.is_posted.swap(false, AcqRel);
        self.task.wake_by_ref();
    }
}

/// The end that other threads have.
struct Mailbox {
    /// A task is in here at most once, which is the queue's bound.
    wakers: mpsc::Sender<Arc<TaskWaker>>,
    is_asleep: AtomicBool,
    /// It is never read, since each write to it is an edge for epoll.
    doorbell: OwnedFd,
}

impl Mailbox {
    fn is_of_this_thread(self: &Arc<Self>) -> bool {
        let is_own = |own: &RefCell<Option<_>>| {
            own.borrow().as_ref().is_some_and(|own| Arc::ptr_eq(own, self))
        };
        // A thread that is ending may wake a task as it drops its other thread-locals.
        MAILBOX.try_with(is_own).unwrap_or(false)
    }

    /// Has the shard call `waker`. That takes a system call only if the shard is asleep.
    fn post(&self, waker: Arc<TaskWaker>) {
        // A shard that has stopped has no task left to wake.
        _ = self.wakers.send(waker);
        // With the fence in `prepare_to_sleep`: either the shard sees the waker, or this sees it asleep.
        fence(SeqCst);
        if self.is_asleep.swap(false, SeqCst) {
            rustix::io::write(&self.doorbell, &1_u64.to_ne_bytes()).expect("an eventfd has room");
        }
    }
}

/// The shard's own end.
pub(super) struct Inbox {
    mailbox: Arc<Mailbox>,
    wakers: mpsc::Receiver<Arc<TaskWaker>>,
}

impl Inbox {
    /// It becomes this thread's.
    pub(super) fn new() -> io::Result<Self> {
        let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (sender, wakers) = mpsc::channel();
        let mailbox = Arc::new(Mailbox { wakers: sender, is_asleep: false.into(), doorbell });
        MAILBOX.set(Some(mailbox.clone()));
        Ok(Self { mailbox, wakers })
    }

    pub(super) fn doorbell(&self) -> BorrowedFd<'_> {
        self.mailbox.doorbell.as_fd()
    }

    /// Asks to be rung from now on. False if a waker had come already, and has now been called.
    pub(super) fn prepare_to_sleep(&self) -> bool {
        self.mailbox.is_asleep.store(true, SeqCst);
        fence(SeqCst);
        self.wakers.try_recv().map(TaskWaker::deliver).is_err()
    }

    /// Calls the wakers that have come, and says whether there were any. The shard is awake.
    pub(super) fn deliver(&self) -> bool {
        self.mailbox.is_asleep.store(false, SeqCst);
        self.wakers.try_iter().map(TaskWaker::deliver).count() > 0
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        _ = MAILBOX.try_with(|own| own.borrow_mut().take_if(|own| Arc::ptr_eq(own, &self.mailbox)));
    }
}
