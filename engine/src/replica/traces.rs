//! Where the time of each write in flight goes, replica by replica.
//!
//! A follower times its own share and sends the durations with its report. The leader takes them
//! from the round trip that it timed, so no two machines' clocks are ever compared.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use stave_protocol::stages::{Leg, Timeline};
use stave_protocol::{BrokerId, Offset};

/// Far more than connections keep in flight. A write past it is not timed.
const MAX_TRACES: usize = 1 << 14;
/// Past this, a follower times several frames as one.
const MAX_ARRIVALS: usize = 256;
/// A producer that has not come for its answer by then has gone.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// When a commit ran, and how much of that time the shard spent waiting for a CPU.
pub(crate) struct CommitTimes {
    pub(crate) span: Range<Duration>,
    pub(crate) cpu_wait: Duration,
}

/// A follower's share of the batches up to `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Flush {
    end: Offset,
    wait: Duration,
    write: Duration,
    cpu_wait: Duration,
}

impl Flush {
    fn new(end: Offset, appended_at: Duration, commit: &CommitTimes) -> Self {
        let began = commit.span.start.max(appended_at);
        let time = commit.span.end.saturating_sub(began);
        let cpu_wait = commit.cpu_wait.min(time);
        Self { end, wait: began - appended_at, write: time - cpu_wait, cpu_wait }
    }
}

/// A [`Flush`] in format 1, which has no wait for a CPU. The leader counts that as time on the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FlushV1 {
    end: Offset,
    wait: Duration,
    write: Duration,
}

impl From<Flush> for FlushV1 {
    fn from(Flush { end, wait, write, .. }: Flush) -> Self {
        Self { end, wait, write }
    }
}

impl From<FlushV1> for Flush {
    fn from(FlushV1 { end, wait, write }: FlushV1) -> Self {
        Self { end, wait, write, cpu_wait: Duration::ZERO }
    }
}

/// A follower's batches, from their arrival to its report.
#[derive(Default)]
pub(crate) struct Arrivals {
    waiting: VecDeque<(Offset, Duration)>,
    flushed: Vec<Flush>,
}

impl Arrivals {
    pub(crate) fn arrived(&mut self, end: Offset, now: Duration) {
        if self.waiting.len() == MAX_ARRIVALS {
            self.waiting.pop_back();
        }
        self.waiting.push_back((end, now));
    }

    pub(crate) fn committed(&mut self, durable_end: Offset, commit: &CommitTimes) {
        while let Some((end, at)) = self.waiting.pop_front_if(|&mut (end, _)| end <= durable_end) {
            self.flushed.truncate(MAX_ARRIVALS - 1);
            self.flushed.push(Flush::new(end, at, commit));
        }
    }

    pub(crate) fn take(&mut self) -> Vec<Flush> {
        std::mem::take(&mut self.flushed)
    }
}

struct Trace {
    end: Offset,
    appended_at: Duration,
    waits_for_isr: bool,
    /// In the order in which they ended.
    legs: Vec<Leg>,
    released_at: Option<Duration>,
    /// A replica that left the ISR while this waited for it.
    missing: Option<BrokerId>,
}

/// A leader's writes that a producer is waiting for, by offset.
#[derive(Default)]
pub(crate) struct Traces(VecDeque<Trace>);

impl Traces {
    pub(crate) fn begin(&mut self, end: Offset, waits_for_isr: bool, now: Duration) {
        if self.0.len() < MAX_TRACES {
            let legs = Vec::with_capacity(3);
            self.0.push_back(Trace {
                end,
                appended_at: now,
                waits_for_isr,
                legs,
                released_at: None,
                missing: None,
            });
        }
    }

    /// The waiting writes that a durable end or HW passes as it moves across `moved`.
    fn passed(&mut self, moved: Range<Offset>) -> impl Iterator<Item = &mut Trace> {
        let first = self.0.partition_point(|trace| trace.end <= moved.start);
        let passed = self.0.range_mut(first..).take_while(move |trace| trace.end <= moved.end);
        passed.filter(|trace| trace.released_at.is_none())
    }

