//! Which set of journals and manifests is current.
//!
//! Another number of shards, or another journal size, needs a whole new set. It is written beside
//! the old one, and replacing this one small file switches between them.

use stave_protocol::ShardId;

use super::envelope::{self, Unreadable};
use super::journal::DIRECTORY;
use crate::disk::{Disk, DiskError};

/// Every data directory that has been recovered once has this file.
pub const NAME: &str = "journals/layout";
const MAGIC: [u8; 8] = *b"STAVELAY";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Layout {
    pub(super) set: u64,
    pub(super) shards: u16,
    pub(super) journal_bytes: u64,
    /// Kept until the controller knows, because recovery erases the evidence.
    pub(super) damage: Option<Damage>,
}

/// Shards whose logs may have lost acknowledged records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The shards.
    pub shards: Vec<ShardId>,
    /// How many shards the broker had at the time.
    pub shards_then: u16,
}

impl Layout {
    pub(super) fn decode(file: &[u8]) -> Result<Self, Unreadable> {
        let (_, body) = envelope::unwrap_either(MAGIC, file)?;
        postcard::from_bytes(body).map_err(|_| Unreadable::Damaged)
    }

    pub(super) async fn save(&self, disk: &impl Disk) -> Result<(), DiskError> {
        envelope::replace(disk, NAME, &envelope::wrap(MAGIC, &envelope::encode(self))).await?;
        disk.sync_directory(DIRECTORY).await
    }

    pub(super) fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.shards).map(ShardId)
    }

    pub(super) fn journal_name(&self, shard: ShardId) -> String {
        format!("{DIRECTORY}/{}-{shard}.journal", self.set)
    }

    pub(super) fn manifest_name(&self, shard: ShardId) -> String {
        format!("{DIRECTORY}/{}-{shard}.manifest", self.set)
    }

    pub(super) fn note_damage(&mut self, shard: ShardId) {
        let fresh = Damage { shards: Vec::new(), shards_then: self.shards };
        let damage = self.damage.get_or_insert(fresh);
        if damage.shards_then != self.shards {
            *damage = Damage { shards: vec![ShardId(0)], shards_then: 1 };
        } else if !damage.shards.contains(&shard) {
            damage.shards.push(shard);
        }
    }
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct Layout {
            set: u64,
            shards: u16,
            journal_bytes: u64,
            damage: Option<Damage>,
        }

        struct Damage {
            shards: Vec<ShardId>,
            shards_then: u16,
        }
    }
}
