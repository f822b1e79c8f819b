//! A fault's events, with what partition 0 looked like around them.

use stave_protocol::Offset;

use super::{count, listed, milliseconds, or_dash};
use crate::report::Run;
use crate::report::block::{Block, row};
use crate::watch::{Sample, brokers};

/// The samples of partition 0, which faults target.
pub(in crate::report) fn samples(run: &Run) -> Vec<&Sample> {
    run.replication.iter().filter(|sample| sample.partition == 0).collect()
}

/// What changed from one sample to the next, if the leader or the ISR did.
fn change(before: &Sample, after: &Sample) -> Option<String> {
    if before.leader != after.leader {
        return Some("the leader changes".to_owned());
    }
    let moves =
        [(before, after, "leaves"), (after, before, "joins")].map(|(with, without, verb)| {
            let moved = with.isr.iter().filter(|broker| !without.isr.contains(broker));
            moved.map(move |broker| format!("broker {broker} {verb} the ISR"))
        });
    Some(listed(moves.into_iter().flatten(), ", ")).filter(|all| !all.is_empty())
}

pub(in crate::report) fn timeline(run: &Run) -> Vec<Block> {
    let Some(fault) = &run.fault else { return Vec::new() };
    let samples = samples(run);
    let brokers = brokers(&samples);
    let events = (1..).zip(&fault.events);
    let mut moments = Vec::from_iter(
        events.map(|(number, step)| (step.at_s, format!("{number}. {}", step.what))),
    );
    for pair in samples.windows(2) {
        moments.extend(change(pair[0], pair[1]).map(|what| (pair[1].at_s, format!("   {what}"))));
    }
    let last = samples.last().filter(|last| moments.iter().all(|(at_s, _)| *at_s < last.at_s));
    moments.extend(last.map(|last| (last.at_s, "   the last sample".to_owned())));
    moments.sort_by(|a, b| a.0.total_cmp(&b.0));

    let mut headers = row![format!("{}, partition 0", fault.kind), "at, s", "leader", "ISR", "HW"];
    headers.extend(brokers.iter().map(|broker| format!("LEO {broker}")));
    let offset = |offset: Option<Offset>| or_dash(offset.map(|offset| count(offset.0 as f64)));
    let mut rows = vec![headers];
    for (at_s, what) in moments {
        let mut cells = row![what, format!("{at_s:.2}")];
        if let Some(sample) = samples.iter().rfind(|sample| sample.at_s <= at_s) {
            let isr = listed(&sample.isr, ",");
            cells.extend([or_dash(sample.leader), isr, offset(sample.high_watermark)]);
            cells.extend(
                brokers.iter().map(|&broker| offset(sample.replica(broker).map(|one| one.end))),
            );
        }
        rows.push(cells);
    }
    let [lost, repeated] = [run.findings.lost, run.findings.duplicated].map(|n| count(n as f64));
    let records = match run.interrupted {
        true => "Nothing was read back.".to_owned(),
        false => format!("Acknowledged records lost: {lost}. Records repeated: {repeated}."),
    };
    let gap = milliseconds(run.ack_gap_max_us as f64);
    vec![Block::Table(rows), Block::Note(format!("{records} Longest gap between acks: {gap} ms."))]
}
