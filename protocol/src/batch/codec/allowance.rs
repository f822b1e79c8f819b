//! How much one request may make a broker decompress.
//!
//! Two kilobytes of zstd can fill the limit for a batch, and a request may carry thousands of batches.

use std::cell::Cell;

use super::PLAIN_DEFAULT_MAX_BYTES;

/// Far more than real records shrink by.
const RATIO_MAX: usize = 256;

thread_local! {
    /// Thread-local like the decoders, so that every path that decompresses a batch is limited by
    /// it.
    static IN_FORCE: Cell<Option<Allowance>> = const { Cell::new(None) };
}

/// The plain bytes that a request's remaining batches may decompress to, each and together.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    batch_max_bytes: usize,
    left_bytes: usize,
}

impl Allowance {
    /// For batches that are `sent_bytes` long together. Each may decompress to `batch_max_bytes`,
    /// and all of them to that and 256 times their length.
    pub fn new(batch_max_bytes: usize, sent_bytes: usize) -> Self {
        let left_bytes = batch_max_bytes.saturating_add(sent_bytes.saturating_mul(RATIO_MAX));
        Self { batch_max_bytes, left_bytes }
    }

    /// Within `work`, a batch that needs more than it is allowed is too large.
    pub fn spend<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let outer = IN_FORCE.replace(Some(*self));
        let output = work();
        *self = IN_FORCE.replace(outer).expect("it was set above");
        output
    }
}

/// The most that a batch from a producer may decompress to.
pub(in crate::batch) fn produced_max_bytes() -> usize {
    IN_FORCE.get().map_or(PLAIN_DEFAULT_MAX_BYTES, |allowance| allowance.batch_max_bytes)
}

pub(super) fn left_bytes() -> usize {
    IN_FORCE.get().map_or(usize::MAX, |allowance| allowance.left_bytes)
}

pub(super) fn deduct(bytes: usize) {
    let left_bytes = left_bytes().saturating_sub(bytes);
    IN_FORCE.set(IN_FORCE.get().map(|allowance| Allowance { left_bytes, ..allowance }));
}

#[cfg(test)]
mod tests {
    use super::super::{Codec, with_plain};
    use super::*;
    use crate::batch::BatchError::AllowanceSpent;

    #[test]
    fn batches_share_an_allowance_and_one_that_fails_uses_it_too() {
        let body = zstd::bulk::compress(&[0; 1000], 1).unwrap().into();
        let read = |codec| with_plain(codec, &body, produced_max_bytes(), |_| Ok(()));
        let mut allowance = Allowance::new(2500, 0);
        for (outcome, left_bytes) in
            [(Ok(()), 1500), (Ok(()), 500), (Err(AllowanceSpent), 0), (Err(AllowanceSpent), 0)]
        {
            assert_eq!(allowance.spend(|| read(Codec::Zstd)), outcome);
            assert_eq!(allowance.left_bytes, left_bytes);
        }
        assert_eq!(allowance.spend(|| read(Codec::None)), Ok(()));
        assert_eq!(read(Codec::Zstd), Ok(()));
        assert_eq!(Allowance::new(64 << 20, 1 << 20).left_bytes, (64 + 256) << 20);
    }
}
