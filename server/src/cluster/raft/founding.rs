//! Whether a node founds a cluster, and with which voters. It does no IO.
//!
//! A second cluster beside the first would be silent data loss, and a list of bootstrap servers may
//! name only some of the controllers. So a cluster is founded only once *every* listed address
//! answers as a different controller, which knows of no cluster and has the same list. All of them
//! then see the same nodes, and only the one with the lowest id founds.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::RaftId;
use super::wire::Report;
use crate::net::Address;

pub(super) const NO_LEADER: &str = "the voters have no leader";
const HALF_JOINED: &str = "this node began to join a cluster that no listed controller knows: give \
                           them their data back, or empty this node's log.dirs for a new cluster";
const SERVERS: &str = "controller.quorum.bootstrap.servers";
/// The bits that a founding id shares with its founder's member id.
const FOUNDER_BITS: u128 = 0xffff_ffff;

/// A new founding id, which `founder` can tell from one that it has adopted.
pub(super) fn new_id(founder: RaftId, random: Uuid) -> Uuid {
    let mark = founder.directory.as_u128() & FOUNDER_BITS;
    Uuid::from_u128((random.as_u128() & !FOUNDER_BITS) | mark)
}

/// Whether `member` made this id. One that it has only adopted belongs to a log that other nodes
/// may still have, and they would take a second log with that id for their own.
pub(super) fn is_made_by(member: RaftId, founding: Uuid) -> bool {
    new_id(member, founding) == founding
}

/// The first voters, or else why this node must wait. `own` is the report of a node whose Raft log
/// is empty, and `answers` has what answered at each address in its settings.
pub(super) fn first_voters<'a>(
    own: &Report,
    answers: impl IntoIterator<Item = (&'a Address, Option<&'a Report>)>,
) -> Result<BTreeMap<RaftId, Address>, String> {
    let mut voters = BTreeMap::<RaftId, Address>::new();
    let mut is_listed = false;
    for (address, answer) in answers {
        let report = answer.ok_or_else(|| format!("no controller answers at {address}"))?;
        let node = report.id.node;
        if let Some((_, other)) = voters.iter().find(|(id, _)| id.node == node) {
            return Err(format!("both {other} and {address} answer as node {node}"));
        }
        // A founder that stopped halfway has its founding id already, and carries on with it.
        if report.incarnation == own.incarnation {
            is_listed = true;
        } else {
            check_cofounder(own, report)?;
        }
        voters.insert(report.id, address.clone());
    }
    if own.founding.is_some_and(|founding| !is_made_by(own.id, founding)) {
        return Err(HALF_JOINED.to_owned());
    }
    match voters.keys().next() {
        Some(lowest) if is_listed && *lowest == own.id => Ok(voters),
        _ => Err(NO_LEADER.to_owned()),
    }
}

