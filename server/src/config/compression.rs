//! A topic's `compression.type`.
//!
//! Every Produce asks for it, so this looks up single settings, in the order that [`super::topic`]
//! gives, and allocates nothing.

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
        let given = |name: &str, broker_name: &str| {
            let dynamic = |scope| image.broker_settings.get(&scope)?.get(broker_name);
            let own = topic.settings.get(name).or_else(|| dynamic(Some(broker)));
            own.or_else(|| dynamic(None)).map(String::as_str).or_else(|| self.get(name))
        };
        let codec = match given("compression.type", "compression.type")?.trim() {
            "producer" => return None,
            "uncompressed" => Codec::None,
            "gzip" => Codec::Gzip,
            "snappy" => Codec::Snappy,
            "lz4" => Codec::Lz4,
            "zstd" => Codec::Zstd,
            other => unreachable!("compression.type={other} was checked"),
        };
        let number = |name: &str| {
            let setting = topic::find(name).expect("the setting is in the table");
            let value = setting.dynamic_default().and_then(|broker_name| given(name, broker_name));
            value.unwrap_or(setting.default).trim().parse::<i32>().expect("the setting was checked")
        };
        let level = match codec {
            Codec::Gzip => number("compression.gzip.level"),
            Codec::Zstd => number("compression.zstd.level"),
            Codec::None | Codec::Snappy | Codec::Lz4 => 0,
        };
        let max_bytes = number("max.message.bytes") as usize;
        Some(Recompression { compression: Compression { codec, level }, max_bytes })
    }
}
