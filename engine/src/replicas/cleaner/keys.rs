//! The latest offset of each key in a range of a log, in a fixed amount of memory.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};

use siphasher::sip128::SipHasher13;
use stave_protocol::Offset;

/// The hash of a key. A collision would lose a record, so SipHash is keyed with a secret.
type Digest = (u64, u64);

/// An entry, and the hash table's control byte.
const SLOT_BYTES: usize = size_of::<(Digest, Offset)>() + 1;
const MIN_SLOTS: usize = 8;

pub(super) struct Keys {
    hasher: SipHasher13,
    /// Never grows, and is never iterated.
    latest: HashMap<Digest, Offset, BuildHasherDefault<DefaultHasher>>,
    slots: usize,
}

impl Keys {
    /// Room for `wanted` keys, or for as many as fit in `max_bytes`.
    pub(super) fn new(wanted: usize, max_bytes: usize, secret: (u64, u64)) -> Self {
        let most = 1 << (max_bytes / SLOT_BYTES).max(MIN_SLOTS).ilog2();
        let slots = (wanted.min(most).div_ceil(7) * 8).next_power_of_two().clamp(MIN_SLOTS, most);
        Self {
            hasher: SipHasher13::new_with_keys(secret.0, secret.1),
            latest: HashMap::with_capacity_and_hasher(capacity(slots), Default::default()),
            slots,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.slots * SLOT_BYTES
    }

    /// Records a key's latest offset. Returns false if the key is new and the map is full.
    pub(super) fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let digest = self.hasher.hash(key).as_u64();
        if let Some(latest) = self.latest.get_mut(&digest) {
            *latest = offset;
        } else if self.latest.len() < capacity(self.slots) {
            self.latest.insert(digest, offset);
        } else {
            return false;
        }
        true
    }

    pub(super) fn is_replaced(&self, key: &[u8], offset: Offset) -> bool {
        self.latest.get(&self.hasher.hash(key).as_u64()).is_some_and(|&latest| latest > offset)
    }
}

/// The standard table has a power of two of slots, and fills seven in eight.
fn capacity(slots: usize) -> usize {
    slots / 8 * 7
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_map_has_not_grown_and_still_follows_the_keys_that_it_has() {
        let mut keys = Keys::new(usize::MAX, 100_000, (1, 2));
        let taken = (0..).take_while(|&n: &i64| keys.insert(&n.to_le_bytes(), Offset(n))).count();
        assert!((50_000..=100_000).contains(&keys.bytes()));
        assert_eq!((taken, keys.latest.capacity()), (capacity(keys.slots), taken));
        assert!(!keys.is_replaced(&[0; 8], Offset(0)));
        assert!(keys.insert(&[0; 8], Offset(9999)) && keys.is_replaced(&[0; 8], Offset(0)));
    }
}
