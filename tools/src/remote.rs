//! What the commands that talk to a running cluster share: flags, and a result in either form.

use std::path::{Path, PathBuf};

use serde::Serialize;
use stave_client::admin::Admin;
use stave_client::{Bootstrap, Error};

use crate::output;

/// The flags may come before or after a subcommand.
#[derive(clap::Args)]
pub(crate) struct Remote {
    /// Any brokers of the cluster [default: those of --command-config, or 127.0.0.1:9092]
    #[arg(long, global = true, display_order = 100, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<Bootstrap>,
    /// A Kafka client's properties, for TLS and SASL
    #[arg(long, global = true, display_order = 100, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// Print JSON, for programs
    #[arg(long, global = true, display_order = 100)]
    pub(crate) json: bool,
}

impl Remote {
    pub(crate) fn bootstrap(&self) -> Result<Bootstrap, Error> {
        bootstrap(self.bootstrap_server.as_ref(), self.command_config.as_deref())
    }

    pub(crate) fn connect(&self) -> Result<Admin, Error> {
        Admin::connect(&self.bootstrap()?)
    }

    /// Prints `result` as one line of JSON, or else the `text` for people.
    pub(crate) fn show(&self, result: &impl Serialize, text: impl FnOnce() -> String) {
        output::result(match self.json {
            true => serde_json::to_string(result).expect("plain data always encodes"),
            false => text(),
        });
    }
}

/// The cluster that `--bootstrap-server` and `--command-config` describe.
pub(crate) fn bootstrap(
    given: Option<&Bootstrap>,
    file: Option<&Path>,
) -> Result<Bootstrap, Error> {
    match file {
        Some(file) => Bootstrap::from_properties(file, given),
        None => Ok(given.cloned().unwrap_or_default()),
    }
}

/// One topic's name, with or without a flag in front.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct TopicName {
    /// The topic
    #[arg(value_name = "TOPIC")]
    bare_topic: Option<String>,
    /// The topic, as Kafka's tools take it
    #[arg(long, value_name = "TOPIC")]
    topic: Option<String>,
}

impl TopicName {
    pub(crate) fn get(&self) -> &str {
        self.topic.as_ref().or(self.bare_topic.as_ref()).expect("one of the two is required")
    }
}

pub(crate) fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// A tab is hard to type in a shell, so `\t` stands for one.
pub(crate) fn parse_separator(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("it cannot be empty"),
        r"\t" => Ok("\t".into()),
        _ => Ok(text.into()),
    }
}
