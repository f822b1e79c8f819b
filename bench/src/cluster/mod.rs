//! A cluster of real `stave serve` processes on loopback.
//!
//! Dropping it ends every broker and then removes their data. If its owner is killed outright, the
//! kernel ends the brokers.

mod cpus;
mod directory;
mod network;
mod overrides;
mod ports;
mod process;
mod tls;

use std::cell::RefCell;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use cpus::Shares;
pub use directory::DataDirectory;
pub use network::LinkState;
use network::Network;
pub use ports::Port;
use process::Process;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use stave_client::runtime::{Interrupts, block_on};
use stave_client::timeouts::BACKOFF;
use stave_client::{Bootstrap, Client, Context, Error};
use stave_protocol::BrokerId;

use crate::workload::within;

/// By default every broker votes in the metadata quorum, which should stay small.
const BROKERS_MAX: usize = 9;
const START_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// How far above the first port for clients the first one for metrics is.
const METRICS_PORT_OFFSET: u16 = 100;
const LOG_TAIL_LINES: usize = 12;

/// The cluster to measure.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Target {
    /// Brokers that are started for the run and removed after it.
    Local(ClusterOptions),
    /// A running cluster.
    Remote(Bootstrap),
}

/// What a local cluster is made of.
#[derive(Clone, Debug, Default)]
pub struct ClusterOptions {
    /// The absolute path of the `stave` binary.
    pub executable: PathBuf,
    /// How many brokers there are. They are numbered from 1.
    pub brokers: usize,
    /// How many of the last brokers have no vote in the metadata quorum.
    pub non_voters: usize,
    /// Whether the voters reach each other through relays, for [`LocalCluster::set_link`].
    pub relayed: bool,
    /// Where to make the cluster's own directory: see [`DataDirectory::create`].
    pub data_parent: Option<PathBuf>,
    /// Clients connect to the free ports from this one upwards, or else to random ones.
    pub first_port: Option<u16>,
    /// Whether each broker serves HTTP, at [`LocalCluster::metrics_address`].
    pub metrics: bool,
    /// Whether clients use TLS, and the brokers mutual TLS, on certificates made for this cluster.
    pub tls: bool,
    /// `KEY=VALUE` settings for every broker.
    pub overrides: Vec<String>,
}

impl ClusterOptions {
    /// Fails unless a benchmark can start these brokers.
    pub(crate) fn check_for_bench(&self) -> Result<(), Error> {
        self.check_size()?;
        overrides::check(&self.overrides)
    }

    /// Gives every broker a setting, unless it is among the overrides already.
    pub(crate) fn override_by_default(&mut self, name: &str, value: &str) {
        if overrides::value(&self.overrides, name).is_none() {
            self.overrides.push(format!("{name}={value}"));
        }
    }

    fn check_size(&self) -> Result<(), Error> {
        within("--brokers", self.brokers, 1, BROKERS_MAX)?;
        within("the number of non-voters", self.non_voters, 0, self.brokers - 1)
    }
}

/// Where a local cluster runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    /// How many brokers there are. They share one machine and one disk.
    pub brokers: usize,
    /// Each broker's `num.shards`.
    pub shards_per_broker: usize,
    /// Whether each broker has CPUs that no other uses.
    pub own_cpus: bool,
    /// Holds every broker's settings, log and data.
    pub directory: String,
    /// The file system under it.
    pub file_system: String,
    /// In a report, the `KEY=VALUE` settings that every broker was given. The value of a
    /// credential, or of a setting that the brokers ignore, is hidden.
    #[serde(default)]
    pub overrides: Vec<String>,
}

/// Brokers on this machine. Methods take a `node.id`, and panic if there is no such broker.
pub struct LocalCluster {
    /// Before `directory`, so that nothing still writes there when it is removed.
    brokers: Vec<Broker>,
    network: Option<Network>,
    directory: DataDirectory,
    options: ClusterOptions,
    site: Site,
    /// How this crate's client reaches the brokers, whatever their addresses.
    access: Bootstrap,
}

struct Broker {
    node: usize,
    process: Option<Process>,
    paused: bool,
    cpus: Option<Vec<usize>>,
    client_port: Port,
    internal_port: Port,
    metrics_port: Option<Port>,
}

