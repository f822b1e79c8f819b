use stave_protocol::{LeaderEpoch, Offset};

use super::*;

const GRACE: Duration = Duration::from_secs(2);
const FORMATS: [Format; 2] = [Format::V1, Format::V2];

fn with_grace(unclean_leader_election: bool) -> ControllerConfig {
    ControllerConfig { election_grace: Some(GRACE), unclean_leader_election, ..settings() }
}

pub(super) fn cluster_in(format: Format, brokers: i32, unclean_leader_election: bool) -> Cluster {
    let mut cluster = Cluster::with(brokers, with_grace(unclean_leader_election));
    cluster.controller.handle_voters_format(format);
    cluster.commit();
    cluster
}

/// Three brokers that stopped together, and their partition.
fn outage(format: Format, unclean_leader_election: bool) -> (Cluster, PartitionId) {
    let mut cluster = cluster_in(format, 3, unclean_leader_election);
    let partition = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.stop(&[1, 2, 3]);
    (cluster, partition)
}

/// A partition whose only eligible replica, on broker 3, is down. So are the others.
fn no_eligible(unclean_leader_election: bool) -> (Cluster, PartitionId) {
    let mut cluster = cluster_in(Format::V2, 3, unclean_leader_election);
    let partition = cluster.partition_on(&[1, 2, 3], &[("min.insync.replicas", "1")]);
    (1..=3).for_each(|broker| cluster.stop(&[broker]));
    (cluster, partition)
}

fn log_end(epoch: i32, offset: i64) -> LogEnd {
    LogEnd { epoch: Some(LeaderEpoch(epoch)), offset: Offset(offset) }
}

impl Cluster {
    fn start_with_log(&mut self, broker: i32, partition: PartitionId, epoch: i32, end: i64) {
        let ends = [(partition, log_end(epoch, end))].into();
        let registration = Registration { ends, ..self.registration(broker) };
        self.start_as(&registration);
        if self.image.format >= Format::V2 {
            self.send_report(broker, self.report(partition, epoch, end));
        }
    }

    /// What a restarted broker would say now.
    pub(super) fn report(&self, partition: PartitionId, epoch: i32, end: i64) -> ReplicaReport {
        let (leader_epoch, end) =
            (self.partition(partition).state.leader_epoch, log_end(epoch, end));
        let (start, was_in_isr) = Default::default();
        ReplicaReport { partition, leader_epoch, start, end, disk_healthy: true, was_in_isr }
    }

    pub(super) fn send_report(&mut self, broker: i32, report: ReplicaReport) {
        let (broker, epoch) = (BrokerId(broker), self.epoch(broker));
        self.ask(Request::ReportReplicas { broker, epoch, reports: vec![report] });
    }

    pub(super) fn force_election(&mut self, id: PartitionId) -> Answer {
        let topics = vec![(self.image.topics[&id.topic].name.to_string(), vec![id.index])];
        let change = Admin::ElectLeaders { election: Election::Unclean, topics };
        let request = self.fresh_id();
        self.ask(Request::Admin { request, change })
    }

    /// Whom the one offline partition waits for, and who would win an unclean election.
    fn preview(&mut self) -> (Vec<BrokerId>, Option<BrokerId>) {
        match self.ask(Request::DescribeOffline) {
            Answer::Offline { partitions, .. } if partitions.len() == 1 => {
                (partitions[0].waits_for.clone(), partitions[0].winner)
            }
            answer => panic!("{answer:?}"),
        }
    }

    pub(super) fn end_processes(&mut self, brokers: &[i32]) {
        self.running.retain(|broker| !brokers.contains(broker));
        let gone = Vec::from_iter(brokers.iter().map(|&id| (BrokerId(id), self.epoch(id))));
        self.controller.handle_gone(&gone);
        self.commit();
    }
}

#[test]
fn the_longest_log_leads_as_soon_as_every_eligible_replica_is_back() {
    for (logs, leader) in [
        ([(0, 5), (0, 9), (0, 7)], 2),
        ([(0, 9), (0, 9), (1, 7)], 3),
        ([(0, 9), (0, 9), (0, 9)], 1),
    ] {
        for format in FORMATS {
            let (mut cluster, partition) = outage(format, false);
            for (broker, (epoch, end)) in (1..).zip(logs) {
                assert_eq!(cluster.roles(partition), (None, vec![], vec![1, 2, 3]));
                cluster.start_with_log(broker, partition, epoch, end);
            }
            assert_eq!(cluster.roles(partition).0, Some(leader));
        }
    }
}

#[test]
fn a_longer_replica_leads_in_place_of_the_only_eligible_one_if_it_returns_within_the_grace() {
    for format in FORMATS {
        for (other_end, leader) in [(Some(9), 1), (Some(5), 2), (None, 2)] {
            let mut cluster = cluster_in(format, 2, false);
            let partition = cluster.partition_on(&[1, 2], &[]);
            (1..=2).for_each(|broker| cluster.stop(&[broker]));
            cluster.start_with_log(2, partition, 0, 5);
            assert_eq!(cluster.roles(partition), (None, vec![], vec![2]));
            match other_end {
                Some(end) => cluster.start_with_log(1, partition, 0, end),
                None => cluster.pass(GRACE),
            }
            assert_eq!(cluster.roles(partition).0, Some(leader));
        }
    }
}

