//! A run's results, for people.

use std::fmt;

use indicatif::HumanCount;
use stave_bench::{Acks, Findings, Percentiles, Run};

pub(super) struct Summary<'a>(pub(super) &'a Run);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let run = self.0;
        let (wait, acked) = match run.acks {
            Acks::None => ("to socket", "written"),
            Acks::Leader | Acks::All => ("ack", "acked"),
        };
        write!(out, "\n{:<12}", "latency, ms")?;
        for heading in ["p50", "p90", "p99", "p99.9", "max"] {
            write!(out, "{heading:>10}")?;
        }
        latencies(out, wait, run.ack_latency_us)?;
        if let Some(end_to_end) = run.end_to_end_latency_us {
            latencies(out, "end to end", end_to_end)?;
        }

        let per_second = HumanCount(run.records_per_s.round() as u64);
        write!(out, "\n\nthroughput  {per_second} records/s, {:.2} MB/s", run.mb_per_s)?;
        let [sent, succeeded, failed] = [run.sent, run.acked, run.failed].map(HumanCount);
        write!(out, "\nmeasured    {sent} sent, {succeeded} {acked}, {failed} failed")?;
        let Findings { read_back, lost, duplicated, reordered, corrupt } = run.findings;
        let [read_back, lost, duplicated, reordered, corrupt] =
            [read_back, lost, duplicated, reordered, corrupt].map(HumanCount);
        write!(out, "\nread back   {read_back} with the warm-up: {lost} lost, ")?;
        write!(out, "{duplicated} duplicated, {reordered} reordered, {corrupt} corrupt")?;

        if let Some(error) = &run.last_error {
            write!(out, "\nlast error  {error}")?;
        }
        if run.failed > 0 {
            write!(
                out,
                "\n\nFailed records were never acknowledged. The latencies leave them out."
            )?;
        }
        if run.acks == Acks::None {
            write!(
                out,
                "\n\nacks=0 gets no answer and promises nothing: latency and throughput end where the \
                 socket\ntook a record, and a lost record is not an error."
            )?;
        }
        Ok(())
    }
}

fn latencies(out: &mut fmt::Formatter<'_>, label: &str, row: Percentiles) -> fmt::Result {
    write!(out, "\n  {label:<10}")?;
    [row.p50, row.p90, row.p99, row.p999, row.max]
        .iter()
        .try_for_each(|&microseconds| write!(out, "{:>10.3}", microseconds as f64 / 1000.0))
}
