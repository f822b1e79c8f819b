//! The `stave` command: argument parsing and printing, nothing else.

mod bench;
mod cluster;
mod data;
mod dev;
mod doctor;
mod log;
mod output;
mod profile;
mod remote;
mod serve;
mod table;
mod topic;

use std::process::ExitCode;

use clap::Parser;

/// A Kafka-compatible broker that flushes every replica before it acknowledges.
#[derive(Parser)]
#[command(name = "stave", version)]
enum Command {
    /// Run one broker
    Serve(serve::Arguments),
    /// Run a throwaway cluster on this machine until Ctrl-C
    Dev(dev::Arguments),
    /// Write to a cluster, read everything back, and report latency and loss
    Bench(Box<bench::Arguments>),
    /// Measure what the disk or the network can do, through the broker's own IO path
    #[command(subcommand)]
    Profile(profile::Arguments),
    /// List, create, inspect, change and delete topics
    Topic(topic::Arguments),
    /// Inspect a cluster, and manage its brokers and leaders
    Cluster(cluster::Arguments),
    /// Read or check the logs of a stopped node, without changing them
    #[command(subcommand)]
    Log(log::Arguments),
    /// Check that this machine and these settings can run a node
    Doctor(doctor::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(arguments) => serve::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Log(arguments) => log::run(&arguments),
        Command::Dev(arguments) => dev::run(arguments),
        Command::Bench(arguments) => bench::run(*arguments),
        Command::Profile(arguments) => profile::run(arguments),
        Command::Topic(arguments) => topic::run(arguments),
        Command::Cluster(arguments) => cluster::run(arguments),
    };
    outcome
        .and_then(|()| output::check())
        .map_or_else(output::Failure::report, |()| ExitCode::SUCCESS)
}
