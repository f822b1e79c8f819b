//! librdkafka's consumers share a topic, commit and resume, under each group protocol.

use std::collections::BTreeSet;
use std::time::Duration;

use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};

use crate::harness::client::{Client, ClientSettings, numbered};
use crate::harness::{Cluster, until};

const PARTITIONS: usize = 4;
const BEAT: (&str, &str) = ("heartbeat.interval.ms", "200");
const EAGER: ClientSettings<'_> = &[BEAT, ("partition.assignment.strategy", "range")];
const COOPERATIVE: ClientSettings<'_> =
    &[BEAT, ("partition.assignment.strategy", "cooperative-sticky")];
const KIP_848: ClientSettings<'_> = &[("group.protocol", "consumer")];

/// A topic, and the group of the same name that reads it.
struct Group<'a> {
    client: Client,
    topic: String,
    protocol: ClientSettings<'a>,
    members: Vec<BaseConsumer>,
    /// The values that its members have had since the last check.
    read: Vec<Vec<u8>>,
    rounds: usize,
}

impl<'a> Group<'a> {
    fn new(cluster: &Cluster, protocol: ClientSettings<'a>) -> Self {
        let client = cluster.client();
        let topic = client.topic(PARTITIONS as i32, &[]);
        Self { client, topic, protocol, members: Vec::new(), read: Vec::new(), rounds: 0 }
    }

    /// Members join or leave until there are `count`, each with an equal share.
    fn resize(&mut self, count: usize) {
        let Self { client, topic, protocol, members, .. } = self;
        members.resize_with(count, || {
            let member = client.consumer(&[*protocol, &[("group.id", topic)]].concat());
            member.subscribe(&[topic]).unwrap();
            member
        });
        until("the members have equal shares", || {
            self.poll();
            let shares = Vec::from_iter(self.members.iter().map(|one| one.assignment().unwrap()));
            let owned = shares.iter().flat_map(|share| share.elements());
            let owned = BTreeSet::from_iter(owned.map(|element| element.partition()));
            shares
                .iter()
                .all(|share| share.count() * count == PARTITIONS && owned.len() == PARTITIONS)
        });
    }

    fn poll(&mut self) {
        for member in &self.members {
            while let Some(event) = member.poll(Duration::ZERO) {
                match event {
                    Ok(message) => self.read.push(message.payload().unwrap().to_vec()),
                    Err(error) => eprintln!("while reading {}: {error}", self.topic),
                }
            }
        }
    }

    /// Writes a record to each partition. The members read those and no other, and commit.
    #[track_caller]
    fn round(&mut self) {
        self.rounds += 1;
        let sent = numbered(&format!("round {}, partition ", self.rounds), PARTITIONS);
        for (partition, value) in (0..).zip(sent.chunks(1)) {
            self.client.write(&self.topic, partition, value, &[]);
        }
        until("the group has read them", || {
            self.poll();
            sent.iter().all(|value| self.read.contains(value))
        });
        self.read.sort();
        assert_eq!(std::mem::take(&mut self.read), sent);
        for member in &self.members {
            member.commit_consumer_state(CommitMode::Sync).unwrap();
        }
        self.assert_committed();
    }

    #[track_caller]
    fn assert_committed(&self) {
        let committed = self.client.committed(&self.topic, &self.topic, PARTITIONS);
        assert_eq!(committed, [Some(self.rounds as i64); PARTITIONS]);
    }
}

fn members_come_and_go(protocol: ClientSettings<'_>) {
    let cluster = Cluster::shared();
    let mut group = Group::new(&cluster, protocol);
    for count in [1, 2, 1] {
        group.resize(count);
        group.round();
    }
    group.resize(0);
    group.resize(1);
    group.round();
}

#[test]
fn an_eager_group_resumes_from_its_commits_as_members_come_and_go() {
    members_come_and_go(EAGER);
}

#[test]
fn a_cooperative_group_resumes_from_its_commits_as_members_come_and_go() {
    members_come_and_go(COOPERATIVE);
}

#[test]
fn a_kip_848_group_resumes_from_its_commits_as_members_come_and_go() {
    members_come_and_go(KIP_848);
}

#[test]
fn commits_outlive_a_kill_of_every_broker() {
    let mut cluster = Cluster::new(&[]);
    let mut groups = [EAGER, KIP_848].map(|protocol| Group::new(&cluster, protocol));
    for group in &mut groups {
        group.resize(1);
        group.round();
        group.resize(0);
    }
    cluster.crash_and_restart();
    for group in &mut groups {
        group.client.await_full_isr(&group.topic);
        group.assert_committed();
        group.resize(1);
        group.round();
    }
}
