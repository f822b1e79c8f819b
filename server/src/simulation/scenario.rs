//! One run: build a cluster, load it, inject faults, let it recover, and check what is left.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use stave_protocol::{PartitionId, TopicId};
use uuid::Uuid;

use super::clients::{Client, Clients};
use super::dates::{self, IdleClients};
use super::executor::Process;
use super::losses::{self, RottenLog};
use super::node::Node;
use super::plan::{EXPIRING, KEPT, Plan, is_compacted};
use super::quorum::Quorum;
use super::transactions::{self, History};
use super::{Counts, World, compaction, faults, ms};
use crate::cluster::controller::{Answer, NewTopic, Request};
use crate::metadata::{OFFSETS_TOPIC, Partition, TRANSACTIONS_TOPIC};

/// How long the cluster has for each step of its recovery, once the faults are over.
const RECOVERY_TIMEOUT: Duration = ms(20_000);

const OFFSETS: TopicId = TopicId(Uuid::from_u128(10));
const TRANSACTION_STATE: TopicId = TopicId(Uuid::from_u128(11));

/// A fingerprint of a run.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Outcome {
    pub(super) counts: Counts,
    ended_at: Duration,
    tickets: u64,
}

pub(super) fn run(seed: u64, narrate: bool) -> Outcome {
    let _logs = narrate.then(|| {
        let logs = tracing_subscriber::fmt().without_time().with_ansi(false).with_test_writer();
        tracing::subscriber::set_default(logs.finish())
    });
    let mut rng = Rng::with_seed(seed);
    let plan = Plan::draw(&mut rng);
    let world = Rc::new(World {
        nodes: (0..plan.nodes).map(|_| Node::default()).collect(),
        plan,
        executor: Rc::default(),
        rng: RefCell::new(rng.fork()),
        network: Default::default(),
        quorum: Quorum::new(),
        ledger: RefCell::default(),
        table: Default::default(),
        counts: RefCell::default(),
        narrate,
        origin: Instant::now(),
    });
    world.note(format_args!("{:?}", world.plan));
    world.executor.run(rng, run_scenario(world.clone()));
    world.count("seeds", 1);
    Outcome {
        counts: world.counts.take(),
        ended_at: world.now(),
        tickets: world.executor.tickets(),
    }
}

