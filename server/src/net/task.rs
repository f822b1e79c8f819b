//! Tasks and timers.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{Either, select};
use glommio::timer::Timer;

/// The runtime rounds a timer down to a whole tick once it holds many of them.
const TICK: Duration = Duration::from_millis(1);
/// Stands in for longer waits, which the clock may be unable to add.
const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// A running task. Awaiting it gives its output, dropping it cancels it, and `detach` lets it go.
pub(crate) type Task<T> = glommio::Task<T>;

/// Runs `future` as a task of this core. It may be polled before this returns, so hold no borrow.
pub(crate) fn spawn<T: 'static>(future: impl Future<Output = T> + 'static) -> Task<T> {
    glommio::spawn_local(future)
}

/// Ends `wait` after this call, or about a millisecond later.
pub(crate) fn sleep(wait: Duration) -> impl Future<Output = ()> + Unpin {
    sleep_until(Instant::now() + wait.min(FOREVER))
}

/// Ends at `deadline`, or about a millisecond later. From then on, every poll finds it ready.
pub(crate) fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + Unpin {
    let mut armed: Option<(Timer, Waker)> = None;
    poll_fn(move |context| {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Poll::Ready(());
        }
        // Each poll of the runtime's timer registers it again, and a drop removes only the last
        // registration. So each one is polled once.
        if armed.as_ref().is_some_and(|(_, waker)| waker.will_wake(context.waker())) {
            return Poll::Pending;
        }
        let (timer, _) = armed.insert((Timer::new(left + TICK), context.waker().clone()));
        timer.poll_unpin(context).map(drop)
    })
}

/// The output of `future`, unless `limit` passes first. One that is ready at once costs no timer.
pub(crate) async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    match select(pin!(future), sleep(limit)).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

/// Lets the core run its other tasks, submit their IO and collect what has completed.
///
/// A plain yield would not do: the runtime turns to IO only when no task is runnable, or when a
/// long time slice ends. A timer that is due at once parks this task until that turn.
pub(crate) async fn yield_to_reactor() {
    loop {
        let mut timer = Timer::new(Duration::from_micros(1));
        if futures::poll!(&mut timer).is_pending() {
            futures::pending!();
            return;
        }
    }
}

/// Runs a test on an executor of its own.
#[cfg(test)]
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let builder = glommio::LocalExecutorBuilder::default().io_memory(0);
    builder.make().expect("io_uring is available").run(future)
}
