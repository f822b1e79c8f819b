//! `stave cluster describe`.

use stave_client::Error;
use stave_client::admin::{Broker, BrokerState, Cluster, QuorumMember};

use crate::output::counted;
use crate::remote::Remote;
use crate::table::{list, optional, row, table};

pub(super) fn run(remote: &Remote) -> Result<(), Error> {
    let cluster = remote.connect()?.describe_cluster()?;
    remote.show(&cluster, || [facts(&cluster), brokers(&cluster), health(&cluster)].join("\n\n"));
    Ok(())
}

fn facts(cluster: &Cluster) -> String {
    let mut rows = vec![row!["Cluster", optional(cluster.id.as_ref())]];
    match &cluster.quorum {
        None => rows.push(row!["Controller", "-"]),
        Some(quorum) => {
            rows.push(row![
                "Controller",
                format!("{}, in epoch {}", quorum.controller, quorum.epoch)
            ]);
            rows.push(row!["Voters", list(quorum.voters.iter().map(member))]);
            rows.push(row!["Observers", list(quorum.observers.iter().map(member))]);
        }
    }
    let partitions = counted(cluster.partitions, "partition");
    rows.push(row!["Topics", format!("{}, with {partitions}", cluster.topics)]);
    table(&[], rows)
}

fn member(member: &QuorumMember) -> String {
    match member.lag {
        Some(0) => member.id.to_string(),
        Some(lag) => format!("{} ({lag} behind)", member.id),
        None => format!("{} (not heard from)", member.id),
    }
}

fn brokers(cluster: &Cluster) -> String {
    let row = |broker: &Broker| {
        let state = match broker.state {
            BrokerState::Active => "active",
            BrokerState::Silent => "silent",
            _ => "fenced",
        };
        let (address, rack) = (optional(broker.address.as_ref()), optional(broker.rack.as_ref()));
        row![broker.id, address, rack, state, broker.leaders, broker.replicas]
    };
    let headers = ["BROKER", "ADDRESS", "RACK", "STATE", "LEADERS", "REPLICAS"];
    table(&headers, cluster.brokers.iter().map(row))
}

fn health(cluster: &Cluster) -> String {
    if !cluster.problems.is_empty() {
        return format!("Unhealthy:\n  {}", cluster.problems.join("\n  "));
    }
    match cluster.unpreferred_leaders {
        0 => "Healthy.".into(),
        count => format!(
            "Healthy. `stave cluster elect` would give {} back to the preferred leader.",
            counted(count, "partition")
        ),
    }
}
