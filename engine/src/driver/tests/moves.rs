//! Replicas that are added and removed, and the throttle on those that catch up.

use super::*;

const RATE: u64 = 40_000;
const BATCH_BYTES: usize = 1000;

impl Cluster {
    /// Tells only the brokers that remain, as if the other were away.
    pub(super) fn remove_unnoticed(&mut self, node: usize) {
        self.state.replicas.retain(|&id| id != peer(node).broker);
        let away = self.nodes.remove(node);
        self.elect(0, &[1]);
        self.nodes.insert(node, away);
    }

    pub(super) fn add(&mut self, node: usize) {
        self.state.replicas.push(peer(node).broker);
        self.state
            .added
            .push((peer(node).broker, PartitionEpoch(self.state.partition_epoch.0 + 1)));
        self.publish();
        self.connect(node);
        self.settle();
    }

    /// Broker 2 is out of the ISR, and lacks so many batches.
    fn with_backlog(batches: usize) -> Self {
        let mut cluster = Self::new();
        cluster.elect(0, &[1]);
        (0..batches).for_each(|_| cluster.write_batch());
        cluster
    }

    fn write_batch(&mut self) {
        let appended = self.append(BATCH_BYTES, None, Acks::All).unwrap();
        self.settle();
        assert_eq!(self.leader().acknowledged(&appended).now_or_never(), Some(Ok(())));
    }

    /// Limits both followers, in the name of the broker `owner`.
    fn throttle(&mut self, owner: usize, bytes_per_second: u64) {
        let copies = [1, 2].map(|node| (partition(0), peer(node).broker)).into();
        self.throttles.insert(peer(owner).broker, Throttle { bytes_per_second, copies });
        self.publish();
    }

    fn tenth_of_a_second(&mut self) {
        self.now.set(self.now.get() + Duration::from_millis(100));
        self.nodes.iter().for_each(|node| node.engine.tick());
        self.settle();
    }

    fn bytes_on(&self, node: usize) -> u64 {
        self.log(node).iter().map(|batch| batch.size() as u64).sum()
    }
}

#[test]
fn a_follower_catches_up_at_the_lowest_of_its_rates_from_disk_and_from_the_cache() {
    let mut cluster = Cluster::with_backlog(300);
    cluster.throttle(0, 10 * RATE);
    cluster.throttle(2, RATE);
    cluster.connect(2);
    for second in 1..=7 {
        (0..10).for_each(|_| cluster.tenth_of_a_second());
        // New metadata forgives no debt.
        cluster.publish();
        let copied = cluster.bytes_on(2);
        assert!(copied.abs_diff(second * RATE) < 2 * BATCH_BYTES as u64, "{copied} at {second}");
    }
    assert_eq!(cluster.proposed_isr(), None);
    assert!(cluster.nodes[2].engine.replicas(None, 1)[0].lag > 0);

    cluster.throttles.clear();
    cluster.publish();
    cluster.settle();
    assert_eq!(cluster.log(2), cluster.log(0));
    assert_eq!(cluster.proposed_isr(), Some(vec![0, 1, 2]));
    assert_eq!(cluster.nodes[2].engine.replicas(None, 1)[0].lag, 0);
}

#[test]
fn producers_never_wait_for_a_throttle() {
    let mut cluster = Cluster::with_backlog(5);
    cluster.throttle(0, RATE);
    cluster.connect(2);
    // It passes the end that the leader had when it came, but cannot keep up.
    for _ in 0..20 {
        (0..8).for_each(|_| cluster.write_batch());
        cluster.tenth_of_a_second();
    }
    assert!(cluster.bytes_on(2) <= 2 * RATE + 2 * BATCH_BYTES as u64);
    assert_eq!(cluster.proposed_isr(), None);

    while cluster.proposed_isr().is_none() {
        assert!(cluster.now.get() < Duration::from_secs(10));
        cluster.write_batch();
        cluster.tenth_of_a_second();
    }
    // From the proposal on, HW waits for it.
    (0..100).for_each(|_| cluster.write_batch());
    assert_eq!(cluster.log(2), cluster.log(0));
}

#[test]
fn an_unused_throttle_saves_up_for_no_large_burst() {
    let mut cluster = Cluster::with_backlog(100);
    cluster.throttle(0, RATE);
    (0..100).for_each(|_| cluster.tenth_of_a_second());
    cluster.connect(2);
    cluster.settle();
    assert!((1..RATE / 2).contains(&cluster.bytes_on(2)));
}

#[test]
fn an_added_replica_keeps_what_it_has_copied_through_a_restart() {
    let mut cluster = Cluster::with_backlog(10);
    cluster.remove_unnoticed(2);
    cluster.add(2);
    cluster.restart(2);
    cluster.publish();
    assert_eq!(cluster.log(2), cluster.log(0));
}

#[test]
fn a_replica_added_after_retention_knows_the_producers_from_before() {
    let mut cluster = Cluster::new();
    cluster.remove_unnoticed(2);
    cluster.config.retention_bytes = Some(1);
    cluster.publish();
    cluster.append(10, Some(0), Acks::All).unwrap();
    (0..120).for_each(|_| cluster.write_batch());
    cluster.pass(Duration::from_secs(1));
    cluster.add(2);
    assert!(cluster.log(2)[0].base_offset() > Offset(0));

    cluster.elect(2, &[0, 1]);
    assert_eq!(cluster.append(10, Some(0), Acks::All).unwrap().base_offset, Offset(0));
    let skipped = cluster.append(10, Some(2), Acks::All);
    assert_eq!(skipped, Err(PartitionError::OutOfOrderSequence { expected: 1, found: 2 }));
}