    pub(crate) fn committed(&mut self, me: BrokerId, moved: Range<Offset>, commit: &CommitTimes) {
        for trace in self.passed(moved) {
            let Flush { wait, write, cpu_wait, .. } =
                Flush::new(trace.end, trace.appended_at, commit);
            trace.legs.push(Leg { replica: me, way: None, wait, write, cpu_wait });
            trace.released_at = (!trace.waits_for_isr).then_some(commit.span.end);
        }
    }

    pub(crate) fn reported(
        &mut self,
        replica: BrokerId,
        moved: Range<Offset>,
        flushes: &[Flush],
        now: Duration,
    ) {
        for trace in self.passed(moved).filter(|trace| trace.waits_for_isr) {
            let flush = flushes.get(flushes.partition_point(|flush| flush.end < trace.end));
            let Flush { wait, write, cpu_wait, .. } = flush.copied().unwrap_or_default();
            // The follower's clock may run a little faster than the leader's.
            let mut way = now.saturating_sub(trace.appended_at);
            let [write, cpu_wait, wait] = [write, cpu_wait, wait].map(|time| {
                let within_round_trip = time.min(way);
                way -= within_round_trip;
                within_round_trip
            });
            trace.legs.push(Leg { replica, way: Some(way), wait, write, cpu_wait });
        }
    }

    pub(crate) fn left_isr(&mut self, replica: BrokerId) {
        for trace in
            self.0.iter_mut().filter(|trace| trace.waits_for_isr && trace.released_at.is_none())
        {
            if trace.legs.iter().all(|leg| leg.replica != replica) {
                trace.missing = Some(replica);
            }
        }
    }

    pub(crate) fn released(&mut self, high_watermark: Range<Offset>, now: Duration) {
        self.passed(high_watermark).for_each(|trace| trace.released_at = Some(now));
    }

    pub(crate) fn take(&mut self, end: Offset, now: Duration) -> Option<Timeline> {
        let search = || self.0.binary_search_by_key(&end, |trace| trace.end).ok();
        let index = if self.0.front()?.end == end { 0 } else { search()? };
        let trace = self.0.remove(index)?;
        let (released_at, last) = (trace.released_at?, trace.legs.last()?);
        Some(Timeline {
            last_replica: trace.missing.unwrap_or(last.replica),
            watermark: released_at.saturating_sub(trace.appended_at + last.total()),
            since_release: now.saturating_sub(released_at),
            legs: trace.legs,
        })
    }

    pub(crate) fn forget_abandoned(&mut self, now: Duration) {
        self.0.retain(|trace| trace.released_at.is_none_or(|at| now < at + ABANDONED_AFTER));
        self.0.shrink_to(2 * self.0.len());
    }
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct FlushV1 {
            end: Offset,
            wait: Duration,
            write: Duration,
        }
    }
}

mod format_2 {
    use super::*;

    stave_protocol::schema! {
        struct Flush {
            end: Offset,
            wait: Duration,
            write: Duration,
            cpu_wait: Duration,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_without_a_cpu_is_no_part_of_a_flush_on_the_leader_or_on_a_follower() {
        let ms = Duration::from_millis;
        let commit = CommitTimes { span: ms(1)..ms(11), cpu_wait: ms(8) };
        let (mut traces, mut arrivals) = (Traces::default(), Arrivals::default());
        traces.begin(Offset(1), true, ms(0));
        traces.committed(BrokerId(1), Offset(0)..Offset(1), &commit);
        arrivals.arrived(Offset(1), ms(0));
        arrivals.committed(Offset(1), &commit);
        traces.reported(BrokerId(2), Offset(0)..Offset(1), &arrivals.take(), ms(14));
        traces.released(Offset(0)..Offset(1), ms(14));
        let leader =
            Leg { replica: BrokerId(1), way: None, wait: ms(1), write: ms(2), cpu_wait: ms(8) };
        let follower = Leg { replica: BrokerId(2), way: Some(ms(3)), ..leader };
        assert_eq!(traces.take(Offset(1), ms(14)).unwrap().legs, [leader, follower]);
    }
}
