//! The `stave` command: argument parsing, printing, and the console producer and consumer.

mod acl;
mod bench;
mod cluster;
mod completions;
mod console;
mod consume;
mod data;
mod dev;
mod doctor;
mod group;
mod log;
mod output;
mod produce;
mod profile;
mod recover;
mod remote;
mod serve;
mod table;
mod top;
mod topic;
mod user;

use std::process::ExitCode;

use clap::Parser;

/// A small write makes some twenty allocations, which cost glibc a fifth of a busy shard's time.
/// mimalloc also reuses large buffers without page faults, and returns unused pages to the kernel.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Kafka-compatible broker that flushes every replica before it acknowledges.
#[derive(Parser)]
#[command(
    name = "stave",
    version,
    after_help = "Examples:
  stave dev
  stave topic create orders --partitions 3
  echo hello | stave produce orders
  stave consume orders --from-beginning
  stave bench"
)]
enum Command {
    /// Run one broker
    #[command(after_help = "Examples:
  stave serve
  stave serve server.properties --override log.dirs=/var/lib/stave")]
    Serve(serve::Arguments),
    /// Run a throwaway cluster on this machine until Ctrl-C
    #[command(after_help = "Examples:
  stave dev
  stave dev --brokers 1 --override num.partitions=6")]
    Dev(dev::Arguments),
    /// Write to a cluster, read everything back, and report the latency, its cause and any loss
    #[command(after_help = "Examples:
  stave bench
  stave bench --tls --rate max
  stave bench --acks 1,all --rate 1000,max --html report.html
  stave bench --commit-quorum isr,majority --partitions 1 --fault pause-follower
  stave bench --bootstrap-server broker-1:9092 --rate 50000 --duration 1m")]
    Bench(Box<bench::Arguments>),
    /// Measure what the disk or the network can do, through the broker's own IO path
    #[command(
        subcommand,
        after_help = "Examples:
  stave profile cluster --bootstrap-server broker-1:9092
  stave profile disk /var/lib/stave
  stave profile net"
    )]
    Profile(profile::Arguments),
    /// Watch a cluster live: throughput, latency, ISRs, each shard's load and consumer lag
    #[command(after_help = "Examples:
  stave top --bootstrap-server broker-1:9092
  stave top --once --json")]
    Top(top::Arguments),
    /// List, create, inspect, change and delete topics
    Topic(topic::Arguments),
    /// List, inspect, reset and delete consumer groups
    Group(group::Arguments),
    /// Inspect a cluster, and manage its brokers and leaders
    Cluster(cluster::Arguments),
    /// List, set and delete the users that log in with SASL
    User(user::Arguments),
    /// List, add and remove the ACLs that say what users may do
    Acl(Box<acl::Arguments>),
    /// Write lines from standard input to a topic
    Produce(produce::Arguments),
    /// Print a topic's records
    Consume(consume::Arguments),
    /// Read or check the logs of a stopped node, without changing them
    #[command(
        subcommand,
        after_help = "Examples:
  stave log verify /var/lib/stave
  stave log dump /var/lib/stave --topic orders"
    )]
    Log(log::Arguments),
    /// Check that this machine and these settings can run a node
    Doctor(doctor::Arguments),
    /// Rebuild the metadata quorum around a stopped node, when most voters' disks are gone
    Recover(recover::Arguments),
    /// Print a script that completes these commands in a shell
    Completions(completions::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(arguments) => serve::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Recover(arguments) => recover::run(&arguments),
        Command::Log(arguments) => log::run(&arguments),
        Command::Dev(arguments) => dev::run(arguments),
        Command::Bench(arguments) => bench::run(*arguments),
        Command::Profile(arguments) => profile::run(arguments),
        Command::Top(arguments) => top::run(&arguments),
        Command::Topic(arguments) => topic::run(arguments),
        Command::Group(arguments) => group::run(arguments),
        Command::Cluster(arguments) => cluster::run(arguments),
        Command::User(arguments) => user::run(arguments),
        Command::Acl(arguments) => acl::run(*arguments),
        Command::Produce(arguments) => produce::run(arguments),
        Command::Consume(arguments) => consume::run(arguments),
        Command::Completions(arguments) => completions::run(&arguments),
    };
    outcome.and_then(|()| output::check()).map_or_else(output::report, |()| ExitCode::SUCCESS)
}
