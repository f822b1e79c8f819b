//! A precise timer.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use stave_client::runtime::Clock;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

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
}
