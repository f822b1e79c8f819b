use super::*;
use crate::cluster::controller::session::{ASKING_MAX, LINGER, SPREADING_MAX};

/// Active brokers, whose members have seen that and have nothing to send.
fn with_members<const N: usize>() -> (Cluster, [BrokerSession; N]) {
    let mut cluster = Cluster::of(0);
    let mut members = std::array::from_fn(|index| {
        let registration = cluster.registration(index as i32 + 1);
        cluster.start_as(&registration);
        BrokerSession::new(registration, SESSION, cluster.now)
    });
    members.iter_mut().for_each(|member| cluster.exchange(member));
    (cluster, members)
}

impl Cluster {
    /// Shows the member the latest image, and carries its request if it has one.
    fn exchange(&mut self, member: &mut BrokerSession) {
        member.handle_image(&self.image, self.now).unwrap();
        if let Some(request) = member.poll_request(self.now) {
            member.handle_answer(self.ask(request), self.now).unwrap();
        }
    }

    /// Runs only this member, and returns how long it took to leave.
    fn see_off(&mut self, member: &mut BrokerSession, reachable: bool) -> Duration {
        let start = self.now;
        loop {
            if reachable {
                self.exchange(member);
            } else {
                member.poll_request(self.now);
            }
            if member.has_left() {
                return self.now - start;
            }
            self.now = member.deadline();
        }
    }
}

#[test]
fn a_broker_gives_up_its_seats_and_leaves_once_the_others_have_seen_that() {
    let (mut cluster, [mut first, mut second, mut third]) = with_members();
    let partitions = [[1, 2, 3], [3, 1, 2]].map(|replicas| cluster.partition_on(&replicas, &[]));
    first.leave(cluster.now);
    cluster.exchange(&mut first);
    assert_eq!(cluster.seats(partitions[0]), (Some(2), vec![2, 3], vec![]));
    assert_eq!(cluster.seats(partitions[1]), (Some(3), vec![3, 2], vec![]));

    for other in [&mut second, &mut third] {
        cluster.exchange(&mut first);
        assert!(!first.is_lingering());
        cluster.exchange(other);
        cluster.now = first.deadline();
    }
    assert_eq!(cluster.see_off(&mut first, true), LINGER);
}

#[test]
fn a_late_request_to_be_active_does_not_undo_a_shutdown_and_a_late_shutdown_spares_a_successor() {
    let mut cluster = Cluster::of(2);
    let request =
        Request::ShutDown { broker: BrokerId(1), epoch: cluster.epoch(1), moved_in: None };
    cluster.ask(request.clone());
    cluster.heartbeat(1);
    assert!(!cluster.image.is_active(BrokerId(1)));
    cluster.start(1);
    cluster.ask(request);
    assert!(cluster.image.is_active(BrokerId(1)));
}

#[test]
fn a_broker_that_is_alone_or_not_registered_leaves_at_once() {
    let (mut cluster, [alone]) = with_members();
    for mut member in [alone, BrokerSession::new(cluster.registration(2), SESSION, cluster.now)] {
        member.leave(cluster.now);
        assert_eq!(cluster.see_off(&mut member, false), Duration::ZERO);
    }
}

#[test]
fn neither_a_lost_quorum_nor_a_silent_broker_holds_up_a_shutdown_for_long() {
    let (mut cluster, [mut first, mut second, _]) = with_members();
    first.leave(cluster.now);
    assert_eq!(cluster.see_off(&mut first, false), ASKING_MAX);
    second.leave(cluster.now);
    cluster.exchange(&mut second);
    assert_eq!(cluster.see_off(&mut second, true), SPREADING_MAX + LINGER);
}

#[test]
fn brokers_that_all_shut_down_at_once_do_not_wait_for_each_other() {
    let (mut cluster, mut members) = with_members::<3>();
    members.iter_mut().for_each(|member| member.leave(cluster.now));
    members.iter_mut().for_each(|member| cluster.exchange(member));
    for member in &mut members {
        member.handle_image(&cluster.image, cluster.now).unwrap();
        assert_eq!(cluster.see_off(member, false), LINGER);
    }
}
