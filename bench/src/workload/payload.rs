//! What the load's records hold.
//!
//! A value is a 16-byte stamp followed by random bytes that the stamp and the partition select,
//! so a reader can check every byte without having stored any. A key follows from them too, and
//! stays in one partition. Two more kinds of record frame each partition's load: an empty value
//! opens it, and a null value closes it.

use bytes::BufMut;

use crate::workload::Workload;

/// Producer (2 bytes), sequence (6) and due time (8).
pub(crate) const HEADER_BYTES: usize = 16;
pub(crate) const KEY_BYTES: usize = size_of::<u64>();
const SEQUENCE_BITS: u32 = 48;
/// How many different fillers there are: enough that a batch does not compress.
const FILLERS: u64 = 1 << 20;

pub(crate) const OPENING: Option<&[u8]> = Some(&[]);
pub(crate) const CLOSING: Option<&[u8]> = None;

/// Which record this is, and when it was due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) producer: u16,
    /// Counts one producer's records on one partition, from zero.
    pub(crate) sequence: u64,
    pub(crate) due_ns: u64,
}

/// Writes and checks the values of one run.
pub(crate) struct Payloads {
    noise: Vec<u8>,
    filler_bytes: usize,
    keys: Option<u64>,
    partitions: u64,
}

impl Payloads {
    pub(crate) fn new(workload: &Workload, seed: u64) -> Self {
        let Workload { record_bytes, partitions, tuning, .. } = workload;
        let filler_bytes = record_bytes - HEADER_BYTES;
        let mut noise = vec![0; FILLERS as usize + filler_bytes];
        fastrand::Rng::with_seed(seed).fill(&mut noise);
        for hundred in noise.chunks_exact_mut(100) {
            hundred[..tuning.compressible_percent].fill(0);
        }
        Self { noise, filler_bytes, keys: tuning.keys, partitions: *partitions as u64 }
    }

    /// The keys are dealt out to the partitions, and each partition goes through its own in turn.
    pub(crate) fn key(&self, partition: usize, sequence: u64) -> Option<[u8; KEY_BYTES]> {
        let own_keys = (self.keys? - partition as u64).div_ceil(self.partitions);
        Some((sequence % own_keys * self.partitions + partition as u64).to_be_bytes())
    }

    pub(crate) fn record_bytes(&self) -> usize {
        HEADER_BYTES + self.filler_bytes
    }

    /// Replaces the contents of `value`.
    pub(crate) fn write(&self, partition: usize, stamp: Stamp, value: &mut Vec<u8>) {
        let name = u64::from(stamp.producer) << SEQUENCE_BITS | stamp.sequence;
        value.clear();
        value.put_u64(name);
        value.put_u64(stamp.due_ns);
        value.put_slice(self.filler(partition, name, stamp.due_ns));
    }

    /// The stamp of a record that was written for this partition and is unchanged.
    pub(crate) fn read(&self, partition: usize, key: Option<&[u8]>, value: &[u8]) -> Option<Stamp> {
        let (name, rest) = value.split_first_chunk()?;
        let (due_ns, filler) = rest.split_first_chunk()?;
        let (name, due_ns) = (u64::from_be_bytes(*name), u64::from_be_bytes(*due_ns));
        let sequence = name & ((1 << SEQUENCE_BITS) - 1);
        let is_intact = filler == self.filler(partition, name, due_ns)
            && key == self.key(partition, sequence).as_ref().map(|key| &key[..]);
        is_intact.then_some(Stamp { producer: (name >> SEQUENCE_BITS) as u16, sequence, due_ns })
    }

    fn filler(&self, partition: usize, name: u64, due_ns: u64) -> &[u8] {
        let mix = |hash: u64, part: u64| fastrand::Rng::with_seed(hash ^ part).u64(..);
        let start = [partition as u64, name, due_ns].into_iter().fold(0, mix) % FILLERS;
        &self.noise[start as usize..][..self.filler_bytes]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAMP: Stamp = Stamp { producer: 1023, sequence: 1 << 40, due_ns: 123_456_789 };

    #[test]
    fn a_value_of_any_size_gives_its_stamp_back() {
        for record_bytes in [HEADER_BYTES, HEADER_BYTES + 1, 1_000_000] {
            let workload = Workload { record_bytes, ..Workload::example("1", 4) };
            let (payloads, mut value) = (Payloads::new(&workload, 1), Vec::new());
            payloads.write(2, STAMP, &mut value);
            assert_eq!((value.len(), payloads.read(2, None, &value)), (record_bytes, Some(STAMP)));
        }
    }

    #[test]
    fn a_flipped_bit_a_cut_another_key_or_another_partition_is_noticed() {
        let (payloads, mut value) = (Payloads::new(&Workload::example("1", 4), 1), Vec::new());
        payloads.write(2, STAMP, &mut value);
        assert_eq!(payloads.read(3, None, &value), None);
        assert_eq!(payloads.read(2, Some(b"key"), &value), None);
        for bit in 0..value.len() * 8 {
            let mut changed = value.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(payloads.read(2, None, &changed), None, "bit {bit}");
            assert_eq!(payloads.read(2, None, &value[..bit / 8]), None);
        }
    }
}
