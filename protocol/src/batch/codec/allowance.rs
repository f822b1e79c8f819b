//! How much one request may make a shard decompress.
//!
//! Two kilobytes of zstd can fill the limit for a batch, and a request may carry thousands of batches.

use std::cell::Cell;

use super::PLAIN_MAX_BYTES;

/// Far more than real records shrink by.
const RATIO_MAX: usize = 256;

thread_local! {
    /// Thread-local like the decoders, so that every path that decompresses a batch is limited by
    /// it.
    static LEFT_BYTES: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The plain bytes that a request's remaining batches may decompress to.
#[derive(Debug)]
pub struct Allowance(usize);

impl Allowance {
    /// For batches that are `sent_bytes` long together: 64 MiB, and 256 times that length.
    pub fn new(sent_bytes: usize) -> Self {
        Self(PLAIN_MAX_BYTES.saturating_add(sent_bytes.saturating_mul(RATIO_MAX)))
    }

    /// Within `work`, a batch that needs more than is left is too large.
    pub fn spend<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let outer = LEFT_BYTES.replace(Some(self.0));
        let output = work();
        self.0 = LEFT_BYTES.replace(outer).expect("it was set above");
        output
    }
}

pub(super) fn left_bytes() -> usize {
    LEFT_BYTES.get().unwrap_or(usize::MAX)
}

pub(super) fn deduct(bytes: usize) {
    LEFT_BYTES.set(LEFT_BYTES.get().map(|left| left.saturating_sub(bytes)));
}

#[cfg(test)]
mod tests {
    use super::super::{Codec, with_plain};
    use super::*;
    use crate::batch::BatchError;

    #[test]
    fn batches_share_an_allowance_and_one_that_fails_uses_it_too() {
        let body = zstd::bulk::compress(&[0; 1000], 1).unwrap().into();
        let read = |codec| with_plain(codec, &body, PLAIN_MAX_BYTES, |_| Ok(()));
        let mut allowance = Allowance(2500);
        let too_large = |limit| Err(BatchError::TooLarge { limit });
        for outcome in [Ok(()), Ok(()), too_large(500), too_large(0)] {
            assert_eq!(allowance.spend(|| read(Codec::Zstd)), outcome);
        }
        assert_eq!(allowance.spend(|| read(Codec::None)), Ok(()));
        assert_eq!(read(Codec::Zstd), Ok(()));
        assert_eq!(Allowance::new(1 << 20).0, (64 + 256) << 20);
    }
}
