//! Where the brokers spent a write's time.

use stave_protocol::stages::{CriticalPath, Stage, StageRow, Summary};

use super::{count, milliseconds, percent, replicas};
use crate::report::Run;
use crate::report::block::{Block, row};

pub(in crate::report) fn critical_paths(run: &Run) -> Vec<Block> {
    let Some(summary) = &run.stages else { return Vec::new() };
    let paths = [&summary.typical, &summary.slowest];
    let mut rows = vec![row!["critical path, µs", "typical", "share", "slowest 1%", "share"]];
    for stage in stages_on_a_path(summary) {
        let cells = paths.map(|path| {
            let us = time_us(path, stage);
            row![count(us), percent(us, path.total_us)]
        });
        rows.push([row![stage.names().1], cells.concat()].concat());
    }
    rows.push(row!["in the broker", count(paths[0].total_us), "", count(paths[1].total_us), ""]);
    // The two ends time different things, records and requests, so this is only an estimate.
    let client_us = run.ack_latency_us.p50 as f64;
    let outside_us = (client_us - summary.total_p50_us).max(0.0);
    let outside = format!(
        "about {} ms, or {} of the client's p50: the client's queue, sockets and network",
        milliseconds(outside_us),
        percent(outside_us, client_us)
    );
    let mut facts = replicas::awaited(run, summary);
    facts.push(("outside broker", outside));
    vec![Block::Table(rows), Block::Facts(facts)]
}

/// The stages that delayed either critical path for long enough to show.
pub(in crate::report) fn stages_on_a_path(summary: &Summary) -> impl Iterator<Item = Stage> {
    let shows =
        |stage| time_us(&summary.typical, stage).max(time_us(&summary.slowest, stage)) >= 0.5;
    Stage::ALL.into_iter().filter(move |&stage| shows(stage))
}

pub(in crate::report) fn time_us(path: &CriticalPath, stage: Stage) -> f64 {
    path.steps.iter().find(|step| step.stage == stage).map_or(0.0, |step| step.us)
}

/// Every stage on every broker, whether or not a write waited for it.
pub(in crate::report) fn table(summary: &Summary) -> Block {
    let mut brokers = Vec::from_iter(summary.stages.iter().map(|row| row.broker));
    brokers.sort();
    brokers.dedup();
    let headers =
        brokers.iter().flat_map(|broker| row![format!("broker {broker}: p50"), "p99", "max"]);
    let mut rows = vec![[row!["stage, µs"], headers.collect()].concat()];
    for stage in Stage::ALL {
        let cells = brokers.iter().flat_map(|&broker| {
            match summary.stages.iter().find(|row| (row.stage, row.broker) == (stage, broker)) {
                Some(&StageRow { p50_us, p99_us, max_us, .. }) => {
                    [p50_us, p99_us, max_us].map(count)
                }
                None => ["-"; 3].map(String::from),
            }
        });
        rows.push([row![stage.names().1], cells.collect()].concat());
    }
    Block::Table(rows)
}
