//! What operators ask of Raft itself.

use super::*;
use crate::cluster::controller::Admin;
use crate::cluster::raft::QuorumStatus;

async fn status(node: &Node) -> QuorumStatus {
    node.control.quorum_status(TIMEOUT).await.unwrap()
}

fn members(status: &QuorumStatus) -> Vec<(i32, bool)> {
    status.members.iter().map(|member| (member.node.0, member.is_voter)).collect()
}

#[tokio::test]
async fn an_unregistered_learner_leaves_raft_and_can_join_again() {
    let cluster = Cluster::new(1);
    let nodes = cluster.start_voters().await;
    let learner = cluster.start(2);
    learner.until(active(2)).await;
    let before = status(&learner).await;
    assert_eq!((before.leader, members(&before)), (BrokerId(1), vec![(1, true), (2, false)]));
    learner.create("orders", 1, 2).await;
    assert!(status(&nodes[&1]).await.committed > before.committed);

    drop(learner);
    nodes[&1].until(|view| !active(2)(view)).await;
    let unregister = || nodes[&1].control.administer(Admin::UnregisterBroker(BrokerId(2)), TIMEOUT);
    assert_eq!(unregister().await, [Ok(())]);
    // Only a machine too slow for one try needs another.
    let dismissed = async {
        while members(&status(&nodes[&1]).await) != [(1, true)] {
            unregister().await;
        }
    };
    tokio::time::timeout(TIMEOUT, dismissed).await.unwrap();
    cluster.start(2).until(active(2)).await;
}
