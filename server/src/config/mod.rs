//! A broker's settings, from a Kafka `server.properties`, the environment and overrides.
//!
//! Names and defaults are Kafka's, unless `docs/reference/configuration.md` says otherwise.
//! Everything is checked here, so the rest of the broker can trust a [`Config`]. No setting is
//! dropped in silence.

mod access;
mod address;
mod broker;
mod cluster_id;
mod compression;
mod coordinators;
pub(crate) mod credentials;
pub(crate) mod describe;
mod differences;
pub(crate) mod dynamic;
mod environment;
mod foreign;
mod group;
mod implied;
mod jaas;
mod kind;
pub(crate) mod limits;
mod mounts;
mod network;
mod node_login;
mod protection;
mod protocol;
mod quorum;
mod replication;
mod roles;
mod sasl;
mod schema;
mod selector;
mod session;
mod source;
mod spelling;
#[cfg(test)]
mod tests;
pub(crate) mod throttle;
mod tls;
pub(crate) mod topic;
mod tuning;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use broker::BrokerSettings;
pub(crate) use cluster_id::is_cluster_id;
use coordinators::InternalTopic;
use describe::Disclosed;
use network::Network;
pub(crate) use protection::{Protection, Risk};
pub(crate) use protocol::Protocol;
use stave_protocol::settings::providers;
use stave_protocol::{BrokerId, Problem};
pub(crate) use topic::TopicDefaults;

pub(crate) use self::coordinators::{GroupConfig, MigrationPolicy, TransactionConfig};
pub(crate) use self::quorum::QuorumTimeouts;
pub(crate) use self::session::SessionConfig;
use crate::admission::ConnectionLimits;
use crate::admission::memory::Budget;
use crate::metadata::ClusterDefaults;
use crate::net::Address;
use crate::security::acl::Authorizer;
use crate::security::sasl::{Hash, Passwords};

/// Direct IO moves whole blocks.
const BLOCK_BYTES: u64 = 4096;
const LOG_DIRS_MAX: usize = 256;
/// Means no limit, and does not overflow a timer.
const NEVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The settings as the operator gave them, without surrounding white space.
type Given = BTreeMap<String, String>;

/// A node's settings, checked and with their defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub(crate) node_id: BrokerId,
    /// The id for a new cluster.
    pub(crate) cluster_id: Option<String>,
    /// The users that a new cluster stores, for each hash of SCRAM.
    pub(crate) first_users: BTreeMap<Hash, Passwords>,
    pub(crate) rack: Option<String>,
    /// False if the node is only a controller, with no shards and no clients.
    pub(crate) is_broker: bool,
    /// Whether the node may be a Raft voter. The committed membership says whether it is one.
    pub(crate) is_controller: bool,
    /// The initial voters. A single node with no controller listener is here with port 0.
    pub(crate) voters: BTreeMap<BrokerId, Address>,
    /// Where to ask who the voters are, or which controllers found the cluster if there is none. It
    /// is sorted. Either this or `voters` is empty.
    pub(crate) bootstrap_servers: Vec<Address>,
    pub(crate) quorum_timeouts: QuorumTimeouts,
    /// The listeners for clients. A broker has at least one.
    pub(crate) listeners: Vec<Listener>,
    /// The policy of each SASL listener, by the listener's name.
    pub(crate) sasl: BTreeMap<String, std::sync::Arc<crate::security::sasl::Policy>>,
    /// The address to bind for other nodes. Port 0 means any port.
    pub(crate) internal: Address,
    /// The address at which other nodes reach `internal`.
    pub(crate) internal_advertised: Address,
    /// The address to bind for HTTP, if any.
    pub(crate) metrics: Option<Address>,
    pub(crate) protection: Protection,

    /// Absolute, and never empty.
    pub(crate) log_dirs: Vec<PathBuf>,
    /// For Raft's files. It may be one of `log_dirs`.
    pub(crate) metadata_dir: Option<PathBuf>,
    pub(crate) allow_tmpfs: bool,
    pub(crate) shards: u16,
    /// The size of each shard's journal.
    pub(crate) journal_bytes: u64,
    pub(crate) memory: Budget,
    /// How long an idle shard looks for work before it sleeps.
    pub(crate) busy_poll: Duration,

    pub(crate) replica_lag_max: Duration,
    /// Whether a leader sends a consumer to a follower in the consumer's rack.
    pub(crate) follower_reads: bool,
    pub(crate) session: SessionConfig,
    /// `None` disables automatic preferred leader elections.
    pub(crate) leader_balance_interval: Option<Duration>,
    pub(crate) retention_check_interval: Duration,
    pub(crate) producer_id_expiration: Duration,
    pub(crate) scrub_interval: Duration,
    pub(crate) cleaner_enabled: bool,
    pub(crate) cleaner_backoff: Duration,

    pub(crate) auto_create_topics: bool,
    pub(crate) default_partitions: i32,
    pub(crate) cluster_defaults: ClusterDefaults,
    pub(crate) unclean_leader_election: bool,
    pub(crate) topic_defaults: TopicDefaults,
    pub(crate) disclosed: Disclosed,
    /// With none, every client may do anything.
    pub(crate) authorizer: Option<Authorizer>,

    pub(crate) internal_topics: BTreeMap<&'static str, InternalTopic>,
    /// How long a coordinator's answer waits for its records to be replicated.
    pub(crate) commit_timeout: Duration,
    pub(crate) groups: GroupConfig,
    pub(crate) transactions: TransactionConfig,

    pub(crate) request_max_bytes: usize,
    /// The most that a produced batch may decompress to.
    pub(crate) plain_batch_max_bytes: usize,
    pub(crate) fetch_max_bytes: usize,
    pub(crate) connection_idle_max: Duration,
    /// The timeout for the TLS and SASL handshakes together.
    pub(crate) handshake_max: Duration,
    pub(crate) connections: ConnectionLimits,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listener {
    /// In upper case.
    pub(crate) name: String,
    pub(crate) protocol: Protocol,
    /// An empty host is every interface, in both IPv4 and IPv6.
    pub(crate) bind: Address,
    pub(crate) advertised: Address,
}

