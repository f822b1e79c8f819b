//! A node's copy of the cluster's clock, which it synchronizes by reporting its own date.
//!
//! The caller passes in the monotonic time and the date. Nothing here reads a clock.

use std::time::{Duration, Instant};

use stave_engine::{ClockAgreement, Moment};
use stave_protocol::BrokerId;

use super::cluster_clock::{TOLERANCE_MS, is_same_date};
use super::{Answer, DateReport, Request};
use crate::metadata::{ClusterTime, Format, Image};

/// The delay between reports until a controller has answered with the time.
const RETRY_DELAY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeClock {
    /// When the process started, and the machine's date then.
    started_at: Instant,
    started_ms: i64,
    /// The cluster's time, extrapolated back to `started_at`. `None` until a controller answers.
    time: Option<ClusterTime>,
    /// How far the machine's date was ahead of the cluster's at the last answer.
    skew_ms: i64,
}

impl NodeClock {
    pub(crate) fn new(now: Instant, unix_ms: i64) -> Self {
        Self { started_at: now, started_ms: unix_ms, time: None, skew_ms: 0 }
    }

    /// Whether a broker that is starting may act on `image`. Without the cluster's time it would
    /// stamp and expire by its own date.
    pub(crate) fn is_ready_for(&self, image: &Image) -> bool {
        self.time.is_some() || image.format < Format::V2
    }

    /// The time for a shard. `unix_ms` is the machine's date.
    pub(crate) fn read(&self, now: Instant, unix_ms: i64) -> Moment {
        let monotonic = now.saturating_duration_since(self.started_at);
        let (own, elapsed_ms) = (Moment::agreed(monotonic, unix_ms), monotonic.as_millis() as i64);
        let Some(time) = self.time.map(|time| time.after(elapsed_ms)) else {
            let (steady_ms, aged_from_ms) = (self.started_ms + elapsed_ms, self.started_ms);
            return Moment { steady_ms, aged_from_ms, agreement: ClockAgreement::OwnClocks, ..own };
        };
        let ClusterTime { steady_ms, steady_since_ms, aged_from_ms, .. } = time;
        let moment = Moment { steady_ms, steady_since_ms, aged_from_ms, ..own };
        match (time.agreed_offset_ms.is_some(), is_same_date(unix_ms, time.unix_ms())) {
            // The machine's own date is the more exact, since the cluster's has crossed a network.
            (true, true) => moment,
            (true, false) => Moment { unix_ms: time.unix_ms(), ..moment },
            (false, true) => Moment { agreement: ClockAgreement::OwnDate, ..moment },
            // The date has jumped, and the controller may not have heard of that yet.
            (false, false) => {
                Moment { agreement: ClockAgreement::OwnDate, steady_since_ms: i64::MAX, ..moment }
            }
        }
    }

    /// The request may be sent only once the sender's image is in format 2.
    pub(crate) fn request(&self, node: BrokerId, now: Instant, unix_ms: i64) -> Request {
        let steady_ms = self.time.map(|time| time.after(self.elapsed_ms(now)).steady_ms);
        Request::ReportDate(DateReport { node, unix_ms, steady_ms })
    }

    /// Synchronizes with the controller's answer. Returns warnings for the operator.
    pub(crate) fn handle_answer(
        &mut self,
        answer: &Answer,
        sent_at: Instant,
        now: Instant,
        unix_ms: i64,
    ) -> Vec<String> {
        let &Answer::Time(Some(told)) = answer else { return Vec::new() };
        // The controller read its clock at some instant between the request and the answer.
        let earliest = told.after(-self.elapsed_ms(now));
        let latest = told.after(-self.elapsed_ms(sent_at));
        let steady_ms = match self.time {
            Some(old) => old.steady_ms.clamp(earliest.steady_ms, latest.steady_ms),
            None if latest.steady_ms - earliest.steady_ms > TOLERANCE_MS => return Vec::new(),
            None => earliest.steady_ms,
        };
        let (old, time) = (*self, ClusterTime { steady_ms, ..told });
        self.time = Some(time);
        self.skew_ms = unix_ms.saturating_sub(time.after(self.elapsed_ms(now)).unix_ms());
        old.jump_warning(told).into_iter().chain(old.skew_warning(self.skew_ms)).collect()
    }

    /// How long to wait before the next request, if reports are due every `interval`.
    pub(crate) fn delay(&self, interval: Duration) -> Duration {
        if self.time.is_some() { interval } else { RETRY_DELAY }
    }

    /// How far the machine's date is from the cluster's, once that is known.
    pub(crate) fn skew(&self) -> Option<Duration> {
        self.time.map(|_| Duration::from_millis(self.skew_ms.unsigned_abs()))
    }

    fn elapsed_ms(&self, now: Instant) -> i64 {
        now.saturating_duration_since(self.started_at).as_millis() as i64
    }

    fn jump_warning(&self, told: ClusterTime) -> Option<String> {
        let is_news = self.time.is_none_or(|old| old.steady_since_ms != told.steady_since_ms);
        (is_news && told.steady_since_ms > told.steady_ms).then(|| {
            let cause = match told.steady_since_ms {
                i64::MAX => "no majority of the nodes agrees on the date, so check their clocks",
                _ => "the date has jumped, or the cluster's clock was stopped",
            };
            format!("{cause}: stored data ages by the time that really passes")
        })
    }

    fn skew_warning(&self, skew_ms: i64) -> Option<String> {
        (!is_same_date(skew_ms, 0) && is_same_date(self.skew_ms, 0)).then(|| {
            let side = if skew_ms > 0 { "ahead of" } else { "behind" };
            format!(
                "this machine's date is {} s {side} the cluster's, and nothing expires by it: \
                 correct its clock",
                skew_ms.unsigned_abs() / 1000
            )
        })
    }
}
