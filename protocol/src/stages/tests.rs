use super::*;

fn us(microseconds: u64) -> Duration {
    Duration::from_micros(microseconds)
}

/// Broker 1 flushes in 100 µs, and `follower` in `follower_us` after 50 µs on the way.
fn write(follower: i32, follower_us: u64) -> Write {
    let leader =
        Leg { replica: BrokerId(1), way: None, wait: us(0), write: us(100), cpu_wait: us(0) };
    let (replica, way) = (BrokerId(follower), Some(us(50)));
    let follower = Leg { replica, way, write: us(follower_us), ..leader };
    let timeline = Timeline {
        last_replica: follower.replica,
        legs: vec![leader, follower],
        watermark: us(0),
        since_release: us(0),
    };
    let total = us(80 + follower_us);
    Write { decode: us(5), hop: us(0), append: us(5), timeline, response: us(20), total }
}

fn step(path: &CriticalPath, stage: Stage) -> u64 {
    path.steps[stage as usize].us.round() as u64
}

#[test]
fn the_typical_and_the_slowest_path_each_add_up_and_name_their_own_last_replica() {
    let mut recorder = Recorder::new(BrokerId(1));
    (0..990).for_each(|_| recorder.record(&write(2, 200)));
    (0..10).for_each(|_| recorder.record(&write(3, 40_000)));
    let Summary { writes, typical, slowest, total_p50_us, .. } =
        recorder.snapshot().summary().unwrap();

    assert_eq!((writes, (total_p50_us / 10.0).round()), (1000, 28.0));
    for (path, broker, flush_us) in [(typical, 2, 200), (slowest, 3, 40_000)] {
        assert_eq!(step(&path, Stage::FollowerWrite), flush_us);
        assert_eq!(step(&path, Stage::JournalWrite), 0, "the leader's flush held nothing up");
        assert_eq!(Stage::ALL.map(|stage| step(&path, stage)).iter().sum::<u64>(), 80 + flush_us);
        assert_eq!(path.total_us.round() as u64, 80 + flush_us);
        let LastReplica { broker: last, share } = path.last_replicas[0];
        assert!(last == BrokerId(broker) && (share - 1.0).abs() < 1e-6);
    }
}

#[test]
fn snapshots_subtract_over_time_and_add_across_shards() {
    let recorded = |writes: &[u64]| {
        let mut recorder = Recorder::new(BrokerId(1));
        writes.iter().for_each(|&follower_us| recorder.record(&write(2, follower_us)));
        recorder.snapshot()
    };
    let (early, late, both) =
        (recorded(&[200, 9000]), recorded(&[200]), recorded(&[200, 9000, 200]));
    assert_eq!(both.clone().since(&early), late);
    assert_eq!(late.clone().since(&early), late, "a restart leaves nothing to subtract");
    assert_eq!(both.clone().since(&both).summary(), None);
    let mut sum = early;
    sum.add(&late);
    assert_eq!(sum, both);
}

#[test]
fn a_trimmed_mean_leaves_out_the_slowest_times() {
    let mut times = Times::default();
    assert_eq!(times.distribution().trimmed_mean_us(0.9), 0.0);
    [[100; 6], [400, 400, 400, 9000, 9000, 9000]]
        .concat()
        .into_iter()
        .for_each(|time| times.record(us(time)));
    assert!((times.distribution().trimmed_mean_us(0.75) - 200.0).abs() < 2.0);
}
