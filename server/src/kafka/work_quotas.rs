//! Holds a request to its client's `request_percentage` (KIP-124) and `controller_mutation_rate`
//! (KIP-599). A request of a client that has neither is not measured.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;

use super::Session;
use super::call::{Call, Work};
use super::connection::Answer;
use super::throttle::Meter;
use crate::admission::quotas::Flow;
use crate::cluster::control::ApiError;
use crate::shard::WorkTime;

/// As in Kafka. One slow request must not make a client miss its heartbeats.
const REQUEST_WAIT_MAX: Duration = Duration::from_secs(1);

/// The quotas on the work of one request.
pub(super) struct WorkMeters {
    session: Rc<Session>,
    time: Option<Box<Meter>>,
    mutations: Option<Box<Meter>>,
}

impl WorkMeters {
    /// `None` if neither quota applies. The request must not have been decoded yet.
    pub(super) fn of(call: &Call) -> Option<Rc<Self>> {
        let session = &call.session;
        // Before SASL is done every client is anonymous, and would draw on one quota.
        if session.shard.view.borrow().image.work_quotas.all().is_empty()
            || !session.is_authenticated()
        {
            return None;
        }
        let [time, mutations] = [Flow::RequestTime, Flow::Mutations].map(|it| Meter::of(call, it));
        (time.is_some() || mutations.is_some())
            .then(|| Rc::new(Self { session: session.clone(), time, mutations }))
    }

    /// The same work, with its time charged to the client.
    pub(super) fn count(self: Rc<Self>, work: Work) -> Work {
        match work {
            _ if self.time.is_none() => work,
            Work::InTurn(answer) => Work::InTurn(self.count_answer(answer)),
            Work::AtOnce(start) => Work::AtOnce(Box::pin(async move {
                let answer = self.work_time().clone().count(start).await;
                self.book_time();
                Ok(self.count_answer(answer?))
            })),
        }
    }

    fn count_answer(self: Rc<Self>, answer: Answer) -> Answer {
        Box::pin(async move {
            let answer = self.work_time().clone().count(answer).await;
            match answer {
                // With acks=0 there was no response to be throttled.
                Ok(None) => _ = self.throttle_time_ms(),
                _ => _ = self.book_time(),
            }
            answer
        })
    }

    /// Charges the work so far, and mutes the connection if that was too much.
    pub(super) fn throttle_time_ms(&self) -> i32 {
        let wait = self.book_time().min(REQUEST_WAIT_MAX);
        self.time.as_ref().map_or(0, |meter| meter.throttle(&self.session, wait))
    }

    fn book_time(&self) -> Duration {
        self.time.as_ref().map_or(Duration::ZERO, |meter| {
            meter.book(&self.session, self.work_time().take().as_nanos() as usize)
        })
    }

    fn work_time(&self) -> &WorkTime {
        self.session.work_time.get_or_init(WorkTime::default)
    }
}

/// The partitions that one request creates or deletes.
///
/// They are charged before the controller is asked, so that requests which arrive together cannot
/// each have the whole quota. What the controller refuses is paid back.
pub(super) struct Mutations<'a> {
    session: &'a Session,
    meter: Option<&'a Meter>,
    /// Whether the client understands THROTTLING_QUOTA_EXCEEDED. If not, it is only muted.
    may_refuse: bool,
    /// What each admitted topic was charged, and whether any was refused.
    charged: RefCell<(Vec<usize>, bool)>,
}

impl<'a> Mutations<'a> {
    /// No topic is charged for more, since no cluster may have more.
    const PARTITIONS_MAX: usize = 100_000;

    pub(super) fn of(call: &'a Call, may_refuse: bool, validate_only: bool) -> Self {
        let meter = call.work_meters.as_ref().and_then(|all| all.mutations.as_deref());
        let meter = meter.filter(|_| !validate_only);
        Self { session: &call.session, meter, may_refuse, charged: RefCell::default() }
    }

    /// Charges for one topic, which must then be sent to the controller. As in Kafka, a topic of any
    /// size is admitted while the client has no debt.
    pub(super) fn admit(&self, partitions: usize) -> Result<(), ApiError> {
        let Some(meter) = self.meter else { return Ok(()) };
        let (charged, has_refused) = &mut *self.charged.borrow_mut();
        if self.may_refuse && partitions > 0 && !meter.book(self.session, 0).is_zero() {
            *has_refused = true;
            let message = "the client is over its controller_mutation_rate: try again later";
            return Err(ApiError::new(Code::ThrottlingQuotaExceeded, message));
        }
        let partitions = partitions.min(Self::PARTITIONS_MAX);
        meter.book(self.session, partitions);
        charged.push(partitions);
        Ok(())
    }

    /// Passes on the controller's results for the admitted topics. A change that timed out may
    /// still take effect, so it stays charged.
    pub(super) async fn settle<T>(
        &self,
        results: impl Future<Output = Vec<Result<T, ApiError>>>,
    ) -> Vec<Result<T, ApiError>> {
        let results = results.await;
        for (result, &partitions) in results.iter().zip(&self.charged.borrow().0) {
            if let (Some(meter), Err(error)) = (self.meter, result)
                && error.code != Code::RequestTimedOut.code()
            {
                meter.refund(self.session, partitions);
            }
        }
        results
    }

    /// Mutes the connection until the debt is paid, if a topic was refused or none could be.
    pub(super) fn throttle_time_ms(&self) -> i32 {
        let meter = self.meter.filter(|_| !self.may_refuse || self.charged.borrow().1);
        meter.map_or(0, |meter| meter.charge(self.session, 0))
    }
}
