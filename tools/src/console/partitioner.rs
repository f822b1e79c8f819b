//! Which partition a record goes to, as Kafka's Java producer decides it.

pub(super) struct Partitioner {
    partitions: usize,
    batch_bytes: usize,
    /// Records without a key stay in one partition for a batch's worth, so that batches are full.
    current: usize,
    bytes_left: usize,
}

impl Partitioner {
    /// Records without a key begin in the partition after `previous`.
    pub(super) fn new(partitions: usize, batch_bytes: usize, previous: usize) -> Self {
        Self { partitions, batch_bytes, current: previous, bytes_left: 0 }
    }

    pub(super) fn for_key(&self, key: &[u8]) -> usize {
        (murmur2(key) & 0x7fff_ffff) as usize % self.partitions
    }

    /// For a record of `bytes`. It avoids a partition with no leader while another has one.
    pub(super) fn without_key(
        &mut self,
        bytes: usize,
        has_leader: impl Fn(usize) -> bool,
    ) -> usize {
        if self.bytes_left == 0 || !has_leader(self.current) {
            let mut following =
                (1..=self.partitions).map(|step| (self.current + step) % self.partitions);
            self.current = following.find(|&one| has_leader(one)).unwrap_or(self.current);
            self.bytes_left = self.batch_bytes;
        }
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        self.current
    }
}

/// Austin Appleby's MurmurHash2, with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const FACTOR: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, word| {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(FACTOR);
        hash.wrapping_mul(FACTOR) ^ (mixed ^ (mixed >> 24)).wrapping_mul(FACTOR)
    });
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| (word << 8) | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(FACTOR);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(FACTOR);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_without_keys_fill_a_batch_in_each_partition_that_has_a_leader() {
        let mut partitioner = Partitioner::new(3, 100, 2);
        let chosen = [(); 6].map(|()| partitioner.without_key(50, |partition| partition != 1));
        assert_eq!(chosen, [0, 0, 2, 2, 0, 0]);
        assert_eq!(partitioner.without_key(50, |_| false), 0);
    }
}
