//! The controller and its brokers, with a log that commits at once.

mod admin;
mod balance;
mod brokers;
mod clock;
mod commits;
mod detection;
mod elections;
mod isr;
mod majority;
mod moves;
mod outages;
mod racks;
mod shutdown;
mod topics;
mod users;

use std::collections::BTreeMap;

use stave_engine::{IsrOutcome, IsrProposal};
use stave_protocol::{PartitionId, TopicId};

use super::*;
use crate::config::SessionConfig;
use crate::metadata::Partition;
use crate::net::Address;

const SESSION: Duration = Duration::from_secs(4);
const CLUSTER: Uuid = Uuid::from_u128(7);

/// A partition's leader, ISR and ELR.
type Roles = (Option<i32>, Vec<i32>, Vec<i32>);

struct Cluster {
    controller: Controller<u32>,
    /// What the log has committed.
    image: Image,
    now: Instant,
    /// The brokers that send heartbeats as time passes.
    running: Vec<i32>,
    ids_used: u128,
    warnings: Vec<String>,
}

fn settings() -> ControllerConfig {
    ControllerConfig {
        session_timeout: Some(SESSION),
        commit_quorum: CommitQuorum::Isr,
        voters: 1,
        default_partitions: 1,
        cluster_defaults: Default::default(),
        unclean_leader_election: false,
        election_grace: None,
        leader_balance_interval: None,
    }
}

/// What another node gets, which lacks the fields that a schema leaves out.
fn as_sent<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    postcard::from_bytes(&postcard::to_stdvec(value).unwrap()).unwrap()
}

fn every(heartbeat_interval: Duration) -> SessionConfig {
    SessionConfig { heartbeat_interval, fixed_timeout: Some(SESSION) }
}

fn ids(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().copied().map(BrokerId).collect()
}

fn assigned(name: &str, layout: &[(i32, &[i32])]) -> NewTopic {
    let assignments = layout.iter().map(|(index, replicas)| (*index, ids(replicas))).collect();
    NewTopic { assignments, ..new_topic(name, -1, -1) }
}

impl Cluster {
    fn of(brokers: i32) -> Self {
        Self::with(brokers, settings())
    }

    fn with(brokers: i32, settings: ControllerConfig) -> Self {
        let now = Instant::now();
        let controller = Controller::new(Image::default(), CLUSTER, settings, now);
        let mut cluster = Self {
            controller,
            image: Image::default(),
            now,
            running: Vec::new(),
            ids_used: 0,
            warnings: Vec::new(),
        };
        (1..=brokers).for_each(|broker| cluster.start(broker));
        cluster
    }

    fn fresh_id(&mut self) -> Uuid {
        self.ids_used += 1;
        Uuid::from_u128(1 << 64 | self.ids_used)
    }

    fn commit(&mut self) {
        while let Some(change) = self.controller.poll_change() {
            let change = as_sent(&change);
            assert!(self.image.apply(&change));
            self.warnings.extend(self.controller.committed());
        }
        assert!(self.image == *self.controller.draft.image());
    }

    fn ask(&mut self, request: Request) -> Answer {
        self.controller.handle(0, as_sent(&request), self.now);
        self.commit();
        self.controller.poll_answer().expect("a request is answered").1
    }

    fn fail_over(&mut self, settings: ControllerConfig) {
        self.controller = Controller::new(self.image.clone(), CLUSTER, settings, self.now);
        self.commit();
    }

    fn epoch(&self, broker: i32) -> BrokerEpoch {
        self.image.brokers[&BrokerId(broker)].epoch
    }

    /// A new process on the broker's usual directory.
    fn registration(&mut self, broker: i32) -> Registration {
        let known = self.image.brokers.get(&BrokerId(broker)).map(|known| known.directory);
        Registration {
            broker: BrokerId(broker),
            version: Format::NEWEST.0,
            incarnation: self.fresh_id(),
            directory: known.unwrap_or_else(|| self.fresh_id()),
            listeners: BTreeMap::new(),
            internal: Address { host: format!("broker{broker}"), port: 1 },
            shards: 2,
            rack: None,
            cluster_defaults: Default::default(),
            damage: Damage::default(),
            ends: LogEnds::new(),
        }
    }

