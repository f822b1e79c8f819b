use super::*;
use crate::cluster::controller::session::{DRAIN_TIME, PROPAGATION_TIMEOUT, REQUEST_TIMEOUT};

/// Active brokers, whose sessions have seen that and have nothing to send.
fn with_sessions<const N: usize>() -> (Cluster, [BrokerSession; N]) {
    let mut cluster = Cluster::of(0);
    let mut sessions = std::array::from_fn(|index| {
        let registration = cluster.registration(index as i32 + 1);
        cluster.start_as(&registration);
        BrokerSession::new(registration, every(SESSION), cluster.now)
    });
    sessions.iter_mut().for_each(|session| cluster.exchange(session));
    (cluster, sessions)
}

impl Cluster {
    /// Shows the session the latest image, and delivers its request if it has one.
    fn exchange(&mut self, session: &mut BrokerSession) {
        session.handle_image(&self.image, self.now).unwrap();
        if let Some(request) = session.poll_request(self.now) {
            session.handle_answer(self.ask(request), self.now).unwrap();
        }
    }

    /// Runs only this session, and returns how long its shutdown took.
    fn run_shutdown(&mut self, session: &mut BrokerSession, reachable: bool) -> Duration {
        let start = self.now;
        loop {
            if reachable {
                self.exchange(session);
            } else {
                session.poll_request(self.now);
            }
            if session.has_left() {
                return self.now - start;
            }
            self.now = session.deadline();
        }
    }
}

#[test]
fn a_broker_leaves_every_isr_and_exits_once_the_others_have_seen_that() {
    let (mut cluster, [mut first, mut second, mut third]) = with_sessions();
    let partitions = [[1, 2, 3], [3, 1, 2]].map(|replicas| cluster.partition_on(&replicas, &[]));
    first.leave(cluster.now);
    cluster.exchange(&mut first);
    assert_eq!(cluster.roles(partitions[0]), (Some(2), vec![2, 3], vec![]));
    assert_eq!(cluster.roles(partitions[1]), (Some(3), vec![3, 2], vec![]));

    for other in [&mut second, &mut third] {
        cluster.exchange(&mut first);
        assert!(!first.is_draining());
        cluster.exchange(other);
        cluster.now = first.deadline();
    }
    assert_eq!(cluster.run_shutdown(&mut first, true), DRAIN_TIME);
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
    let (mut cluster, [alone]) = with_sessions();
    for mut session in
        [alone, BrokerSession::new(cluster.registration(2), every(SESSION), cluster.now)]
    {
        session.leave(cluster.now);
        assert_eq!(cluster.run_shutdown(&mut session, false), Duration::ZERO);
    }
}

#[test]
fn neither_a_lost_quorum_nor_a_silent_broker_holds_up_a_shutdown_for_long() {
    let (mut cluster, [mut first, mut second, _]) = with_sessions();
    first.leave(cluster.now);
    assert_eq!(cluster.run_shutdown(&mut first, false), REQUEST_TIMEOUT);
    second.leave(cluster.now);
    cluster.exchange(&mut second);
    assert_eq!(cluster.run_shutdown(&mut second, true), PROPAGATION_TIMEOUT + DRAIN_TIME);
}

#[test]
fn brokers_that_all_shut_down_at_once_do_not_wait_for_each_other() {
    let (mut cluster, mut sessions) = with_sessions::<3>();
    sessions.iter_mut().for_each(|session| session.leave(cluster.now));
    sessions.iter_mut().for_each(|session| cluster.exchange(session));
    for session in &mut sessions {
        session.handle_image(&cluster.image, cluster.now).unwrap();
        assert_eq!(cluster.run_shutdown(session, false), DRAIN_TIME);
    }
}
