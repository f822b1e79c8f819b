use stave_engine::{LeaderEpoch, Offset};

use super::*;

const GRACE: Duration = Duration::from_secs(2);

/// Three brokers that stopped together, and their partition.
fn outage(unclean_leader_election: bool) -> (Cluster, PartitionId) {
    let settings = Settings { election_grace: Some(GRACE), unclean_leader_election, ..settings() };
    let mut cluster = Cluster::with(3, settings);
    let partition = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.stop(&[1, 2, 3]);
    (cluster, partition)
}

impl Cluster {
    fn start_with_log(&mut self, broker: i32, partition: PartitionId, epoch: i32, end: i64) {
        let end = LogEnd { last_epoch: Some(LeaderEpoch(epoch)), offset: Offset(end) };
        let ends = [(partition, end)].into();
        let registration = Registration { ends, ..self.registration(broker) };
        self.start_as(&registration);
    }
}

#[test]
fn the_longest_log_leads_as_soon_as_every_eligible_replica_is_back() {
    for (logs, leader) in [
        ([(0, 5), (0, 9), (0, 7)], 2),
        ([(0, 9), (0, 9), (1, 7)], 3),
        ([(0, 9), (0, 9), (0, 9)], 1),
    ] {
        let (mut cluster, partition) = outage(false);
        for (broker, (epoch, end)) in (1..).zip(logs) {
            assert_eq!(cluster.seats(partition), (None, vec![], vec![1, 2, 3]));
            cluster.start_with_log(broker, partition, epoch, end);
        }
        assert_eq!(cluster.seats(partition).0, Some(leader));
    }
}

#[test]
fn after_the_grace_the_longest_of_those_present_leads_and_no_unclean_election_comes_first() {
    let (mut cluster, partition) = outage(true);
    cluster.start(1);
    cluster.pass(GRACE / 2);
    cluster.start_with_log(3, partition, 0, 1);
    assert_eq!(cluster.seats(partition).0, None);
    cluster.pass(GRACE / 2);
    assert_eq!(cluster.seats(partition), (Some(3), vec![3], vec![1, 2]));
    assert_eq!(cluster.warnings, [""; 0]);
}

#[test]
fn a_replica_that_has_not_restarted_since_it_was_in_the_isr_waits_for_nobody() {
    let (mut cluster, partition) = outage(false);
    (1..=3).for_each(|broker| cluster.start_with_log(broker, partition, 0, 5));
    cluster.propose(partition, &[1, 2, 3]);
    cluster.controller.handle_gone(&[1, 2, 3].map(|id| (BrokerId(id), cluster.epoch(id))));
    cluster.commit();
    cluster.heartbeat(2);
    assert_eq!(cluster.seats(partition).0, Some(2));
}

#[test]
fn a_new_controller_ends_the_wait() {
    let (mut cluster, partition) = outage(false);
    cluster.start_with_log(2, partition, 0, 5);
    cluster.fail_over(Settings { election_grace: Some(GRACE), ..settings() });
    assert_eq!(cluster.seats(partition).0, Some(2));
}

#[test]
fn the_operator_is_told_once_of_partitions_with_no_replica_to_trust_and_of_their_election() {
    let mut cluster = Cluster::of(1);
    cluster.create(new_topic("orders", 12, 1)).unwrap();
    cluster.stop(&[1]);
    assert_eq!(cluster.warnings, [""; 0]);
    cluster.start_on_new_disk(1);
    cluster.start(1);
    cluster.fail_over(settings());
    cluster.pass(SESSION);
    let [warning] = &cluster.warnings[..] else { panic!("{:?}", cluster.warnings) };
    assert!(warning.starts_with("offline: orders-0, ") && warning.contains("orders-9 and 2 more."));
    assert!(warning.contains("--election-type unclean"));

    cluster.fail_over(Settings { unclean_leader_election: true, ..settings() });
    assert!(cluster.warnings[1].starts_with("unclean election: orders-0, "));
}
