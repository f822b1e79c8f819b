//! What the client saw in one run.

use stave_client::producer::Acks;

use super::{count, milliseconds, ratio, replicas};
use crate::latency::Percentiles;
use crate::report::block::{Block, row};
use crate::report::{Floor, Run};
use crate::verifier::Findings;

pub(in crate::report) fn latency(run: &Run, floor: Option<&Floor>) -> Block {
    let figures = |name: &str, Percentiles { p50, p90, p99, p999, max }| {
        let figures = [p50, p90, p99, p999, max].map(|us| milliseconds(us as f64));
        [row![name], figures.into()].concat()
    };
    let wait = match run.acks {
        Acks::None => "to socket",
        _ if run.tuning.transaction_records.is_some() => "commit",
        _ => "ack",
    };
    let mut rows = vec![row!["latency, ms", "p50", "p90", "p99", "p99.9", "max"]];
    rows.push(figures(wait, run.ack_latency_us));
    rows.extend(run.end_to_end_latency_us.map(|latency| figures("end to end", latency)));
    if let Some(floor_us) = run.floor_us(floor) {
        rows.push(row!["floor", milliseconds(floor_us)]);
        rows.push(row!["ack over floor", ratio(run.ack_latency_us.p50 as f64, floor_us)]);
    }
    Block::Table(rows)
}

pub(in crate::report) fn outcome(run: &Run) -> Block {
    let acked = if run.acks == Acks::None { "written" } else { "acked" };
    let [sent, succeeded, failed] = [run.sent, run.acked, run.failed].map(|n| count(n as f64));
    let Findings { read_back, lost, duplicated, reordered, corrupt } = run.findings;
    let [read_back, lost, duplicated, reordered, corrupt] =
        [read_back, lost, duplicated, reordered, corrupt].map(|n| count(n as f64));
    let read_back = match run.interrupted {
        true => "nothing".to_owned(),
        false => format!(
            "{read_back} with the warm-up: {lost} lost, {duplicated} duplicated, \
             {reordered} reordered, {corrupt} corrupt"
        ),
    };
    let mut facts = vec![
        ("throughput", format!("{} records/s, {:.2} MB/s", count(run.records_per_s), run.mb_per_s)),
        ("measured", format!("{sent} sent, {succeeded} {acked}, {failed} failed")),
        ("read back", read_back),
    ];
    let replicas = run.replication_factor;
    facts.extend(run.smallest_isr.map(|isr| ("smallest ISR", format!("{isr} of {replicas}"))));
    facts.extend(run.slowest_replica.map(|lag| ("slowest replica", replicas::slowest(lag))));
    facts.extend(run.backlog_mb_per_s.map(|pace| ("backlog", format!("read at {pace:.2} MB/s"))));
    facts.extend(run.last_error.clone().map(|error| ("last error", error)));
    Block::Facts(facts)
}
