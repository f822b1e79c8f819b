//! One node's control plane, from its start until it leaves or cannot go on.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use stave_protocol::Problem;

use super::handle::Ends;
use super::{clock, commands, leading, session};
use crate::cluster::raft::{Departure, Host, Identity, Quorum, Store, find_voters};
use crate::config::Config;

pub(super) struct Node<'a> {
    pub(super) config: &'a Config,
    pub(super) host: Arc<dyn Host>,
    /// The one that the internal listener really has.
    pub(super) port: u16,
    pub(super) ends: Ends,
}

impl Node<'_> {
    /// `accept` serves the internal port. `halt` ends the run without a controlled shutdown.
    ///
    /// A node that turns out not to be the member that it thought starts over as a new one. Once it
    /// has joined, its shards act on what it knew, so then only a new process can do that.
    pub(super) async fn run(
        mut self,
        mut store: Store,
        accept: impl AsyncFn(Arc<Quorum>) -> Infallible,
        halt: impl Future<Output = ()>,
    ) -> Result<(), Problem> {
        let (config, mut halt) = (self.config, pin!(halt));
        let mut leaving = self.ends.leaving.clone();
        let voters = tokio::select! {
            biased;
            voters = find_voters(config, &*self.host) => voters?,
            Ok(()) = leaving.changed() => return Ok(()),
            () = &mut halt => return Ok(()),
        };
        loop {
            let identity = Identity::new(config, voters.clone(), self.host.clone(), self.port);
            tracing::info!("other nodes reach this one at {}", identity.address);
            let (quorum, calls) = Quorum::start(Arc::new(identity), store).await?;
            let quorum = Arc::new(quorum);
            let outcome = tokio::select! {
                () = &mut halt => Ok(()),
                outcome = self.take_part(&quorum) => outcome,
                never = accept(quorum.clone()) => match never {},
                never = leading::serve(config, &quorum, calls) => match never {},
            };
            let departure = match outcome {
                Ok(()) => return self.end(&quorum, Ok(())).await,
                Err(Departure::Failed(error)) => return self.end(&quorum, Err(error)).await,
                Err(departure) => departure,
            };
            quorum.stop().await;
            let reason = departure.prepare_return(&self.host).await?;
            if quorum.has_joined() {
                return Err(Problem::new(reason, "start it again, and it does that by itself"));
            }
            tracing::warn!("{reason}");
            store = Store::open(&self.host)?;
        }
    }

    /// Returns once the node has left.
    async fn take_part(&mut self, quorum: &Arc<Quorum>) -> Result<(), Departure> {
        let config = self.config;
        let Ends { views, clock, recovery, reports, leaving, commands } = &mut self.ends;
        let session = async {
            let leaving = leaving.clone();
            if config.is_broker {
                let (recovery, clock) = (recovery.clone(), clock.subscribe());
                session::keep(config, quorum, recovery, reports, leaving, clock, views).await
            } else {
                session::observe(quorum, leaving, views).await;
                Ok(())
            }
        };
        let client = commands::serve(commands, quorum.clone(), config.node_id, views.subscribe());
        tokio::select! {
            departure = quorum.run() => Err(departure),
            outcome = session => Ok(outcome?),
            never = clock::synchronize(config.node_id, quorum, clock) => match never {},
            never = client => match never {},
        }
    }

    async fn end<T>(self, quorum: &Quorum, outcome: T) -> T {
        // This is what lets the process exit, so it must not wait for the disk.
        drop(self);
        quorum.stop().await;
        outcome
    }
}