impl Config {
    /// Reads `file`, then the `KAFKA_` and `STAVE_` variables of `environment`, then the `KEY=VALUE`
    /// overrides, and fills in their placeholders. It logs a warning for what it ignores.
    ///
    /// With no `file` and the variables of Kafka's images, it reads the file that those would.
    /// With no setting, it gives a single node on 127.0.0.1:9092 that keeps its data in `stave-data`.
    pub fn read(
        file: Option<&Path>,
        environment: &[(OsString, OsString)],
        overrides: &[String],
    ) -> Result<Self, Problem> {
        Self::read_and_warn(file, environment, overrides, |warning| tracing::warn!("{warning}"))
    }

    pub(crate) fn read_and_warn(
        file: Option<&Path>,
        environment: &[(OsString, OsString)],
        overrides: &[String],
        mut warn: impl FnMut(String),
    ) -> Result<Self, Problem> {
        let mounted = match file {
            Some(_) => None,
            None => implied::mounted_file(environment, implied::APACHES_FILE.as_ref(), &mut warn)?,
        };
        let mut given = source::read(file.or(mounted.as_deref()), environment, overrides)?;
        let filled = providers::fill(&mut given, environment)?;
        let mut warn = |warning| warn(filled.conceal(warning));
        implied::fill_in(&mut given, environment, &mut warn);
        credentials::fill_in(&mut given, environment, &mut warn)
            .and_then(|first_users| Ok(Self { first_users, ..Self::from_given(given, warn)? }))
            .map_err(|error| Problem::new(filled.conceal(error.to_string()), error.fix))
    }

    fn from_given(given: Given, mut warn: impl FnMut(String)) -> Result<Self, Problem> {
        broker::refuse_joined_secrets(&given)?;
        foreign::refuse_cut_pem(&given)?;
        foreign::warnings(&given).into_iter().for_each(&mut warn);
        foreign::refuse_unsafe(&given)?;
        let config = Self::resolve(
            &BrokerSettings::check(&given)?,
            TopicDefaults::from_broker(&given)?,
            &mut warn,
        )?;
        sasl::warnings(&given, &config).into_iter().for_each(&mut warn);
        if !config.is_controller {
            roles::warnings_for_a_broker(&given).for_each(warn);
        }
        Ok(config)
    }

    #[cfg(test)]
    pub(crate) fn load(file: Option<&Path>, overrides: &[String]) -> Result<Self, Problem> {
        Self::read(file, &[], overrides)
    }

    /// The number of voters that the settings place on this machine.
    pub(crate) fn voters_on_loopback(&self) -> usize {
        let voters = self.voters.values().chain(&self.bootstrap_servers);
        voters.filter(|voter| address::is_loopback(&voter.host)).count()
    }

