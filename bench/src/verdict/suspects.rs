//! The brokers, links and client that are much slower than their peers.
//!
//! A shard that has no CPU is late for everything: it seems to have a slow link, and a slow disk too.
//! So the scheduler's evidence is heard first, and whatever it explains is not held against the rest.

use std::collections::BTreeMap;

use stave_protocol::BrokerId;
use stave_protocol::usage::Load;

use super::figures::{Figures, Measure};
use super::outliers::{self, Contrast, Margin, SlowLinks};
use super::{Cause, Evidence, Finding, percent, time};

/// A suspect adds at least this share of a write's time in the brokers, and at least this much.
const COST_MIN_SHARE: f64 = 0.4;
const COST_MIN_US: f64 = 150.0;
/// How many times its peers' figure a disk's must be, and a link's or a CPU's, which vary more.
const DISK_FACTOR: f64 = 2.0;
const NOISY_FACTOR: f64 = 3.0;
/// The same for any p99.
const TAIL_FACTOR: f64 = 5.0;
/// A write wakes each of its brokers, and its client, at least this often.
const WAKES: f64 = 2.0;
/// A thread that is at work for this share of the time has no more to give.
pub(super) const SATURATED: f64 = 0.85;

const DISK_ADVICE: &str = "Run `stave profile cluster`, and look for a cap on IOPS, a failing drive or another user of it.";
const LINK_ADVICE: &str = "Run `stave profile cluster` to see each link, and check the route, the \
                           interface and its other traffic.";
const CPU_ADVICE: &str = "Give it CPUs of its own: look for other processes on them, a container's \
                          CPU limit or a crowded hypervisor.";
const SHARD_ADVICE: &str =
    "Spread its load over more partitions and shards, or send larger batches.";
const CLIENT_ADVICE: &str = "Run the bench on a machine with free CPUs, or add --producers.";

pub(super) fn find(evidence: &Evidence, measure: Measure) -> Vec<Finding> {
    let figures = Figures::new(&evidence.writes, measure);
    let inquiry = Inquiry { evidence, measure, figures };
    let mut found = Vec::from_iter(inquiry.client());
    let mut slow = inquiry.disks();
    slow.extend(inquiry.links().into_iter().chain(inquiry.client_links()).filter(|link| {
        // A follower whose disk is behind takes no more batches, and they wait on their way to it.
        let on_same_broker = |disk: &&Finding| disk.broker == link.broker;
        inquiry.disks().iter().filter(on_same_broker).all(|disk| 2.0 * disk.cost_us < link.cost_us)
    }));
    for &broker in evidence.loads.keys() {
        let on_broker = |finding: &Finding| finding.broker == Some(broker);
        let seen_us = slow.iter().filter(|one| on_broker(one)).map(|one| one.cost_us).sum();
        if let Some(starved) = inquiry.cpu(broker, seen_us) {
            let has_slow_disk = inquiry.has_slow_median_flush(broker, starved.cost_us);
            slow.retain(|one| !on_broker(one) || (one.cause == Cause::Disk && has_slow_disk));
            found.push(starved);
        }
    }
    found.extend(slow);
    found
}

struct Inquiry<'a> {
    evidence: &'a Evidence,
    measure: Measure,
    figures: Figures,
}