#[test]
fn the_uncommitted_records_of_an_earlier_leader_do_not_outrank_the_only_eligible_replica() {
    for (other_epoch, leader) in [(1, 3), (2, 2)] {
        let (mut cluster, partition) = no_eligible(false);
        assert_eq!(cluster.partition(partition).state.leader_epoch, LeaderEpoch(3));
        cluster.start_with_log(2, partition, other_epoch, 11);
        cluster.start_with_log(3, partition, 0, 15);
        cluster.pass(GRACE);
        assert_eq!(cluster.roles(partition).0, Some(leader));
    }
}

#[test]
fn after_the_grace_the_longer_of_two_leads_and_no_unclean_election_comes_first() {
    for format in FORMATS {
        let (mut cluster, partition) = outage(format, true);
        cluster.start_with_log(1, partition, 0, 0);
        cluster.pass(GRACE / 2);
        cluster.start_with_log(3, partition, 0, 1);
        assert_eq!(cluster.roles(partition).0, None);
        cluster.pass(GRACE / 2);
        assert_eq!(cluster.roles(partition), (Some(3), vec![3], vec![1, 2]));
        assert_eq!(cluster.warnings, [""; 0]);
    }
}

#[test]
fn a_restarted_replica_waits_for_a_second_however_long_and_the_operator_is_told_once() {
    for format in FORMATS {
        let (mut cluster, partition) = outage(format, false);
        cluster.start_with_log(1, partition, 0, 5);
        cluster.pass(100 * SESSION);
        assert_eq!(cluster.roles(partition), (None, vec![], vec![1, 2, 3]));
        let [warning] = &cluster.warnings[..] else { panic!("{:?}", cluster.warnings) };
        assert!(warning.contains("-0 for broker 2 or 3."), "{warning}");
        cluster.start_with_log(3, partition, 0, 9);
        assert_eq!(cluster.roles(partition).0, Some(3));
    }
}

#[test]
fn a_replica_that_has_not_restarted_since_it_was_in_the_isr_waits_for_nobody() {
    for format in FORMATS {
        let (mut cluster, partition) = outage(format, false);
        (1..=3).for_each(|broker| cluster.start_with_log(broker, partition, 0, 5));
        cluster.propose(partition, &[1, 2, 3]);
        cluster.end_processes(&[1, 2, 3]);
        cluster.heartbeat(2);
        assert_eq!(cluster.roles(partition).0, Some(2));
    }
}

#[test]
fn a_new_controller_goes_on_waiting_and_asks_for_the_reports_again() {
    let (mut cluster, partition) = outage(Format::V2, false);
    cluster.start_with_log(1, partition, 0, 5);
    assert_eq!(cluster.heartbeat(1), Answer::Accepted);
    cluster.fail_over(with_grace(false));
    cluster.pass(10 * SESSION);
    cluster.start_with_log(2, partition, 0, 9);
    assert_eq!(cluster.roles(partition).0, None);
    assert_eq!(cluster.heartbeat(1), Answer::ReportsWanted);
    cluster.send_report(1, cluster.report(partition, 0, 5));
    cluster.pass(GRACE);
    assert_eq!(cluster.roles(partition).0, Some(2));
}

#[test]
fn a_new_controller_trusts_a_replica_that_reports_having_been_in_the_isr() {
    let (mut cluster, partition) = outage(Format::V2, false);
    cluster.fail_over(with_grace(false));
    cluster.heartbeat(2);
    assert_eq!(cluster.roles(partition).0, None);
    cluster.send_report(2, ReplicaReport { was_in_isr: true, ..cluster.report(partition, 0, 5) });
    assert_eq!(cluster.roles(partition).0, Some(2));
}

#[test]
fn a_report_counts_only_in_its_broker_epoch_and_leader_epoch() {
    let (mut cluster, partition) = outage(Format::V2, false);
    let trusted = ReplicaReport { was_in_isr: true, ..cluster.report(partition, 0, 5) };
    let old_epoch = cluster.epoch(1);
    cluster.send_report(1, trusted);
    cluster.start(1);
    let reports = vec![trusted];
    cluster.ask(Request::ReportReplicas { broker: BrokerId(1), epoch: old_epoch, reports });
    cluster.send_report(1, ReplicaReport { leader_epoch: LeaderEpoch(0), ..trusted });
    assert_eq!(cluster.roles(partition).0, None);
}

#[test]
fn a_replica_that_only_caught_up_in_part_is_not_trusted_in_the_next_outage() {
    let (mut cluster, partition) = outage(Format::V2, false);
    cluster.start_with_log(1, partition, 0, 5);
    cluster.start_with_log(2, partition, 0, 9);
    cluster.pass(GRACE);
    cluster.end_processes(&[2]);
    cluster.send_report(1, cluster.report(partition, 0, 7));
    cluster.pass(10 * SESSION);
    assert_eq!(cluster.roles(partition), (None, vec![], vec![1, 2, 3]));
    // The second one was elected, and is trusted for as long as that process lasts.
    cluster.heartbeat(2);
    assert_eq!(cluster.roles(partition).0, Some(2));
}