    /// The number of voters, as far as the settings show.
    pub(crate) fn voter_count(&self) -> usize {
        self.voters.len().max(self.bootstrap_servers.len())
    }

    /// Whether the settings name this node as the only voter, so that with an empty disk it founds a
    /// cluster alone.
    pub(crate) fn is_only_voter(&self) -> bool {
        self.voters.keys().eq([&self.node_id])
    }

    /// `log.dirs`, and `metadata.log.dir` if it is not among them.
    pub(crate) fn directories(&self) -> Vec<PathBuf> {
        let apart = self.metadata_dir.iter().filter(|path| !self.log_dirs.contains(path));
        self.log_dirs.iter().chain(apart).cloned().collect()
    }

    pub(crate) fn engine_config(&self) -> stave_engine::EngineConfig {
        stave_engine::EngineConfig {
            broker: self.node_id,
            cache_bytes: self.memory.cache_bytes,
            replica_lag_max: self.replica_lag_max,
            follower_reads: self.follower_reads,
            retention_check_interval: self.retention_check_interval,
            producer_id_expiration: self.producer_id_expiration,
            scrub_interval: self.scrub_interval,
            cleaner_enabled: self.cleaner_enabled,
            cleaner_backoff: self.cleaner_backoff,
        }
    }

    fn resolve(
        settings: &BrokerSettings<'_>,
        topic_defaults: TopicDefaults,
        warn: &mut dyn FnMut(String),
    ) -> Result<Self, Problem> {
        let node_id = node_id(settings)?;
        let mut network = Network::resolve(settings, node_id)?;
        let protection = Protection::resolve(settings, &mut network, warn)?;
        let Network { voters, bootstrap_servers, listeners, internal, internal_advertised, .. } =
            network;
        let milliseconds = |name| Duration::from_millis(settings.value(name));
        let shards = settings.optional("num.shards").unwrap_or_else(usable_cpus);
        let config = Self {
            node_id,
            cluster_id: cluster_id::given(settings)?,
            first_users: BTreeMap::new(),
            rack: settings.optional("broker.rack"),
            is_broker: roles::is_broker(settings),
            is_controller: roles::is_controller(settings, voters.contains_key(&node_id)),
            voters,
            bootstrap_servers,
            quorum_timeouts: QuorumTimeouts {
                fetch: milliseconds("controller.quorum.fetch.timeout.ms"),
                election: milliseconds("controller.quorum.election.timeout.ms"),
                election_backoff_max: milliseconds("controller.quorum.election.backoff.max.ms"),
                request: milliseconds("controller.quorum.request.timeout.ms"),
                retry_backoff: milliseconds("controller.quorum.retry.backoff.ms"),
            },
            sasl: sasl::policies(settings, &listeners)?,
            connections: limits::connections(settings, &listeners, memory(settings, shards)?)?,
            listeners,
            internal,
            internal_advertised,
            metrics: network::metrics(settings)?,
            protection,
            log_dirs: log_dirs(settings)?,
            metadata_dir: (settings.optional::<String>("metadata.log.dir"))
                .map(|path| absolute(settings, "metadata.log.dir", &path))
                .transpose()?,
            allow_tmpfs: settings.flag("log.dirs.allow.tmpfs"),
            shards,
            journal_bytes: settings.value("journal.bytes"),
            memory: memory(settings, shards)?,
            busy_poll: Duration::from_micros(settings.value("busy.poll.us")),
            replica_lag_max: milliseconds("replica.lag.time.max.ms"),
            follower_reads: selector::is_rack_aware(settings)?,
            session: SessionConfig::new(settings)?,
            leader_balance_interval: settings.flag("auto.leader.rebalance.enable").then(|| {
                let seconds = settings.value("leader.imbalance.check.interval.seconds");
                Duration::from_secs(seconds).min(NEVER)
            }),
            retention_check_interval: milliseconds("log.retention.check.interval.ms"),
            producer_id_expiration: milliseconds("producer.id.expiration.ms"),
            scrub_interval: milliseconds("log.scrub.interval.ms").min(NEVER),
            cleaner_enabled: settings.flag("log.cleaner.enable"),
            cleaner_backoff: milliseconds("log.cleaner.backoff.ms").min(NEVER),
            auto_create_topics: settings.flag("auto.create.topics.enable"),

            default_partitions: settings.value("num.partitions"),
            cluster_defaults: ClusterDefaults {
                replication_factor: settings.optional("default.replication.factor"),
                min_insync_replicas: topic_defaults.min_insync_replicas(),
                keep_topics: !settings.flag("delete.topic.enable"),
            },
            unclean_leader_election: topic_defaults.unclean_election(),
            topic_defaults,
            disclosed: Disclosed::of(settings.given()),
            authorizer: access::authorizer(settings)?,
            internal_topics: coordinators::internal_topics(settings),
            commit_timeout: milliseconds("offsets.commit.timeout.ms"),
            groups: coordinators::groups(settings)?,
            transactions: TransactionConfig {
                timeout_max_ms: settings.value("transaction.max.timeout.ms"),
                id_expiration_ms: settings.value("transactional.id.expiration.ms"),
            },
            request_max_bytes: settings.value("socket.request.max.bytes"),
            plain_batch_max_bytes: settings.value("max.decompressed.batch.bytes"),
            fetch_max_bytes: settings.value("fetch.max.bytes"),
            handshake_max: milliseconds("socket.connection.setup.timeout.ms").min(NEVER),
            connection_idle_max: match settings.value::<i64>("connections.max.idle.ms") {
                ..=0 => NEVER,
                idle_ms => Duration::from_millis(idle_ms.cast_unsigned()).min(NEVER),
            },
        };
        config.check()?;
        Ok(config)
    }

