//! How producers batch and encode their records, how the topic is set up, and what else reads.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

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
    /// Of each batch.
    pub compression: Compression,
    /// How much of each value is zeros. The rest is random.
    pub compressible_percent: usize,
    /// How many different keys the records have, if they have any.
    pub keys: Option<u64>,
    /// Settings of the topic, by Kafka's names.
    pub topic_config: BTreeMap<String, String>,
    /// Millions of bytes that are written beforehand, and read over and over during the load.
    pub backlog_mb: Option<u64>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            batch_size: 256 << 10,
            linger_us: 0,
            in_flight: 5,
            compression: Compression::None,
            compressible_percent: 0,
            keys: None,
            topic_config: BTreeMap::new(),
            backlog_mb: None,
        }
    }
}

/// Kafka's codecs, numbered as in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    /// Plain records.
    None = 0,
    /// At level 6.
    Gzip = 1,
    /// One raw block.
    Snappy = 2,
    /// One frame of 64 KiB blocks.
    Lz4 = 3,
    /// At level 3.
    Zstd = 4,
}

impl Compression {
    pub(crate) const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
}

impl FromStr for Compression {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = Self::ALL.into_iter().find(|codec| codec.to_string() == text);
        named.ok_or("expected none, gzip, snappy, lz4 or zstd")
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
