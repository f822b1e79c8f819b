//! A shard's manifest: each of its logs as of one place in its journal.

use std::collections::BTreeMap;

use bytes::Bytes;
use stave_protocol::PartitionId;

use super::envelope::{self, Unreadable};
use super::journal::Cursor;
use crate::disk::{Disk, DiskError};
use crate::log::{Log, SegmentId};

const MAGIC: [u8; 8] = *b"STAVEMAN";

/// Followed by the entries.
#[derive(Clone, Copy, Debug)]
pub(super) struct Head {
    pub(super) replay_from: Cursor,
    pub(super) next_segment: SegmentId,
}

/// Entries are encoded one by one, so that a checkpoint encodes only the logs that changed.
pub(super) fn entry(partition: PartitionId, log: &Log) -> Bytes {
    envelope::encode(&(partition, log)).into()
}

pub(super) async fn save(
    disk: &impl Disk,
    name: &str,
    head: Head,
    entries: &[Bytes],
) -> Result<(), DiskError> {
    let mut body = envelope::encode(&head);
    entries.iter().for_each(|entry| body.extend_from_slice(entry));
    envelope::replace(disk, name, MAGIC, &body).await
}

pub(super) fn decode(file: &[u8]) -> Result<(Head, BTreeMap<PartitionId, Log>), Unreadable> {
    let body = envelope::unwrap_either(MAGIC, file)?;
    let (head, mut rest) = postcard::take_from_bytes(body).map_err(|_| Unreadable::Damaged)?;
    let mut logs = BTreeMap::new();
    while !rest.is_empty() {
        let (partition, log);
        ((partition, log), rest) =
            postcard::take_from_bytes(rest).map_err(|_| Unreadable::Damaged)?;
        logs.insert(partition, log);
    }
    Ok((head, logs))
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct Head {
            replay_from: Cursor,
            next_segment: SegmentId,
        }
    }
}
