use stave_protocol::LeaderEpoch;

use super::*;
use crate::cluster::controller::balance::MOVES_PER_TICK_MAX;

const INTERVAL: Duration = Duration::from_secs(2);

fn balancing() -> Cluster {
    Cluster::with(3, ControllerConfig { leader_balance_interval: Some(INTERVAL), ..settings() })
}

#[test]
fn the_preferred_leader_returns_once_it_has_been_in_the_isr_for_an_interval() {
    let mut cluster = balancing();
    let partition = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.start(1);
    cluster.pass(3 * INTERVAL);
    cluster.propose(partition, &[1, 2, 3]);
    cluster.pass(INTERVAL);
    assert_eq!(cluster.roles(partition).0, Some(2));
    cluster.pass(INTERVAL);
    assert_eq!(cluster.roles(partition), (Some(1), vec![1, 2, 3], vec![]));
    cluster.pass(3 * INTERVAL);
    assert_eq!(cluster.partition(partition).state.leader_epoch, LeaderEpoch(2));
}

#[test]
fn a_replica_that_keeps_dropping_out_is_not_handed_the_lead() {
    let mut cluster = balancing();
    let partition = cluster.partition_on(&[1, 2, 3], &[]);
    for _ in 0..5 {
        cluster.propose(partition, &[2, 3]);
        cluster.propose(partition, &[1, 2, 3]);
        cluster.pass(INTERVAL);
        assert_eq!(cluster.roles(partition).0, Some(2));
    }
}

#[test]
fn leaders_stay_where_they_are_when_balancing_is_off() {
    let mut cluster = Cluster::of(2);
    let partition = cluster.partition_on(&[1, 2], &[]);
    cluster.start(1);
    cluster.propose(partition, &[1, 2]);
    cluster.pass(10 * INTERVAL);
    assert_eq!(cluster.roles(partition).0, Some(2));
}

#[test]
fn a_tick_moves_a_bounded_number_and_none_that_changed_while_it_waited() {
    let mut cluster = balancing();
    let partitions =
        Vec::from_iter((0..MOVES_PER_TICK_MAX + 2).map(|_| cluster.partition_on(&[1, 2], &[])));
    cluster.start(1);
    partitions.iter().for_each(|&partition| _ = cluster.propose(partition, &[1, 2]));
    let moved =
        |cluster: &Cluster| partitions.iter().filter(|&&id| cluster.roles(id).0 == Some(1)).count();
    cluster.pass(2 * INTERVAL);
    assert_eq!(moved(&cluster), MOVES_PER_TICK_MAX);
    cluster.propose(partitions[MOVES_PER_TICK_MAX], &[2]);
    cluster.pass(INTERVAL / 2);
    assert_eq!(moved(&cluster), MOVES_PER_TICK_MAX + 1);
}
