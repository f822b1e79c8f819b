//! A cluster over one interval, from the brokers' readings at its two ends. Does no IO.

use std::collections::BTreeMap;

use kafka_protocol::messages::MetadataResponse;
use serde::Serialize;
use stave_client::Error;
use stave_client::admin::SEE_CLUSTER;
use stave_protocol::BrokerId;
use stave_protocol::stages::{CriticalPath, Snapshot};
use stave_protocol::usage::{GroupLag, Load, Usage};

/// Of the partitions with a short ISR, and of the groups' lags.
const LISTED_MAX: usize = 1000;

/// What one broker said. Only Stave's brokers have counters.
#[derive(Default)]
pub(super) struct Reading {
    pub(super) address: String,
    pub(super) answers: bool,
    pub(super) usage: Option<Usage>,
    pub(super) writes: Option<Snapshot>,
    pub(super) lags: Option<Vec<GroupLag>>,
}

/// This is also the JSON.
#[derive(Serialize)]
pub(super) struct Frame {
    pub(super) throughput: Option<Throughput>,
    /// None if there was no write with acks=1 or all.
    pub(super) writes: Option<Writes>,
    pub(super) brokers: Vec<Broker>,
    /// None if no broker gave the metadata.
    pub(super) partitions: Option<Partitions>,
    /// From the greatest.
    pub(super) consumer_lag: Vec<GroupLag>,
    pub(super) warnings: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Throughput {
    pub(super) records_in_per_s: f64,
    pub(super) mb_in_per_s: f64,
    pub(super) records_out_per_s: f64,
    pub(super) mb_out_per_s: f64,
}

/// Produce requests, as the brokers timed them.
#[derive(Serialize)]
pub(super) struct Writes {
    count: u64,
    pub(super) p50_us: f64,
    pub(super) p99_us: f64,
    pub(super) typical: CriticalPath,
    pub(super) slowest: CriticalPath,
}

#[derive(Serialize)]
pub(super) struct Broker {
    pub(super) id: BrokerId,
    /// None for one that holds replicas, and that the metadata has never listed as up.
    pub(super) address: Option<String>,
    pub(super) answers: bool,
    pub(super) leaders: usize,
    pub(super) load: Option<Load>,
}

#[derive(Default, Serialize)]
pub(super) struct Partitions {
    pub(super) count: usize,
    pub(super) offline: usize,
    pub(super) under_replicated: usize,
    /// Those with no leader come first.
    pub(super) short_isrs: Vec<ShortIsr>,
}

#[derive(Serialize)]
pub(super) struct ShortIsr {
    pub(super) topic: String,
    pub(super) partition: i32,
    pub(super) leader: Option<BrokerId>,
    pub(super) replicas: Vec<BrokerId>,
    pub(super) isr: Vec<BrokerId>,
}

impl Frame {
    pub(super) fn new(
        metadata: Option<&MetadataResponse>,
        is_stale: bool,
        earlier: &BTreeMap<BrokerId, Reading>,
        readings: &BTreeMap<BrokerId, Reading>,
    ) -> Self {
        let (partitions, leaders) = metadata.map(Partitions::of).unzip();
        let (mut brokers, mut writes) = (Vec::new(), Snapshot::default());
        for (&id, now) in readings {
            let then = earlier.get(&id);
            let load = now.usage.as_ref().and_then(|usage| usage.since(then?.usage.as_ref()?));
            if let (Some(_), Some(now), Some(then)) =
                (&load, &now.writes, then.and_then(|one| one.writes.as_ref()))
            {
                writes.add(&now.clone().since(then));
            }
            let leaders =
                leaders.as_ref().and_then(|leaders| leaders.get(&id).copied()).unwrap_or(0);
            brokers.push(Broker {
                id,
                address: Some(now.address.clone()),
                answers: now.answers,
                leaders,
                load,
            });
        }
        let unlisted =
            leaders.iter().flat_map(BTreeMap::keys).filter(|id| !readings.contains_key(id));
        brokers.extend(unlisted.map(|&id| Broker {
            id,
            address: None,
            answers: false,
            leaders: 0,
            load: None,
        }));
        brokers.sort_by_key(|broker| broker.id);
        let mut consumer_lag =
            Vec::from_iter(readings.values().flat_map(|one| one.lags.clone()).flatten());
        consumer_lag.sort_by_key(GroupLag::rank);
        consumer_lag.truncate(LISTED_MAX);
        let writes = writes.summary().map(|all| Writes {
            count: all.writes,
            p50_us: all.total_p50_us,
            p99_us: all.total_p99_us,
            typical: all.typical,
            slowest: all.slowest,
        });
        let warnings = warnings(metadata.is_some(), is_stale, &brokers, readings);
        Self {
            throughput: Throughput::of(&brokers),
            writes,
            brokers,
            partitions,
            consumer_lag,
            warnings,
        }
    }

