//! States that are hard to bring about in a real broker.

use stave_engine::PartitionState;
use stave_protocol::{BrokerEpoch, LeaderEpoch, TopicId};
use uuid::Uuid;

use super::page::Page;
use super::*;
use crate::metadata::{Broker, BrokerStatus, Image, Partition, Topic};
use crate::net::Address;

const ME: BrokerId = BrokerId(1);

fn monitor() -> Arc<Monitor> {
    let reserve = Reserve::open(tempfile::tempdir().unwrap().path(), 0).unwrap();
    Monitor::new(&Config::load(None, &["num.shards=2".to_owned()]).unwrap(), vec![reserve.into()])
}

/// One topic on brokers 1 to 3, with each partition's leader, its epoch and the ISR.
fn image(partitions: &[(Option<i32>, i32, &[i32])]) -> Image {
    let partitions = partitions.iter().map(|&(leader, epoch, isr)| {
        let state = PartitionState {
            replicas: [1, 2, 3].map(BrokerId).into(),
            isr: isr.iter().copied().map(BrokerId).collect(),
            leader: leader.map(BrokerId),
            leader_epoch: LeaderEpoch(epoch),
            ..PartitionState::default()
        };
        Partition::new(state)
    });
    let topic = Topic {
        id: TopicId::default(),
        name: "orders".into(),
        settings: Default::default(),
        min_insync_replicas: 2,
        commit_quorum: Default::default(),
        partitions: partitions.collect(),
    };
    Image { topics: [(topic.id, Arc::new(topic))].into_iter().collect(), ..Image::default() }
}

fn registered(status: BrokerStatus) -> View {
    let broker = Broker {
        epoch: BrokerEpoch(1),
        status,
        listeners: Default::default(),
        internal: Address::default(),
        shards: 2,
        rack: None,
        cluster_defaults: Default::default(),
        version: 1,
        incarnation: Uuid::nil(),
        directory: Uuid::nil(),
    };
    let epoch = Some(broker.epoch);
    let image = Arc::new(Image { brokers: [(ME, broker)].into(), ..Image::default() });
    View { image, epoch, controller: None, is_current: true }
}

#[test]
fn a_change_is_counted_by_the_broker_that_leads_after_it() {
    let old = image(&[(Some(1), 0, &[1, 2]), (Some(2), 0, &[1, 2, 3]), (Some(1), 0, &[1, 2, 3])]);
    let new = image(&[(Some(1), 0, &[1, 3]), (Some(1), 1, &[1, 3]), (Some(2), 1, &[2, 3])]);
    let mut changes = Changes::default();
    changes.count(ME, &Image::default(), &old);
    assert_eq!(changes, Changes::default());
    changes.count(ME, &old, &new);
    assert_eq!(changes, Changes { isr_shrinks: 2, isr_expansions: 1, leader_changes: 1 });
}

#[test]
fn small_isrs_are_counted_by_their_leader_and_offline_partitions_by_everyone() {
    let mut page = Page::default();
    let image = image(&[
        (Some(1), 0, &[1, 2, 3]),
        (Some(1), 0, &[1, 2]),
        (Some(1), 0, &[1]),
        (Some(2), 0, &[2]),
        (None, 0, &[]),
    ]);
    scrape::add_partitions(&mut page, ME, &image);
    let text = page.text();
    assert_eq!(
        Vec::from_iter(text.lines().filter(|line| !line.starts_with('#'))),
        [
            "stave_led_partitions 3",
            "stave_under_replicated_partitions 2",
            "stave_under_min_isr_partitions 1",
            "stave_moving_partitions 0",
            "stave_offline_partitions 1",
        ]
    );
}

#[test]
fn a_label_stays_text() {
    let mut page = Page::default();
    page.gauges("size", "", [(vec![("topic", "a\"} 1\nb\\".to_owned())], 7)]);
    assert_eq!(page.text(), "# TYPE size gauge\nsize{topic=\"a\\\"} 1\\nb\\\\\"} 7\n");
}

#[tokio::test]
async fn a_shard_that_does_not_answer_is_named_and_its_counters_are_left_out() {
    let (monitor, (mailboxes, _unread)) = (monitor(), crate::shard::mailboxes(2));
    monitor.watch_shards(mailboxes);
    let (live, ready, text) =
        tokio::join!(monitor.liveness(), monitor.readiness(), monitor.scrape());
    let stuck = Err(NotReady::Stuck(ShardId(0)));
    assert_eq!((&live, &ready), (&stuck, &stuck));
    assert!(text.contains("\nstave_ready 0\n") && !text.contains("stave_repairs_total"), "{text}");
}

#[test]
fn only_an_active_broker_with_healthy_disks_that_is_staying_is_ready() {
    let (monitor, (control, ends)) = (monitor(), Control::channel());
    monitor.watch_control(control.clone());
    let ready_in = |view| {
        ends.views.send_replace(view);
        monitor.check_ready(&[true, true])
    };
    let last_incarnation = View { epoch: None, ..registered(BrokerStatus::Active) };
    assert_eq!(ready_in(last_incarnation), Err(NotReady::Unregistered));
    assert_eq!(ready_in(registered(BrokerStatus::Fenced)), Err(NotReady::Fenced));
    let cut_off = View { is_current: false, ..registered(BrokerStatus::Active) };
    assert_eq!(ready_in(cut_off), Err(NotReady::StaleMetadata));
    assert_eq!(ready_in(registered(BrokerStatus::Active)), Ok(()));
    assert_eq!(monitor.check_ready(&[true, false]), Err(NotReady::DiskStalled(ShardId(1))));
    assert!(monitor.reserves[0].release().unwrap());
    assert_eq!(monitor.check_ready(&[false, false]), Err(NotReady::DiskFull));
    assert_eq!(futures::FutureExt::now_or_never(control.leave()), None);
    assert_eq!(monitor.check_ready(&[true, true]), Err(NotReady::ShuttingDown));
}
