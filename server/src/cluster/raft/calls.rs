//! The queues of requests for the controller on this node.
//!
//! Heartbeats have their own queue and go first, so that a flood of other requests cannot make the
//! controller fence a healthy broker.

use tokio::sync::{mpsc, oneshot};

use crate::cluster::controller::{Answer, Request};

const QUEUED_MAX: usize = 1024;

/// Dropping a call answers `NotController`.
type Call = (Request, oneshot::Sender<Answer>);

pub(super) struct Caller {
    heartbeats: mpsc::Sender<Call>,
    others: mpsc::Sender<Call>,
}

pub(crate) struct Calls {
    heartbeats: mpsc::Receiver<Call>,
    others: mpsc::Receiver<Call>,
}

pub(super) fn queues() -> (Caller, Calls) {
    let (heartbeats, others) = (mpsc::channel(QUEUED_MAX), mpsc::channel(QUEUED_MAX));
    (
        Caller { heartbeats: heartbeats.0, others: others.0 },
        Calls { heartbeats: heartbeats.1, others: others.1 },
    )
}

impl Caller {
    pub(super) async fn ask(&self, request: Request) -> Answer {
        let queue = if request.is_heartbeat() { &self.heartbeats } else { &self.others };
        let (reply, answer) = oneshot::channel();
        // A call that finds no receiver is dropped, which answers it.
        let _ = queue.send((request, reply)).await;
        answer.await.unwrap_or(Answer::NotController)
    }
}

impl Calls {
    pub(crate) async fn next(&mut self) -> Option<Call> {
        tokio::select! {
            biased;
            call = self.heartbeats.recv() => call,
            call = self.others.recv() => call,
        }
    }

    pub(crate) fn drop_all(&mut self) {
        while self.heartbeats.try_recv().is_ok() || self.others.try_recv().is_ok() {}
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use stave_protocol::{BrokerEpoch, BrokerId};

    use super::*;
    use crate::cluster::controller::Heartbeat;

    #[test]
    fn a_heartbeat_passes_the_requests_that_are_queued() {
        let (caller, mut calls) = queues();
        let (broker, epoch) = (BrokerId(1), BrokerEpoch(1));
        let other = Request::ReportReplicas { broker, epoch, reports: Vec::new() };
        let beat = Request::Heartbeat(Heartbeat { broker, epoch, activate: false, seen: 0 });
        for request in std::iter::repeat_n(other, QUEUED_MAX + 1).chain([beat]) {
            assert!(caller.ask(request).now_or_never().is_none());
        }
        assert!(calls.next().now_or_never().flatten().unwrap().0.is_heartbeat());
    }
}
