//! The operator's commands, with librdkafka as a second opinion.

mod acls;
mod faults;
mod groups;
mod profile;
mod records;
mod recovery;
mod secured;
mod shell;
mod top;
mod topics;
mod voters;

use std::process::Command;

use serde_json::Value;

use crate::harness::command::{Exit, run, run_with_input, stave, succeeded};
use crate::harness::{Cluster, until};

/// Someone who runs commands against one cluster.
struct Operator {
    bootstrap: String,
}

impl Operator {
    fn of(cluster: &Cluster) -> Self {
        Self { bootstrap: cluster.bootstrap() }
    }

    fn command(&self, line: &str) -> Command {
        stave(&format!("{line} --bootstrap-server {}", self.bootstrap))
    }

    fn run(&self, line: &str) -> Exit {
        run(&mut self.command(line))
    }

    /// What a command that must succeed prints.
    #[track_caller]
    fn text(&self, line: &str) -> String {
        succeeded(self.run(line))
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} --json"))).unwrap()
    }

    /// Repeats a command until it succeeds with a result that `holds`, and returns that.
    #[track_caller]
    fn await_json(&self, line: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut result = Value::Null;
        until(&format!("`{line}` shows what is expected"), || {
            let exit = self.run(&format!("{line} --json"));
            result = serde_json::from_str(&exit.stdout).unwrap_or_default();
            exit.code == Some(0) && holds(&result)
        });
        result
    }

    fn produce(&self, arguments: &str, input: impl AsRef<[u8]>) -> Exit {
        run_with_input(&mut self.command(&format!("produce {arguments}")), input)
    }
}

/// One field of each object in a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().into_iter().flatten().map(|object| object[field].clone()).collect()
}

/// Whether some line of a table consists of exactly these words.
fn has_row(table: &str, words: &str) -> bool {
    table.lines().any(|line| line.split_whitespace().eq(words.split_whitespace()))
}

fn lines(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}
