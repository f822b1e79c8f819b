//! The broker settings that Kafka lets change while running, and that have nothing to act on here.
//!
//! They size Kafka's threads and buffers, or belong to a feature that cannot be turned on. Scripts
//! and operators set them routinely, so they are checked and stored, and the broker says that they
//! have no effect. The defaults for topics that have no effect are in [`super::topic`].

use super::kind::Kind::{Boolean, Ratio, Text};
use super::kind::{Kind, int, long};

pub(super) const SETTINGS: &[(&str, Kind)] = &[
    ("background.threads", int(1)),
    ("follower.fetch.last.tiered.offset.enable", Boolean),
    ("group.coordinator.cached.buffer.max.bytes", int(1)),
    ("group.share.assignment.interval.ms", int(0)),
    ("group.streams.assignment.interval.ms", int(0)),
    ("log.cleaner.dedupe.buffer.size", long(0)),
    ("log.cleaner.io.buffer.load.factor", Ratio),
    ("log.cleaner.io.buffer.size", int(0)),
    ("log.cleaner.io.max.bytes.per.second", Text),
    ("log.cleaner.threads", int(1)),
    ("num.io.threads", int(1)),
    ("num.network.threads", int(1)),
    ("num.recovery.threads.per.data.dir", int(1)),
    ("num.replica.fetchers", int(1)),
    ("remote.fetch.max.wait.ms", int(1)),
    ("remote.list.offsets.request.timeout.ms", long(1)),
    ("remote.log.index.file.cache.total.size.bytes", long(1)),
    ("remote.log.manager.copier.thread.pool.size", int(1)),
    ("remote.log.manager.copy.max.bytes.per.second", long(1)),
    ("remote.log.manager.expiration.thread.pool.size", int(1)),
    ("remote.log.manager.fetch.max.bytes.per.second", long(1)),
    ("remote.log.manager.follower.thread.pool.size", int(1)),
    ("remote.log.reader.threads", int(1)),
    ("share.coordinator.cached.buffer.max.bytes", int(1)),
    // Turning it off saves Kafka a call to the coordinator. Here a partition is always verified.
    ("transaction.partition.verification.enable", Boolean),
];

pub(super) fn kind_of(name: &str) -> Option<Kind> {
    SETTINGS.iter().find(|row| row.0 == name).map(|row| row.1)
}
