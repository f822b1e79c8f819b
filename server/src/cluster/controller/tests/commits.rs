use super::*;

fn answers(controller: &mut Controller<u32>) -> Vec<(u32, Answer)> {
    std::iter::from_fn(|| controller.poll_answer()).collect()
}

#[test]
fn requests_share_a_change_and_are_answered_only_once_it_commits() {
    let Cluster { mut controller, mut image, now, .. } = Cluster::of(1);
    controller.handle(1, Request::ProducerIds, now);
    let first = controller.poll_change().unwrap();
    controller.handle(2, Request::ProducerIds, now);
    controller.handle(3, Request::ProducerIds, now);
    assert_eq!((controller.poll_change(), controller.poll_answer()), (None, None));

    assert!(image.apply(&first));
    controller.committed();
    assert_eq!(answers(&mut controller), [(1, Answer::ProducerIds(0..1000))]);
    assert!(image.apply(&controller.poll_change().unwrap()));
    controller.committed();
    let blocks = [(2, Answer::ProducerIds(1000..2000)), (3, Answer::ProducerIds(2000..3000))];
    assert_eq!(answers(&mut controller), blocks);
    assert_eq!((image.first_founding, image.next_producer_id), (CLUSTER, 3000));
}

#[test]
fn a_new_controller_hands_out_no_producer_id_again() {
    let mut cluster = Cluster::of(1);
    assert_eq!(cluster.ask(Request::ProducerIds), Answer::ProducerIds(0..1000));
    cluster.fail_over(settings());
    assert_eq!(cluster.ask(Request::ProducerIds), Answer::ProducerIds(1000..2000));
}

#[test]
fn a_deposed_controller_can_neither_write_nor_refuse() {
    let mut cluster = Cluster::of(1);
    let stale = cluster.image.clone();
    cluster.create(new_topic("orders", 1, 1)).unwrap();
    let before = cluster.image.clone();

    let topics = vec![TopicRef::Name("orders".to_owned())];
    for request in [Request::ProducerIds, Request::DeleteTopics { request: CLUSTER, topics }] {
        let mut deposed = Controller::new(stale.clone(), CLUSTER, settings(), cluster.now);
        deposed.handle(0, request, cluster.now);
        assert!(!cluster.image.apply(&deposed.poll_change().unwrap()));
        assert_eq!(deposed.poll_answer(), None);
    }
    assert_eq!(cluster.image, before);
}

#[test]
fn a_stuck_log_turns_requests_away_but_still_takes_heartbeats() {
    let mut cluster = Cluster::of(1);
    let (broker, epoch, now) = (BrokerId(1), cluster.epoch(1), cluster.now);
    let controller = &mut cluster.controller;
    (0..WAITING_ANSWERS_MAX).for_each(|_| controller.handle(0, Request::ProducerIds, now));
    controller.handle(1, Request::ProducerIds, now);
    controller.handle(
        2,
        Request::Heartbeat(Heartbeat { broker, epoch, activate: false, seen: 0 }),
        now,
    );
    assert_eq!(answers(controller), [(1, Answer::NotController), (2, Answer::Accepted)]);
    assert_eq!(controller.poll_change().unwrap().records.len(), WAITING_ANSWERS_MAX);
}

#[test]
fn a_change_names_only_the_partitions_that_it_alters() {
    let mut cluster = Cluster::of(4);
    let untouched = cluster.partition_on(&[1, 2, 3], &[]).topic;
    cluster.create(new_topic("wide", 10_000, 3)).unwrap();
    let before = cluster.image.topics[&untouched].clone();

    let replaces = Some(cluster.epoch(4));
    let restart = Request::Register { registration: cluster.registration(4), replaces };
    cluster.controller.handle(0, restart, cluster.now);
    let change = cluster.controller.poll_change().unwrap();
    assert!(change.records.len().abs_diff(7500) < 5, "{change}");
    assert!(cluster.image.apply(&change));
    assert!(std::sync::Arc::ptr_eq(&before, &cluster.image.topics[&untouched]));
}
