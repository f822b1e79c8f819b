//! The metrics that `/metrics` serves.
//!
//! A shard only copies its counters, and this thread adds them up. No series is by partition. A sum
//! is left out if a shard does not answer, because a partial sum would look like a counter reset.

use std::collections::BTreeMap;

use stave_engine::{Counters, ReplicaStatus};
use stave_protocol::stages::Snapshot;
use stave_protocol::usage::{GroupLag, ShardUsage};
use stave_protocol::{BrokerId, ShardId};

use super::changes::Changes;
use super::clients::{self, Clients};
use super::health::NotReady;
use super::page::{Labels, Page};
use super::requests::{self, Requests};
use super::{Monitor, SHARD_TIMEOUT, load, quorum};
use crate::cluster::raft::QuorumStatus;
use crate::metadata::{Image, Partition, Topic};
use crate::shard::Shard;

/// A shard lists its replicas this many at a time, and serves its clients in between.
const REPLICAS_PER_CALL: usize = 256;

struct Reading {
    stages: Snapshot,
    replicas: Vec<ReplicaStatus>,
    counters: Counters,
    cached_bytes: usize,
    disk_healthy: bool,
    lost_ranges: usize,
    cut_record_files: usize,
    clients: Clients,
    requests: Requests,
    usage: ShardUsage,
}

impl Reading {
    fn of(shard: &Shard) -> Self {
        Self {
            stages: shard.stages.borrow().snapshot(),
            replicas: Vec::new(),
            counters: shard.engine.counters(),
            cached_bytes: shard.engine.cached_bytes(),
            disk_healthy: shard.engine.is_disk_healthy(),
            lost_ranges: shard.engine.lost_ranges().len(),
            cut_record_files: shard.engine.cut_record_files().len(),
            clients: Clients::of(shard),
            requests: Requests::of(shard),
            usage: shard.usage(),
        }
    }
}

impl Monitor {
    pub(super) async fn scrape(&self) -> String {
        let _guard = self.scraping.lock().await;
        let (shards, lags, quorum) =
            tokio::join!(self.for_every_shard(|id| self.read(id)), self.lags(), self.quorum());
        let (shards, view) = (shards.ok(), self.view());
        let ready = shards.as_ref().is_some_and(|shards| {
            self.check_ready(&Vec::from_iter(shards.iter().map(|shard| shard.disk_healthy))).is_ok()
        });

        let mut page = Page::default();
        page.gauge("stave_ready", "1 if /readyz would succeed.", ready.into());
        self.add_machine(&mut page);
        clients::add_refusals(&mut page);
        add_changes(&mut page, *self.changes.lock().await);
        if let Some(shards) = shards.as_ref().filter(|shards| !shards.is_empty()) {
            add_writes(&mut page, shards);
            add_shards(&mut page, shards);
            shards[0].clients.add_to(&mut page);
            load::add_shards(&mut page, &Vec::from_iter(shards.iter().map(|shard| &shard.usage)));
            let mut requests = Requests::default();
            shards.iter().for_each(|shard| requests.add(&shard.requests));
            requests.add_to(&mut page);
            view.iter().for_each(|view| requests.add_traffic_to(&mut page, &view.image));
        }
        lags.into_iter().for_each(|lags| requests::add_lags(&mut page, lags));
        let current = view.as_ref().filter(|view| view.is_current);
        let is_controller = current.is_some_and(|view| view.controller == Some(self.broker));
        page.gauge("stave_controller", "1 on the controller.", is_controller.into());
        let help = "1 while this node is in touch with a controller.";
        page.gauge("stave_quorum_has_leader", help, current.is_some().into());
        if let Some(view) = current {
            quorum.iter().for_each(|status| quorum::add(&mut page, status, &view.image));
            add_partitions(&mut page, self.broker, &view.image);
        }
        if let Some(view) = view {
            add_logs(
                &mut page,
                &view.image,
                shards.iter().flatten().flat_map(|shard| &shard.replicas),
            );
        }
        page.text()
    }

    async fn read(&self, id: ShardId) -> Result<Reading, NotReady> {
        let mut reading = self.ask(id, Reading::of).await?;
        loop {
            let last = reading.replicas.last().map(|replica| replica.partition);
            let next =
                self.ask(id, move |shard| shard.engine.replicas(last, REPLICAS_PER_CALL)).await?;
            if next.is_empty() {
                return Ok(reading);
            }
            reading.replicas.extend(next);
        }
    }

    async fn lags(&self) -> Option<Vec<GroupLag>> {
        let lags = self.mailboxes.get()?.run(ShardId(0), async |shard| shard.group_lags().await);
        tokio::time::timeout(SHARD_TIMEOUT, lags).await.ok()?.ok()?.ok()
    }

    /// `None` except on the controller.
    async fn quorum(&self) -> Option<QuorumStatus> {
        self.view().filter(|view| view.is_current && view.controller == Some(self.broker))?;
        let status = self.control.get()?.quorum_status(SHARD_TIMEOUT);
        let status = tokio::time::timeout(SHARD_TIMEOUT, status).await.ok()?.ok()?;
        (status.leader == self.broker).then_some(status)
    }

    fn add_machine(&self, page: &mut Page) {
        load::add_machine(page, &self.drives);
        let spaces = self.reserves.iter().map(|one| (one.free_bytes(), one.total_bytes()));
        let ((free_bytes, size_bytes), full) = (spaces.min().unwrap_or_default(), self.is_full());
        page.gauge("stave_disk_free_bytes", "The least free space in log.dirs.", free_bytes);
        page.gauge("stave_disk_size_bytes", "The size of that file system.", size_bytes);
        let skew = self.control.get().and_then(|control| control.clock().skew());
        page.gauges(
            "stave_clock_skew_seconds",
            "How far this machine's date is from the cluster's.",
            skew.map(|skew| (Labels::new(), skew.as_secs())),
        );
        page.gauge("stave_disk_full", "1 while a lack of space stops writes.", full.into());
    }
}

