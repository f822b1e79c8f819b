//! `stave produce`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use stave_client::Error;
use stave_client::producer::Acks;
use stave_protocol::batch::Codec;

use crate::console::{self, Writing};
use crate::output::{self, counted};
use crate::remote::{Remote, TopicName, parse_separator, parse_setting};

#[derive(clap::Args)]
#[command(after_help = "\
Each line of standard input is a record: every byte of it but the newline. The command fails, with a
count, if any record was not acknowledged.

Examples:
  echo hello | stave produce orders
  stave produce --topic prices --key-separator : --header source=import < prices.txt
  stave consume orders --from-beginning -e --json | stave produce copy --from-json")]
pub(crate) struct Arguments {
    #[command(flatten)]
    topic: TopicName,
    /// Each line is a whole record, as `stave consume --json` prints it
    #[arg(long, conflicts_with_all = ["key_separator", "null_marker"])]
    from_json: bool,
    /// With --from-json, write each record to the partition that its line names, whatever its key
    #[arg(long, requires = "from_json", conflicts_with_all = ["partition", "key_separator", "null_marker"])]
    keep_partitions: bool,
    /// What comes before this in a line is its key, which chooses the partition as in Kafka
    #[arg(long, value_name = "TEXT", value_parser = parse_separator)]
    key_separator: Option<String>,
    /// A key or a value that is exactly this is null
    #[arg(long, value_name = "TEXT")]
    null_marker: Option<String>,
    /// A header for every record; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    header: Vec<(String, String)>,
    /// Write only to this partition
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// What a write waits for: 0, 1 or all. Only with all does a retry never repeat a record
    #[arg(
        long,
        alias = "request-required-acks",
        default_value = "all",
        allow_negative_numbers = true
    )]
    acks: Acks,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, alias = "compression-codec", value_name = "CODEC", default_value = "none")]
    compression: Codec,
    /// The largest batch, before compression
    #[arg(
        long,
        value_name = "BYTES",
        default_value_t = 16384,
        value_parser = RangedU64ValueParser::<usize>::new().range(1..=8 << 20)
    )]
    batch_size: usize,
    /// Give up when a partition has acknowledged nothing for this long
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = humantime::parse_duration)]
    retry_for: Duration,
    #[command(flatten)]
    remote: Remote,
}

pub(crate) fn run(arguments: Arguments) -> Result<(), Error> {
    let writing = Writing {
        topic: arguments.topic.get().to_owned(),
        partition: arguments.partition,
        from_json: arguments.from_json,
        keep_partitions: arguments.keep_partitions,
        key_separator: arguments.key_separator,
        null_marker: arguments.null_marker,
        headers: arguments.header,
        acks: arguments.acks,
        compression: arguments.compression,
        batch_bytes: arguments.batch_size,
        retry_for: arguments.retry_for,
    };
    if io::stdin().is_terminal() {
        output::note("Type one record on each line, and Ctrl-D to finish.");
    }
    let produced = console::produce(&arguments.remote.bootstrap()?, &writing, io::stdin())?;
    let records = counted(produced.records as usize, "record");
    if arguments.remote.json {
        arguments.remote.show(&produced, String::new);
    }
    produced.check()?;
    if io::stderr().is_terminal() {
        output::note(format_args!("Wrote {records}."));
    }
    Ok(())
}