    fn register(&mut self, registration: &Registration) -> Answer {
        let replaces = self.image.brokers.get(&registration.broker).map(|known| known.epoch);
        self.ask(Request::Register { registration: registration.clone(), replaces })
    }

    fn heartbeat(&mut self, broker: i32) -> Answer {
        let (broker, epoch) = (BrokerId(broker), self.epoch(broker));
        let (activate, seen) = (!self.image.is_active(broker), self.image.version);
        self.ask(Request::Heartbeat(Heartbeat { broker, epoch, activate, seen }))
    }

    fn start(&mut self, broker: i32) {
        let registration = self.registration(broker);
        self.start_as(&registration);
    }

    fn start_on_new_disk(&mut self, broker: i32) {
        let registration = Registration { directory: self.fresh_id(), ..self.registration(broker) };
        self.start_as(&registration);
    }

    fn start_as(&mut self, registration: &Registration) {
        // A new controller that has heard no broker yet waits to learn which of them are gone.
        self.running.retain(|&broker| broker != registration.broker.0);
        if self.register(registration) == Answer::Occupied {
            self.pass(SESSION);
        }
        assert_eq!(self.register(registration), Answer::Accepted);
        let answer = self.heartbeat(registration.broker.0);
        assert!(matches!(answer, Answer::Accepted | Answer::ReportsWanted), "{answer:?}");
        self.running.push(registration.broker.0);
    }

    /// Stops brokers together, and waits out their sessions.
    fn stop(&mut self, brokers: &[i32]) {
        self.running.retain(|broker| !brokers.contains(broker));
        self.pass(SESSION);
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now += SESSION / 4;
            for broker in self.running.clone() {
                self.heartbeat(broker);
            }
            self.controller.tick(self.now);
            self.commit();
        }
    }

    fn create_all(&mut self, topics: Vec<NewTopic>) -> Vec<Result<CreatedTopic, ApiError>> {
        let topics = topics.into_iter().map(|new| (TopicId(self.fresh_id()), new)).collect();
        match self.ask(Request::CreateTopics { topics, validate_only: false }) {
            Answer::Created { version, results } if version == self.image.version => results,
            other => panic!("{other:?}"),
        }
    }

    fn create(&mut self, topic: NewTopic) -> Result<CreatedTopic, ApiError> {
        self.create_all(vec![topic]).remove(0)
    }

    /// A new topic's only partition.
    fn partition_on(&mut self, replicas: &[i32], settings: &[(&str, &str)]) -> PartitionId {
        let settings = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let name = self.fresh_id().to_string();
        let topic = NewTopic { settings, ..assigned(&name, &[(0, replicas)]) };
        PartitionId { topic: self.create(topic).unwrap().id, index: 0 }
    }

    fn partition(&self, id: PartitionId) -> &Partition {
        self.image.partition(id).unwrap().1
    }

    fn roles(&self, id: PartitionId) -> Roles {
        let state = &self.partition(id).state;
        let numbers = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect();
        (state.leader.map(|id| id.0), numbers(&state.isr), numbers(&state.eligible))
    }

    /// What the partition's leader would send now.
    fn proposal(&self, partition: PartitionId, isr: &[i32]) -> Request {
        self.proposal_with_slack(partition, isr, 0)
    }

    fn proposal_with_slack(&self, partition: PartitionId, isr: &[i32], slack: u8) -> Request {
        let state = &self.partition(partition).state;
        let broker = state.leader.unwrap();
        let proposal = IsrProposal {
            partition,
            leader_epoch: state.leader_epoch,
            partition_epoch: state.partition_epoch,
            isr: isr.iter().map(|&member| (BrokerId(member), self.epoch(member))).collect(),
            slack,
        };
        Request::alter_isr(broker, self.epoch(broker.0), vec![proposal])
    }

    fn outcome(&mut self, proposal: Request) -> IsrOutcome {
        match self.ask(proposal) {
            Answer::Isr(outcomes) => outcomes[0],
            other => panic!("{other:?}"),
        }
    }

    fn propose(&mut self, partition: PartitionId, isr: &[i32]) -> IsrOutcome {
        self.outcome(self.proposal(partition, isr))
    }
}
