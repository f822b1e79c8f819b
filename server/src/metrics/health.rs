//! Liveness and readiness.
//!
//! A broker is live unless a restart could help. A broker that is recovering, waits for a quorum or
//! has a full disk is live, but not ready.

use stave_protocol::ShardId;

use super::{Monitor, SHARD_TIMEOUT};
use crate::cluster::control::Control;
use crate::metadata::BrokerStatus;

/// Why a broker is not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum NotReady {
    #[error("recovering its logs")]
    Recovering,
    #[error("shard {0} has not answered for {SHARD_TIMEOUT:?}")]
    Stuck(ShardId),
    #[error("not registered with a controller yet")]
    Unregistered,
    #[error("not in a quorum that has a leader")]
    NoQuorum,
    #[error("out of touch with the controller, so its metadata may be stale")]
    StaleMetadata,
    #[error("fenced by the controller")]
    Fenced,
    #[error("shutting down")]
    ShuttingDown,
    #[error("the disk is full")]
    DiskFull,
    #[error("the disk has stalled on shard {0}")]
    DiskStalled(ShardId),
}

impl Monitor {
    pub(super) async fn liveness(&self) -> Result<String, NotReady> {
        match self.disks_healthy().await {
            Ok(_) => Ok("every shard answers".to_owned()),
            Err(reason @ NotReady::Recovering) => Ok(reason.to_string()),
            Err(reason) => Err(reason),
        }
    }

    pub(super) async fn readiness(&self) -> Result<String, NotReady> {
        self.check_ready(&self.disks_healthy().await?)?;
        Ok("active, with a healthy disk".to_owned())
    }

    async fn disks_healthy(&self) -> Result<Vec<bool>, NotReady> {
        self.for_every_shard(|id| self.ask(id, |shard| shard.engine.is_disk_healthy())).await
    }

    /// `disks_healthy` has one entry for each shard.
    pub(super) fn check_ready(&self, disks_healthy: &[bool]) -> Result<(), NotReady> {
        if self.control.get().is_some_and(Control::is_leaving) {
            return Err(NotReady::ShuttingDown);
        }
        let view = self.view();
        let status =
            view.as_ref().and_then(|view| Some(view.image.brokers.get(&self.broker)?.status));
        let is_current = view.is_some_and(|view| view.is_current);
        match status {
            _ if self.shards == 0 => is_current.then_some(()).ok_or(NotReady::NoQuorum)?,
            None => return Err(NotReady::Unregistered),
            Some(BrokerStatus::Fenced) => return Err(NotReady::Fenced),
            Some(BrokerStatus::ShuttingDown) => return Err(NotReady::ShuttingDown),
            Some(BrokerStatus::Active) => {
                is_current.then_some(()).ok_or(NotReady::StaleMetadata)?
            }
        }
        if self.is_full() {
            return Err(NotReady::DiskFull);
        }
        let unhealthy =
            (0..).map(ShardId).zip(disks_healthy).find(|(_, disk_healthy)| !**disk_healthy);
        unhealthy.map_or(Ok(()), |(id, _)| Err(NotReady::DiskStalled(id)))
    }
}
