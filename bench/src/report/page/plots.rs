//! The page's charts: latency by percentile, and a run over time.

use maud::{Markup, html};
use stave_client::CommitQuorum;

use super::chart::{Axis, Chart, Line};
use super::replicas;
use crate::latency::Interval;
use crate::report::content::fault;
use crate::report::{Report, Run};

pub(in crate::report) const WHOLE_WIDTH: u32 = 1034;
pub(super) const HALF_WIDTH: u32 = 492;

/// Each further nine of a percentile takes as much room as the last, which opens up the tail.
pub(in crate::report) fn percentiles(
    report: &Report,
    runs: &[(String, &Run)],
    width: u32,
) -> Markup {
    let most_acked = runs.iter().map(|(_, run)| run.acked).fold(100, u64::max);
    let end = (most_acked as f64).log10();
    let curve = |(index, (name, run)): (usize, &(String, &Run))| {
        let last = (run.acked.max(1) as f64).log10();
        let nines = |percentile: f64| (-(1.0 - percentile / 100.0).log10()).min(last);
        let points = run.ack_curve_us.iter().map(|&(at, us)| (nines(at), (us as f64).log10()));
        Line::new(name, index, points)
    };
    let mut lines = Vec::from_iter(runs.iter().enumerate().map(curve));
    for (quorum, name) in [
        (CommitQuorum::Isr, "floor for acks=all"),
        (CommitQuorum::Majority, "floor for a majority"),
    ] {
        let mut under_it = runs.iter().filter(|(_, run)| run.quorum() == quorum);
        let floor_us = under_it.find_map(|(_, run)| run.floor_us(report.floor.as_ref()));
        lines.extend(floor_us.map(|us| {
            Line::new(name, 0, [0.0, end].map(|x| (x, us.log10()))).reference(quorum as usize)
        }));
    }
    let ticks = [2_f64.log10()].into_iter().chain((1..=end as u32).map(f64::from)).collect();
    let label = |nines: f64| {
        format!("p{:.*}", (nines as usize).saturating_sub(2), 100.0 - 100.0 / 10_f64.powf(nines))
    };
    let (x, y) = (Axis { range: 0.0..end, ticks, label }, Axis::latency(&lines));
    let title = "by percentile".to_owned();
    Chart { title, size: (width, 340), x, y, lines, marks: Vec::new(), bands: Vec::new() }.render()
}

/// Charts over one axis of time, each with the fault's events by their numbers.
pub(super) fn timeline(run: &Run) -> Markup {
    let samples = fault::samples(run);
    let events = run.fault.iter().flat_map(|fault| &fault.events);
    let marks =
        Vec::from_iter(events.zip(1..).map(|(step, number)| (step.at_s, format!("{number}"))));
    let end_s = (run.intervals.iter().map(|interval| interval.at_s + interval.length_s))
        .chain(samples.iter().map(|sample| sample.at_s))
        .chain(marks.iter().map(|&(at_s, _)| at_s))
        .fold(0.0, f64::max);
    let chart = |title: &str, height, lines: Vec<Line>, axis: fn(&[Line]) -> Axis| {
        let x = Axis::up_to(end_s, |at_s| format!("{} s", (at_s * 1e3).round() / 1e3));
        let (title, size, marks) = (title.to_owned(), (WHOLE_WIDTH, height), marks.clone());
        Chart { title, size, x, y: axis(&lines), lines, marks, bands: Vec::new() }
    };
    let measured = |name, index, height: fn(&Interval) -> f64| {
        let point = |one: &Interval| (one.at_s + one.length_s / 2.0, height(one));
        Line::new(name, index, run.intervals.iter().map(point))
    };
    let latency = vec![
        measured("max", 3, |one| (one.max_us as f64).log10()),
        measured("p99", 1, |one| (one.p99_us as f64).log10()),
        measured("p50", 0, |one| (one.p50_us as f64).log10()),
    ];
    let throughput = vec![measured("acknowledged", 2, |one| one.acked as f64 / one.length_s)];
    let isr = samples.iter().map(|sample| (sample.at_s, sample.isr.len() as f64));
    let lags = Some(replicas::lines(&samples, run.quorum())).filter(|lines| !lines.is_empty()).map(
        |lines| {
            let bands = replicas::out_of_isr(&samples);
            Chart { bands, ..chart("LEO less HW in partition 0", 190, lines, Axis::differences) }
        },
    );
    html! {
        (chart("ack latency", 170, latency, Axis::latency).render())
        (chart("records a second", 110, throughput, Axis::counts).render())
        @if let Some(lags) = lags { (lags.render()) }
        @if !samples.is_empty() {
            (chart("ISR of partition 0", 90, vec![Line::new("replicas", 6, isr)], Axis::counts).render())
        }
    }
}
