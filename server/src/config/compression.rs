//! A topic's `compression.type`.
//!
//! Every Produce asks for it, so this looks up single settings, and allocates nothing.

use stave_protocol::BrokerId;
use stave_protocol::batch::{Codec, Compression, Recompression};

use super::{TopicDefaults, topic};
use crate::metadata::{Image, Topic};

impl TopicDefaults {
    /// What `broker` does to the batches of `topic`. `None` keeps them as they are sent.
    pub(crate) fn recompression(
        &self,
        image: &Image,
        broker: BrokerId,
        topic: &Topic,
    ) -> Option<Recompression> {
        let text = |name| topic::value(topic, name, |it| self.in_force(image, broker, it));
        let codec = match text("compression.type") {
            "producer" => return None,
            "uncompressed" => Codec::None,
            "gzip" => Codec::Gzip,
            "snappy" => Codec::Snappy,
            "lz4" => Codec::Lz4,
            "zstd" => Codec::Zstd,
            other => unreachable!("compression.type={other} was checked"),
        };
        let number = |name| text(name).parse::<i32>().expect("the setting was checked");
        let level = match codec {
            Codec::Gzip => number("compression.gzip.level"),
            Codec::Zstd => number("compression.zstd.level"),
            Codec::None | Codec::Snappy | Codec::Lz4 => 0,
        };
        let max_bytes = number("max.message.bytes") as usize;
        Some(Recompression { compression: Compression { codec, level }, max_bytes })
    }
}
