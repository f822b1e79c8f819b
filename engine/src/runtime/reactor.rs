//! The task that puts a shard to sleep, or leaves that to glommio.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use glommio::GlommioError;
use glommio::io::{PollState, PollableFd};
use glommio::timer::Timer;

use super::mailbox::Inbox;
use super::periodic_waker::PeriodicWaker;
use super::task::{own_waker, run_others, tracked};
use super::watched::Epoll;

thread_local! {
    /// How many futures are waiting for glommio's loop.
    static GLOMMIO_WAITS: Cell<usize> = const { Cell::new(0) };
    /// The tasks that want to go on after the reactor's next turn.
    static YIELDED: RefCell<Vec<Waker>> = const { RefCell::new(Vec::new()) };
    /// The reactor, while it leaves the sleeping to glommio.
    static STANDING_BY: RefCell<Option<Waker>> = const { RefCell::new(None) };
}

/// Runs `work` as the main task of a glommio executor, with a reactor. The reactor polls for events
/// for `spin` before it sleeps.
pub async fn with_reactor<T>(spin: Duration, work: impl Future<Output = T>) -> io::Result<T> {
    let inbox = Inbox::new()?;
    let epoll = Epoll::new(inbox.doorbell())?;
    let reactor = glommio::spawn_local(Reactor { inbox, epoll, spin }.run());
    let _periodic_waker = PeriodicWaker::start(own_waker().await)?;
    let output = tracked(work).await;
    reactor.cancel().await;
    drop((YIELDED.take(), STANDING_BY.take()));
    Ok(output)
}

/// Waits for something that only glommio's loop completes: its file IO, timers and blocking threads.
pub async fn on_glommio<T>(work: impl Future<Output = T>) -> T {
    struct Wait;

    impl Drop for Wait {
        fn drop(&mut self) {
            if GLOMMIO_WAITS.replace(GLOMMIO_WAITS.get() - 1) == 1 {
                recall_reactor();
            }
        }
    }

    GLOMMIO_WAITS.set(GLOMMIO_WAITS.get() + 1);
    let _wait = Wait;
    work.await
}

/// [`on_glommio`], with the kernel's own error. glommio's conversion keeps its text and drops its number.
pub(crate) async fn file_io<T>(
    work: impl Future<Output = glommio::Result<T, ()>>,
) -> io::Result<T> {
    on_glommio(work).await.map_err(|error| match error {
        GlommioError::IoError(source) | GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    })
}

/// Lets the shard run its other tasks, submit their IO and collect what has completed.
///
/// A plain yield would not do, since the shard turns to IO only when no task can run. This returns
/// sooner if something else wakes the task.
pub async fn yield_to_reactor() {
    let waker = own_waker().await;
    YIELDED.with_borrow_mut(|yielded| yielded.push(waker));
    recall_reactor();
    futures::pending!();
}

fn recall_reactor() {
    STANDING_BY.take().into_iter().for_each(Waker::wake);
}

struct Reactor {
    inbox: Inbox,
    epoll: Rc<Epoll>,
    spin: Duration,
}

impl Reactor {
    async fn run(self) {
        let epoll = PollableFd::new(self.epoll.descriptor.as_fd()).expect("this never fails");
        let (mut registration, mut yielded) = (PollState::default(), Vec::new());
        loop {
            let are_at_rest = run_others().await;
            YIELDED.with_borrow_mut(|waiting| yielded.append(waiting));
            let needs_glommio = GLOMMIO_WAITS.get() > 0;
            if are_at_rest && yielded.is_empty() && !needs_glommio {
                self.sleep();
            } else {
                // glommio's loop goes round only once every task is at rest.
                if are_at_rest && needs_glommio {
                    if yielded.is_empty() && self.inbox.prepare_to_sleep() {
                        stand_by(&epoll, &mut registration).await;
                    } else {
                        turn_glommio().await;
                    }
                }
                self.epoll.wait(false);
            }
            self.inbox.deliver();
            yielded.drain(..).for_each(Waker::wake);
        }
    }

    fn sleep(&self) {
        if !self.spin.is_zero() {
            let began = Instant::now();
            while began.elapsed() < self.spin {
                if self.epoll.wait(false) || self.inbox.deliver() {
                    return;
                }
            }
        }
        self.epoll.wait(self.inbox.prepare_to_sleep());
    }
}

/// Waits, through glommio, until `epoll` has an event or the reactor is recalled.
async fn stand_by(epoll: &PollableFd<BorrowedFd<'_>>, registration: &mut PollState) {
    STANDING_BY.set(Some(own_waker().await));
    poll_fn(|context| match STANDING_BY.with_borrow(Option::is_some) {
        true => epoll.poll_readable(context, registration).map(drop),
        false => Poll::Ready(()),
    })
    .await;
    STANDING_BY.take();
}

/// Lets glommio's loop go round once without sleeping. A timer that is due at once does that.
async fn turn_glommio() {
    loop {
        let mut timer = Timer::new(Duration::from_micros(1));
        if futures::poll!(&mut timer).is_pending() {
            return futures::pending!();
        }
    }
}