async fn run_scenario(world: Rc<World>) {
    world.elect_controller();
    dates::misdate_at_bootstrap(&world);
    for node in 0..world.nodes.len() {
        world.install_disk(node);
        world.start(node);
    }
    for (id, partitions) in [(KEPT, world.draw(1..3) as i32), (EXPIRING, 1)] {
        create_topic(&world, id, &id.to_string(), partitions).await;
    }
    let (clients, partitions) = (Rc::new(Clients::default()), world.partitions());
    let mut rotten = None;
    if world.promises_hold() && world.one_in(4) {
        create_topic(&world, losses::TOPIC, "rotten", 1).await;
        rotten = Some(RottenLog::start(&world).await);
    }
    partitions.into_iter().for_each(|partition| clients.start(&world, partition));
    if world.one_in(2) {
        create_topic(&world, compaction::TOPIC, "compacted", 1).await;
        let own = world.clone();
        clients.spawn(&world, async move |clients: &Clients| {
            Client::new(own, compaction::PARTITION).write_compacted(clients).await
        });
    }
    create_topic(&world, OFFSETS, OFFSETS_TOPIC, 1).await;
    create_topic(&world, TRANSACTION_STATE, TRANSACTIONS_TOPIC, 1).await;
    let partitions = transactions::PARTITIONS.len() as i32;
    create_topic(&world, transactions::TOPIC, transactions::TOPIC_NAME, partitions).await;
    let idle =
        IdleClients { world: world.clone(), partition: PartitionId { topic: KEPT, index: 0 } };
    eventually(&world, "the idle clients write", async || idle.write().await).await;
    let history = History::start(&world, &clients);
    let groups = super::groups::start(&world, &clients, &KEPT.to_string());
    if world.one_in(2) {
        let (own, partition) = (world.clone(), PartitionId { topic: EXPIRING, index: 0 });
        clients.spawn(&world, async move |clients: &Clients| {
            Client::new(own, partition).operate(clients, partition).await
        });
    }

    faults::inject(&world).await;

    world.note("the faults are over");
    clients.finishing.set(true);
    eventually(&world, "every client finishes", async || {
        (clients.running.get() == 0).then_some(())
    })
    .await;
    eventually(&world, "LSO reaches HW", async || history.audit(&world).await).await;
    for group in groups {
        eventually(&world, "a group's offset is found", async || group.check().await.ok()).await;
    }
    eventually(&world, "the idle clients are checked", async || idle.check().await).await;
    if world.plan.expires_by_age {
        let expiring = PartitionId { topic: EXPIRING, index: 0 };
        eventually(&world, "old records expire", async || dates::has_expired(&world, expiring))
            .await;
    }
    for partition in world.partitions() {
        let rests = async || world.is_at_rest(partition).then_some(());
        eventually(&world, "a move ends and leaves nothing behind", rests).await;
        if partition.topic != losses::TOPIC {
            eventually(&world, "the replicas converge", async || audit(&world, partition).await)
                .await;
        }
    }
    if let Some(log) = rotten {
        eventually(&world, "repairs come to an end", async || log.audit(&world).await).await;
    }
    eventually(&world, "disk use is bounded", async || losses::audit_disks(&world)).await;
    (0..world.nodes.len()).for_each(|node| world.stop(node, false));
}

async fn eventually(world: &World, what: &str, attempt: impl AsyncFn() -> Option<()>) {
    let deadline = world.now() + RECOVERY_TIMEOUT;
    while attempt().await.is_none() {
        assert!(world.now() < deadline, "no progress: it is not true that {what}");
        world.sleep(ms(100)).await;
    }
}

async fn create_topic(world: &Rc<World>, id: TopicId, name: &str, partitions: i32) {
    let most = if world.nodes.len() == 5 { 5 } else { 3 };
    let topic = NewTopic {
        name: name.to_owned(),
        partitions,
        replication_factor: world.draw(2..most + 1).max(world.draw(2..most + 1)) as i16,
        assignments: Vec::new(),
        settings: BTreeMap::from([("min.insync.replicas".into(), "2".into())]),
    };
    let request = Request::CreateTopics { topics: vec![(id, topic)], validate_only: false };
    let created = async || match world.ask(Process::Outside, request.clone()).await {
        Answer::Created { results, .. } => results[0].as_ref().ok().map(drop),
        _ => None,
    };
    eventually(world, "a topic is created", created).await;
}

/// Audits a partition, once every replica is in the ISR, has all of the log, and can read it.
async fn audit(world: &World, id: PartitionId) -> Option<()> {
    let image = world.quorum.latest();
    let (topic, Partition { state, .. }) = image.partition(id)?;
    let end = world.broker(state.leader?)?.engine(id).position(id)?.end;
    let mut logs = Vec::new();
    for replica in &state.replicas {
        let engine =
            world.broker(*replica).filter(|_| state.isr.contains(replica))?.engine(id).clone();
        engine
            .position(id)
            .filter(|at| (at.high_watermark, at.durable_end, at.end) == (end, end, end))?;
        logs.push(World::read_log(&engine, id).await?);
        engine.position(id).filter(|at| at.end == end)?;
    }
    if is_compacted(topic) {
        world.audit_compacted(id, &logs);
    } else if id.topic == transactions::TOPIC {
        assert!(logs.iter().all(|log| *log == logs[0]), "the replicas of {id} differ");
    } else {
        world.audit(id, &logs, end, world.plan.keeps_all(id.topic));
    }
    Some(())
}
