//! Which replica a write waited for, and which one was left behind.

use stave_client::CommitQuorum;
use stave_protocol::stages::{CriticalPath, Summary};

use super::{counted, listed, milliseconds, percent};
use crate::report::Run;
use crate::report::block::Facts;
use crate::watch::ReplicaLag;

/// The replicas that the typical and the slowest writes waited for last.
pub(super) fn awaited(run: &Run, summary: &Summary) -> Facts {
    let (names, role) = match run.quorum() {
        CommitQuorum::Isr => (["last, typical", "last, slowest"], ""),
        CommitQuorum::Majority => (["quorum, typical", "quorum, slowest"], "completed by "),
    };
    let brokers = [&summary.typical, &summary.slowest].map(|path| most_often_last(path, 3));
    names.into_iter().zip(brokers.map(|brokers| format!("{role}{brokers}"))).collect()
}

/// At most `most` brokers, each with its share of the writes.
pub(super) fn most_often_last(path: &CriticalPath, most: usize) -> String {
    let last = path.last_replicas.iter().take(most);
    listed(last.map(|last| format!("broker {} ({})", last.broker, percent(last.share, 1.0))), ", ")
}

pub(super) fn slowest(lag: ReplicaLag) -> String {
    let ReplicaLag { broker, partition, mean_records, max_records, mean_us, max_us } = lag;
    if max_records == 0 {
        return "none was seen behind HW".to_owned();
    }
    let [mean, max] =
        [(mean_records, mean_us), (max_records as f64, max_us)].map(|(records, us)| {
            format!("{} or {} ms", counted(records.round() as usize, "record"), milliseconds(us))
        });
    format!("broker {broker} in partition {partition}: {mean} behind HW on average, at most {max}")
}