fn add_changes(page: &mut Page, changes: Changes) {
    let Changes { isr_shrinks, isr_expansions, leader_changes } = changes;
    for (name, help, count) in [
        ("stave_isr_shrinks_total", "An ISR led here lost a member.", isr_shrinks),
        ("stave_isr_expansions_total", "An ISR led here gained a member.", isr_expansions),
        ("stave_leader_changes_total", "This broker took over a partition.", leader_changes),
    ] {
        page.counter(name, help, count);
    }
}

fn add_writes(page: &mut Page, shards: &[Reading]) {
    let mut writes = Snapshot::default();
    shards.iter().for_each(|shard| writes.add(&shard.stages));
    let total = [(Labels::new(), writes.total())];
    page.histograms("stave_write_seconds", "A write, from first byte to response.", total);
    let stages = writes.stages().map(|(stage, replica, times)| {
        (vec![("stage", stage.names().0.to_owned()), ("replica", replica.to_string())], times)
    });
    page.histograms("stave_write_stage_seconds", "One stage of a write, on one replica.", stages);
}

fn add_shards(page: &mut Page, shards: &[Reading]) {
    let sum = |value: fn(&Reading) -> u64| shards.iter().map(value).sum::<u64>();
    let cached_bytes = sum(|shard| shard.cached_bytes as u64);
    page.gauge("stave_cache_bytes", "Memory that recent batches take up.", cached_bytes);
    let unhealthy = sum(|shard| (!shard.disk_healthy).into());
    page.gauge("stave_unfit_cores", "Shards whose disk is full or stalled.", unhealthy);
    let lost = sum(|shard| shard.lost_ranges as u64);
    page.gauge("stave_lost_ranges", "Ranges of which no replica has an intact copy.", lost);
    let files = sum(|shard| shard.cut_record_files as u64);
    page.gauge("stave_cut_record_files", "Files of committed records that a leader lacked.", files);

    let mut counter = |name: &str, help: &str, count: fn(Counters) -> u64| {
        page.counter(name, help, shards.iter().map(|shard| count(shard.counters)).sum());
    };
    counter("stave_unfit_spells_total", "A shard's disk filled or stalled.", |all| {
        all.disk_unhealthy_periods
    });
    counter("stave_truncations_total", "A follower truncated its log.", |all| all.truncations);
    counter("stave_log_resets_total", "A follower discarded its log.", |all| all.resets);
    counter("stave_damaged_ranges_total", "A read found damage.", |all| all.damage_found);
    counter("stave_repairs_total", "A damaged range was replaced.", |all| all.repairs);
    counter("stave_compaction_passes_total", "A log was compacted.", |all| all.cleanings);
}

pub(super) fn add_partitions(page: &mut Page, broker: BrokerId, image: &Image) {
    let mut gauge = |name: &str, help: &str, leader, counts: fn(&Topic, &Partition) -> bool| {
        let in_topic = |topic: &Topic| {
            let led = topic.partitions.iter().filter(|partition| partition.state.leader == leader);
            led.filter(|partition| counts(topic, partition)).count() as u64
        };
        page.gauge(name, help, image.topics.values().map(|topic| in_topic(topic)).sum());
    };
    gauge("stave_led_partitions", "Partitions led here.", Some(broker), |_, _| true);
    gauge(
        "stave_under_replicated_partitions",
        "Partitions led here whose ISR is below their replication factor.",
        Some(broker),
        // A replica that is being added has not fallen behind, and is no cause for an alarm.
        |_, one| one.state.isr.len() < one.original().len(),
    );
    gauge(
        "stave_under_min_isr_partitions",
        "Partitions led here that refuse acks=all.",
        Some(broker),
        |topic, one| one.state.isr.len() < one.min_isr(topic),
    );
    gauge(
        "stave_moving_partitions",
        "Partitions led here that are moving.",
        Some(broker),
        |_, one| one.reassignment.is_some(),
    );
    gauge("stave_offline_partitions", "The cluster's partitions with no leader.", None, |_, _| {
        true
    });
}

fn add_logs<'a>(page: &mut Page, image: &Image, replicas: impl Iterator<Item = &'a ReplicaStatus>) {
    let mut bytes = BTreeMap::<&str, u64>::new();
    let mut lags = BTreeMap::<(&str, BrokerId), u64>::new();
    for replica in replicas {
        let Some((topic, partition)) = image.partition(replica.partition) else { continue };
        *bytes.entry(&topic.name).or_default() += replica.bytes;
        let position = replica.position;
        for &(follower, durable_end) in &replica.followers {
            // Until a follower has reported, assume the HW if it is in the ISR, or else nothing.
            let in_sync = partition.state.isr.contains(&follower);
            let assumed = if in_sync { position.high_watermark } else { position.start };
            let held = durable_end.unwrap_or(assumed).max(position.start).min(position.end);
            *lags.entry((&topic.name, follower)).or_default() += position.end.0.abs_diff(held.0);
        }
    }
    let bytes = bytes.into_iter().map(|(topic, bytes)| (vec![("topic", topic.to_owned())], bytes));
    page.gauges("stave_log_bytes", "The length of a topic's segments on this broker.", bytes);
    let lags = lags.into_iter().map(|((topic, follower), records)| {
        (vec![("topic", topic.to_owned()), ("replica", follower.to_string())], records)
    });
    page.gauges("stave_follower_lag_records", "Records that a follower has yet to flush.", lags);
}
