//! The codecs by their names in `compression.type`, for flags and for JSON.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::Codec;
use crate::schema;

impl Codec {
    /// In the order of Kafka's numbers.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
}

schema! {
    enum Codec {
        #[serde(rename = "none")] None,
        #[serde(rename = "gzip")] Gzip,
        #[serde(rename = "snappy")] Snappy,
        #[serde(rename = "lz4")] Lz4,
        #[serde(rename = "zstd")] Zstd,
    }
}

impl FromStr for Codec {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = Self::ALL.into_iter().find(|codec| codec.to_string() == text);
        named.ok_or("expected none, gzip, snappy, lz4 or zstd")
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
