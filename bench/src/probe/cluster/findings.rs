//! What a cluster's profile adds up to: its outliers and its floor. Does no IO.

use std::collections::BTreeMap;

use serde::Serialize;
use stave_protocol::BrokerId;

use super::{BrokerProfile, ClusterProfile, Plan, Speed};
use crate::probe::write::pace;
use crate::report::Floor;
use crate::verdict::outliers::{self, Contrast, Margin, SlowLinks};
use crate::verdict::{Cause, time};

/// In microseconds. A link's time includes two wake-ups, so it varies more than a disk's.
const DISK_MARGIN: Margin = Margin { factor: 2.0, excess: 150.0 };
const LINK_MARGIN: Margin = Margin { factor: 3.0, excess: 300.0 };
const WAKE_MARGIN: Margin = Margin { factor: 5.0, excess: 500.0 };
/// A probe is short, so a stall of a few milliseconds says nothing.
const STALL_MARGIN: Margin = Margin { factor: 10.0, excess: 20_000.0 };
/// For the time that a megabyte takes.
const BULK_MARGIN: Margin = Margin { factor: 3.0, excess: 0.0 };

/// A disk, a link or a broker's CPUs that are much slower than the others.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Outlier {
    cause: Cause,
    broker: Option<BrokerId>,
    pub(super) text: String,
}

/// One way in which hardware can be slow: a time, and the words for it.
struct Symptom {
    time_us: fn(&Speed) -> Option<f64>,
    margin: Margin,
    words: fn(&str, Contrast) -> String,
}

fn symptoms(margin: Margin) -> [Symptom; 3] {
    let median = |operation: &str, Contrast { own, usual }| {
        format!("{operation} takes {}, against {} for the others", time(own), time(usual))
    };
    let stall = |operation: &str, Contrast { own, usual }| {
        format!("{operation} takes {} at p99, against {} for the others", time(own), time(usual))
    };
    let bulk = |_: &str, Contrast { own, usual }| {
        format!("it takes {:.0} MB/s, against {:.0} MB/s for the others", 1e6 / own, 1e6 / usual)
    };
    [
        Symptom { time_us: |speed| Some(speed.p50_us), margin, words: median },
        Symptom { time_us: |speed| Some(1e6 / speed.mb_per_s?), margin: BULK_MARGIN, words: bulk },
        Symptom { time_us: |speed| Some(speed.p99_us), margin: STALL_MARGIN, words: stall },
    ]
}

pub(super) fn outliers(profile: &ClusterProfile) -> Vec<Outlier> {
    let mut found = Vec::<Outlier>::new();
    let mut add = |cause, broker: Option<BrokerId>, text| {
        // Each is named once, and a starved broker is slow on all its links.
        let is_explained = |one: &Outlier| {
            one.broker == broker
                && (one.cause == cause || (one.cause, cause) == (Cause::Cpu, Cause::Network))
        };
        if !found.iter().any(is_explained) {
            found.push(Outlier { cause, broker, text });
        }
    };
    for (id, wait) in outliers::brokers(&by_broker(profile, |one| one.wake_delay_us), WAKE_MARGIN) {
        let [own, usual] = [wait.own, wait.usual].map(time);
        let text = format!(
            "broker {id} is short of CPU: a shard waits {own} for one, against {usual} on the others"
        );
        add(Cause::Cpu, Some(id), text);
    }
    for Symptom { time_us, margin, words } in symptoms(DISK_MARGIN) {
        let slowest =
            |one: &BrokerProfile| one.disks.iter().flatten().filter_map(time_us).reduce(f64::max);
        for (id, disk) in outliers::brokers(&by_broker(profile, slowest), margin) {
            add(
                Cause::Disk,
                Some(id),
                format!("broker {id}'s disk is slow: {}", words("a durable write", disk)),
            );
        }
    }
    for Symptom { time_us, margin, words } in symptoms(LINK_MARGIN) {
        let links = profile
            .links
            .iter()
            .filter_map(|link| Some(((link.from, link.to), time_us(&link.speed)?)));
        if let Some(slow) = SlowLinks::among(&links.collect(), margin) {
            let text =
                format!("{} is slow: {}", slow.subject(), words("a round trip", slow.contrast));
            add(Cause::Network, slow.broker, text);
        }
        let from_client = by_broker(profile, |one| time_us(one.client_link.as_ref()?));
        for (id, link) in outliers::brokers(&from_client, margin) {
            let text = format!(
                "the network from here to broker {id} is slow: {}",
                words("a round trip", link)
            );
            add(Cause::Network, Some(id), text);
        }
    }
    found
}

