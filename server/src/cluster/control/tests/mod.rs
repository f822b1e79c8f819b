//! The whole control plane, over real sockets and files.

mod cluster;
mod faults;
mod founding;
mod operators;

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::time::Duration;

use cluster::{Cluster, Node, TIMEOUT};
use kafka_protocol::ResponseError;
use stave_engine::{IsrOutcome, IsrProposal};
use stave_protocol::{BrokerId, PartitionId, ShardId};

use super::{TopicRef, View};
use crate::cluster::controller::new_topic;
use crate::cluster::raft::ENTRIES_BETWEEN_SNAPSHOTS;
use crate::net::greeting;

fn active(id: i32) -> impl Fn(&View) -> bool {
    move |view| view.image.is_active(BrokerId(id))
}

/// Writes until the log has been compacted well past where it began. Returns the topic count.
async fn fill_log(node: &Node) -> usize {
    for number in 0..ENTRIES_BETWEEN_SNAPSHOTS + 20 {
        node.create(&format!("filler{number}"), 1, 1).await;
    }
    node.control.views().borrow().image.topics.len()
}

/// KAFKA-18106.
#[tokio::test]
async fn a_single_node_keeps_its_metadata_through_a_restart_and_leads_in_a_new_epoch() {
    let cluster = Cluster::new(1);
    let node = cluster.start(1);
    node.until(active(1)).await;
    let partition = PartitionId { topic: node.create("orders", 1, -1).await.id, index: 0 };
    let producer = node.control.producer_id().await.unwrap();
    let before = node.until(|_| true).await;
    drop(node);

    let node = cluster.start(1);
    let after = node.until(active(1)).await;
    let state = |view: &View| view.image.partition(partition).unwrap().1.state.clone();
    assert_eq!(state(&after).leader, Some(BrokerId(1)));
    assert!(state(&after).leader_epoch > state(&before).leader_epoch && after.epoch > before.epoch);
    assert!(!after.image.first_founding.is_nil());
    assert_eq!(after.image.first_founding, before.image.first_founding);
    assert_eq!(
        (after.image.cluster_id().len(), after.image.cluster_id()),
        (22, before.image.cluster_id())
    );
    assert!(node.control.producer_id().await.unwrap() > producer);
}

#[tokio::test]
async fn a_broker_registers_only_after_its_storage_has_recovered() {
    let cluster = Cluster::new(1);
    let node = cluster.start_unrecovered(1, 1);
    node.control.producer_id().await.unwrap();
    assert!(node.control.views().borrow().image.brokers.is_empty());
    node.control.recovered(Vec::new(), 1, Default::default());
    node.until(active(1)).await;
}

#[tokio::test]
async fn three_nodes_found_a_cluster_and_each_serves_every_command() {
    let cluster = Cluster::new(3);
    let nodes = cluster.start_voters().await;
    let mut producers = BTreeSet::new();
    for (id, node) in &nodes {
        let topic = node.create("orders", 3, -1).await;
        assert_eq!(topic.replication_factor, 3);
        assert!(node.control.views().borrow().image.topics.contains_key(&topic.id));
        let next = &nodes[&(id % 3 + 1)];
        let named = vec![TopicRef::Name("orders".to_owned())];
        assert_eq!(
            next.control.delete_topics(named, TIMEOUT).await,
            [Ok((topic.id, "orders".into()))]
        );
        assert!(next.control.views().borrow().image.deleted_topics.contains(&topic.id));
        for _ in 0..1001 {
            assert!(producers.insert(node.control.producer_id().await.unwrap()));
        }
    }

    let partition = PartitionId { topic: nodes[&1].create("orders", 1, 3).await.id, index: 0 };
    let image = nodes[&1].until(|_| true).await.image;
    let state = &image.partition(partition).unwrap().1.state;
    let leader = state.leader.unwrap();
    let proposal = IsrProposal {
        partition,
        leader_epoch: state.leader_epoch,
        partition_epoch: state.partition_epoch,
        isr: vec![(leader, image.brokers[&leader].epoch)],
        slack: 0,
    };
    assert_eq!(nodes[&leader.0].control.alter_isr(vec![proposal]).await, [IsrOutcome::Settled]);
    for node in nodes.values() {
        node.until(|view| {
            view.image.partition(partition).is_some_and(|(_, one)| one.state.isr.len() == 1)
        })
        .await;
    }
}

#[tokio::test]
async fn the_cluster_outlives_its_controller_and_then_a_stop_of_every_node() {
    let cluster = Cluster::with_short_sessions(3);
    let mut nodes = cluster.start_voters().await;
    let first = nodes[&1].create("first", 3, 3).await.id;
    let lost = nodes[&1].until(|view| view.controller.is_some()).await.controller.unwrap();
    nodes.remove(&lost.0);

    let survivor = nodes.values().next().unwrap();
    let second = survivor.create("second", 1, 2).await.id;
    let image = survivor.until(|view| !view.image.is_active(lost)).await.image;
    assert!(image.topics[&first].partitions.iter().all(|one| !one.state.isr.contains(&lost)));

    drop(nodes);
    for node in cluster.start_voters().await.values() {
        let image = node.until(|_| true).await.image;
        assert!(image.topics.contains_key(&first) && image.topics.contains_key(&second));
    }
}