#[test]
fn of_two_logs_with_one_end_the_one_that_has_deleted_more_leads() {
    let (mut cluster, partition) = outage(Format::V2, false);
    cluster.start_with_log(1, partition, 0, 9);
    cluster.start(2);
    cluster.send_report(2, ReplicaReport { start: Offset(4), ..cluster.report(partition, 0, 9) });
    cluster.pass(GRACE);
    assert_eq!(cluster.roles(partition).0, Some(2));
}

#[test]
fn after_a_power_cut_any_two_brokers_are_enough() {
    let mut cluster = cluster_in(Format::V2, 3, false);
    let partition = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.fail_over(with_grace(false));
    cluster.running.clear();
    cluster.end_processes(&[1]);
    let second = cluster.registration(2);
    assert_eq!(cluster.register(&second), Answer::Occupied);
    cluster.pass(SESSION);
    (1..=2).for_each(|broker| cluster.start_with_log(broker, partition, 0, 5));
    cluster.pass(GRACE);
    assert_eq!(cluster.roles(partition), (Some(1), vec![1], vec![2, 3]));
}

#[test]
fn a_new_controller_fences_a_dead_broker_as_soon_as_it_hears_a_live_one() {
    let mut cluster = cluster_in(Format::V2, 3, false);
    let partition = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.fail_over(with_grace(false));
    cluster.end_processes(&[1]);
    cluster.heartbeat(3);
    assert_eq!(cluster.roles(partition), (Some(2), vec![2, 3], vec![]));
}

#[test]
fn an_operator_ends_the_wait_and_the_metadata_remembers_that_until_the_topic_goes() {
    let (mut cluster, partition) = outage(Format::V2, false);
    cluster.start_with_log(2, partition, 0, 5);
    cluster.force_election(partition);
    assert_eq!(cluster.roles(partition), (Some(2), vec![2], vec![]));
    assert!(cluster.warnings[0].starts_with("unclean election: "));
    let epoch = cluster.partition(partition).state.leader_epoch;
    assert_eq!(*cluster.image.unclean_epochs, [(partition, epoch)].into());
    let (request, topics) = (cluster.fresh_id(), vec![TopicRef::Id(partition.topic)]);
    cluster.ask(Request::DeleteTopics { request, topics });
    assert!(cluster.image.unclean_epochs.is_empty());
}

#[test]
fn an_operators_unclean_election_hears_every_active_replica_and_takes_the_longest() {
    let (mut cluster, partition) = no_eligible(false);
    cluster.start_with_log(1, partition, 0, 1000);
    cluster.start(2);
    assert_eq!(cluster.force_election(partition), Answer::NotController);
    assert_eq!(cluster.preview(), (vec![BrokerId(3)], None));
    cluster.send_report(2, cluster.report(partition, 1, 20));
    assert_eq!(cluster.preview(), (vec![BrokerId(3)], Some(BrokerId(2))));
    cluster.force_election(partition);
    assert_eq!(cluster.roles(partition), (Some(2), vec![2], vec![]));
}

#[test]
fn a_broker_that_never_reports_does_not_prevent_an_unclean_election() {
    let (mut cluster, partition) = no_eligible(false);
    cluster.start(1);
    cluster.start_with_log(2, partition, 0, 10);
    cluster.pass(5 * GRACE);
    cluster.force_election(partition);
    assert_eq!(cluster.roles(partition).0, Some(2));
}

#[test]
fn an_automatic_unclean_election_waits_for_brokers_that_return_a_moment_apart() {
    let (mut cluster, partition) = no_eligible(true);
    cluster.start_with_log(1, partition, 0, 10);
    cluster.pass(2 * GRACE);
    cluster.start_with_log(2, partition, 0, 1010);
    cluster.pass(3 * GRACE);
    assert_eq!(cluster.roles(partition), (Some(2), vec![2], vec![]));
}

#[test]
fn a_broker_trusts_its_metadata_neither_after_a_silent_session_nor_once_it_is_fenced_unawares() {
    let mut cluster = cluster_in(Format::V2, 1, false);
    let (registration, now) = (cluster.registration(2), cluster.now);
    let mut session = BrokerSession::new(registration.clone(), every(SESSION / 4), now);
    cluster.start_as(&registration);
    session.handle_image(&cluster.image, now).unwrap();
    for (is_fenced, later) in [(false, now), (true, now + SESSION / 2)] {
        if is_fenced {
            cluster.end_processes(&[2]);
        }
        let answer = cluster.ask(session.poll_request(later).unwrap());
        session.handle_answer(answer, later).unwrap();
        assert_eq!(session.is_current(later), !is_fenced);
        assert!(!session.is_current(later + SESSION));
    }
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

    cluster.fail_over(ControllerConfig { unclean_leader_election: true, ..settings() });
    assert!(cluster.warnings[1].starts_with("unclean election: orders-0, "));
}
