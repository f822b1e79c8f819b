//! What tells the runs of a sweep apart.

use serde::{Deserialize, Serialize};
use stave_client::CommitQuorum;
use stave_client::producer::Acks;

use super::{Report, Run};

/// The settings that a sweep can vary, other than the rate, which a search varies itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Variant {
    pub(crate) acks: Acks,
    pub(crate) commit_quorum: Option<CommitQuorum>,
    #[serde(default)]
    pub(crate) idempotence: bool,
    pub(crate) partitions: usize,
}

/// Whether a run's name needs the settings that most sweeps leave alone.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Varied {
    pub(super) commit_quorum: bool,
    pub(super) idempotence: bool,
}

impl Varied {
    /// What differs between the runs of any one of `reports`.
    pub(super) fn within<'a>(reports: impl IntoIterator<Item = &'a Report>) -> Self {
        let mut varied = Self::default();
        for report in reports {
            varied.commit_quorum |= differ(report.runs.iter().map(Run::quorum));
            // Below acks=all it is always off.
            let with_choice = report.runs.iter().filter(|run| run.acks == Acks::All);
            varied.idempotence |= differ(with_choice.map(|run| run.idempotence));
        }
        varied
    }
}

fn differ<T: PartialEq>(mut values: impl Iterator<Item = T>) -> bool {
    values.next().is_some_and(|first| values.any(|value| value != first))
}

impl Run {
    pub(crate) fn variant(&self) -> Variant {
        let Self { acks, commit_quorum, idempotence, partitions, .. } = *self;
        Variant { acks, commit_quorum, idempotence, partitions }
    }
}
