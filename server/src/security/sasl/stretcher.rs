//! The thread that stretches passwords, so that logins never hold up a shard.
//!
//! There is one, so however many clients guess at passwords, they cost one CPU at a low priority.
//! It starts with the first check, and sleeps while there is none.

use std::sync::LazyLock;
use std::thread;

use futures::channel::oneshot;
use rustix::process::setpriority_process;
use rustix::thread::gettid;

use super::{Check, SaslError, Verdict};

/// When the queue is full, a connection waits with its one check.
const QUEUED_CHECKS: usize = 64;
/// The thread gets about a tenth of a CPU that a shard wants too.
const NICENESS: i32 = 10;

type Job = (Check, oneshot::Sender<Verdict>);

static QUEUE: LazyLock<flume::Sender<Job>> = LazyLock::new(|| {
    let (queue, jobs) = flume::bounded(QUEUED_CHECKS);
    if let Err(error) = thread::Builder::new().name("passwords".into()).spawn(move || work(&jobs)) {
        tracing::error!(%error, "cannot start the thread that checks passwords: restart the broker");
    }
    queue
});

/// Runs `check` in its turn. Dropping this future cancels a check that has not begun.
pub(crate) async fn stretch(check: Check) -> Verdict {
    let (reply, verdict) = oneshot::channel();
    QUEUE.send_async((check, reply)).await.map_err(|_| SaslError::Unavailable)?;
    verdict.await.unwrap_or(Err(SaslError::Unavailable))
}

fn work(jobs: &flume::Receiver<Job>) {
    crate::net::unpin_thread();
    // If this fails, the thread only competes more with the shards.
    _ = setpriority_process(Some(gettid()), NICENESS);
    for (check, reply) in jobs.iter().filter(|(_, reply)| !reply.is_canceled()) {
        _ = reply.send(check());
    }
}
