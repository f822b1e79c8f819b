use super::*;

const HEARTBEAT: Duration = Duration::from_secs(1);

#[test]
fn a_broker_asks_to_be_active_only_once_it_has_seen_its_registration() {
    let mut cluster = Cluster::of(0);
    let start = cluster.now;
    let mut session = BrokerSession::new(cluster.registration(1), every(HEARTBEAT), start);
    let register = session.poll_request(start).unwrap();
    assert_eq!(session.handle_answer(cluster.ask(register.clone()), start), Ok(()));
    assert_eq!(session.poll_request(start), None);

    let later = start + HEARTBEAT;
    assert_eq!(session.poll_request(later), Some(register.clone()));
    assert_eq!(cluster.ask(register), Answer::Accepted);
    assert_eq!((session.epoch(), cluster.image.is_active(BrokerId(1))), (None, false));

    session.handle_image(&cluster.image, later).unwrap();
    assert_eq!(session.epoch(), Some(BrokerEpoch(1)));
    cluster.ask(session.poll_request(later).unwrap());
    assert!(cluster.image.is_active(BrokerId(1)));
}

#[test]
fn a_broker_resends_early_after_a_refusal_and_at_once_to_a_new_controller() {
    let mut cluster = Cluster::of(0);
    let now = cluster.now;
    let mut session = BrokerSession::new(cluster.registration(1), every(HEARTBEAT), now);
    let register = session.poll_request(now);
    session.handle_answer(Answer::NotController, now).unwrap();
    assert!(now < session.deadline() && session.deadline() < now + HEARTBEAT);
    session.handle_new_controller(now);
    assert_eq!(session.poll_request(now), register);
}

#[test]
fn a_broker_that_sees_its_successor_stops() {
    let mut cluster = Cluster::of(0);
    let first = cluster.registration(1);
    let mut session = BrokerSession::new(first.clone(), every(HEARTBEAT), cluster.now);
    cluster.start_as(&first);
    session.handle_image(&cluster.image, cluster.now).unwrap();
    cluster.start(1);

    let answer = cluster.ask(session.poll_request(cluster.now).unwrap());
    let stop = Err(Deregistered::Duplicate(first.internal));
    assert_eq!(session.handle_answer(answer, cluster.now), stop);
    assert_eq!(session.handle_image(&cluster.image, cluster.now), stop);
}

#[test]
fn heartbeats_write_nothing() {
    let mut cluster = Cluster::of(3);
    cluster.partition_on(&[1, 2, 3], &[]);
    for _ in 0..20 {
        cluster.now += HEARTBEAT;
        for broker in 1..=3 {
            let (broker, epoch) = (BrokerId(broker), cluster.epoch(broker));
            let heartbeat = Request::Heartbeat(Heartbeat {
                broker,
                epoch,
                activate: false,
                seen: cluster.image.version,
            });
            cluster.controller.handle(0, heartbeat, cluster.now);
            assert_eq!(cluster.controller.poll_answer(), Some((0, Answer::Accepted)));
        }
        cluster.controller.tick(cluster.now);
        assert_eq!(cluster.controller.poll_change(), None);
    }
}

#[test]
fn a_silent_broker_is_fenced_when_its_session_ends_and_returns_in_the_same_epoch() {
    let mut cluster = Cluster::of(2);
    let epoch = cluster.epoch(2);
    cluster.running = vec![1];
    cluster.pass(SESSION * 3 / 4);
    assert!(cluster.image.is_active(BrokerId(2)));
    cluster.pass(SESSION / 4);
    assert!(cluster.image.is_active(BrokerId(1)) && !cluster.image.is_active(BrokerId(2)));

    cluster.ask(Request::Heartbeat(Heartbeat {
        broker: BrokerId(2),
        epoch,
        activate: false,
        seen: 0,
    }));
    assert!(!cluster.image.is_active(BrokerId(2)), "it has not yet seen that it was fenced");
    cluster.heartbeat(2);
    assert_eq!((cluster.image.is_active(BrokerId(2)), cluster.epoch(2)), (true, epoch));
}

