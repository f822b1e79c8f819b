//! Two commits run at once, on a disk that ends its writes in any order.

use std::pin::pin;
use std::task::Poll;

use fastrand::Rng;

use super::*;

/// Each operation takes a random number of polls.
fn erratic_disk(seed: u64) -> MemoryDisk {
    let seeds = Cell::new(seed);
    MemoryDisk::with_delay(move || {
        let mut rng = Rng::with_seed(seeds.get());
        let mut polls = rng.u8(..12);
        seeds.set(rng.u64(..));
        let delay = std::future::poll_fn(move |context| {
            context.waker().wake_by_ref();
            polls = polls.saturating_sub(1);
            if polls == 0 { Poll::Ready(()) } else { Poll::Pending }
        });
        delay.boxed_local()
    })
}

#[test]
fn whatever_is_acknowledged_survives_a_power_cut() {
    let mut cuts_in_overlaps = 0;
    for seed in 0..200 {
        let (mut cluster, mut rng) = (Cluster::new(), Rng::with_seed(seed));
        cluster.nodes[0] = cluster.start(0, Some(erratic_disk(seed)));
        // The test polls the disk's work itself, so that it can stop at any step.
        cluster.nodes[0].writing = None;
        cluster.elect(0, &[]);
        let (engine, mut appended) = (cluster.leader().clone(), Vec::new());
        {
            let mut writing = pin!(engine.run());
            for _ in 0..rng.usize(20..100) {
                if engine.wait_for_room().now_or_never().is_some() && rng.u8(..4) == 0 {
                    let value_bytes = [100, 33_000, 40_000][rng.usize(..3)];
                    appended.push(cluster.append(value_bytes, None, Acks::Leader).unwrap());
                }
                assert!(writing.as_mut().now_or_never().is_none());
            }
        }
        cuts_in_overlaps += usize::from(engine.manager.borrow().store.commits.running() == 2);
        let is_acknowledged = |one: &&Appended| engine.acknowledged(one).now_or_never().is_some();
        let acknowledged = appended.iter().filter(is_acknowledged).count();
        let before = cluster.log(0);

        cluster.nodes[0].disk.lose_power(&mut rng);
        cluster.restart(0);
        cluster.elect(0, &[]);
        let after = cluster.log(0);
        assert!(after.len() >= acknowledged && before.starts_with(&after), "seed {seed}");
    }
    assert!(cuts_in_overlaps > 20, "{cuts_in_overlaps}");
}
