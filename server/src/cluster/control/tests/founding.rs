//! Bootstrap servers in place of listed voters, and cluster ids that an operator gives.

use std::fs;

use stave_protocol::BrokerId;

use super::cluster::{Cluster, Node, TIMEOUT};
use super::{active, fill_log};
use crate::cluster::raft::VoterChange;
use crate::net::Address;

fn start_given(cluster: &Cluster, node: i32, id: &str) -> Node {
    cluster.start_with(node, |config| config.cluster_id = Some(id.to_owned()))
}

/// A controller that knows the bootstrap servers by another name than they advertise.
fn start_listing(cluster: &Cluster, node: i32, servers: &[i32]) -> Node {
    let alias = |&slot: &i32| Address { host: "localhost".to_owned(), ..cluster.address(slot) };
    cluster.start_with(node, |config| {
        config.voters.clear();
        (config.is_controller, config.bootstrap_servers) =
            (true, servers.iter().map(alias).collect());
    })
}

#[tokio::test]
async fn a_cluster_keeps_its_first_id_and_a_new_node_with_another_stays_out() {
    let cluster = Cluster::new(1);
    let node = start_given(&cluster, 1, "not base64!");
    assert_eq!(node.until(active(1)).await.image.cluster_id(), "not base64!");
    fill_log(&node).await;
    drop(node);

    let node = start_given(&cluster, 1, "other");
    assert_eq!(node.until(active(1)).await.image.cluster_id(), "not base64!");
    let error = start_given(&cluster, 2, "other").failure().await.to_string();
    assert!(error.contains("given the cluster id other, but found cluster not base64!"), "{error}");
    assert_eq!(cluster.start(2).until(active(2)).await.image.cluster_id(), "not base64!");
}

#[tokio::test]
async fn two_clusters_with_one_given_id_do_not_mix() {
    let (cluster, other) = (Cluster::new(1), Cluster::new(1));
    let voters = [&cluster, &other].map(|cluster| start_given(cluster, 1, "same"));
    let theirs = start_given(&other, 2, "same").until(active(2)).await.image;
    let ours = voters[0].until(active(1)).await.image;
    assert_eq!(ours.cluster_id(), theirs.cluster_id());
    assert_ne!(ours.first_founding, theirs.first_founding, "shards' links compare these");

    fs::rename(other.data(2), cluster.data(2)).unwrap();
    let error = start_given(&cluster, 2, "same").failure().await.to_string();
    assert!(error.contains("but the voters are cluster"), "{error}");
}

#[tokio::test]
async fn a_quorum_grows_from_one_controller_once_that_lists_the_other() {
    let cluster = Cluster::new(2);
    let (first, second) = (start_listing(&cluster, 1, &[1]), start_listing(&cluster, 2, &[1, 2]));
    let founding = second.until(active(2)).await.image.first_founding;
    let add = VoterChange { node: BrokerId(2), directory: None, votes: true };
    let refusal = first.control.change_voters(add, TIMEOUT).await.unwrap_err();
    assert!(refusal.message.contains("bootstrap.servers on node 1 names none"), "{refusal:?}");

    drop(first);
    let first = start_listing(&cluster, 1, &[1, 2]);
    assert_eq!(first.until(active(1)).await.image.first_founding, founding);
    first.control.change_voters(add, TIMEOUT).await.unwrap();
    let status = second.control.quorum_status(TIMEOUT).await.unwrap();
    assert_eq!(status.members.iter().filter(|member| member.is_voter).count(), 2);
}

#[tokio::test]
async fn a_majority_that_moves_at_once_finds_itself_through_its_bootstrap_servers() {
    let cluster = Cluster::new(3);
    let nodes = [1, 2, 3].map(|node| start_listing(&cluster, node, &[1, 2, 3]));
    for (id, node) in (1..).zip(&nodes) {
        node.until(active(id)).await;
    }
    let before = nodes[0].create("before", 1, 1).await.id;
    for node in &nodes {
        node.until(|view| view.image.topics.contains_key(&before)).await;
    }
    drop(nodes);

    let moved = [(1, 4), (2, 5)].map(|(node, slot)| {
        cluster.start_with(node, |config| {
            config.voters.clear();
            config.bootstrap_servers = [3, 4, 5].map(|slot| cluster.address(slot)).into();
            config.internal = cluster.address(slot);
            config.internal_advertised = cluster.address(slot);
        })
    });
    for node in &moved {
        assert!(node.until(|_| true).await.image.topics.contains_key(&before));
    }
    let status = moved[0].control.quorum_status(TIMEOUT).await.unwrap();
    let voters = status.members.iter().filter(|member| member.is_voter);
    let voters = Vec::from_iter(voters.map(|member| (member.node.0, member.address.clone())));
    assert_eq!(voters, [(1, 4), (2, 5), (3, 3)].map(|(node, slot)| (node, cluster.address(slot))));
}