impl LocalCluster {
    /// Starts the brokers and waits until they have formed a cluster.
    pub fn start(options: &ClusterOptions) -> Result<Self, Error> {
        let mut cluster = Self::launch(options)?;
        cluster.wait_until_ready()?;
        Ok(cluster)
    }

    pub(crate) fn launch(options: &ClusterOptions) -> Result<Self, Error> {
        options.check_size()?;
        let shares = Shares::of_this_process(options.brokers)?;
        let directory = DataDirectory::create(options.data_parent.as_deref())?;
        let first_metrics_port =
            options.first_port.map(|port| port.saturating_add(METRICS_PORT_OFFSET));
        let broker = |index: usize| {
            Ok(Broker {
                node: index + 1,
                process: None,
                paused: false,
                cpus: shares.affinities.as_ref().map(|all| all[index].clone()),
                client_port: Port::reserve(options.first_port)?,
                internal_port: Port::reserve(None)?,
                metrics_port: options
                    .metrics
                    .then(|| Port::reserve(first_metrics_port))
                    .transpose()?,
            })
        };
        let brokers = (0..options.brokers).map(broker).collect::<Result<Vec<_>, Error>>()?;
        let voters = &brokers[..options.brokers - options.non_voters];
        let voters: Vec<_> = voters.iter().map(|voter| voter.internal_port.address()).collect();
        let network = options.relayed.then(|| Network::start(&voters)).transpose()?;
        let shards = overrides::value(&options.overrides, "num.shards");
        let site = Site {
            brokers: options.brokers,
            shards_per_broker: shards.and_then(|text| text.parse().ok()).unwrap_or(shares.shards),
            own_cpus: shares.affinities.is_some(),
            directory: directory.path().display().to_string(),
            file_system: directory.file_system().to_owned(),
            overrides: Vec::new(),
        };
        let access =
            if options.tls { tls::prepare(directory.path())? } else { Bootstrap::default() };
        let mut cluster =
            Self { brokers, network, directory, options: options.clone(), site, access };
        for node in 1..=options.brokers {
            fs::write(cluster.file(node, "properties"), cluster.properties(node))
                .context(format_args!("cannot write to {}", cluster.site.directory))?;
            cluster.restart(node, &[])?;
        }
        Ok(cluster)
    }

    /// Where it runs.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Where clients reach a broker.
    pub fn address(&self, node: usize) -> String {
        self.brokers[node - 1].client_port.address().to_string()
    }

    /// Where a broker serves HTTP. Panics unless the cluster has metrics.
    pub fn metrics_address(&self, node: usize) -> String {
        let port = self.brokers[node - 1].metrics_port.as_ref();
        port.expect("the cluster has metrics").address().to_string()
    }

    /// The addresses of the brokers that are neither stopped nor paused.
    pub fn addresses(&self) -> Vec<String> {
        self.answering().map(|node| self.address(node)).collect()
    }

    /// How a client reaches the brokers at [`Self::addresses`].
    pub(crate) fn client_bootstrap(&self) -> Bootstrap {
        self.access.at(self.addresses())
    }

    /// A broker's process id, unless it is stopped.
    pub fn pid(&self, node: usize) -> Option<u32> {
        self.brokers[node - 1].process.as_ref().map(Process::id)
    }

    /// A broker's `log.dirs`.
    pub fn data_directory(&self, node: usize) -> PathBuf {
        self.file(node, "")
    }

    /// Opens, slows or cuts the link from one voter to another. Panics unless the cluster is
    /// relayed.
    pub fn set_link(&self, from: usize, to: usize, link: LinkState) {
        self.relays().set((from, to), link);
    }

    /// Delays the batches that leaders send to a voter. Panics unless the cluster is relayed.
    pub(crate) fn delay_follower(&self, node: usize, delay: Duration) {
        self.relays().delay_follower(node, delay);
    }

    /// Ends every cut and delay.
    pub(crate) fn restore_links(&self) {
        self.network.iter().for_each(Network::restore);
    }