fn by_broker(
    profile: &ClusterProfile,
    figure: impl Fn(&BrokerProfile) -> Option<f64>,
) -> BTreeMap<BrokerId, f64> {
    profile.brokers.iter().filter_map(|broker| Some((broker.id, figure(broker)?))).collect()
}

/// None unless every broker has a figure for each term.
pub(super) fn floor(profile: &ClusterProfile, plan: &Plan) -> Option<Floor> {
    let sorted = |figure: &dyn Fn(&BrokerProfile) -> Option<f64>| {
        let figures = profile.brokers.iter().map(|broker| Some(figure(broker)?.round() as u64));
        let mut figures = figures.collect::<Option<Vec<_>>>()?;
        figures.sort_unstable();
        Some(figures)
    };
    let disks = sorted(&|one| one.disks.iter().flatten().map(|disk| disk.p50_us).reduce(f64::max))?;
    let from_client = sorted(&|one| Some(one.client_link?.p50_us))?;
    let mut trips = vec![from_client[(from_client.len() - 1) / 2]];
    if profile.brokers.len() > 1 {
        // A broker that is far away is far from all, so its nearest peer tells it from the others.
        trips.extend(sorted(&|one| {
            let incoming = profile.links.iter().filter(|link| link.to == one.id);
            incoming.map(|link| link.speed.p50_us).reduce(f64::min)
        })?);
    }
    let follower = if plan.write.replicas > 1 { ", plus one to the farthest follower" } else { "" };
    let method = format!(
        "Medians that the brokers measured, all {} of them, {}: the client's round trip{follower}, plus the slowest \
         disk's durable write of {}.",
        profile.brokers.len(),
        pace(plan.rate),
        plan.write.blocks
    );
    Some(Floor { rate: Some(plan.rate), ..plan.write.floor(&disks, &trips, method) })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::{Link, RATE};
    use super::*;
    use crate::probe::write::Write;

    fn speed(p50_us: f64) -> Speed {
        Speed { p50_us, p99_us: 2.0 * p50_us, mb_per_s: Some(1000.0) }
    }

    fn healthy() -> ClusterProfile {
        let ids = [1, 2, 3].map(BrokerId);
        let broker = |id| BrokerProfile {
            id,
            address: String::new(),
            server: None,
            disks: vec![Some(speed(200.0))],
            client_link: Some(speed(80.0)),
            wake_delay_us: Some(10.0),
        };
        let pairs =
            ids.into_iter().flat_map(|from| ids.map(|to| Link { from, to, speed: speed(50.0) }));
        ClusterProfile {
            format_version: 1,
            stave_version: "",
            brokers: ids.map(broker).into(),
            links: pairs.filter(|link| link.from != link.to).collect(),
            outliers: Vec::new(),
            floor: None,
            errors: Vec::new(),
        }
    }

    fn far_from(broker: i32) -> ClusterProfile {
        let mut profile = healthy();
        let touching =
            profile.links.iter_mut().filter(|link| [link.from.0, link.to.0].contains(&broker));
        touching.for_each(|link| link.speed = speed(5000.0));
        profile
    }

    fn flagged(profile: &ClusterProfile) -> Vec<(Cause, Option<i32>)> {
        outliers(profile).iter().map(|one| (one.cause, one.broker.map(|id| id.0))).collect()
    }

    #[test]
    fn each_outlier_is_flagged_once_and_a_starved_broker_not_for_its_links() {
        assert_eq!(flagged(&healthy()), []);
        let mut profile = far_from(2);
        profile.brokers[0].disks.push(Some(Speed { mb_per_s: Some(100.0), ..speed(30_000.0) }));
        profile.brokers[2].disks[0] = Some(Speed { mb_per_s: Some(100.0), ..speed(200.0) });
        let disks = [(Cause::Disk, Some(1)), (Cause::Disk, Some(3))];
        assert_eq!(flagged(&profile), [&disks[..], &[(Cause::Network, Some(2))]].concat());
        profile.brokers[1].wake_delay_us = Some(2500.0);
        assert_eq!(flagged(&profile), [&[(Cause::Cpu, Some(2))], &disks[..]].concat());
    }

    #[test]
    fn a_majoritys_floor_leaves_out_the_far_broker_and_there_is_none_without_a_disk() {
        let write = Write::new(1024, 3, 1);
        let plan = Plan { write, rate: RATE, latency_time: Duration::ZERO, bandwidth_time: None };
        let mut profile = far_from(3);
        let found = floor(&profile, &plan).unwrap();
        assert_eq!((found.isr.ack_all_us, found.majority.unwrap().ack_all_us), (5280, 330));
        profile.brokers[1].disks[0] = None;
        assert_eq!(floor(&profile, &plan), None);
    }
}
