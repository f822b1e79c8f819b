//! Counts clients' connections: in all, on each listener, and from each address. It also
//! spaces new ones out to their rate.
//!
//! The lock is taken when a connection opens and when it closes, never for a request. An address has
//! an entry only while it has a connection.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::CloseReason;

/// This long's worth of new connections may come at once.
const BURST: Duration = Duration::from_secs(1);
/// Kafka's value for a rate that has no limit.
const ANY_RATE: usize = i32::MAX as usize;

/// `max.connections` and its relatives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ConnectionLimits {
    pub(crate) total: usize,
    /// What the connections' allowances may add up to. It is no limit where `total` was set.
    pub(crate) memory_bytes: usize,
    /// The listeners that have a limit of their own.
    pub(crate) by_listener: BTreeMap<String, usize>,
    pub(crate) per_address: usize,
    /// The addresses for which `per_address` does not hold.
    pub(crate) by_address: BTreeMap<IpAddr, usize>,
    /// New connections a second, on all listeners together.
    pub(crate) rate: usize,
    pub(crate) rate_by_listener: BTreeMap<String, usize>,
}

pub(crate) struct ConnectionPermits {
    /// For each listener, so that a flood on one leaves descriptors for the others.
    descriptors: usize,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    memory_bytes: usize,
    by_listener: BTreeMap<Arc<str>, usize>,
    by_address: BTreeMap<IpAddr, usize>,
    /// When each rate will have paid for the connections so far. `None` is the whole broker's.
    paid_at: BTreeMap<Option<Arc<str>>, Instant>,
}

/// One connection's right to stay open, until it is dropped.
pub(crate) struct ConnectionPermit {
    permits: Arc<ConnectionPermits>,
    listener: Arc<str>,
    address: IpAddr,
    memory_bytes: usize,
}

/// The limit that one more connection would pass.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Full {
    #[error("its address has the {0} that max.connections.per.ip or its overrides allow")]
    Address(usize),
    #[error("the listener {0} has the {1} that its own max.connections allows")]
    Listener(Arc<str>, usize),
    #[error("the listener {0} has the {1} that the limit on open files allows")]
    Descriptors(Arc<str>, usize),
    #[error("the broker has the {0} that max.connections allows")]
    Broker(usize),
    #[error("the broker has the {0} that memory.bytes allows: raise that, or set max.connections")]
    Memory(usize),
}

impl Full {
    pub(crate) fn close_reason(&self) -> CloseReason {
        match self {
            Self::Address(_) => CloseReason::AddressConnections,
            _ => CloseReason::Connections,
        }
    }
}

impl ConnectionPermits {
    pub(crate) fn new(descriptors: usize) -> Arc<Self> {
        Arc::new(Self { descriptors, taken: Mutex::default() })
    }

    pub(crate) fn take(
        self: &Arc<Self>,
        limits: &ConnectionLimits,
        listener: &Arc<str>,
        from: IpAddr,
        memory_bytes: usize,
    ) -> Result<ConnectionPermit, Full> {
        let (address, mut taken) = (from.to_canonical(), self.taken());
        let allowed = limits.by_address.get(&address).copied().unwrap_or(limits.per_address);
        if taken.by_address.get(&address).copied().unwrap_or(0) >= allowed {
            return Err(Full::Address(allowed));
        }
        let here = taken.by_listener.get(listener).copied().unwrap_or(0);
        if let Some(&own) = limits.by_listener.get(&**listener).filter(|&&own| here >= own) {
            return Err(Full::Listener(listener.clone(), own));
        }
        if here >= self.descriptors {
            return Err(Full::Descriptors(listener.clone(), self.descriptors));
        }
        let count = taken.by_listener.values().sum::<usize>();
        if count >= limits.total {
            return Err(Full::Broker(limits.total));
        }
        if taken.memory_bytes + memory_bytes > limits.memory_bytes {
            return Err(Full::Memory(count));
        }
        taken.memory_bytes += memory_bytes;
        *taken.by_listener.entry(listener.clone()).or_default() += 1;
        *taken.by_address.entry(address).or_default() += 1;
        Ok(ConnectionPermit {
            permits: self.clone(),
            listener: listener.clone(),
            address,
            memory_bytes,
        })
    }

    /// Books a new connection, and says how long it must wait. A rate of 0 counts as 1, as in Kafka.
    pub(crate) fn pace(
        &self,
        limits: &ConnectionLimits,
        listener: &Arc<str>,
        now: Instant,
    ) -> Duration {
        let own = limits.rate_by_listener.get(&**listener).map(|&rate| (Some(listener), rate));
        let rates = own.into_iter().chain([(None, limits.rate)]).filter(|row| row.1 < ANY_RATE);
        let wait = |(whose, rate): (Option<&Arc<str>>, usize)| {
            let mut taken = self.taken();
            let paid_at = taken.paid_at.entry(whose.cloned()).or_insert(now);
            *paid_at = now.max(*paid_at) + Duration::from_secs(1) / rate.max(1) as u32;
            (*paid_at - now).saturating_sub(BURST)
        };
        rates.map(wait).max().unwrap_or_default()
    }

