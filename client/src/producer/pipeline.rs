//! A producer's connection to one broker. A task writes its requests and reads their answers, so
//! that a slow broker holds up neither the schedule nor the other brokers.

use std::task::{Context, Poll};
use std::time::Duration;

use kafka_protocol::messages::ProduceRequest;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::request::{LeaderHint, leader_hints, produce_errors};
use super::router::Answer;
use crate::bootstrap::Bootstrap;
use crate::connection::{Connection, throttle, versions_request};
use crate::error::ClientError;
use crate::timeouts::RETRY_TIMEOUT;

/// One for each request, in order, until an error ends them.
pub(super) type Event = Result<Reply, ClientError>;

pub(super) struct Reply {
    pub(super) answer: Answer,
    pub(super) hints: Vec<LeaderHint>,
    pub(super) throttle: Option<Duration>,
}

/// Dropping it closes the connection.
pub(super) struct Pipeline {
    requests: mpsc::Sender<ProduceRequest>,
    events: mpsc::Receiver<Event>,
    task: JoinSet<()>,
}

impl Pipeline {
    pub(super) fn open(bootstrap: Bootstrap, address: String, in_flight_max: usize) -> Self {
        let (requests, to_send) = mpsc::channel(in_flight_max);
        let (to_report, events) = mpsc::channel(in_flight_max);
        let mut task = JoinSet::new();
        task.spawn(async move {
            if let Err(error) = drive(&bootstrap, &address, to_send, &to_report).await {
                let _ = to_report.send(Err(error)).await;
            }
        });
        Self { requests, events, task }
    }

    pub(super) fn send(&self, request: ProduceRequest) {
        // If the task has ended, its error is on the way and covers this request too.
        let is_full =
            matches!(self.requests.try_send(request), Err(mpsc::error::TrySendError::Full(_)));
        assert!(!is_full, "too many requests are in flight");
    }

    pub(super) fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Event> {
        self.events
            .poll_recv(context)
            .map(|event| event.expect("the task's last event is an error"))
    }

    /// Returns once the broker has read everything sent, which acks=0 gives no other way to know.
    pub(super) async fn close(mut self) {
        drop((self.requests, self.events));
        let _ = tokio::time::timeout(RETRY_TIMEOUT, self.task.join_next()).await;
    }
}

async fn drive(
    bootstrap: &Bootstrap,
    address: &str,
    mut requests: mpsc::Receiver<ProduceRequest>,
    events: &mpsc::Sender<Event>,
) -> Result<(), ClientError> {
    let mut connection = bootstrap.dial(address).await?;
    let mut held = None;
    loop {
        held = send_until_expiry(&mut connection, held, &mut requests, events).await?;
        if held.as_ref().is_none_or(|request| request.acks == 0) {
            // A broker reads in order, so its answer, or its hanging up on a session that is over,
            // comes after all the writes.
            let _ = connection.exchange(&versions_request()).await;
        }
        if held.is_none() {
            return Ok(());
        }
        connection.renew().await?;
    }
}

/// Sends `first` and then `requests`, until they end or a request needs a new SASL session. Returns
/// that request once every earlier one has been answered.
async fn send_until_expiry(
    connection: &mut Connection,
    mut first: Option<ProduceRequest>,
    requests: &mut mpsc::Receiver<ProduceRequest>,
    events: &mpsc::Sender<Event>,
) -> Result<Option<ProduceRequest>, ClientError> {
    let Connection { sender, receiver, .. } = connection;
    let (to_await, mut awaited) = mpsc::channel(requests.max_capacity());
    let write = async move {
        loop {
            let request = match first.take() {
                Some(request) => request,
                None => match requests.recv().await {
                    Some(request) if !sender.is_expiring() => request,
                    held => return Ok::<_, ClientError>(held),
                },
            };
            let pending = sender.send(&request).await?;
            if request.acks == 0 {
                let partitions = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
                let answer = partitions.map(|partition| (partition.index as usize, None)).collect();
                let _ = events.send(Ok(Reply { answer, hints: Vec::new(), throttle: None })).await;
            } else {
                let _ = to_await.send(pending).await;
            }
        }
    };
    let read = async {
        while let Some(pending) = awaited.recv().await {
            let response = receiver.receive(pending).await?;
            let reply = Reply {
                answer: produce_errors(&response),
                hints: leader_hints(&response),
                throttle: throttle::<ProduceRequest>(&response),
            };
            let _ = events.send(Ok(reply)).await;
        }
        Ok(())
    };
    Ok(tokio::try_join!(biased; write, read)?.0)
}
