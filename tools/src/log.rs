//! `stave log`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use serde_json::json;
use stave_client::Error;
use stave_server::offline::{Batch, Damage, Log, Logs, Record};

use crate::data::{Data, Header};
use crate::output::{self, counted};
use crate::table::{printable, row, table};

#[derive(clap::Subcommand)]
pub(crate) enum Arguments {
    /// Print the records, also those that only a journal has
    #[command(after_help = "\
It shows what the disk has: aborted records, transaction markers, and records above the high
watermark too. With --json a line is a whole record, with base64 for what is not UTF-8.

Examples:
  stave log dump /var/lib/stave --topic orders --partition 2 --offset 1500
  stave log dump /disk1,/disk2 --json")]
    Dump {
        #[command(flatten)]
        choice: Choice,
        /// Begin at this offset
        #[arg(long, default_value_t = 0)]
        offset: i64,
    },
    /// Check every batch, and name the file and offsets of any damage
    #[command(after_help = "\
It exits with 1 if anything is damaged.

Examples:
  stave log verify /var/lib/stave
  stave log verify /disk1,/disk2 --topic orders --json")]
    Verify(Choice),
}

#[derive(clap::Args)]
pub(crate) struct Choice {
    /// All of a stopped node's log.dirs, and its metadata.log.dir
    #[arg(value_name = "DIR", required = true, value_delimiter = ',')]
    directories: Vec<PathBuf>,
    /// Only this topic, by name or id
    #[arg(long)]
    topic: Option<String>,
    /// Only this partition
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Error> {
    let (Arguments::Dump { choice, .. } | Arguments::Verify(choice)) = arguments;
    let all = Logs::open(&choice.directories)?;
    let logs = all.select(choice.topic.as_deref(), choice.partition);
    let logs = logs.inspect_err(|_| all.damage().iter().for_each(warn))?;
    let damage = match *arguments {
        Arguments::Dump { offset, .. } => dump(&all, &logs, offset, choice.json)?,
        Arguments::Verify(_) => verify(&all, &logs, choice.json)?,
    };
    match damage {
        0 => Ok(()),
        _ => Err(Error::with_fix(
            format_args!("found damage in {}", counted(damage, "place")),
            "a broker that is started repairs its logs from other replicas; if there are \
                 none, or its metadata is damaged, keep a copy of the directories first",
        )),
    }
}

fn warn(damage: &Damage) {
    output::note(describe(damage));
}

fn describe(Damage { file, detail, .. }: &Damage) -> String {
    printable(&format!("damaged: {file}: {detail}"))
}

fn verify(all: &Logs, logs: &[Log], as_json: bool) -> Result<usize, Error> {
    let (mut damage, mut rows, mut entries) = (all.damage().to_vec(), Vec::new(), Vec::new());
    for log in logs {
        let (batches, found) = all.verify(log)?;
        let Log { topic, partition, start_offset, high_watermark, end_offset, .. } = log;
        let state = if found.is_empty() { "intact" } else { "DAMAGED" };
        rows.push(row![topic, partition, start_offset, high_watermark, end_offset, batches, state]);
        let mut entry = json!(log);
        entry["batches"] = batches.into();
        entries.push(entry);
        damage.extend(found);
    }
    if as_json {
        output::result(json!({ "ok": damage.is_empty(), "logs": entries, "damage": damage }));
    } else {
        output::result(table(
            &["TOPIC", "PARTITION", "START", "HW", "LEO", "BATCHES", "STATE"],
            rows,
        ));
        damage.iter().map(describe).for_each(output::result);
    }
    Ok(damage.len())
}

fn dump(all: &Logs, logs: &[Log], offset: i64, as_json: bool) -> Result<usize, Error> {
    all.damage().iter().for_each(warn);
    let (mut damage, mut out) = (all.damage().len(), BufWriter::new(io::stdout().lock()));
    for log in logs {
        for piece in all.read(log, offset) {
            let batch = match piece? {
                Ok(batch) => batch,
                Err(found) => {
                    warn(&found);
                    damage += 1;
                    continue;
                }
            };
            let (marker, mut is_wanted) = (marker(&batch), true);
            let print = |record: Record<'_>| {
                if is_wanted && record.offset.0 >= offset.max(log.start_offset) {
                    let line = line(log, &batch, marker, record, as_json);
                    is_wanted = output::written(writeln!(out, "{line}"));
                }
            };
            batch.for_each_record(print).map_err(Error::new)?;
            if !is_wanted {
                return Ok(damage);
            }
        }
    }
    output::written(out.flush());
    Ok(damage)
}

fn marker(batch: &Batch) -> Option<&'static str> {
    batch.marker().map(|marker| if marker.committed { "commit" } else { "abort" })
}

fn line(
    log: &Log,
    batch: &Batch,
    marker: Option<&str>,
    record: Record<'_>,
    as_json: bool,
) -> String {
    let (Log { topic, partition, .. }, offset) = (log, record.offset.0);
    let producer_id = batch.sequence().map(|sequence| sequence.producer_id);
    if as_json {
        return json!({
            "topic": topic,
            "partition": partition,
            "offset": offset,
            "timestamp_ms": record.timestamp_ms,
            "key": record.key.map(Data::new),
            "value": record.value.map(Data::new),
            "headers": Header::all(record),
            "producer_id": producer_id,
            "transactional": batch.is_transactional(),
            "marker": marker,
        })
        .to_string();
    }
    let text = |bytes: Option<&[u8]>| match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => "null".to_owned(),
        Some((_, Ok(text))) => format!("{text:?}"),
        Some((bytes, Err(_))) => format!("\"{}\"", bytes.escape_ascii()),
    };
    let producer = producer_id.map(|id| format!(" producer={id}")).unwrap_or_default();
    let contents = match marker {
        Some(outcome) => format!("marker={outcome}"),
        None => format!("key={} value={}", text(record.key), text(record.value)),
    };
    let timestamp_ms = record.timestamp_ms;
    format!("{topic}-{partition} offset={offset} timestamp={timestamp_ms}{producer} {contents}")
}