#[test]
fn a_new_controller_grants_one_fresh_session() {
    let mut cluster = Cluster::of(1);
    cluster.running.clear();
    cluster.pass(SESSION * 3 / 4);
    cluster.fail_over(settings());
    cluster.pass(SESSION * 3 / 4);
    assert!(cluster.image.is_active(BrokerId(1)));
    cluster.pass(SESSION / 4);
    assert!(!cluster.image.is_active(BrokerId(1)));
}

#[test]
fn a_controller_that_was_stalled_blames_no_broker() {
    let mut cluster = Cluster::of(3);
    cluster.controller.tick(cluster.now + SESSION * 10);
    assert_eq!(cluster.controller.poll_change(), None);
}

#[test]
fn a_dead_process_cannot_replace_its_successor_by_a_late_registration() {
    let mut cluster = Cluster::of(1);
    let replaces = Some(cluster.epoch(1));
    let late = Request::Register { registration: cluster.registration(1), replaces };
    cluster.start(1);
    let before = cluster.image.clone();
    assert_eq!(cluster.ask(late), Answer::Occupied);
    assert_eq!(cluster.image, before);
}

#[test]
fn a_broker_on_a_new_disk_registers_when_the_old_session_ends() {
    let mut cluster = Cluster::of(1);
    cluster.running.clear();
    let wiped = Registration { directory: cluster.fresh_id(), ..cluster.registration(1) };
    for _ in 0..4 {
        assert_eq!(cluster.register(&wiped), Answer::Occupied);
        cluster.pass(SESSION / 4);
    }
    assert_eq!(cluster.register(&wiped), Answer::Accepted);
    assert_eq!(cluster.epoch(1), BrokerEpoch(2));
}

#[test]
fn a_second_broker_with_the_same_id_is_told_so_and_disturbs_nothing() {
    let mut cluster = Cluster::of(1);
    let before = cluster.image.clone();
    let twin = Registration { directory: cluster.fresh_id(), ..cluster.registration(1) };
    assert_eq!(cluster.register(&twin), Answer::Occupied);
    cluster.pass(SESSION);
    let holder = before.brokers[&BrokerId(1)].internal.clone();
    assert_eq!(cluster.register(&twin), Answer::Duplicate(holder));
    assert_eq!(cluster.image, before);
}

#[test]
fn a_refused_connection_fences_at_once_and_frees_the_id_for_a_new_disk() {
    let mut cluster = Cluster::of(3);
    let partition = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.controller.handle_gone(&[(BrokerId(1), cluster.epoch(1))]);
    cluster.commit();
    assert_eq!(cluster.roles(partition), (Some(2), vec![2, 3], vec![]));
    cluster.start_on_new_disk(1);
}

#[test]
fn a_refusal_from_an_earlier_incarnation_does_not_fence_its_successor() {
    let mut cluster = Cluster::of(1);
    let earlier = (BrokerId(1), cluster.epoch(1));
    cluster.start(1);
    cluster.controller.handle_gone(&[earlier, (BrokerId(9), earlier.1)]);
    assert_eq!(cluster.controller.poll_change(), None);
}

#[test]
fn brokers_that_are_found_gone_together_all_stay_eligible() {
    let mut cluster = Cluster::of(3);
    let partition = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.controller.handle_gone(&[1, 2, 3].map(|id| (BrokerId(id), cluster.epoch(id))));
    cluster.commit();
    assert_eq!(cluster.roles(partition), (None, vec![], vec![1, 2, 3]));
}

#[test]
fn a_broker_that_heartbeats_but_takes_in_no_metadata_is_fenced_until_it_does() {
    let mut cluster = Cluster::of(2);
    let (broker, epoch, seen) = (BrokerId(2), cluster.epoch(2), cluster.image.version);
    cluster.running = vec![1];
    cluster.partition_on(&[1], &[]);
    let statuses = [(); 8].map(|()| {
        cluster.ask(Request::Heartbeat(Heartbeat { broker, epoch, activate: true, seen }));
        cluster.pass(SESSION / 4);
        cluster.image.is_active(broker)
    });
    assert_eq!(statuses, [true, true, true, true, false, false, false, false]);
    cluster.heartbeat(2);
    assert!(cluster.image.is_active(broker));
}
