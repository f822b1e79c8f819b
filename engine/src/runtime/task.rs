//! Tasks that the reactor knows of: it can tell when none has work, and other threads wake them
//! through its mailbox.

use std::cell::Cell;
use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::mailbox;

/// Tasks that keep waking each other hold up IO for at most this many rounds.
const ROUNDS_MAX: usize = 64;

thread_local! {
    /// Whether a task has been polled or dropped since the reactor last looked.
    static HAS_RUN: Cell<bool> = const { Cell::new(false) };
}

/// A running task. Awaiting it gives its output, dropping it cancels it, and `detach` lets it go.
/// A detached task is freed only when it ends.
pub type Task<T> = glommio::Task<T>;

/// Runs `future` as a task of this shard. It may be polled before this returns, so hold no borrow.
pub fn spawn<T: 'static>(future: impl Future<Output = T> + 'static) -> Task<T> {
    // A future that is moved into another takes up its room twice.
    glommio::spawn_local(tracked(Box::pin(future)))
}

/// The body of a task.
pub(super) async fn tracked<T>(future: impl Future<Output = T>) -> T {
    let waker = mailbox::waker_for(own_waker().await);
    let (_dropped, mut future) = (RunsWhenDropped, pin!(future));
    poll_fn(|_| {
        HAS_RUN.set(true);
        future.as_mut().poll(&mut Context::from_waker(&waker))
    })
    .await
}

pub(super) async fn own_waker() -> Waker {
    poll_fn(|context| Poll::Ready(context.waker().clone())).await
}

/// Lets the other tasks run, and says whether they came to rest.
///
/// glommio runs tasks in the order in which they were woken. So if none ran while this went through
/// the queue, none is left in it, except one whose wait for glommio has just ended. That wait still
/// counts, and keeps the reactor from sleeping.
pub(super) async fn run_others() -> bool {
    for _ in 0..ROUNDS_MAX {
        HAS_RUN.set(false);
        let mut has_queued = false;
        poll_fn(|context| {
            if mem::replace(&mut has_queued, true) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
        if !HAS_RUN.get() {
            return true;
        }
    }
    false
}

/// A cancelled task is dropped in its turn, and that may wake others.
struct RunsWhenDropped;

impl Drop for RunsWhenDropped {
    fn drop(&mut self) {
        HAS_RUN.set(true);
    }
}
