//! `stave consume`.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;
use stave_client::Error;
use stave_client::admin::OffsetSpec;
use stave_protocol::Offset;
use stave_protocol::batch::Record;

use crate::console::{Reading, Sink, Start};
use crate::data::{Data, Header};
use crate::remote::{Remote, TopicName, parse_separator};
use crate::table::printable;
use crate::{console, output};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
#[command(after_help = "\
Each record's value is printed on a line: byte for byte, except that a terminal gets control
characters escaped. With --json a line is a whole record, with base64 for what is not UTF-8.

Examples:
  stave consume orders --from-beginning --exit-at-end
  stave consume --topic orders --partition 2 --offset 1500 --max-messages 10 --json
  stave consume orders --group audit --isolation-level read_committed")]
pub(crate) struct Arguments {
    #[command(flatten)]
    topic: TopicName,
    /// Begin at the oldest record, and not at the end. A group's commits come first
    #[arg(long)]
    from_beginning: bool,
    /// Read only these partitions
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    partition: Vec<i32>,
    /// Begin there at this offset, or at earliest or latest
    #[arg(long, value_parser = parse_offset, requires = "partition", conflicts_with = "from_beginning")]
    offset: Option<Start>,
    /// Share the partitions with this KIP-848 group, and commit what has been printed
    #[arg(long, conflicts_with_all = ["partition", "offset"], value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Exit after this many records
    #[arg(long, value_name = "N")]
    max_messages: Option<u64>,
    /// Exit on reaching the end that the topic had at the start
    #[arg(long, short = 'e')]
    exit_at_end: bool,
    /// Exit when no record has come for this many milliseconds
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64>,
    /// Whether to see the records of open and aborted transactions
    #[arg(long, value_name = "LEVEL", default_value = "read_uncommitted")]
    isolation_level: Isolation,
    /// Print each record's key and this before its value
    #[arg(long, value_name = "TEXT", value_parser = parse_separator, conflicts_with = "json")]
    key_separator: Option<String>,
    /// What to print for a null key or value
    #[arg(long, value_name = "TEXT", default_value = "null", conflicts_with = "json")]
    null_marker: String,
    /// Give up when a partition could not be read for this long
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = humantime::parse_duration)]
    retry_for: Duration,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Isolation {
    ReadUncommitted,
    ReadCommitted,
}

fn parse_offset(text: &str) -> Result<Start, &'static str> {
    match (text, text.parse()) {
        ("earliest", _) => Ok(Start::At(OffsetSpec::Start)),
        ("latest", _) => Ok(Start::At(OffsetSpec::End)),
        (_, Ok(offset @ 0..)) => Ok(Start::Offset(Offset(offset))),
        _ => Err("expected an offset, earliest or latest"),
    }
}

pub(crate) fn run(arguments: Arguments) -> Result<(), Error> {
    let spec = if arguments.from_beginning { OffsetSpec::Start } else { OffsetSpec::End };
    let reading = Reading {
        topic: arguments.topic.get().to_owned(),
        partitions: arguments.partition,
        start: arguments.offset.unwrap_or(Start::At(spec)),
        group: arguments.group,
        committed_only: arguments.isolation_level == Isolation::ReadCommitted,
        records_max: arguments.max_messages,
        exit_at_end: arguments.exit_at_end,
        idle_max: arguments.timeout_ms.map(Duration::from_millis),
        retry_for: arguments.retry_for,
    };
    let lines = Lines {
        out: BufWriter::with_capacity(BUFFER_BYTES, io::stdout()),
        json_topic: arguments.remote.json.then(|| reading.topic.clone()),
        key_separator: arguments.key_separator,
        null_marker: arguments.null_marker,
        is_terminal: io::stdout().is_terminal(),
    };
    let warn = |text| output::note(format_args!("warning: {text}"));
    console::consume(&arguments.remote.bootstrap()?, &reading, lines, &warn)
}

struct Lines {
    out: BufWriter<Stdout>,
    /// The topic's name, if the lines are JSON.
    json_topic: Option<String>,
    key_separator: Option<String>,
    null_marker: String,
    is_terminal: bool,
}

impl Sink for Lines {
    fn record(&mut self, partition: usize, record: Record<'_>) -> bool {
        let line = match &self.json_topic {
            Some(topic) => {
                serde_json::to_writer(&mut self.out, &Json::new(topic, partition, record))
                    .map_err(io::Error::from)
            }
            None => self.plain(record),
        };
        output::written(line.and_then(|()| self.out.write_all(b"\n")))
    }

    fn flush(&mut self) -> bool {
        output::written(self.out.flush())
    }
}

impl Lines {
    fn plain(&mut self, record: Record<'_>) -> io::Result<()> {
        let field = |out: &mut BufWriter<_>, bytes: Option<&[u8]>| match bytes {
            None => out.write_all(self.null_marker.as_bytes()),
            Some(bytes) if self.is_terminal => bytes.utf8_chunks().try_for_each(|chunk| {
                write!(out, "{}{}", printable(chunk.valid()), chunk.invalid().escape_ascii())
            }),
            Some(bytes) => out.write_all(bytes),
        };
        if let Some(separator) = &self.key_separator {
            field(&mut self.out, record.key)?;
            self.out.write_all(separator.as_bytes())?;
        }
        field(&mut self.out, record.value)
    }
}

#[derive(Serialize)]
struct Json<'a> {
    topic: &'a str,
    partition: usize,
    offset: Offset,
    timestamp_ms: i64,
    key: Option<Data<'a>>,
    value: Option<Data<'a>>,
    headers: Vec<Header<'a>>,
}

impl<'a> Json<'a> {
    fn new(topic: &'a str, partition: usize, record: Record<'a>) -> Self {
        Self {
            topic,
            partition,
            offset: record.offset,
            timestamp_ms: record.timestamp_ms,
            key: record.key.map(Data::new),
            value: record.value.map(Data::new),
            headers: Header::all(record),
        }
    }
}
