//! What a frame says, whether it is drawn or printed.

use indicatif::HumanCount;
use stave_protocol::stages::{CriticalPath, Stage};

use super::frame::Frame;
use crate::table::{self, list, optional, printable, row};

/// One table. The first `names` columns are text, and the others are figures.
pub(super) struct Panel {
    pub(super) title: String,
    pub(super) headers: &'static [&'static str],
    pub(super) names: usize,
    pub(super) rows: Vec<Vec<String>>,
}

/// For a script or a pipe.
pub(super) fn text(frame: &Frame) -> String {
    let mut parts = vec![format!("{}\n{}", throughput(frame), latency(frame))];
    for panel in [path(frame), brokers(frame), shards(frame), isrs(frame), lags(frame)] {
        let rows = (!panel.rows.is_empty()).then(|| table::table(panel.headers, panel.rows));
        parts.push(Vec::from_iter([panel.title].into_iter().chain(rows)).join("\n"));
    }
    parts.extend(frame.warnings.iter().map(|warning| format!("warning: {}", printable(warning))));
    parts.join("\n\n")
}

pub(super) fn throughput(frame: &Frame) -> String {
    let Some(all) = &frame.throughput else { return "Throughput is unknown".to_owned() };
    let [records_in, records_out] = [all.records_in_per_s, all.records_out_per_s].map(count);
    format!(
        "In {records_in}/s, {:.1} MB/s · out {records_out}/s, {:.1} MB/s",
        all.mb_in_per_s, all.mb_out_per_s
    )
}

pub(super) fn latency(frame: &Frame) -> String {
    let Some(writes) = &frame.writes else { return "No write was timed".to_owned() };
    format!("Write p50 {:.2} ms · p99 {:.2} ms", writes.p50_us / 1e3, writes.p99_us / 1e3)
}

pub(super) fn path(frame: &Frame) -> Panel {
    let time_us = |path: &CriticalPath, stage| {
        path.steps.iter().find(|step| step.stage == stage).map_or(0.0, |step| step.us)
    };
    let rows = frame.writes.iter().flat_map(|writes| {
        Stage::ALL.into_iter().filter_map(move |stage| {
            let [typical, slowest] =
                [&writes.typical, &writes.slowest].map(|path| time_us(path, stage));
            (typical.max(slowest) >= 0.5)
                .then(|| row![stage.names().1, count(typical), count(slowest)])
        })
    });
    let last = frame.writes.as_ref().and_then(|writes| writes.typical.last_replicas.first());
    let last =
        last.map(|last| format!(" · broker {} last in {}", last.broker, percent(last.share)));
    let title = format!("Critical path, µs{}", last.unwrap_or_default());
    Panel { title, headers: &["STAGE", "TYPICAL", "SLOWEST 1%"], names: 1, rows: rows.collect() }
}

pub(super) fn brokers(frame: &Frame) -> Panel {
    let rows = frame.brokers.iter().map(|broker| {
        let load = broker.load.as_ref();
        row![
            broker.id,
            optional(broker.address.as_ref()) + if broker.answers { "" } else { " (silent)" },
            broker.leaders,
            optional(load.map(|load| count(load.records_in_per_s))),
            optional(load.map(|load| count(load.records_out_per_s))),
            optional(load.and_then(|load| load.flush_us).map(count)),
            optional(load.and_then(|load| load.disk_utilisation).map(percent)),
            optional(load.and_then(|load| load.steal).map(percent)),
        ]
    });
    let headers = &["ID", "ADDRESS", "LEADS", "IN/S", "OUT/S", "FLUSH µs", "DEVICE", "STEAL"];
    Panel { title: "Brokers".to_owned(), headers, names: 2, rows: rows.collect() }
}

/// From the shard with the least time to spare.
pub(super) fn shards(frame: &Frame) -> Panel {
    let mut shards = Vec::from_iter(frame.brokers.iter().flat_map(|broker| {
        broker
            .load
            .iter()
            .flat_map(|load| &load.shards)
            .enumerate()
            .map(|(id, load)| (broker.id, id, load))
    }));
    // Tenths, so that shards with like loads do not change places in every frame.
    shards
        .sort_by_key(|(_, _, load)| std::cmp::Reverse((10.0 * (load.busy + load.cpu_wait)) as u8));
    let rows = shards
        .into_iter()
        .map(|(broker, id, load)| row![broker, id, percent(load.busy), percent(load.cpu_wait)]);
    Panel {
        title: "Shards".to_owned(),
        headers: &["BROKER", "SHARD", "BUSY", "CPU WAIT"],
        names: 0,
        rows: rows.collect(),
    }
}

pub(super) fn isrs(frame: &Frame) -> Panel {
    let title = frame.partitions.as_ref().map_or("ISRs are unknown".to_owned(), |all| {
        format!(
            "ISRs: {} short, {} offline, of {}",
            all.under_replicated,
            all.offline,
            count(all.count as f64)
        )
    });
    let rows = frame.partitions.iter().flat_map(|all| &all.short_isrs).map(|one| {
        row![
            format!("{}-{}", one.topic, one.partition),
            optional(one.leader),
            list(&one.isr),
            list(&one.replicas)
        ]
    });
    Panel {
        title,
        headers: &["PARTITION", "LEADER", "ISR", "REPLICAS"],
        names: 1,
        rows: rows.collect(),
    }
}

pub(super) fn lags(frame: &Frame) -> Panel {
    let rows = frame.consumer_lag.iter().map(|lag| {
        row![
            lag.group,
            lag.topic,
            lag.records.map_or("unknown".to_owned(), |records| HumanCount(records).to_string())
        ]
    });
    Panel {
        title: "Consumer lag".to_owned(),
        headers: &["GROUP", "TOPIC", "RECORDS"],
        names: 2,
        rows: rows.collect(),
    }
}

fn count(number: f64) -> String {
    HumanCount(number.round() as u64).to_string()
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
