//! Which records of a log are replaced by a later one with their key, in a fixed amount of memory.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use siphasher::sip128::SipHasher13;
use stave_protocol::Offset;

use super::spill::Spill;

/// The hash of a key. A collision would lose a record, so SipHash is keyed with a secret.
pub(super) type Digest = u128;
pub(super) type DigestHasher = BuildHasherDefault<DefaultHasher>;

/// A digest in two halves, which need less padding, with its offset and the table's control byte.
const SLOT_BYTES: usize = size_of::<([u64; 2], Offset)>() + 1;
const MIN_SLOTS: usize = 8;

pub(super) struct Keys {
    hasher: SipHasher13,
    /// The latest offset of each dirty key. It never grows, and is never iterated.
    latest: HashMap<[u64; 2], Offset, DigestHasher>,
    slots: usize,
    /// Takes the place of `latest`, and its memory, once that has proved too small.
    pub(super) spill: Option<Spill>,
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
            spill: None,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.slots * SLOT_BYTES
    }

    /// Forgets every key. From now on it needs those of all the log's records, dirty or not.
    pub(super) fn begin_spill(&mut self, file_name: String, dirty: Range<Offset>) {
        self.latest = HashMap::default();
        self.spill = Some(Spill::new(file_name, dirty, capacity(self.slots), self.bytes()));
    }

    /// Records a key's latest offset. Returns false if the key is new and there is no room.
    pub(super) fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let digest = self.hasher.hash(key);
        if let Some(spill) = &mut self.spill {
            return spill.insert(digest.as_u128(), offset);
        } else if let Some(latest) = self.latest.get_mut(&[digest.h1, digest.h2]) {
            *latest = offset;
        } else if self.latest.len() < capacity(self.slots) {
            self.latest.insert([digest.h1, digest.h2], offset);
        } else {
            return false;
        }
        true
    }

    /// Asked in the log's order.
    pub(super) fn is_replaced(&mut self, key: &[u8], offset: Offset) -> bool {
        let digest = self.hasher.hash(key);
        match &mut self.spill {
            Some(spill) => spill.is_replaced(digest.as_u128(), offset),
            None => self.latest.get(&[digest.h1, digest.h2]).is_some_and(|&latest| latest > offset),
        }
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
