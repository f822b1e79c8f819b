//! The control batch that ends a transaction in one partition.

use bytes::{Buf, Bytes};

use super::{Batch, Builder, Header, Sequence};

const ABORT: i16 = 0;
const COMMIT: i16 = 1;

/// A transaction marker: the coordinator's decision to commit or abort.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    /// Whose transaction it ends.
    pub producer_id: i64,
    /// The partition refuses older epochs from here on.
    pub producer_epoch: i16,
    /// The leader epoch of the coordinator's own partition.
    pub coordinator_epoch: i32,
    /// True for a commit, false for an abort.
    pub committed: bool,
}

impl Marker {
    /// Its batch, at offset zero. The key and the value each start with a version of zero.
    pub fn encode(self, timestamp_ms: i64) -> Bytes {
        let kind = if self.committed { COMMIT } else { ABORT };
        let key = [[0; 2], kind.to_be_bytes()].concat();
        let value = [&[0; 2][..], &self.coordinator_epoch.to_be_bytes()].concat();
        let mut builder = Builder::default();
        builder.push(timestamp_ms, Some(&key), Some(&value));
        let Self { producer_id, producer_epoch, .. } = self;
        let sequence = Sequence { producer_id, producer_epoch, first: -1 };
        builder.finish_with(sequence, Header::TRANSACTIONAL | Header::CONTROL)
    }
}

impl Batch {
    /// The marker, if this is a control batch that ends a transaction.
    pub fn marker(&self) -> Option<Marker> {
        let Sequence { producer_id, producer_epoch, .. } =
            self.sequence().filter(|_| self.is_control())?;
        let decode = |key: &[u8], value: &[u8]| {
            let kind =
                key.get(2..)?.try_get_i16().ok().filter(|kind| [ABORT, COMMIT].contains(kind))?;
            let coordinator_epoch = value.get(2..)?.try_get_i32().ok()?;
            Some(Marker {
                producer_id,
                producer_epoch,
                coordinator_epoch,
                committed: kind == COMMIT,
            })
        };
        let mut marker = None;
        // No broker compresses a marker, so a higher limit for producers is no reason to allow more.
        self.walk(super::PLAIN_DEFAULT_MAX_BYTES, |record| {
            marker = record.key.zip(record.value).and_then(|(key, value)| decode(key, value));
            Ok(())
        })
        .ok()?;
        marker
    }

    /// Whether a broker wrote it, and clients do not show it.
    pub fn is_control(&self) -> bool {
        self.header.is_control()
    }

    /// Whether it belongs to a transaction, as a marker does too.
    pub fn is_transactional(&self) -> bool {
        self.header.is_transactional()
    }
}

mod format_1 {
    use super::*;

    crate::schema! {
        struct Marker {
            producer_id: i64,
            producer_epoch: i16,
            coordinator_epoch: i32,
            committed: bool,
        }
    }
}