    /// Starts a broker on its data, killing it first if it runs. Does not wait for it.
    pub fn restart(&mut self, node: usize, overrides: &[&str]) -> Result<(), Error> {
        self.kill(&[node])?;
        let spawn = || {
            let log = File::options().create(true).append(true).open(self.file(node, "log"))?;
            let mut command = Command::new(&self.options.executable);
            command
                .arg("serve")
                .arg(self.file(node, "properties"))
                .current_dir(self.directory.path());
            for setting in
                self.options.overrides.iter().map(String::as_str).chain(overrides.iter().copied())
            {
                command.args(["--override", setting]);
            }
            // These variables may hold the settings of the user's own broker.
            for (name, _) in std::env::vars_os() {
                if [&b"KAFKA_"[..], b"STAVE_", b"CLUSTER_ID"]
                    .iter()
                    .any(|start| name.as_encoded_bytes().starts_with(start))
                {
                    command.env_remove(name);
                }
            }
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
            Process::spawn(command, self.brokers[node - 1].cpus.as_deref())
        };
        let process =
            spawn().context(format_args!("cannot run {}", self.options.executable.display()))?;
        self.set_process(node, Some(process));
        Ok(())
    }

    /// Sends SIGKILL to all of `nodes` at once, and waits until they are gone.
    pub fn kill(&mut self, nodes: &[usize]) -> Result<(), Error> {
        nodes.iter().try_for_each(|&node| self.signal(node, Signal::KILL))?;
        nodes.iter().for_each(|&node| self.set_process(node, None));
        Ok(())
    }

    /// Sends SIGTERM, and fails unless the broker then exits cleanly.
    pub fn terminate(&mut self, node: usize) -> Result<(), Error> {
        self.signal(node, Signal::TERM)?;
        self.resume(node)?;
        let started = Instant::now();
        while started.elapsed() < STOP_TIMEOUT && self.brokers[node - 1].process.is_some() {
            match self.exit_status(node)? {
                Some(status) if status.success() => self.set_process(node, None),
                Some(status) => {
                    return Err(self.failure(node, &format!("failed to stop ({status})")));
                }
                None => std::thread::sleep(BACKOFF),
            }
        }
        match self.brokers[node - 1].process {
            Some(_) => Err(self.failure(node, "ignores SIGTERM")),
            None => Ok(()),
        }
    }

    /// Freezes a broker with SIGSTOP. Its connections stay open.
    pub fn pause(&mut self, node: usize) -> Result<(), Error> {
        self.signal(node, Signal::STOP)
    }

    /// Lets a paused broker go on.
    pub fn resume(&mut self, node: usize) -> Result<(), Error> {
        self.signal(node, Signal::CONT)
    }

    /// Waits until every broker that should answer lists all the others.
    pub fn wait_until_ready(&mut self) -> Result<(), Error> {
        block_on(self.ready())
    }

    /// Fails, with the broker's own words, if one has exited without being told to.
    pub fn check_alive(&mut self) -> Result<(), Error> {
        for node in 1..=self.brokers.len() {
            if let Some(status) = self.exit_status(node)? {
                return Err(self.failure(node, &format!("stopped ({status})")));
            }
        }
        Ok(())
    }

    /// All that a broker has printed, across its restarts.
    pub fn log(&self, node: usize) -> String {
        String::from_utf8_lossy(&fs::read(self.file(node, "log")).unwrap_or_default()).into_owned()
    }

    /// With the overrides. Only brokers that have started can say which of those they ignore.
    pub(crate) fn site_for_report(&self) -> Site {
        let overrides = overrides::without_secrets(&self.options.overrides, &self.log(1));
        Site { overrides, ..self.site.clone() }
    }

    /// What the brokers have logged against the overrides, which they all share.
    pub(crate) fn override_warnings(&self) -> Vec<String> {
        overrides::warnings(&self.options.overrides, &self.log(1))
    }

    fn log_tail(&self, node: usize) -> String {
        let log = self.log(node);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
    }

    pub(crate) async fn ready(&mut self) -> Result<(), Error> {
        let started = Instant::now();
        let nodes: Vec<_> = self.answering().collect();
        for &node in &nodes {
            let mut client = Client::new(self.access.at([self.address(node)]));
            loop {
                let listed = client.brokers().await.unwrap_or_default();
                self.check_alive()?;
                if nodes.iter().all(|&other| listed.contains_key(&BrokerId(other as i32))) {
                    break;
                }
                if started.elapsed() > START_TIMEOUT {
                    return Err(
                        self.failure(node, &format!("has no cluster after {START_TIMEOUT:?}"))
                    );
                }
                tokio::time::sleep(BACKOFF).await;
            }
        }
        Ok(())
    }

