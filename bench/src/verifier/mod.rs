//! Compares what was read back with what was written and acknowledged. Does no IO.
//!
//! Memory is two bits for each record written, whatever a broker returns.

mod bitmap;

pub(crate) use bitmap::Bitmap;
use serde::{Deserialize, Serialize};

use crate::workload::payload::Payloads;

/// What one producer wrote to one partition.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    /// Sequences below this may have reached a broker.
    pub(crate) written: u64,
    pub(crate) acked: Bitmap,
}

/// What the read-back found, over the warm-up and the measured load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub(crate) read_back: u64,
    /// Records that were acknowledged and are missing.
    pub(crate) lost: u64,
    /// Copies of a record after its first.
    pub(crate) duplicated: u64,
    /// Records found after a later one from the same producer.
    pub(crate) reordered: u64,
    /// Records whose bytes no producer wrote to that partition.
    pub(crate) corrupt: u64,
}

pub(crate) struct Verifier<'a> {
    payloads: &'a Payloads,
    /// By producer, then by partition.
    streams: Vec<Vec<Stream>>,
    findings: Findings,
}

struct Stream {
    ledger: Ledger,
    seen: Bitmap,
    highest_seen: u64,
}

impl<'a> Verifier<'a> {
    /// `ledgers` go by producer, then by partition.
    pub(crate) fn new(payloads: &'a Payloads, ledgers: Vec<Vec<Ledger>>) -> Self {
        let stream = |ledger| Stream { ledger, seen: Bitmap::default(), highest_seen: 0 };
        let streams =
            ledgers.into_iter().map(|row| row.into_iter().map(stream).collect()).collect();
        Self { payloads, streams, findings: Findings::default() }
    }

    /// Takes the next record of `partition`.
    pub(crate) fn observe(&mut self, partition: usize, key: Option<&[u8]>, value: &[u8]) {
        self.findings.read_back += 1;
        let written = self.payloads.read(partition, key, value).and_then(|stamp| {
            let stream = &mut self.streams.get_mut(usize::from(stamp.producer))?[partition];
            (stamp.sequence < stream.ledger.written).then_some((stream, stamp.sequence))
        });
        match written {
            None => self.findings.corrupt += 1,
            Some((stream, sequence)) => {
                if !stream.seen.insert(sequence) {
                    self.findings.duplicated += 1;
                } else if sequence < stream.highest_seen {
                    self.findings.reordered += 1;
                }
                stream.highest_seen = stream.highest_seen.max(sequence);
            }
        }
    }

    pub(crate) fn observed(&self) -> u64 {
        self.findings.read_back
    }

    /// Call only when every partition has been read to its end.
    pub(crate) fn finish(self) -> Findings {
        let missing = |stream: &Stream| stream.ledger.acked.count_missing_from(&stream.seen);
        Findings { lost: self.streams.iter().flatten().map(missing).sum(), ..self.findings }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Workload;
    use crate::workload::payload::Stamp;

    /// Each of two producers wrote sequences 0 to 3, and saw all but the last acknowledged.
    fn verify(log: &[(u16, u64)], tamper: impl Fn(&mut Vec<u8>)) -> Findings {
        let mut ledger = Ledger { written: 4, ..Ledger::default() };
        assert!((0..3).all(|sequence| ledger.acked.insert(sequence)));
        let payloads = Payloads::new(&Workload::example("1", 1), 1);
        let mut verifier = Verifier::new(&payloads, vec![vec![ledger]; 2]);
        let mut value = Vec::new();
        for &(producer, sequence) in log {
            payloads.write(0, Stamp { producer, sequence, due_ns: 0 }, &mut value);
            tamper(&mut value);
            verifier.observe(0, None, &value);
        }
        verifier.finish()
    }

    const WHOLE: [(u16, u64); 6] = [(0, 0), (1, 0), (1, 1), (0, 1), (0, 2), (1, 2)];

    fn after_whole(more: &[(u16, u64)]) -> Findings {
        verify(&[&WHOLE, more].concat(), |_| {})
    }

    #[test]
    fn a_record_that_was_never_acknowledged_may_be_there_or_not() {
        assert_eq!(after_whole(&[]), Findings { read_back: 6, ..Findings::default() });
        assert_eq!(after_whole(&[(0, 3)]), Findings { read_back: 7, ..Findings::default() });
    }

    #[test]
    fn an_empty_log_has_lost_everything_acknowledged() {
        assert_eq!(verify(&[], |_| {}), Findings { lost: 6, ..Findings::default() });
    }

    #[test]
    fn a_duplicate_does_not_hide_a_loss() {
        let findings = verify(&[(0, 0), (0, 0), (0, 2), (1, 0), (1, 1), (1, 2)], |_| {});
        assert_eq!(
            findings,
            Findings { read_back: 6, lost: 1, duplicated: 1, ..Findings::default() }
        );
    }

    #[test]
    fn a_record_behind_a_later_one_is_reordered() {
        let findings = verify(&[(0, 0), (0, 2), (0, 1), (1, 0), (1, 1), (1, 2)], |_| {});
        assert_eq!(findings, Findings { read_back: 6, reordered: 1, ..Findings::default() });
    }

    #[test]
    fn a_changed_record_is_corrupt_and_its_original_is_lost() {
        let findings = verify(&WHOLE, |value| value[40] ^= 1);
        assert_eq!(findings, Findings { read_back: 6, lost: 6, corrupt: 6, ..Findings::default() });
    }

    #[test]
    fn a_record_that_nobody_wrote_is_corrupt() {
        let findings = after_whole(&[(0, 1 << 47), (2, 0)]);
        assert_eq!(findings, Findings { read_back: 8, corrupt: 2, ..Findings::default() });
    }
}
