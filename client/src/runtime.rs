//! Threads, signals and time.
//!
//! Everything stops by being dropped, so an interrupt is only the other arm of a `select!`.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant, SystemTime};

use rustix::net::sockopt;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use crate::error::{Context, Error};

/// Runs `work` on this thread.
pub fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    EventLoop::new()?.run(work)
}

/// Runs futures on this thread, one after another. Their sockets stay usable until the loop is
/// dropped.
pub struct EventLoop(Option<Runtime>);

impl EventLoop {
    /// Starts a single-threaded Tokio runtime.
    pub fn new() -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self(Some(runtime.context("cannot start an event loop")?)))
    }

    /// Blocks until `work` is done.
    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.as_ref().expect("only dropping takes it").block_on(work)
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        // Dropping the runtime would wait for a name lookup that nobody wants any more.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// Starts `work` on a thread of its own. Dropping the returned future stops it.
pub fn on_thread<T, F>(name: String, work: F) -> impl Future<Output = Result<T, Error>>
where
    T: Send + 'static,
    F: Future<Output = Result<T, Error>> + Send + 'static,
{
    let (mut sender, receiver) = oneshot::channel();
    let thread = std::thread::Builder::new().name(name).spawn(move || {
        let outcome = block_on(async {
            tokio::select! {
                outcome = work => outcome,
                () = sender.closed() => Err(Error::new("cancelled")),
            }
        });
        let _ = sender.send(outcome);
    });
    async move {
        thread.context("cannot start a thread")?;
        receiver.await.context("a thread ended without a result")?
    }
}

/// Has the kernel close a connection after a minute in which the broker's machine has not answered.
pub(crate) fn keep_alive(socket: impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_keepidle(&socket, Duration::from_secs(30))?;
    sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(10))?;
    sockopt::set_tcp_keepcnt(&socket, 3)?;
    Ok(sockopt::set_socket_keepalive(&socket, true)?)
}

/// The signals that ask this process to stop. Listen before making anything that needs cleaning up.
pub struct Interrupts {
    streams: [(SignalKind, Signal); 3],
    /// The first signal that [`Self::guard`] received.
    received: Option<i32>,
}

impl Interrupts {
    /// Takes over SIGINT, SIGTERM and SIGHUP.
    pub fn listen() -> Result<Self, Error> {
        let on = |kind| signal(kind).map(|stream| (kind, stream)).context("cannot handle signals");
        let streams =
            [on(SignalKind::interrupt())?, on(SignalKind::terminate())?, on(SignalKind::hangup())?];
        Ok(Self { streams, received: None })
    }

    /// Fails if [`Self::guard`] has received a signal.
    pub fn check(&self) -> Result<(), Error> {
        self.received.map_or(Ok(()), |signal| Err(Error::Interrupted { signal }))
    }

    /// Runs `work`. The process's first signal only calls `hurry`, and a second one cancels `work`.
    pub async fn wind_down<T>(
        &mut self,
        work: impl Future<Output = Result<T, Error>>,
        hurry: impl FnOnce(),
    ) -> Result<T, Error> {
        let mut work = std::pin::pin!(work);
        if self.received.is_none() {
            match self.guard(&mut work).await {
                Err(Error::Interrupted { .. }) => hurry(),
                outcome => return outcome,
            }
        }
        self.guard(work).await
    }

    /// Runs `work` unless a signal comes first.
    pub async fn guard<T>(
        &mut self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let signals = self.streams.iter_mut().map(|(kind, stream)| {
            Box::pin(async move {
                stream.recv().await;
                kind.as_raw_value()
            })
        });
        tokio::select! {
            biased;
            (signal, ..) = futures::future::select_all(signals) => {
                Err(Error::Interrupted { signal: *self.received.get_or_insert(signal) })
            }
            outcome = work => outcome,
        }
    }
}

/// A monotonic clock that threads can share.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    /// Starts at zero.
    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// The time since the start.
    pub fn now_ns(self) -> u64 {
        nanoseconds(self.0.elapsed())
    }
}

/// Saturates at `u64::MAX`.
pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// The wall clock, as Kafka dates records.
pub fn unix_time_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn dropping_a_threads_future_drops_its_work() {
        let (held, released) = oneshot::channel::<()>();
        drop(on_thread::<(), _>("endless".into(), async move {
            let _held = held;
            std::future::pending().await
        }));
        assert!(released.await.is_err());
    }
}