#[tokio::test]
async fn a_minority_founds_nothing_and_its_commands_time_out() {
    let cluster = Cluster::new(3);
    let nodes = [cluster.start(1), cluster.start(2)];
    let topics = vec![new_topic("orders", 1, 1)];
    let results = nodes[0].control.create_topics(topics, false, Duration::from_millis(500)).await;
    assert_eq!(results[0].as_ref().unwrap_err().code, ResponseError::RequestTimedOut.code());
    assert!(nodes.iter().all(|node| node.control.views().borrow().controller.is_none()));
    cluster.start(3).until(active(1)).await;
}

#[tokio::test]
async fn a_voter_that_missed_compacted_entries_gets_a_snapshot_and_restarts_from_it() {
    let cluster = Cluster::new(3);
    let mut nodes = cluster.start_voters().await;
    nodes.remove(&3);
    let topics = fill_log(&nodes[&1]).await;
    for _ in 0..2 {
        assert_eq!(cluster.start(3).until(active(3)).await.image.topics.len(), topics);
        assert!(cluster.data(3).join("metadata/snapshot").exists());
    }
}

#[tokio::test]
async fn each_voter_in_turn_returns_with_an_emptied_disk_and_gets_its_vote_back() {
    let cluster = Cluster::with_short_sessions(3);
    let mut nodes = cluster.start_voters().await;
    nodes[&1].create("orders", 1, 3).await;
    let before = nodes[&1].until(|_| true).await.image;
    // Each replacement needs the vote of the node that was replaced before it.
    for id in 1..=3 {
        nodes.remove(&id);
        fs::remove_dir_all(cluster.data(id)).unwrap();
        nodes.insert(id, cluster.start(id));
        let image = nodes[&id].until(active(id)).await.image;
        assert_eq!(
            (image.first_founding, &image.topic_ids),
            (before.first_founding, &before.topic_ids)
        );
        assert_ne!(image.brokers[&BrokerId(id)].directory, before.brokers[&BrokerId(id)].directory);
    }
    nodes.remove(&1);
    nodes[&2].create("after", 1, 1).await;
}

#[tokio::test]
async fn a_node_without_a_vote_follows_moves_and_loses_its_disk() {
    let cluster = Cluster::with_short_sessions(1);
    let voter = cluster.start(1);
    voter.until(active(1)).await;
    let topics = fill_log(&voter).await;
    let follower = cluster.start(4);
    assert_eq!(follower.until(active(4)).await.image.topics.len(), topics);
    follower.create("both", 1, 2).await;
    drop(follower);
    voter.create("needs-no-follower", 1, 1).await;

    fs::rename(cluster.data(4), cluster.data(5)).unwrap();
    for slot in [5, 4] {
        let image = cluster.start_in(slot, 4).until(active(4)).await.image;
        assert_eq!(image.topics.len(), topics + 2);
        assert_eq!(image.brokers[&BrokerId(4)].internal, cluster.address(slot));
    }
}

#[tokio::test]
async fn a_second_node_with_a_taken_id_stops_and_names_the_first() {
    let cluster = Cluster::new(1);
    let originals = [(1, cluster.start(1)), (2, cluster.start(2))];
    for (id, original) in &originals {
        let epoch = original.until(active(*id)).await.epoch;
        let error = cluster.start_in(id + 2, *id).failure().await.to_string();
        let holder = cluster.address(*id);
        assert_eq!(error, format!("node.id={id} is in use by another broker, at {holder}"));
        original.create(&format!("still{id}"), 1, 1).await;
        assert_eq!(original.until(|_| true).await.epoch, epoch);
    }
}

#[tokio::test]
async fn a_node_with_the_data_of_another_cluster_stops_and_the_voters_go_on() {
    let (cluster, other) = (Cluster::new(3), Cluster::new(3));
    drop(other.start_voters().await);
    let mut nodes = cluster.start_voters().await;
    nodes.remove(&3);
    fs::remove_dir_all(cluster.data(3)).unwrap();
    fs::rename(other.data(3), cluster.data(3)).unwrap();
    let error = cluster.start(3).failure().await.to_string();
    assert!(error.contains("but the voters are cluster"), "{error}");
    nodes[&1].create("orders", 1, 1).await;
}

#[tokio::test]
async fn the_internal_port_hands_a_shard_its_socket_and_hangs_up_on_anything_else() {
    let cluster = Cluster::new(1);
    let node = cluster.start(1);
    let send = |bytes: &[u8]| {
        let mut stream = std::net::TcpStream::connect(cluster.address(1).to_string()).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    };
    let bad_frame = [&greeting::for_control()[..], &[1, 0, 0, 0, 9, 9, 9, 9, 0]].concat();
    for bytes in [b"GET / HTTP/1", &greeting::for_shard(ShardId(1))[..], &bad_frame] {
        assert_eq!(send(bytes).read(&mut [0]).unwrap(), 0);
    }

    drop(send(&[&greeting::for_shard(ShardId(0))[..], b"pull"].concat()));
    let (mut link, mut received) = (node.links.recv_timeout(TIMEOUT).unwrap().tcp, String::new());
    link.set_nonblocking(false).unwrap();
    link.read_to_string(&mut received).unwrap();
    assert_eq!(received, "pull");
    node.until(active(1)).await;
}