    pub(crate) fn on_listener(&self, listener: &str) -> usize {
        self.taken().by_listener.get(listener).copied().unwrap_or(0)
    }

    fn taken(&self) -> MutexGuard<'_, Taken> {
        self.taken.lock().expect("no holder panics")
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut taken = self.permits.taken();
        taken.memory_bytes -= self.memory_bytes;
        release(&mut taken.by_listener, &self.listener);
        release(&mut taken.by_address, &self.address);
    }
}

fn release<K: Ord>(counts: &mut BTreeMap<K, usize>, key: &K) {
    let count = counts.get_mut(key).expect("a permit is counted");
    *count -= 1;
    if *count == 0 {
        counts.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open() -> ConnectionLimits {
        let (by_listener, by_address, rate_by_listener) = Default::default();
        ConnectionLimits {
            total: 99,
            memory_bytes: 99,
            by_listener,
            per_address: 99,
            by_address,
            rate: ANY_RATE,
            rate_by_listener,
        }
    }

    fn take(
        (limits, permits): &(ConnectionLimits, Arc<ConnectionPermits>),
        listener: &str,
        address: &str,
    ) -> Result<ConnectionPermit, Full> {
        permits.take(limits, &listener.into(), address.parse().unwrap(), 1)
    }

    #[test]
    fn an_address_has_its_override_or_else_the_common_limit_however_it_is_written() {
        let by_address = [([10, 0, 0, 2].into(), 2), ([10, 0, 0, 3].into(), 0)].into();
        let permits =
            (ConnectionLimits { per_address: 1, by_address, ..open() }, ConnectionPermits::new(99));
        let held = ["10.0.0.1", "10.0.0.2", "10.0.0.2"].map(|ip| take(&permits, "A", ip).unwrap());
        for (address, limit) in [("::ffff:10.0.0.1", 1), ("10.0.0.2", 2), ("10.0.0.3", 0)] {
            assert_eq!(take(&permits, "B", address).err(), Some(Full::Address(limit)));
        }
        drop(held);
        assert!(take(&permits, "B", "10.0.0.1").is_ok());
        assert!(permits.1.taken().by_address.is_empty());
    }

    #[test]
    fn allowances_add_up_to_no_more_than_their_share_of_memory() {
        let permits = (ConnectionLimits { memory_bytes: 2, ..open() }, ConnectionPermits::new(99));
        let held = ["A", "B"].map(|listener| take(&permits, listener, "::1").unwrap());
        assert_eq!(take(&permits, "A", "::1").err(), Some(Full::Memory(2)));
        drop(held);
        assert!(take(&permits, "A", "::1").is_ok());
    }

    #[test]
    fn a_full_listener_leaves_room_on_the_others_until_the_broker_is_full() {
        let by_listener = [("A".to_owned(), 1)].into();
        let permits =
            (ConnectionLimits { total: 4, by_listener, ..open() }, ConnectionPermits::new(2));
        let _held = ["A", "B", "B", "C"].map(|listener| take(&permits, listener, "::1").unwrap());
        assert_eq!(take(&permits, "A", "::1").err(), Some(Full::Listener("A".into(), 1)));
        assert_eq!(take(&permits, "B", "::1").err(), Some(Full::Descriptors("B".into(), 2)));
        assert_eq!(take(&permits, "C", "::1").err(), Some(Full::Broker(4)));
        assert_eq!(["A", "B", "D"].map(|listener| permits.1.on_listener(listener)), [1, 2, 0]);
    }

    #[test]
    fn new_connections_wait_for_their_listeners_rate_and_for_the_brokers() {
        let (permits, now) = (ConnectionPermits::new(99), Instant::now());
        let limits =
            ConnectionLimits { rate: 4, rate_by_listener: [("A".into(), 2)].into(), ..open() };
        let wait_ms =
            |limits, listener: &str, at| permits.pace(limits, &listener.into(), at).as_millis();
        let waits = ["A", "A", "A", "B", "B"].map(|listener| wait_ms(&limits, listener, now));
        assert_eq!(waits, [0, 0, 500, 0, 250]);
        let unlimited = open();
        assert_eq!(wait_ms(&unlimited, "A", now), 0);
        assert_eq!(wait_ms(&limits, "A", now + 2 * BURST), 0);
    }
}
