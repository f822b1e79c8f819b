//! Says what is to blame for a run's latency, and why. Does no IO.
//!
//! First it looks for a [suspect](suspects): one broker, one link or the client, which is much slower
//! than its peers and costs a good part of a write. If all are alike, it asks what they have
//! [in common](overall). A few stalls are not enough to blame anyone, since any machine has some.

mod departures;
mod figures;
pub(crate) mod outliers;
mod overall;
mod suspects;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stave_protocol::BrokerId;
use stave_protocol::stages::Snapshot;
use stave_protocol::usage::Load;

pub(crate) use self::departures::{Departure, Reason};
use self::figures::Measure;

/// The share of the writes that count as typical. The slowest tenth are left out of every mean.
pub(crate) const TYPICAL: f64 = 0.9;
/// The evidence is mixed if a second suspect costs this share of what the first does.
const RIVAL_SHARE: f64 = 0.5;

/// What a run's latency is due to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub(crate) cause: Cause,
    /// The broker to look at, if one stands out.
    pub(crate) broker: Option<BrokerId>,
    /// Whether the evidence also points elsewhere.
    pub(crate) mixed: bool,
    pub(crate) left_isr: Vec<Departure>,
    /// The finding with its evidence, and then what to try.
    pub(crate) text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Cause {
    Disk,
    Network,
    Cpu,
    Client,
    None,
}

/// All that is known of a run. Brokers that are not Stave have no `writes` and no `loads`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Evidence {
    pub(crate) client: ClientEvidence,
    pub(crate) floor_us: Option<f64>,
    /// Whether the client's latencies are of transactions, each of which takes several writes.
    pub(crate) is_transactional: bool,
    /// By their leader.
    pub(crate) writes: BTreeMap<BrokerId, Snapshot>,
    /// Of the brokers that hold the topic.
    pub(crate) loads: BTreeMap<BrokerId, Load>,
    pub(crate) departures: Vec<Departure>,
}

/// What the bench saw at its own end.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClientEvidence {
    pub(crate) acked: u64,
    pub(crate) failed: u64,
    /// The mean ack latency of the typical records, less any linger.
    pub(crate) typical_us: f64,
    pub(crate) p50_us: f64,
    pub(crate) p99_us: f64,
    /// Whether the slowest 1% come from many stalls, and not from a few.
    pub(crate) tail_recurs: bool,
    /// The mean of how late the typical records were sent.
    pub(crate) lateness_us: f64,
    /// The shares of the time that its hardest-pressed producer ran, and waited for a CPU.
    pub(crate) running: f64,
    pub(crate) cpu_wait: f64,
    pub(crate) wake_delay_us: f64,
    /// To each leader, measured before the load.
    pub(crate) round_trips_us: BTreeMap<BrokerId, f64>,
}

/// One explanation.
#[derive(Clone, Debug)]
struct Finding {
    cause: Cause,
    broker: Option<BrokerId>,
    /// What it adds to a write.
    cost_us: f64,
    /// A clause with the evidence in it.
    claim: String,
    /// A sentence.
    advice: &'static str,
}

impl Verdict {
    pub(crate) fn of(evidence: &Evidence) -> Self {
        let mut suspects = suspects::find(evidence, Measure::Typical);
        if suspects.is_empty() && evidence.client.tail_recurs {
            suspects = suspects::find(evidence, Measure::Tail);
        }
        suspects.sort_by(|a, b| b.cost_us.total_cmp(&a.cost_us));
        let mut suspects = suspects.into_iter();
        let mut departures = evidence.departures.iter().map(Departure::finding);
        let first = suspects.next().or_else(|| departures.next());
        let (first, is_unclear) =
            first.map_or_else(|| overall::explain(evidence), |one| (one, false));
        let rival = suspects.next().filter(|second| second.cost_us >= RIVAL_SHARE * first.cost_us);

        let mixed = is_unclear || rival.is_some();
        let mut claims = vec![first.claim];
        claims
            .extend(rival.map(|rival| format!("but the evidence is mixed, since {}", rival.claim)));
        let failed =
            Some(evidence.client.failed).filter(|&count| count > 0 && evidence.client.acked > 0);
        claims.extend(failed.map(|count| format!("the figures leave out {count} unacknowledged")));
        claims.extend(departures.map(|departure| departure.claim));
        let text = format!("{}. {}", capitalized(&claims.join("; ")), first.advice);
        let left_isr = evidence.departures.clone();
        Self { cause: first.cause, broker: first.broker, mixed, left_isr, text }
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(out)
    }
}

pub(crate) fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// To two or three figures, with its unit.
pub(crate) fn time(microseconds: f64) -> String {
    match microseconds {
        ..999.5 => format!("{microseconds:.0} µs"),
        ..9950.0 => format!("{:.1} ms", microseconds / 1e3),
        ..999_500.0 => format!("{:.0} ms", microseconds / 1e3),
        _ => format!("{:.1} s", microseconds / 1e6),
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
