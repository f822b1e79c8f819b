//! The figures of a run that can be compared.

use stave_protocol::stages::Stage;

use crate::report::Run;
use crate::report::content::{count, milliseconds, stages};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Figure {
    /// Of the ack latency, from 0 to 100.
    Percentile(f64),
    EndToEnd,
    InBroker,
    ReplicaLag,
    Throughput,
    /// Its time in the typical critical path.
    Stage(Stage),
}

impl Figure {
    pub(super) const SHOWN: [Self; 8] = [
        Self::Percentile(50.0),
        Self::Percentile(99.0),
        Self::Percentile(99.9),
        Self::Percentile(100.0),
        Self::EndToEnd,
        Self::InBroker,
        Self::ReplicaLag,
        Self::Throughput,
    ];

    /// Times are in microseconds.
    pub(super) fn of(self, run: &Run) -> Option<f64> {
        match self {
            Self::Percentile(percentile) => latency_us(run, percentile),
            Self::EndToEnd => Some(run.end_to_end_latency_us?.p99 as f64),
            Self::InBroker => Some(run.stages.as_ref()?.total_p50_us),
            Self::ReplicaLag => Some(run.slowest_replica?.mean_us),
            Self::Throughput => Some(run.records_per_s),
            Self::Stage(stage) => Some(stages::time_us(&run.stages.as_ref()?.typical, stage)),
        }
    }

    /// Its name in JSON, and in words.
    fn names(self) -> (String, String) {
        let (key, words) = match self {
            Self::Percentile(100.0) => ("max_us", "max, ms"),
            Self::Percentile(at) => return (format!("p{at}_us"), format!("p{at}, ms")),
            Self::EndToEnd => ("end_to_end_p99_us", "end to end p99, ms"),
            Self::InBroker => ("in_broker_p50_us", "in the broker p50, ms"),
            Self::ReplicaLag => ("replica_lag_us", "slowest replica's mean lag, ms"),
            Self::Throughput => ("records_per_s", "records/s"),
            Self::Stage(stage) => stage.names(),
        };
        (key.to_owned(), words.to_owned())
    }

    pub(super) fn key(self) -> String {
        self.names().0
    }

    pub(super) fn title(self) -> String {
        self.names().1
    }

    /// Shows a value in the unit of its title.
    pub(super) fn formatter(self) -> fn(f64) -> String {
        if matches!(self, Self::Throughput | Self::Stage(_)) { count } else { milliseconds }
    }
}

/// A percentile that the report does not list lies between two points of its curve.
fn latency_us(run: &Run, percentile: f64) -> Option<f64> {
    let known = run.ack_latency_us;
    let listed = [
        (50.0, known.p50),
        (90.0, known.p90),
        (99.0, known.p99),
        (99.9, known.p999),
        (100.0, known.max),
    ];
    if let Some(&(_, latency_us)) = listed.iter().find(|(at, _)| *at == percentile) {
        return Some(latency_us as f64);
    }
    let mut pairs = run.ack_curve_us.windows(2).map(|pair| (pair[0], pair[1]));
    let (below, above) = pairs.find(|(below, above)| (below.0..above.0).contains(&percentile))?;
    let part = (percentile - below.0) / (above.0 - below.0);
    Some(below.1 as f64 + part * (above.1 as f64 - below.1 as f64))
}
