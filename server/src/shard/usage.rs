//! How hard a shard works, and how long it waits for a CPU.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use futures::channel::oneshot;
use stave_protocol::BrokerId;
use stave_protocol::machine::{CpuTimes, Drive, ThreadClock};
use stave_protocol::stages::Times;
use stave_protocol::usage::{ShardUsage, Usage};

use super::{Shard, Stopped};
use crate::metadata::{BrokerStatus, Image};

/// What a shard notes as it runs. The kernel counts the rest.
pub(crate) struct Meter {
    clock: ThreadClock,
    idle_polling: Cell<Duration>,
    timer_delays: RefCell<Times>,
    fencings: RefCell<BTreeMap<BrokerId, u64>>,
    /// The last busy time that was given out. The next may not be less, or it would look like a reset.
    busy: Cell<Duration>,
}

impl Meter {
    pub(super) fn of_this_thread() -> Self {
        let (idle_polling, timer_delays, fencings, busy) = Default::default();
        Self { clock: ThreadClock::of_this_thread(), idle_polling, timer_delays, fencings, busy }
    }

    /// Counts CPU time in which the shard only looked for work.
    pub(crate) fn note_idle_polling(&self, time: Duration) {
        self.idle_polling.update(|sum| sum + time);
    }

    pub(crate) fn note_timer_delay(&self, delay: Duration) {
        self.timer_delays.borrow_mut().record(delay);
    }

    /// Counts the brokers that were fenced from one image to the next.
    pub(crate) fn note_fencings(&self, old: &Image, new: &Image) {
        for (&id, broker) in &new.brokers {
            if broker.status == BrokerStatus::Fenced
                && old.brokers.get(&id).is_some_and(|old| old.status != BrokerStatus::Fenced)
            {
                *self.fencings.borrow_mut().entry(id).or_default() += 1;
            }
        }
    }
}

impl Shard {
    pub(crate) fn usage(&self) -> ShardUsage {
        let (meter, times) = (&self.meter, self.meter.clock.read());
        meter.busy.update(|last| last.max(times.running.saturating_sub(meter.idle_polling.get())));
        let (flushes, flush_time) = self.engine.flushes();
        ShardUsage {
            busy: meter.busy.get(),
            cpu_wait: times.waiting,
            time_slices: times.time_slices,
            timer_delays: meter.timer_delays.borrow().distribution(),
            flushes,
            flush_time,
            disk_stalls: self.engine.counters().disk_unhealthy_periods,
            traffic: self.requests.borrow().traffic,
        }
    }

    /// The usage of all of this broker's shards, and of its machine.
    pub(crate) async fn broker_usage(self: &Rc<Self>) -> Result<Usage, Stopped> {
        let shards = self.ask_every_shard(Self::usage).await?;
        let fencings = self.run_on(Default::default(), async |shard| shard.meter.fencings.clone());
        let (fencings, shared) = (fencings.await?.into_inner(), &self.shared);
        let (cpu_times, drives_busy) = read_machine(shared.server.drives.clone()).await?;
        Ok(Usage {
            incarnation: shared.incarnation,
            uptime: shared.started_at.elapsed(),
            server: shared.server.clone(),
            has_controller: self.control.views().borrow().is_current,
            shards,
            cpu_times,
            drives_busy,
            fencings,
        })
    }
}

type MachineTimes = (Option<CpuTimes>, Vec<Option<Duration>>);

/// Reads on a thread of its own. `/proc/stat` lists every CPU and every interrupt, which on a large
/// server would hold a shard up for long enough to show in the tail that is being measured.
async fn read_machine(drives: Vec<Drive>) -> Result<MachineTimes, Stopped> {
    type Question = (Vec<Drive>, oneshot::Sender<MachineTimes>);
    static QUESTIONS: LazyLock<flume::Sender<Question>> = LazyLock::new(|| {
        let (sender, questions) = flume::bounded::<Question>(1);
        std::thread::spawn(move || {
            crate::net::unpin_thread();
            for (drives, reply) in questions {
                _ = reply.send((CpuTimes::read(), drives.iter().map(Drive::busy_time).collect()));
            }
        });
        sender
    });
    let (reply, answer) = oneshot::channel();
    QUESTIONS.send_async((drives, reply)).await.map_err(|_| Stopped)?;
    answer.await.map_err(|_| Stopped)
}
