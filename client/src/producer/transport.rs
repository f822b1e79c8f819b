//! Does a [`Router`]'s IO: Produce requests to each leader, and metadata lookups.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use stave_protocol::BrokerId;

use super::fencing::FenceWatch;
use super::pipeline::{Event, Pipeline, Reply};
use super::request::Acks;
use super::router::{Action, Router, Source};
use crate::bootstrap::Bootstrap;
use crate::error::ClientError;
use crate::metadata::{Client, Layout};
use crate::runtime::{Clock, nanoseconds};
use crate::topic::Topic;

type Layouts = BoxStream<'static, Result<Layout, ClientError>>;

/// The connections to a topic's leaders, and the metadata lookups that find the leaders.
pub struct Transport {
    topic: Topic,
    acks: Acks,
    in_flight_max: usize,
    bootstrap: Bootstrap,
    addresses: BTreeMap<BrokerId, String>,
    pipelines: BTreeMap<BrokerId, Pipeline>,
    retry_pause: Duration,
    layouts: Layouts,
    fence_watch: FenceWatch,
}

impl Transport {
    /// Tells `router` the leaders of `layout`. `retry_pause` comes before each later look-up.
    pub fn new<S: Source>(
        router: &mut Router<S>,
        topic: &Topic,
        layout: Layout,
        acks: Acks,
        retry_pause: Duration,
        clock: Clock,
    ) -> Self {
        router.handle_leaders(&layout.leaders, clock.now_ns());
        Self {
            topic: topic.clone(),
            acks,
            in_flight_max: router.in_flight_max,
            layouts: layouts(Client::new(layout.bootstrap.clone()), topic.clone(), retry_pause),
            bootstrap: layout.bootstrap,
            addresses: layout.addresses,
            pipelines: BTreeMap::new(),
            retry_pause,
            fence_watch: FenceWatch::new(),
        }
    }

    /// Does what [`Router::poll_action`] asked for.
    pub fn perform(&mut self, action: Action) {
        match action {
            Action::Send(broker, batches) => {
                let open = || {
                    let address = self.addresses[&broker].clone();
                    Pipeline::open(self.bootstrap.clone(), address, self.in_flight_max)
                };
                let request = self.topic.produce_request(self.acks, batches);
                self.pipelines.entry(broker).or_insert_with(open).send(request);
            }
            Action::Disconnect(broker) => drop(self.pipelines.remove(&broker)),
        }
    }

    /// Waits for one response, disconnection or metadata lookup, and passes it to `router`. Fails
    /// if authentication or authorization does. Cancel-safe.
    pub async fn listen<S: Source>(
        &mut self,
        router: &mut Router<S>,
        clock: Clock,
    ) -> Result<(), ClientError> {
        let overdue = || router.overdue_brokers(clock.now_ns());
        tokio::select! {
            (broker, event) = next_event(&mut self.pipelines) => match event {
                Ok(Reply { answer, hints, throttle }) => {
                    let now_ns = clock.now_ns();
                    router.handle_answer(broker, &answer, now_ns);
                    if let Some(pause) = throttle {
                        router.handle_throttle(broker, now_ns + nanoseconds(pause));
                    }
                    router.handle_hints(&hints, now_ns);
                    self.addresses.extend(hints.into_iter().map(|hint| (hint.leader, hint.address)));
                }
                Err(error) if error.access_fix().is_some() => return Err(error),
                Err(error) => {
                    self.pipelines.remove(&broker);
                    router.handle_disconnect(broker, &error.to_string());
                }
            },
            Some(layout) = self.layouts.next(), if router.wants_leaders() => {
                let layout = layout?;
                self.addresses.extend(layout.addresses);
                router.handle_leaders(&layout.leaders, clock.now_ns());
            }
            (broker, left) = self.fence_watch.next(overdue, &self.bootstrap, &self.addresses) => {
                self.pipelines.remove(&broker);
                router.handle_disconnect(broker, "it does not answer, and has been fenced");
                // A lookup on the fenced broker would hang too.
                let client = Client::new(self.bootstrap.at(left.into_values()));
                self.layouts = layouts(client, self.topic.clone(), self.retry_pause);
            }
        }
        Ok(())
    }

    /// With acks=0, returns once the brokers have read all that was sent.
    pub async fn close(self) {
        if self.acks == Acks::None {
            futures::future::join_all(self.pipelines.into_values().map(Pipeline::close)).await;
        }
    }
}

async fn next_event(pipelines: &mut BTreeMap<BrokerId, Pipeline>) -> (BrokerId, Event) {
    poll_fn(|context| {
        for (broker, pipeline) in pipelines.iter_mut() {
            if let Poll::Ready(event) = pipeline.poll_event(context) {
                return Poll::Ready((*broker, event));
            }
        }
        Poll::Pending
    })
    .await
}

/// Looks the leaders up each time that the stream is polled, after `pause`, which is the retry
/// backoff.
fn layouts(client: Client, topic: Topic, pause: Duration) -> Layouts {
    let layouts = futures::stream::unfold((client, topic), move |(mut client, topic)| async move {
        loop {
            client.move_on();
            tokio::time::sleep(pause).await;
            match client.layout(&topic).await {
                Err(error) if error.access_fix().is_none() => {}
                outcome => return Some((outcome, (client, topic))),
            }
        }
    });
    layouts.boxed()
}
