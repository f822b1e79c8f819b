//! Threads, signals and time.
//!
//! Everything stops by being dropped, so an interrupt is only the other arm of a `select!`.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant, SystemTime};

use rustix::net::sockopt;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use crate::error::{Context, Error};

/// Runs `work` on this thread.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    EventLoop::new()?.run(work)
}

/// Runs futures on this thread, one after another. Their sockets last as long as it does.
pub(crate) struct EventLoop(Option<Runtime>);

impl EventLoop {
    pub(crate) fn new() -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self(Some(runtime.context("cannot start an event loop")?)))
    }

    pub(crate) fn run<T>(&self, work: impl Future<Output = T>) -> T {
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
pub(crate) fn on_thread<T, F>(name: String, work: F) -> impl Future<Output = Result<T, Error>>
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
pub(crate) struct Interrupts {
    streams: [(SignalKind, Signal); 3],
    /// The first that a guard met.
    received: Option<i32>,
}

impl Interrupts {
    pub(crate) fn listen() -> Result<Self, Error> {
        let on = |kind| signal(kind).map(|stream| (kind, stream)).context("cannot handle signals");
        let streams =
            [on(SignalKind::interrupt())?, on(SignalKind::terminate())?, on(SignalKind::hangup())?];
        Ok(Self { streams, received: None })
    }

    /// Fails if a guard has met a signal.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.received.map_or(Ok(()), |signal| Err(Error::Interrupted { signal }))
    }

    /// Runs `work` through the process's first signal, which calls `hurry`, and not a second.
    pub(crate) async fn wind_down<T>(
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
    pub(crate) async fn guard<T>(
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

/// Time since the load began, the same on every thread.
#[derive(Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn now_ns(self) -> u64 {
        nanoseconds(self.0.elapsed())
    }
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// How long the calling thread has run or waited for a CPU. On a crowded machine the wait is most
/// of it. Zero if the kernel keeps no scheduler statistics.
pub(crate) fn thread_busy_ns() -> u64 {
    let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    statistics.split(' ').take(2).flat_map(str::parse::<u64>).sum()
}

/// The wall clock, as Kafka dates records.
pub(crate) fn unix_time_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

/// A timer good to microseconds. Tokio's own rounds up to a millisecond, which is more than a
/// whole write takes; a timerfd has neither that step nor the kernel's timer slack.
pub(crate) struct Alarm {
    timer: AsyncFd<OwnedFd>,
    clock: Clock,
    set_for_ns: Option<u64>,
}

impl Alarm {
    pub(crate) fn new(clock: Clock) -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        // SAFETY: an `OwnedFd` keeps one open descriptor for as long as it lives.
        let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?;
        Ok(Self { timer, clock, set_for_ns: None })
    }

    /// Cancel-safe. Waiting again for the same moment costs no system call.
    pub(crate) async fn until(&mut self, moment_ns: u64) -> io::Result<()> {
        loop {
            if self.set_for_ns != Some(moment_ns) {
                // Even a moment that has passed goes through the kernel, so that a loop which is
                // always late still lets its sockets be read. Zero would disarm the timer.
                let left =
                    Duration::from_nanos(moment_ns.saturating_sub(self.clock.now_ns()).max(1));
                let once = Itimerspec {
                    it_interval: Timespec::default(),
                    it_value: left.try_into().map_err(io::Error::other)?,
                };
                rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
                self.set_for_ns = Some(moment_ns);
            }
            // Setting a timerfd resets its count, so there is no need to read it.
            self.timer.readable().await?.clear_ready();
            self.set_for_ns = None;
            if self.clock.now_ns() >= moment_ns {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_alarm_is_never_early_even_after_an_abandoned_one_fired() {
        let clock = Clock::start();
        let mut alarm = Alarm::new(clock).unwrap();
        for _ in 0..20 {
            let _ = futures::poll!(std::pin::pin!(alarm.until(clock.now_ns() + 1000)));
            tokio::time::sleep(Duration::from_millis(1)).await;
            let moment_ns = clock.now_ns() + 200_000;
            alarm.until(moment_ns).await.unwrap();
            assert!(clock.now_ns() >= moment_ns);
        }
    }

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
