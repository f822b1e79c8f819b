//! Nodes that die, shut down or stall. No test here relies on a session timing out.

use std::collections::BTreeMap;

use rustix::fs::{CWD, Mode, mkfifoat};

use super::*;

async fn controller(nodes: &BTreeMap<i32, Node>) -> i32 {
    let node = nodes.values().next().unwrap();
    node.until(|view| view.controller.is_some()).await.controller.unwrap().0
}

#[tokio::test]
async fn a_dead_broker_is_fenced_before_its_session_ends_even_if_it_was_the_controller() {
    let cluster = Cluster::new(3);
    let mut nodes = cluster.start_voters().await;
    for distance in [0, 1] {
        let dead = (controller(&nodes).await - 1 + distance) % 3 + 1;
        nodes.remove(&dead);
        nodes[&(dead % 3 + 1)].until(|view| !active(dead)(view)).await;
        nodes.insert(dead, cluster.start(dead));
        for node in nodes.values() {
            node.until(active(dead)).await;
        }
    }
}

#[tokio::test]
async fn a_controller_that_leaves_hands_over_its_partitions_and_the_log() {
    let cluster = Cluster::new(3);
    let nodes = cluster.start_voters().await;
    let topic = nodes[&1].create("orders", 3, 3).await.id;
    let id = BrokerId(controller(&nodes).await);
    nodes[&id.0].control.leave().await;
    let moved = |view: &View| {
        let partitions = view.image.topics.get(&topic).map(|topic| &topic.partitions);
        partitions.is_some_and(|all| all.iter().all(|one| !one.state.isr.contains(&id)))
    };
    let other = &nodes[&(id.0 % 3 + 1)];
    other.until(|view| moved(view) && view.controller.is_some_and(|new| new != id)).await;
}

#[tokio::test]
async fn a_node_leaves_without_a_quorum_and_the_cluster_resumes_when_it_has_one() {
    let cluster = Cluster::new(3);
    let mut nodes = cluster.start_voters().await;
    let last = controller(&nodes).await;
    nodes.retain(|&id, _| id == last);
    let topics = vec![new_topic("early", 1, 1)];
    let results = nodes[&last].control.create_topics(topics, false, Duration::from_millis(300));
    assert!(results.await[0].is_err());

    let returned = cluster.start(last % 3 + 1);
    nodes[&last].create("orders", 1, 1).await;
    returned.until(active(last % 3 + 1)).await;
    drop(returned);
    tokio::time::timeout(TIMEOUT, nodes[&last].control.leave()).await.unwrap();
}

#[tokio::test]
async fn changes_go_on_while_the_disk_of_the_controller_stalls() {
    let cluster = Cluster::new(3);
    let mut nodes = cluster.start_voters().await;
    let id = controller(&nodes).await;
    // To open a pipe blocks, so the log's writer hangs when it next compacts the file.
    let pipe = cluster.data(id).join("metadata/log.tmp");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let stalled = nodes.remove(&id).unwrap();
    let other = &nodes[&(id % 3 + 1)];
    let changes = async {
        for number in 0..2 * ENTRIES_BETWEEN_SNAPSHOTS {
            other.create(&format!("topic{number}"), 1, 1).await;
        }
    };
    let outcome = futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(changes)).await;

    // A pipe takes no allocation, so the write now fails, and is not tried again.
    let _reader = fs::File::options().read(true).write(true).open(&pipe).unwrap();
    assert!(stalled.failure().await.to_string().contains("the metadata log has stopped"));
    outcome.unwrap();
}

/// KAFKA-12619.
#[tokio::test]
async fn no_acknowledged_topic_vanishes_when_controllers_die_right_after_their_election() {
    let cluster = Cluster::new(3);
    let (mut nodes, mut created) = (cluster.start_voters().await, Vec::new());
    for round in 0..4 {
        created.push(nodes[&1].create(&format!("round-{round}"), 1, 1).await.id);
        for _ in 0..2 {
            let dead = controller(&nodes).await;
            nodes.remove(&dead);
            let survivor = &nodes[&(dead % 3 + 1)];
            survivor.until(|view| view.controller.is_some_and(|id| id.0 != dead)).await;
            nodes.insert(dead, cluster.start(dead));
        }
    }
    let last = nodes[&1].create("last", 1, 1).await.id;
    for node in nodes.values() {
        let image = node.until(|view| view.image.topics.contains_key(&last)).await.image;
        assert!(created.iter().all(|id| image.topics.contains_key(id)));
    }
}

#[tokio::test]
async fn an_observer_that_has_applied_entries_which_the_voters_have_lost_starts_afresh() {
    let cluster = Cluster::new(1);
    let (mut nodes, observer) = (cluster.start_voters().await, cluster.start(2));
    observer.until(active(2)).await;
    let log = cluster.data(1).join("metadata/log");
    let older = fs::read(&log).unwrap();
    for number in 0..2 * ENTRIES_BETWEEN_SNAPSHOTS {
        observer.create(&format!("lost{number}"), 1, 1).await;
    }
    drop(observer);
    nodes.clear();
    fs::write(&log, older).unwrap();
    fs::remove_file(cluster.data(1).join("metadata/snapshot")).unwrap();

    let voter = cluster.start(1);
    voter.until(active(1)).await;
    let kept = voter.create("kept", 1, 1).await.id;
    let mut returned = cluster.start(2);
    let mut views = returned.control.views();
    let has_caught_up = views.wait_for(|view| view.image.topics.contains_key(&kept));
    // If it notices only once it has joined, it needs a new process.
    if tokio::time::timeout(TIMEOUT, has_caught_up).await.unwrap().is_err() {
        assert!(returned.failure().await.to_string().contains("the cluster has lost metadata"));
        returned = cluster.start(2);
    }
    let image = returned.until(active(2)).await.image;
    assert!(image.topics.keys().eq([&kept]), "{:?}", image.topic_ids);
}
