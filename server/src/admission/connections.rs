//! Counts clients' connections: in all, on each listener, and from each address.
//!
//! The lock is taken when a connection opens and when it closes, never for a request. An address has
//! an entry only while it has a connection.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use super::CloseReason;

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
}

pub(crate) struct ConnectionPermits {
    limits: ConnectionLimits,
    /// For each listener, so that a flood on one leaves descriptors for the others.
    descriptors: usize,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    memory_bytes: usize,
    by_listener: BTreeMap<Arc<str>, usize>,
    by_address: BTreeMap<IpAddr, usize>,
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
    pub(crate) fn new(limits: ConnectionLimits, descriptors: usize) -> Arc<Self> {
        Arc::new(Self { limits, descriptors, taken: Mutex::default() })
    }

    pub(crate) fn take(
        self: &Arc<Self>,
        listener: &Arc<str>,
        from: IpAddr,
        memory_bytes: usize,
    ) -> Result<ConnectionPermit, Full> {
        let (limits, address, mut taken) = (&self.limits, from.to_canonical(), self.taken());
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
        let (by_listener, by_address) = Default::default();
        ConnectionLimits { total: 99, memory_bytes: 99, by_listener, per_address: 99, by_address }
    }

    fn take(
        permits: &Arc<ConnectionPermits>,
        listener: &str,
        address: &str,
    ) -> Result<ConnectionPermit, Full> {
        permits.take(&listener.into(), address.parse().unwrap(), 1)
    }

    #[test]
    fn an_address_has_its_override_or_else_the_common_limit_however_it_is_written() {
        let by_address = [([10, 0, 0, 2].into(), 2), ([10, 0, 0, 3].into(), 0)].into();
        let permits =
            ConnectionPermits::new(ConnectionLimits { per_address: 1, by_address, ..open() }, 99);
        let held = ["10.0.0.1", "10.0.0.2", "10.0.0.2"].map(|ip| take(&permits, "A", ip).unwrap());
        for (address, limit) in [("::ffff:10.0.0.1", 1), ("10.0.0.2", 2), ("10.0.0.3", 0)] {
            assert_eq!(take(&permits, "B", address).err(), Some(Full::Address(limit)));
        }
        drop(held);
        assert!(take(&permits, "B", "10.0.0.1").is_ok());
        assert!(permits.taken().by_address.is_empty());
    }

    #[test]
    fn allowances_add_up_to_no_more_than_their_share_of_memory() {
        let permits = ConnectionPermits::new(ConnectionLimits { memory_bytes: 2, ..open() }, 99);
        let held = ["A", "B"].map(|listener| take(&permits, listener, "::1").unwrap());
        assert_eq!(take(&permits, "A", "::1").err(), Some(Full::Memory(2)));
        drop(held);
        assert!(take(&permits, "A", "::1").is_ok());
    }

    #[test]
    fn a_full_listener_leaves_room_on_the_others_until_the_broker_is_full() {
        let by_listener = [("A".to_owned(), 1)].into();
        let permits =
            ConnectionPermits::new(ConnectionLimits { total: 4, by_listener, ..open() }, 2);
        let _held = ["A", "B", "B", "C"].map(|listener| take(&permits, listener, "::1").unwrap());
        assert_eq!(take(&permits, "A", "::1").err(), Some(Full::Listener("A".into(), 1)));
        assert_eq!(take(&permits, "B", "::1").err(), Some(Full::Descriptors("B".into(), 2)));
        assert_eq!(take(&permits, "C", "::1").err(), Some(Full::Broker(4)));
        assert_eq!(["A", "B", "D"].map(|listener| permits.on_listener(listener)), [1, 2, 0]);
    }
}
