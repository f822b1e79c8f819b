//! A shard's timers, in one ordered queue. A timerfd is set for the first of them.
//!
//! glommio's own would cost too much. They need its loop, which looks at each one on every turn.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures::future::{Either, select};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use stave_engine::runtime::{Watched, spawn};

/// Stands in for longer waits, which the clock may be unable to add.
const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

thread_local! {
    static QUEUE: RefCell<Queue> = RefCell::default();
}

#[derive(Default)]
struct Queue {
    sleepers: BTreeMap<(Instant, u64), Waker>,
    serial: u64,
    /// When [`drive`] will look again, and how to make it look sooner.
    driver: Option<(Instant, Waker)>,
}

/// Wakes this shard's sleepers, for as long as it is polled.
async fn drive(mut alarm: Watched<OwnedFd>) {
    poll_fn(|context| {
        let now = Instant::now();
        let next = QUEUE.with_borrow_mut(|queue| {
            let due = queue.sleepers.extract_if(..=(now, u64::MAX), |_, _| true);
            due.for_each(|(_, waker)| waker.wake());
            let next = queue.sleepers.keys().next().map_or(now + FOREVER, |&(at, _)| at);
            queue.driver = Some((next, context.waker().clone()));
            next
        });
        let it_value = (next - now).try_into().expect("a century fits in a timespec");
        let setting = Itimerspec { it_value, it_interval: Default::default() };
        timerfd_settime(alarm.descriptor(), TimerfdTimerFlags::empty(), &setting)
            .expect("the time is valid");
        // Setting the timer has cleared it, so there is nothing to read before its next edge.
        alarm.poll_read(context, |_| Err::<(), _>(io::ErrorKind::WouldBlock.into())).map(drop)
    })
    .await
}

/// Ends at its deadline, or soon after. From then on, every poll finds it ready.
pub(crate) struct Sleep {
    deadline: Instant,
    serial: Option<u64>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let deadline = self.deadline;
        if Instant::now() >= deadline {
            return Poll::Ready(());
        }
        QUEUE.with_borrow_mut(|queue| {
            queue.serial += 1;
            let key = (deadline, *self.serial.get_or_insert(queue.serial));
            let waker = queue.sleepers.entry(key).or_insert_with(|| context.waker().clone());
            waker.clone_from(context.waker());
            if let Some((_, driver)) = queue.driver.take_if(|&mut (at, _)| at > deadline) {
                driver.wake();
            }
        });
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(serial) = self.serial {
            // The waker is dropped after the borrow ends, since it may be the last of its task's.
            drop(QUEUE.with_borrow_mut(|queue| queue.sleepers.remove(&(self.deadline, serial))));
        }
    }
}

pub(crate) fn sleep(wait: Duration) -> Sleep {
    sleep_until(Instant::now() + wait.min(FOREVER))
}

pub(crate) fn sleep_until(deadline: Instant) -> Sleep {
    Sleep { deadline, serial: None }
}

/// The output of `future`, unless `limit` passes first. One that is ready at once costs no timer.
pub(crate) async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    match select(pin!(future), sleep(limit)).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

/// Runs `work`, and this thread's timers while it lasts.
pub(super) async fn with_timers<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let alarm = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    let driver = spawn(drive(Watched::for_reading(alarm)?));
    let output = work.await;
    drop((QUEUE.with_borrow_mut(|queue| queue.driver.take()), driver));
    Ok(output)
}