    /// Returns when a broker exits without being told to.
    pub(crate) async fn death(cluster: &RefCell<Self>) -> Error {
        loop {
            if let Err(death) = cluster.borrow_mut().check_alive() {
                return death;
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    fn relays(&self) -> &Network {
        self.network.as_ref().expect("the cluster has relays")
    }

    fn set_process(&mut self, node: usize, process: Option<Process>) {
        let is_dead = process.is_none();
        self.brokers[node - 1].process = process;
        self.network.iter().for_each(|network| network.set_dead(node, is_dead));
    }

    fn answering(&self) -> impl Iterator<Item = usize> {
        let answering =
            self.brokers.iter().filter(|broker| broker.process.is_some() && !broker.paused);
        answering.map(|broker| broker.node)
    }

    fn signal(&mut self, node: usize, signal: Signal) -> Result<(), Error> {
        let broker = &mut self.brokers[node - 1];
        broker.paused = signal == Signal::STOP;
        let Some(process) = &mut broker.process else { return Ok(()) };
        process.signal(signal).context(format_args!("cannot signal broker {node}"))
    }

    fn exit_status(&mut self, node: usize) -> Result<Option<ExitStatus>, Error> {
        let Some(process) = &mut self.brokers[node - 1].process else { return Ok(None) };
        process.exit_status().context(format_args!("cannot wait for broker {node}"))
    }

    /// Quotes the log, because the file is about to be removed.
    pub(crate) fn failure(&self, node: usize, what: &str) -> Error {
        let tail: String = self.log_tail(node).lines().flat_map(|line| ["\n  | ", line]).collect();
        Error::new(format!("broker {node} {what}. Its log ends:{tail}"))
    }

    fn file(&self, node: usize, extension: &str) -> PathBuf {
        self.directory.path().join(format!("broker-{node}")).with_extension(extension)
    }

    fn properties(&self, node: usize) -> String {
        let voter = |voter: &Broker| {
            let relay = self.network.as_ref().and_then(|network| network.address(node, voter.node));
            format!("{}@{}", voter.node, relay.unwrap_or(voter.internal_port.address()))
        };
        let voters = &self.brokers[..self.brokers.len() - self.options.non_voters];
        let roles = if node <= voters.len() { "broker,controller" } else { "broker" };
        let voters = voters.iter().map(voter).collect::<Vec<_>>().join(",");
        let (client, internal) =
            (self.address(node), self.brokers[node - 1].internal_port.address());
        let shards = self.site.shards_per_broker;
        let metrics = if self.options.metrics { self.metrics_address(node) } else { String::new() };
        let (listener, security) =
            if self.options.tls { ("SSL", tls::SETTINGS) } else { ("PLAINTEXT", "") };
        // log.dirs is relative, so no character of the user's path can be read as syntax.
        format!(
            "process.roles={roles}\n\
             node.id={node}\n\
             controller.quorum.voters={voters}\n\
             controller.listener.names=CONTROLLER\n\
             listeners={listener}://{client},CONTROLLER://{internal}\n\
             advertised.listeners={listener}://{client}\n\
             metrics.listener={metrics}\n\
             log.dirs=broker-{node}\n\
             num.shards={shards}\n\
             {security}"
        )
    }
}

/// Runs a cluster until SIGINT, SIGTERM or SIGHUP, and calls `on_ready` once it has formed.
pub fn run_until_interrupted(
    options: &ClusterOptions,
    on_ready: impl FnOnce(&LocalCluster),
) -> Result<(), Error> {
    let serve = async {
        let mut cluster = LocalCluster::launch(options)?;
        cluster.ready().await?;
        on_ready(&cluster);
        Err(LocalCluster::death(&RefCell::new(cluster)).await)
    };
    match block_on(async { Interrupts::listen()?.guard(serve).await }) {
        Err(Error::Interrupted { .. }) => Ok(()),
        outcome => outcome,
    }
}
