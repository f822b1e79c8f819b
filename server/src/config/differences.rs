//! Kafka's settings that change what a broker does, and that Stave does not act on.
//!
//! Most settings without effect only tune Kafka's threads, buffers or timers, and one warning lists
//! them all. Each of these also gets a warning of its own, which says what happens instead.

use super::kind;

const NO_REPORTERS: &str = "no Java reporter runs, so scrape metrics.listener";
const NO_TOKENS: &str = "there are no delegation tokens";
const NO_PROVIDER: &str = "TLS uses Stave's own cryptography, which is not certified for FIPS";
const NO_DEADLINE: &str = "a starting node waits for the controller without a limit";
const SET_LIVE: &str = "replication is throttled only by a rate that is set while running";
const BURST: &str = "a client may run one second ahead of its byte rates and request_percentage";
const MUTATION_BURST: &str = "a client may run 11 s ahead of its controller_mutation_rate";

/// The name, the value that asks for what Stave does anyway, and what Stave does.
#[rustfmt::skip]
pub(super) const DIFFERENCES: &[(&str, &str, &str)] = &[
    ("client.quota.callback.class", "", "the only quotas are those that AlterClientQuotas sets"),
    ("compression.lz4.level", "9", "lz4 always uses its fast compressor"),
    ("controlled.shutdown.enable", "true", "a broker always hands over its partitions on SIGTERM"),
    ("controller.quorum.auto.join.enable", "false", "a new controller votes only after `stave cluster add-voter`"),
    ("controller.quota.window.num", "11", MUTATION_BURST),
    ("controller.quota.window.size.seconds", "1", MUTATION_BURST),
    ("cordoned.log.dirs", "", "new data goes to all of log.dirs"),
    ("delegation.token.master.key", "", NO_TOKENS),
    ("delegation.token.secret.key", "", NO_TOKENS),
    ("follower.replication.throttled.rate", "9223372036854775807", SET_LIVE),
    ("group.consumer.assignors", "uniform,range", "the assignors are uniform, which is the default, and range"),
    ("group.coordinator.rebalance.protocols", "classic,consumer", "classic and consumer groups are always served, and no others"),
    ("group.share.enable", "false", "there are no share groups"),
    ("initial.broker.registration.timeout.ms", "", NO_DEADLINE),
    ("kafka.metrics.reporters", "", NO_REPORTERS),
    ("leader.replication.throttled.rate", "9223372036854775807", SET_LIVE),
    ("log.cleaner.io.max.bytes.per.second", "1.7976931348623157E308", "compaction gives way to writes, and has no limit on its rate"),
    ("max.request.partition.size.limit", "2000", "a page of DescribeTopicPartitions has up to 2000 partitions"),
    ("metric.reporters", "", NO_REPORTERS),
    ("quota.window.num", "", BURST),
    ("quota.window.size.seconds", "", BURST),
    ("remote.log.storage.system.enable", "false", "there is no tiered storage, so all data stays on the brokers' disks"),
    ("security.providers", "", NO_PROVIDER),
    ("server.max.startup.time.ms", "9223372036854775807", NO_DEADLINE),
    ("ssl.provider", "", NO_PROVIDER),
    ("transaction.partition.verification.enable", "true", "a transaction's writes are always verified"),
    ("transaction.two.phase.commit.enable", "false", "there is no two-phase commit"),
];

/// A setting's usual value, and what Stave does. The name may have a listener's prefix.
pub(super) fn find(name: &str) -> Option<(&'static str, &'static str)> {
    let is_it = |known: &str| {
        name.strip_suffix(known).is_some_and(|prefix| {
            prefix.is_empty() || (prefix.starts_with("listener.name.") && prefix.ends_with('.'))
        })
    };
    DIFFERENCES.iter().find(|row| is_it(row.0)).map(|&(_, usual, instead)| (usual, instead))
}

/// The warning for a setting without effect, if its value asks for something that will not happen.
pub(super) fn warning(name: &str, value: &str) -> Option<String> {
    let (usual, instead) = find(name)?;
    let is_usual = Vec::from_iter(kind::list(value)).join(",").eq_ignore_ascii_case(usual);
    (!is_usual).then(|| {
        format!("{} would change what Kafka does, but here {instead}", name.escape_debug())
    })
}