    /// Fails if the frame shows nothing at all.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.partitions
            .as_ref()
            .map(drop)
            .ok_or_else(|| Error::with_fix("no broker answers", SEE_CLUSTER))
    }
}

impl Throughput {
    fn of(brokers: &[Broker]) -> Option<Self> {
        let loads = brokers.iter().filter_map(|broker| broker.load.as_ref());
        let sum =
            |figure: fn(&Load) -> f64| loads.clone().map(figure).reduce(|sum, more| sum + more);
        Some(Self {
            records_in_per_s: sum(|load| load.records_in_per_s)?,
            mb_in_per_s: sum(|load| load.mb_in_per_s)?,
            records_out_per_s: sum(|load| load.records_out_per_s)?,
            mb_out_per_s: sum(|load| load.mb_out_per_s)?,
        })
    }
}

impl Partitions {
    /// With the number that each broker which holds a replica leads.
    fn of(metadata: &MetadataResponse) -> (Self, BTreeMap<BrokerId, usize>) {
        let (mut all, mut leaders) = (Self::default(), BTreeMap::new());
        let ids = |ids: &[kafka_protocol::messages::BrokerId]| {
            Vec::from_iter(ids.iter().map(|id| BrokerId(id.0)))
        };
        for topic in &metadata.topics {
            for one in &topic.partitions {
                let leader = Some(BrokerId(*one.leader_id)).filter(|id| id.0 >= 0);
                let is_short = one.isr_nodes.len() < one.replica_nodes.len();
                leader.into_iter().for_each(|id| *leaders.entry(id).or_default() += 1);
                one.replica_nodes
                    .iter()
                    .for_each(|id| _ = leaders.entry(BrokerId(id.0)).or_default());
                all.count += 1;
                all.offline += usize::from(leader.is_none());
                all.under_replicated += usize::from(is_short);
                all.short_isrs.extend((is_short || leader.is_none()).then(|| ShortIsr {
                    topic: topic.name.as_ref().map(|name| name.to_string()).unwrap_or_default(),
                    partition: one.partition_index,
                    leader,
                    replicas: ids(&one.replica_nodes),
                    isr: ids(&one.isr_nodes),
                }));
            }
        }
        all.short_isrs
            .sort_by_cached_key(|one| (one.leader.is_some(), one.topic.clone(), one.partition));
        all.short_isrs.truncate(LISTED_MAX);
        (all, leaders)
    }
}

fn warnings(
    has_metadata: bool,
    is_stale: bool,
    brokers: &[Broker],
    readings: &BTreeMap<BrokerId, Reading>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    if !has_metadata {
        warnings.push("no broker gives the metadata".to_owned());
    } else if is_stale {
        warnings.push("no controller answers, so the leaders and ISRs may be stale".to_owned());
    }
    let named = |is_meant: fn(&Reading) -> bool| {
        let ids =
            Vec::from_iter(readings.iter().filter(|(_, one)| is_meant(one)).map(|(id, _)| id));
        (!ids.is_empty()).then(|| crate::table::list(ids))
    };
    let silent = Vec::from_iter(brokers.iter().filter(|one| !one.answers).map(|one| one.id));
    warnings.extend(
        (!silent.is_empty())
            .then(|| format!("no answer from broker {}", crate::table::list(silent))),
    );
    let lacks_lags = |one: &Reading| one.usage.is_some() && one.lags.is_none();
    warnings.extend(
        named(lacks_lags).map(|ids| format!("the lag of the groups on broker {ids} is unknown")),
    );
    warnings.extend(named(|one| one.answers && one.usage.is_none()).map(|ids| {
        format!("no counters from broker {ids}: only this release of Stave has them, for a user who may describe the cluster")
    }));
    warnings
}
