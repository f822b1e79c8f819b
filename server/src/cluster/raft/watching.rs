//! Connections that are held open to detect at once that another node has stopped.
//!
//! Neither silence nor a reset proves that a process is dead, but ECONNREFUSED shows that nothing
//! listens. Even that only speeds up failover: safety does not depend on it.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use openraft::async_runtime::watch::WatchReceiver;
use stave_protocol::BrokerId;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::peer::Connection;
use super::timers::PROBE_INTERVAL;
use super::{Quorum, RaftId};
use crate::net::Address;

const REDIAL_DELAY_MIN: Duration = Duration::from_millis(1);
const REDIAL_DELAY_MAX: Duration = Duration::from_millis(250);

impl Quorum {
    /// Holds a connection to a node. Returns once its port refuses one, or once another process
    /// than `incarnation` answers for it.
    pub(crate) async fn until_gone(&self, node: BrokerId, at: &Address, incarnation: Uuid) {
        let hold = async |mut connection: Connection| {
            if connection.probe().await?.0.is_duplicate_of(node, incarnation) {
                return Ok(());
            }
            Err(connection.closed().await)
        };
        self.redial(self.identity.listed(node).unwrap_or(at), hold).await;
    }

    /// Tells the timers whether the leader is reachable and has a majority. The leader's heartbeats
    /// show neither, since they come on connections that the leader dialled.
    pub(super) async fn watch_leader(&self) -> Infallible {
        let mut metrics = self.raft.server_metrics();
        loop {
            let latest = metrics.borrow_watched().clone();
            let leader = latest.current_leader.filter(|&id| id != self.identity.id);
            let address = leader.and_then(|id| latest.membership_config.get_node(&id));
            let watch = async {
                let (Some(leader), Some(address)) = (leader, address) else {
                    return std::future::pending().await;
                };
                let mut detours = self.identity.detours.subscribe();
                let locate = || self.identity.locate(leader.node, address);
                let at = locate();
                let until_moved =
                    async { while detours.changed().await.is_ok() && locate() == at {} };
                tokio::select! {
                    biased;
                    () = until_moved => {}
                    never = self.watch_leader_at(leader, &at) => match never {},
                }
            };
            tokio::select! {
                biased;
                Ok(()) = metrics.changed() => {}
                () = watch => {}
            }
        }
    }

    async fn watch_leader_at(&self, leader: RaftId, at: &Address) -> Infallible {
        loop {
            let probe = async |connection| self.probe_leader(leader, connection).await;
            self.redial(at, probe).await;
            self.timers().handle_leader_refusal(Instant::now());
            self.wake_timers.notify_one();
            sleep(REDIAL_DELAY_MAX).await;
        }
    }

    async fn probe_leader(&self, leader: RaftId, mut connection: Connection) -> io::Result<()> {
        loop {
            let (report, round_trip) = connection.probe().await?;
            self.timers().handle_round_trip(round_trip);
            if report.id == leader && report.leads && report.founding == self.identity.founding() {
                self.timers().handle_leader_answer(Instant::now());
                self.wake_timers.notify_one();
            }
            if let Ok(error) = timeout(PROBE_INTERVAL, connection.closed()).await {
                return Err(error);
            }
        }
    }

    /// Dials again after each failure, until the port refuses or `hold` is done.
    async fn redial(&self, at: &Address, hold: impl AsyncFn(Connection) -> io::Result<()>) {
        let (host, limit) = (&*self.identity.host, self.identity.timeouts.probe());
        let mut delay = REDIAL_DELAY_MIN;
        loop {
            let dialled_at = Instant::now();
            match async { hold(Connection::open(host, at, limit).await?).await }.await {
                Err(error) if error.kind() != io::ErrorKind::ConnectionRefused => {}
                _ => return,
            }
            let lasted = dialled_at.elapsed() > REDIAL_DELAY_MAX;
            delay = if lasted { REDIAL_DELAY_MIN } else { REDIAL_DELAY_MAX.min(2 * delay) };
            sleep(delay).await;
        }
    }
}
