//! One node's control plane, from its start until it leaves or cannot go on.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use stave_protocol::Problem;

use super::handle::Channels;
use super::{clock, commands, leading, session};
use crate::cluster::raft::{Host, Identity, Quorum, StopReason, Store, find_voters};
use crate::config::Config;
use crate::metadata::Preset;

pub(super) struct Node<'a> {
    pub(super) config: &'a Config,
    pub(super) preset: &'a Preset,
    pub(super) host: Arc<dyn Host>,
    /// The port to which the internal listener is bound.
    pub(super) port: u16,
    pub(super) channels: Channels,
}

impl Node<'_> {
    /// `accept` serves the internal port. `halt` stops the node without a controlled shutdown.
    ///
    /// A node whose files turn out to be stale rejoins as a new member. If it has already joined,
    /// its shards have acted on the stale metadata, so the process must restart instead.
    pub(super) async fn run(
        mut self,
        mut store: Store,
        accept: impl AsyncFn(Arc<Quorum>) -> Infallible,
        halt: impl Future<Output = ()>,
    ) -> Result<(), Problem> {
        let (config, preset, mut halt) = (self.config, self.preset, pin!(halt));
        let mut leaving = self.channels.leaving.clone();
        let voters = tokio::select! {
            biased;
            voters = find_voters(config, &*self.host) => voters?,
            Ok(()) = leaving.changed() => return Ok(()),
            () = &mut halt => return Ok(()),
        };
        loop {
            let (given_id, host) = (preset.cluster_id.clone(), self.host.clone());
            let identity = Identity::new(config, voters.clone(), given_id, host, self.port);
            tracing::info!("other nodes reach this one at {}", identity.address);
            let (quorum, calls) = Quorum::start(Arc::new(identity), store).await?;
            let quorum = Arc::new(quorum);
            let outcome = tokio::select! {
                () = &mut halt => Ok(()),
                outcome = self.take_part(&quorum) => outcome,
                never = accept(quorum.clone()) => match never {},
                never = leading::serve(config, preset, &quorum, calls) => match never {},
            };
            let stop = match outcome {
                Ok(()) => return self.end(&quorum, Ok(())).await,
                Err(StopReason::Failed(error)) => return self.end(&quorum, Err(error)).await,
                Err(stop) => stop,
            };
            quorum.stop().await;
            let reason = stop.prepare_rejoin(&self.host).await?;
            if quorum.has_joined() {
                return Err(Problem::new(reason, "start it again, and it will rejoin by itself"));
            }
            tracing::warn!("{reason}");
            store = Store::open(&self.host)?;
        }
    }

    /// Returns once the node has left.
    async fn take_part(&mut self, quorum: &Arc<Quorum>) -> Result<(), StopReason> {
        let config = self.config;
        let Channels { views, clock, recovery, reports, leaving, commands, watchdog } =
            &mut self.channels;
        let session = async {
            let leaving = leaving.clone();
            if config.is_broker {
                let shards = session::Shards { recovery: recovery.clone(), reports, watchdog };
                let clock = clock.subscribe();
                session::run_broker(config, quorum, shards, leaving, clock, views).await
            } else {
                session::run_controller(quorum, leaving, views).await;
                Ok(())
            }
        };
        let client = commands::serve(commands, quorum.clone(), config.node_id, views.subscribe());
        tokio::select! {
            stop = quorum.run() => Err(stop),
            outcome = session => Ok(outcome?),
            never = clock::synchronize(config.node_id, quorum, clock) => match never {},
            never = client => match never {},
        }
    }

    async fn end<T>(self, quorum: &Quorum, outcome: T) -> T {
        // Closing the channels lets the process exit, so it must not wait for the disk.
        drop(self);
        quorum.stop().await;
        outcome
    }
}