impl Inquiry<'_> {
    fn margin(&self, factor: f64) -> Margin {
        let factor = if self.measure == Measure::Tail { TAIL_FACTOR } else { factor };
        Margin { factor, excess: COST_MIN_US.max(COST_MIN_SHARE * self.figures.in_broker) }
    }

    fn a_write(&self) -> &'static str {
        match self.measure {
            Measure::Typical => "a write",
            Measure::Tail => "one write in a hundred",
        }
    }

    fn by_load(&self, figure: impl Fn(&Load) -> f64) -> BTreeMap<BrokerId, f64> {
        self.evidence.loads.iter().map(|(&id, load)| (id, figure(load))).collect()
    }

    fn disks(&self) -> Vec<Finding> {
        let finding = |(broker, contrast): (BrokerId, Contrast)| {
            let utilisation =
                self.evidence.loads.get(&broker).and_then(|load| load.disk_utilisation);
            let device =
                utilisation.map(|share| format!(", and its device is {} busy", percent(share)));
            let claim = format!(
                "broker {broker}'s disk is slow: {} waits {} for it, against {} on the other brokers{}",
                self.a_write(),
                time(contrast.own),
                time(contrast.usual),
                device.unwrap_or_default()
            );
            let (broker, cost_us) = (Some(broker), contrast.excess());
            Finding { cause: Cause::Disk, broker, cost_us, claim, advice: DISK_ADVICE }
        };
        outliers::brokers(&self.figures.disk, self.margin(DISK_FACTOR))
            .into_iter()
            .map(finding)
            .collect()
    }

    fn has_slow_median_flush(&self, broker: BrokerId, beside_us: f64) -> bool {
        let margin = Margin { factor: NOISY_FACTOR, excess: beside_us / 4.0 };
        Contrast::of(broker, &self.figures.median_flush).is_some_and(|flush| flush.exceeds(margin))
    }

    fn links(&self) -> Option<Finding> {
        let slow = SlowLinks::among(&self.figures.links, self.margin(NOISY_FACTOR))?;
        let claim = format!(
            "{} is slow: {} takes {} to a follower and back, against {} on other links",
            slow.subject(),
            self.a_write(),
            time(slow.contrast.own),
            time(slow.contrast.usual)
        );
        let (broker, cost_us) = (slow.broker, slow.contrast.excess());
        Some(Finding { cause: Cause::Network, broker, cost_us, claim, advice: LINK_ADVICE })
    }

    fn client_links(&self) -> Vec<Finding> {
        let client = &self.evidence.client;
        let margin =
            Margin { factor: NOISY_FACTOR, excess: COST_MIN_US.max(client.typical_us / 2.0) };
        let finding = |(broker, contrast): (BrokerId, Contrast)| {
            let claim = format!(
                "the network between the client and broker {broker} is slow: a round trip takes {}, \
                 against {} to the other brokers",
                time(contrast.own),
                time(contrast.usual)
            );
            let (broker, cost_us) = (Some(broker), contrast.excess());
            Finding { cause: Cause::Network, broker, cost_us, claim, advice: LINK_ADVICE }
        };
        // The link was timed before the load, so the load must show that it is still as slow.
        let outliers = outliers::brokers(&client.round_trips_us, margin).into_iter();
        outliers.filter(|(_, trip)| client.p99_us >= trip.own).map(finding).collect()
    }

    /// `seen_us` is how much slower than its peers the broker's disk and links seem to be.
    fn cpu(&self, broker: BrokerId, seen_us: f64) -> Option<Finding> {
        let load = &self.evidence.loads[&broker];
        let contrast = |figure: &dyn Fn(&Load) -> f64| Contrast::of(broker, &self.by_load(figure));
        let wake = contrast(&|load| load.wake_delay_us)?;
        let waiting = contrast(&Load::cpu_wait)?;
        let steal = contrast(&|load| load.steal.unwrap_or(0.0))?;
        let timer = contrast(&|load| self.measure.of(&load.timer_delays))?;
        let busy = contrast(&Load::busy)?;
        let in_flush = Contrast::of(broker, &self.figures.cpu);

        // Each is an estimate of what a write loses, from a figure that stands out.
        let has_stages = !self.figures.disk.is_empty();
        let write_us =
            if has_stages { self.figures.in_broker } else { self.evidence.client.typical_us };
        let cost_of = |contrast: Contrast, least: f64, scale: f64| {
            let stands_out = contrast.exceeds(Margin { factor: NOISY_FACTOR, excess: least });
            if stands_out { scale * contrast.excess() } else { 0.0 }
        };
        let queued_us = (cost_of(wake, 0.0, WAKES).max(cost_of(waiting, 0.2, write_us)))
            .max(in_flush.map_or(0.0, |wait| cost_of(wait, 0.0, 1.0)));
        let (stolen_us, late_us) = (cost_of(steal, 0.1, write_us), cost_of(timer, 0.0, WAKES));
        let is_saturated = busy.own >= SATURATED && busy.own >= 1.5 * busy.usual;
        let cost_us = if is_saturated { write_us } else { queued_us.max(stolen_us).max(late_us) };

        let explains_the_rest = seen_us > 0.0 && cost_us >= seen_us / 4.0;
        // The timer has too few samples, and a p99 too much noise, to accuse a broker by itself.
        let is_enough_alone = self.measure == Measure::Typical
            && (!has_stages || self.figures.awaited.contains(&broker))
            && (is_saturated || queued_us.max(stolen_us) >= self.margin(NOISY_FACTOR).excess);
        if !explains_the_rest && !is_enough_alone {
            return None;
        }
        let against = |contrast: Contrast, show: fn(f64) -> String| {
            format!("{}, against {} on the other brokers", show(contrast.own), show(contrast.usual))
        };
        let (evidence, advice) = if is_saturated {
            (format!("its busiest shard was at work for {}", against(busy, percent)), SHARD_ADVICE)
        } else if stolen_us > queued_us {
            (
                format!("the hypervisor's share of its machine was {}", against(steal, percent)),
                CPU_ADVICE,
            )
        } else if queued_us >= late_us / 4.0 {
            let share = percent(load.cpu_wait());
            let wake = against(wake, time);
            (
                format!("a shard waited for one {share} of the time, and each time for {wake}"),
                CPU_ADVICE,
            )
        } else {
            (
                format!(
                    "a shard kept pausing, so that its timer was late by {}",
                    against(timer, time)
                ),
                CPU_ADVICE,
            )
        };
        let claim = format!("broker {broker} is short of CPU: {evidence}");
        Some(Finding {
            cause: Cause::Cpu,
            broker: Some(broker),
            cost_us: cost_us.max(seen_us),
            claim,
            advice,
        })
    }

    fn client(&self) -> Option<Finding> {
        let client = &self.evidence.client;
        let brokers_wake_us =
            outliers::median(self.by_load(|load| load.wake_delay_us).into_values());
        // On a machine that has too few CPUs for all, the client is no more to blame than the brokers.
        let all_wait = client.running < SATURATED
            && client.lateness_us <= 2.0 * NOISY_FACTOR * client.wake_delay_us
            && brokers_wake_us
                .is_some_and(|wake_us| NOISY_FACTOR * wake_us >= client.wake_delay_us);
        let late_us = WAKES * client.lateness_us.max(client.wake_delay_us);
        let is_saturated = client.running + client.cpu_wait >= SATURATED;
        let is_late = late_us >= (4.0 * COST_MIN_US).max(COST_MIN_SHARE * client.typical_us);
        if self.measure == Measure::Tail || all_wait || !(is_saturated || is_late) {
            return None;
        }
        let claim = format!(
            "the bench itself is short of CPU: a producer ran {} of the time and waited for a \
             CPU {}, and records left {} late",
            percent(client.running),
            percent(client.cpu_wait),
            time(client.lateness_us)
        );
        let cost_us = if is_saturated { client.typical_us } else { late_us };
        Some(Finding { cause: Cause::Client, broker: None, cost_us, claim, advice: CLIENT_ADVICE })
    }
}
