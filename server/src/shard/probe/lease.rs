//! Lets one connection at a time probe a broker, one step at a time.

use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use stave_protocol::probe::{LEASE, Refusal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A connection's right to probe, until it drops this or until the instant that this holds.
pub(crate) struct Lease(Arc<Instant>);

/// The right to run one step.
pub(crate) type StepPermit = OwnedSemaphorePermit;

pub(crate) struct Leases {
    latest: Mutex<Weak<Instant>>,
    /// A step can outlive its lease, if the disk hangs.
    steps: Arc<Semaphore>,
}

impl Default for Leases {
    fn default() -> Self {
        Self { latest: Mutex::default(), steps: Semaphore::new(1).into() }
    }
}

impl Leases {
    /// A new lease, unless the last one is still in force.
    pub(crate) fn take(&self, now: Instant) -> Result<Lease, Refusal> {
        let mut latest = self.latest.lock().expect("no holder panics");
        if latest.upgrade().is_some_and(|expiry| now < *expiry) {
            return Err(Refusal::Busy);
        }
        let lease = Lease(Arc::new(now + LEASE));
        *latest = Arc::downgrade(&lease.0);
        Ok(lease)
    }

    pub(crate) fn step(&self, lease: Option<&Lease>, now: Instant) -> Result<StepPermit, Refusal> {
        if lease.is_none_or(|lease| now >= *lease.0) {
            return Err(Refusal::Failed("the probe has no lease, or has run for too long".into()));
        }
        self.steps.clone().try_acquire_owned().map_err(|_| Refusal::Busy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_ends_with_its_holder_or_its_time_and_a_running_step_outlasts_both() {
        let (leases, now) = (Leases::default(), Instant::now());
        drop(leases.take(now).unwrap());
        let first = leases.take(now).unwrap();
        assert!(matches!(leases.take(now + LEASE / 2), Err(Refusal::Busy)));
        assert!(leases.step(None, now).is_err());
        let step = leases.step(Some(&first), now).unwrap();

        let second = leases.take(now + LEASE).unwrap();
        assert!(matches!(leases.step(Some(&second), now + LEASE), Err(Refusal::Busy)));
        drop(step);
        assert!(leases.step(Some(&first), now + LEASE).is_err());
        assert!(leases.step(Some(&second), now + LEASE).is_ok());
    }
}
