//! Liveness and readiness.
//!
//! A broker is live unless a restart could help. One that recovers, waits for a quorum or has a
//! full disk is live, and not ready.

use stave_protocol::ShardId;

use super::{CORE_TIMEOUT, Monitor};
use crate::cluster::control::Control;
use crate::metadata::BrokerStatus;

/// Why a broker is not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Trouble {
    #[error("recovering its logs")]
    Recovering,
    #[error("core {0} has not answered for {CORE_TIMEOUT:?}")]
    Stuck(ShardId),
    #[error("not registered with a controller yet")]
    Unregistered,
    #[error("not in a quorum that has a leader")]
    NoQuorum,
    #[error("out of touch with the controller, so its metadata may be stale")]
    OutOfTouch,
    #[error("fenced by the controller")]
    Fenced,
    #[error("shutting down")]
    ShuttingDown,
    #[error("the disk is full")]
    DiskFull,
    #[error("the disk has stalled on core {0}")]
    DiskStalled(ShardId),
}

impl Monitor {
    pub(super) async fn liveness(&self) -> Result<String, Trouble> {
        match self.fitness().await {
            Ok(_) => Ok("every core answers".to_owned()),
            Err(trouble @ Trouble::Recovering) => Ok(trouble.to_string()),
            Err(trouble) => Err(trouble),
        }
    }

    pub(super) async fn readiness(&self) -> Result<String, Trouble> {
        self.check_ready(&self.fitness().await?)?;
        Ok("active, with a fit disk".to_owned())
    }

    async fn fitness(&self) -> Result<Vec<bool>, Trouble> {
        self.for_every_core(|core| self.ask(core, |shard| shard.engine.is_fit())).await
    }

    /// `fitness` is what each core has said of its disk.
    pub(super) fn check_ready(&self, fitness: &[bool]) -> Result<(), Trouble> {
        if self.control.get().is_some_and(Control::is_leaving) {
            return Err(Trouble::ShuttingDown);
        }
        let view = self.view();
        let status =
            view.as_ref().and_then(|view| Some(view.image.brokers.get(&self.broker)?.status));
        let is_current = view.is_some_and(|view| view.is_current);
        match status {
            _ if self.shards == 0 => is_current.then_some(()).ok_or(Trouble::NoQuorum)?,
            None => return Err(Trouble::Unregistered),
            Some(BrokerStatus::Fenced) => return Err(Trouble::Fenced),
            Some(BrokerStatus::ShuttingDown) => return Err(Trouble::ShuttingDown),
            Some(BrokerStatus::Active) => is_current.then_some(()).ok_or(Trouble::OutOfTouch)?,
        }
        if self.is_full() {
            return Err(Trouble::DiskFull);
        }
        let unfit = (0..).map(ShardId).zip(fitness).find(|(_, fit)| !**fit);
        unfit.map_or(Ok(()), |(core, _)| Err(Trouble::DiskStalled(core)))
    }
}