fn check_cofounder(own: &Report, other: &Report) -> Result<(), String> {
    let node = other.id.node;
    let given_id = |report: &Report| report.details.as_ref()?.given_cluster_id.clone();
    if other.founding.is_some() {
        Err(NO_LEADER.to_owned())
    } else if other.details.as_ref().is_some_and(|details| !details.is_controller) {
        Err(format!("node {node} is listed as a controller, but is only a broker"))
    } else if other.bootstrap_servers() != own.bootstrap_servers() {
        Err(format!("node {node} has another list in {SERVERS}"))
    } else if other.listed.keys().ne(own.listed.keys()) {
        Err(format!("voter {node} has other ids in controller.quorum.voters"))
    } else if given_id(other) != given_id(own) {
        let [theirs, ours] = [other, own].map(|one| given_id(one).unwrap_or("none".to_owned()));
        Err(format!("node {node} was given the cluster id {theirs}, and this node {ours}"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use openraft::Vote;
    use stave_protocol::BrokerId;

    use super::super::wire::Details;
    use super::*;

    fn at(port: u16) -> Address {
        Address { host: "node".to_owned(), port }
    }

    /// An empty controller, whose bootstrap servers are at these ports.
    fn controller(node: u16, servers: &[u16]) -> Report {
        let unique = Uuid::from_u128(node.into());
        let id = RaftId { node: BrokerId(node.into()), directory: unique };
        let details = Details {
            is_controller: true,
            is_voter: false,
            voters: BTreeMap::new(),
            vote: Vote::new(0, id),
            last_log: None,
            applied: None,
            cannot_dial_leader: false,
            predecessors: Vec::new(),
            bootstrap_servers: servers.iter().copied().map(at).collect(),
            given_cluster_id: None,
            cluster_id: None,
        };
        Report {
            id,
            incarnation: unique,
            founding: None,
            listed: BTreeMap::new(),
            leads: false,
            version: 2,
            details: Some(details),
        }
    }

    /// The node with index `i` answers at port `i + 1`.
    fn decide(own: &Report, nodes: &[Report]) -> Result<Vec<(i32, u16)>, String> {
        let servers = own.bootstrap_servers().iter();
        let answers = servers.map(|server| (server, nodes.get(usize::from(server.port) - 1)));
        Ok(first_voters(own, answers)?.iter().map(|(id, at)| (id.node.0, at.port)).collect())
    }

    #[test]
    fn only_the_lowest_id_founds_and_with_every_listed_controller() {
        let nodes = [7, 5, 9].map(|node| controller(node, &[1, 2, 3]));
        assert_eq!(decide(&nodes[1], &nodes), Ok(vec![(5, 2), (7, 1), (9, 3)]));
        for other in [&nodes[0], &nodes[2], &controller(4, &[1, 2, 3])] {
            assert_eq!(decide(other, &nodes), Err(NO_LEADER.to_owned()));
        }
    }

    #[test]
    fn one_address_that_is_in_doubt_stops_the_founding() {
        let nodes = [1, 2, 3].map(|node| controller(node, &[1, 2, 3]));
        assert_eq!(decide(&nodes[0], &nodes[..2]), Err("no controller answers at node:3".into()));
        let obstacle = |change: &dyn Fn(&mut Report)| {
            let mut nodes = nodes.clone();
            change(&mut nodes[2]);
            decide(&nodes[0], &nodes).unwrap_err()
        };
        let with = |change: fn(&mut Details)| obstacle(&|it| change(it.details.as_mut().unwrap()));
        assert_eq!(obstacle(&|it| it.founding = Some(Uuid::max())), NO_LEADER);
        assert!(obstacle(&|it| it.clone_from(&nodes[0])).contains("both node:1 and node:3"));
        assert!(obstacle(&|it| it.id.node = BrokerId(2)).contains("answer as node 2"));
        assert!(obstacle(&|it| it.details = None).contains("another list"));
        assert!(with(|it| it.bootstrap_servers.push(at(4))).contains("another list"));
        assert!(with(|it| it.is_controller = false).contains("only a broker"));
        assert!(
            with(|it| it.given_cluster_id = Some("a".into())).contains("a, and this node none")
        );
    }

    #[test]
    fn a_founder_carries_on_with_its_own_id_and_never_with_one_that_it_adopted() {
        let after = |node: usize, founder: usize| {
            let mut nodes = [1, 2, 3].map(|node| controller(node, &[1, 2, 3]));
            nodes[node].founding = Some(new_id(nodes[founder].id, Uuid::max()));
            decide(&nodes[node], &nodes)
        };
        assert_eq!(after(0, 0), Ok(vec![(1, 1), (2, 2), (3, 3)]));
        for node in [0, 2] {
            assert!(after(node, 1).unwrap_err().contains("empty this node's log.dirs"));
        }
    }

    #[test]
    fn a_node_does_not_take_another_process_with_its_id_for_itself() {
        let nodes = [1, 2].map(|node| controller(node, &[1, 2]));
        let copy = Report { incarnation: Uuid::max(), ..nodes[0].clone() };
        assert!(decide(&nodes[0], &nodes).is_ok() && decide(&copy, &nodes).is_err());
    }

    #[test]
    fn whatever_three_controllers_list_none_is_a_voter_of_two_foundings() {
        let list = |bits: u16| Vec::from_iter((1..=3).filter(|port| bits >> (port - 1) & 1 == 1));
        let mut foundings = 0;
        for lists in 0..512 {
            let nodes = [1, 2, 3].map(|node| controller(node, &list(lists >> (3 * (node - 1)))));
            let founded = Vec::from_iter(nodes.iter().flat_map(|own| decide(own, &nodes)));
            let mut voters = founded.concat();
            voters.sort_unstable();
            assert!(voters.windows(2).all(|pair| pair[0] != pair[1]), "{lists:o}: {founded:?}");
            foundings += founded.len();
        }
        // Each node alone, each pair with any list on the third, and all three.
        assert_eq!(foundings, 3 * 64 + 3 * 8 + 1);
    }
}
