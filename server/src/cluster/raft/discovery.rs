//! How a broker that is given only `controller.quorum.bootstrap.servers` learns the voters.
//!
//! The broker asks at every start, and stores nothing. The answer gives only addresses: whether
//! they belong to this node's cluster is checked when it joins. A controller with such a list cannot
//! wait here, since the others need its answer to found the cluster. Both kinds of node
//! [probe](super::probing) the list as they join, and whenever they have lost the leader.

use std::collections::BTreeMap;

use futures::future::select_ok;
use stave_protocol::{BrokerId, Problem};
use tokio::time::Instant;

use super::Host;
use super::joining::{RETRY_DELAY_MAX, WARNING_INTERVAL};
use super::peer::Connection;
use super::wire::Report;
use crate::config::Config;
use crate::net::Address;

/// The listed voters, or else those of the first server to answer.
pub(crate) async fn find_voters(
    config: &Config,
    host: &dyn Host,
) -> Result<BTreeMap<BrokerId, Address>, Problem> {
    if config.bootstrap_servers.is_empty() || config.is_controller {
        return Ok(config.voters.clone());
    }
    let ask = async |server: &Address| {
        let limit = config.quorum_timeouts.probe();
        let probe = async { Connection::open(host, server, limit).await?.probe().await };
        let (report, _) =
            probe.await.map_err(|error| format!("{server} does not answer: {error}"))?;
        let voters = Some(voters_in(report, server)).filter(|voters| !voters.is_empty());
        voters.ok_or_else(|| format!("{server} is in no cluster yet"))
    };
    let mut warn_at = Instant::now() + WARNING_INTERVAL;
    loop {
        match select_ok(config.bootstrap_servers.iter().map(|at| Box::pin(ask(at)))).await {
            Ok((voters, _)) if voters.contains_key(&config.node_id) => {
                return Err(Problem::new(
                    format!("node.id={} is a controller's id", config.node_id),
                    "give each node its own number, whatever its role",
                ));
            }
            Ok((voters, _)) => return Ok(voters),
            Err(reason) if Instant::now() >= warn_at => {
                tracing::warn!("waiting for one of controller.quorum.bootstrap.servers: {reason}");
                warn_at = Instant::now() + WARNING_INTERVAL;
            }
            Err(_) => {}
        }
        tokio::time::sleep(RETRY_DELAY_MAX).await;
    }
}

/// The voters in the log of the node that answered at `server`, or else those in its settings.
fn voters_in(report: Report, server: &Address) -> BTreeMap<BrokerId, Address> {
    let Report { id, listed, details, .. } = report;
    let locate = |node, recorded| (node, listed.get(&node).cloned().unwrap_or(recorded));
    let logged = details.into_iter().flat_map(|details| details.voters);
    let logged = BTreeMap::from_iter(logged.map(|(id, recorded)| locate(id.node, recorded)));
    let mut voters = if logged.is_empty() { listed } else { logged };
    // A lone voter knows itself by an address that may be good only on its own machine.
    voters.entry(id.node).and_modify(|at| at.clone_from(server));
    voters
}