    /// The checks that the ranges in the table of settings cannot express.
    fn check(&self) -> Result<(), Problem> {
        if !self.journal_bytes.is_multiple_of(BLOCK_BYTES) {
            return Err(Problem::new(
                format!("journal.bytes={} is not a multiple of {BLOCK_BYTES}", self.journal_bytes),
                format!("set journal.bytes={}", self.journal_bytes.next_multiple_of(BLOCK_BYTES)),
            ));
        }
        Ok(())
    }
}

fn node_id(settings: &BrokerSettings<'_>) -> Result<BrokerId, Problem> {
    match (settings.optional("node.id"), settings.optional("broker.id")) {
        (Some(node), Some(broker)) if node != broker => Err(Problem::new(
            format!("node.id={node} and broker.id={broker} disagree"),
            "remove broker.id, which is an older name for node.id",
        )),
        (Some(id), _) | (_, Some(id)) => Ok(BrokerId(id)),
        _ if settings.is_given("controller.quorum.voters") => Err(Problem::new(
            "controller.quorum.voters is set, but node.id is not",
            "give each node its own number, such as node.id=1",
        )),
        _ => Ok(BrokerId(1)),
    }
}

fn log_dirs(settings: &BrokerSettings<'_>) -> Result<Vec<PathBuf>, Problem> {
    // A node that is only a controller stores nothing but its metadata.
    let for_metadata = (!roles::is_broker(settings)).then_some("metadata.log.dir");
    let mut names = ["log.dirs", "log.dir"].into_iter().chain(for_metadata);
    let name = names.find(|name| settings.is_given(name)).unwrap_or("log.dirs");
    let paths = settings.list(name);
    match paths.len() {
        0 => Err(settings.refuse(name, "it names no directory", "name one")),
        1..=LOG_DIRS_MAX => paths.iter().map(|path| absolute(settings, name, path)).collect(),
        _ => Err(settings.refuse(name, "it is too long", format!("name up to {LOG_DIRS_MAX}"))),
    }
}

fn absolute(settings: &BrokerSettings<'_>, name: &str, path: &str) -> Result<PathBuf, Problem> {
    if path.contains(" #") {
        return Err(settings.refuse(name, "it ends in a comment", "give that a line of its own"));
    }
    // These characters would become part of a directory's name, under the working directory.
    if path.starts_with(['"', '\'', '~', '$']) {
        let why = "quotes, ~ and variables have no meaning here";
        return Err(settings.refuse(name, why, "write the absolute path, without quotes"));
    }
    std::path::absolute(path)
        .map_err(|error| settings.refuse(name, error, "give the directory's absolute path"))
}

fn memory(settings: &BrokerSettings<'_>, shards: u16) -> Result<Budget, Problem> {
    Budget::divide(settings.optional("memory.bytes"), shards.into()).map_err(|least| {
        settings.refuse(
            "memory.bytes",
            format!("it is too little for num.shards={shards}"),
            format!("set memory.bytes={least} or more, or lower num.shards"),
        )
    })
}

/// Respects the affinity mask and a cgroup's CPU quota.
fn usable_cpus() -> u16 {
    std::thread::available_parallelism()
        .map_or(1, |cpus| cpus.get().min(broker::SHARDS_MAX as usize) as u16)
}
