//! How producers batch and encode their records, how the topic is set up, and what else reads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stave_client::{CommitRule, Error};
use stave_protocol::batch::{Codec, Header};

use super::payload::KEY_BYTES;
use super::{RECORD_MAX_BYTES, within};

/// The most that a record's lengths, offset and time add to its key and value.
const FRAMING_BYTES: usize = 17;
/// Each request in flight may hold a mebibyte or two.
const IN_FLIGHT_MAX: usize = 100;
const LINGER_MAX_US: u64 = 10_000_000;
/// The rest of a value is random, which is what tells it from other values.
const COMPRESSIBLE_MAX_PERCENT: usize = 90;
const BACKLOG_MAX_MB: u64 = 10_000_000;
const TRANSACTION_RECORDS_MAX: u64 = 1_000_000;

/// The settings of a load that most runs leave alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    /// The most bytes in a batch before compression, unless one record is larger.
    pub batch_size: usize,
    /// How long a batch that is not full waits for more records.
    pub linger_us: u64,
    /// The most unanswered requests on one connection.
    pub in_flight: usize,
    /// The codec of each batch.
    pub compression: Codec,
    /// How much of each value is zeros. The rest is random.
    pub compressible_percent: usize,
    /// How many different keys the records have, if they have any.
    pub keys: Option<u64>,
    /// Settings of the topic, by Kafka's names.
    pub topic_config: BTreeMap<String, String>,
    /// Millions of bytes that are written beforehand, and read over and over during the load.
    pub backlog_mb: Option<u64>,
    /// How many records each transaction carries, if the producers use transactions.
    pub transaction_records: Option<u64>,
    /// Whether the consumers get their partitions from a KIP-848 group, and commit their offsets.
    pub group: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            batch_size: 256 << 10,
            linger_us: 0,
            in_flight: 5,
            compression: Codec::None,
            compressible_percent: 0,
            keys: None,
            topic_config: BTreeMap::new(),
            backlog_mb: None,
            transaction_records: None,
            group: false,
        }
    }
}

impl Tuning {
    pub(super) fn check(&self, record_bytes: usize, partitions: usize) -> Result<(), Error> {
        within("--batch-size", self.batch_size, 1, RECORD_MAX_BYTES)?;
        within("--linger, in microseconds,", self.linger_us, 0, LINGER_MAX_US)?;
        within("--in-flight", self.in_flight, 1, IN_FLIGHT_MAX)?;
        within("--compressible", self.compressible_percent, 0, COMPRESSIBLE_MAX_PERCENT)?;
        within("--backlog", self.backlog_mb.unwrap_or(1), 1, BACKLOG_MAX_MB)?;
        within("--transaction", self.transaction_records.unwrap_or(1), 1, TRANSACTION_RECORDS_MAX)?;
        if let Some(keys) = self.keys.filter(|&keys| keys < partitions as u64) {
            return Err(Error::with_fix(
                format!("{keys} keys cannot reach {partitions} partitions"),
                "raise --keys or lower --partitions",
            ));
        }
        if self.topic_config.get("cleanup.policy").is_some_and(|text| text.contains("compact")) {
            return Err(Error::with_fix(
                "a compacted topic drops records, so it cannot be verified",
                "leave cleanup.policy out of --topic-config",
            ));
        }
        let batch_bytes =
            Header::BYTES + self.batch_records(record_bytes) * self.framed(record_bytes);
        // What a compressed batch comes to is not known beforehand.
        if let Some(limit) = self.topic_number("max.message.bytes")
            && limit < batch_bytes
            && self.compression == Codec::None
        {
            return Err(Error::with_fix(
                format!("max.message.bytes={limit} would refuse a batch of {batch_bytes} bytes"),
                "raise it, or lower --batch-size or --record-size",
            ));
        }
        Ok(())
    }

    pub(super) fn check_replicas(&self, replicas: usize) -> Result<(), Error> {
        within(
            "--topic-config min.insync.replicas",
            self.min_insync_replicas(replicas),
            1,
            replicas,
        )
    }

    /// The topic's `min.insync.replicas`, which is never left to the cluster.
    pub(crate) fn min_insync_replicas(&self, replicas: usize) -> usize {
        let default = if replicas >= 3 { 2 } else { 1 };
        self.topic_number(CommitRule::MIN_INSYNC_REPLICAS).unwrap_or(default)
    }

    /// How many records fill a batch.
    pub(crate) fn batch_records(&self, record_bytes: usize) -> usize {
        (self.batch_size.saturating_sub(Header::BYTES) / self.framed(record_bytes)).max(1)
    }

    /// The most that a record adds to a batch.
    pub(crate) fn framed(&self, record_bytes: usize) -> usize {
        record_bytes + FRAMING_BYTES + self.keys.map_or(0, |_| KEY_BYTES)
    }

    /// Whether the setting is well formed is for the broker to say.
    fn topic_number(&self, name: &str) -> Option<usize> {
        self.topic_config.get(name)?.parse().ok()
    }
}
