//! A report as one HTML page, which loads nothing and runs no script.

mod chart;
pub(super) mod plots;
mod replicas;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use stave_client::CommitQuorum;
use stave_protocol::stages::{Stage, Summary};

use super::block::Block;
use super::content::{self, count, fault, milliseconds, ratio, run, setup, stages, sweep};
use super::variant::Varied;
use crate::report::{Report, Run, describe_server};
use crate::verdict::{Cause, Verdict};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub(super) fn render(report: &Report) -> String {
    let title = match (&report.label, &report.runs[..]) {
        (Some(label), _) => label.clone(),
        (None, [only]) => content::name(only, Varied::default()),
        (None, runs) => format!("A sweep of {} runs", runs.len()),
    };
    let environment = setup::environment(report);
    let subtitle = match report.servers.first() {
        Some(first) => {
            vec![content::counted(report.brokers.len(), "broker"), describe_server(&first.server)]
        }
        None => environment[..3].iter().map(|(_, fact)| fact.clone()).collect(),
    };
    let body = html! {
        @for (name, verdict) in report.verdicts() { (verdict_box(name.as_deref(), verdict)) }
        (all(content::caveats(report)))
        @if let [only] = &report.runs[..] { (one_run(report, only)) } @else { (many(report)) }
        section {
            h2 { "Hardware" }
            (Block::Facts([setup::floor(report), environment].concat()))
        }
    };
    frame(&title, &subtitle.join(" · "), &body)
}

pub(super) fn frame(title: &str, subtitle: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (title) " · stave bench" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { header { small { "stave bench" } h1 { (title) } p { (subtitle) } } (body) }
        }
    };
    page.into_string()
}

fn verdict_box(name: Option<&str>, verdict: &Verdict) -> Markup {
    html! {
        section.verdict.blame[verdict.cause != Cause::None || verdict.broker.is_some()] {
            h2 { "Verdict" @if let Some(name) = name { " on " (name) } ": " (content::verdict::headline(verdict)) }
            // What is between backticks is a command.
            p { @for (at, part) in verdict.text.split('`').enumerate() {
                @if at % 2 == 1 { code { (part) } } @else { (part) }
            } }
        }
    }
}

fn many(report: &Report) -> Markup {
    let runs = report.groups.iter().map(|group| sweep::middle_run(report, group));
    let varied = Varied::within([report]);
    let curves = Vec::from_iter(runs.map(|run| (content::name(run, varied), run)));
    html! {
        section { h2 { "Results" } (all(sweep::table(report))) (all(sweep::capacity(report))) }
        section { h2 { "Latency" } (plots::percentiles(report, &curves, plots::WHOLE_WIDTH)) }
        @for (index, run) in report.runs.iter().enumerate() {
            details open[index == 0] {
                summary { "Run " (index + 1) ": " (content::name(run, varied)) }
                @if let Some(verdict) = &run.verdict { (verdict_box(None, verdict)) }
                (one_run(report, run))
            }
        }
    }
}

fn one_run(report: &Report, run: &Run) -> Markup {
    let width = if run.stages.is_some() { plots::HALF_WIDTH } else { plots::WHOLE_WIDTH };
    html! {
        (tiles(report, run))
        .grid {
            section {
                h2 { "Latency" }
                (plots::percentiles(report, &[("ack".to_owned(), run)], width))
                (run::latency(run, report.floor.as_ref()))
                (run::outcome(run))
            }
            @if let Some(summary) = &run.stages {
                section {
                    h2 { "Where the time went" }
                    (path_bars(summary))
                    (all(stages::critical_paths(run)))
                }
            }
        }
        @if let Some(loads) = content::verdict::loads(run) {
            section { h2 { "The brokers' load" } (loads) }
        }
        section { h2 { "Timeline" } (plots::timeline(run)) (all(fault::timeline(run))) }
        @if let Some(summary) = &run.stages {
            section {
                h2 { "Stages" }
                (stages::table(summary))
                p { "Stages overlap and percentiles do not add up. A critical path does." }
                @if run.quorum() == CommitQuorum::Majority {
                    p { "A replica's stages count only for the writes that it flushed before their ack." }
                }
            }
        }
        section { h2 { "Settings" } p { (setup::settings_line(run)) } }
    }
}

fn tiles(report: &Report, run: &Run) -> Markup {
    let latency = run.ack_latency_us;
    let time = |us: u64| milliseconds(us as f64) + " ms";
    let mut tiles = vec![("p50", time(latency.p50)), ("p99", time(latency.p99))];
    tiles.push(match run.floor_us(report.floor.as_ref()) {
        Some(floor_us) => ("p50 over the floor", ratio(latency.p50 as f64, floor_us)),
        None => ("p99.9", time(latency.p999)),
    });
    tiles.push(("records a second", count(run.records_per_s)));
    if !run.interrupted {
        let [lost, repeated] =
            [run.findings.lost, run.findings.duplicated].map(|n| count(n as f64));
        tiles.push(("lost / repeated", format!("{lost} / {repeated}")));
    }
    html! { .tiles { @for (name, figure) in tiles { div { span { (name) } b { (figure) } } } } }
}

fn path_bars(summary: &Summary) -> Markup {
    html! {
        @for (name, path) in [("a typical write", &summary.typical), ("the slowest 1%", &summary.slowest)] {
            .legend { (name) ": " (milliseconds(path.total_us)) " ms in the broker" }
            .path {
                @for step in &path.steps {
                    span title=(step.stage.names().1)
                        style=(format!("flex-grow:{:.1};background:#{:06x}", step.us, colour(step.stage))) {}
                }
            }
        }
        p.legend {
            @for stage in stages::stages_on_a_path(summary) { (chart::key(colour(stage), stage.names().1)) }
        }
    }
}

/// The leader's disk is blue and a follower's orange, with the wait for each in a lighter shade.
/// Waits for a CPU are red.
fn colour(stage: Stage) -> u32 {
    match stage {
        Stage::Decode => 0x5d6878,
        Stage::Hop => 0xb8c0cc,
        Stage::Append => 0x6a51a3,
        Stage::JournalWait => 0x8ecbf0,
        Stage::JournalWrite => 0x0072b2,
        Stage::LeaderCpu => 0xb2182b,
        Stage::FollowerCpu => 0xef8a7a,
        Stage::FollowerWay => 0x009e73,
        Stage::FollowerWait => 0xf5cd77,
        Stage::FollowerWrite => 0xe08300,
        Stage::Watermark => 0xcc79a7,
        Stage::Response => 0x1c2430,
    }
}

fn all(blocks: impl IntoIterator<Item = Block>) -> Markup {
    html! { @for block in blocks { (block) } }
}
