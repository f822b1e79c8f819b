//! What a transaction costs beside a plain write, and how soon a large KIP-848 group settles.
//!
//! Name `transaction` or `group`, or neither for both: `cargo bench --bench coordinators -- group`.
//!
//! `STAVE_BINARY` names the broker to measure, in place of the one that is built with this. That
//! binary also makes the load, so this one may be a debug build.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/end_to_end/harness/mod.rs"]
mod harness;
#[allow(dead_code, reason = "the other benchmark uses the rest")]
mod rig;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use harness::client::Client;
use harness::eventually;
use harness::wire::Socket;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, FindCoordinatorRequest, GroupId, TopicName,
};
use rig::{executable, latency, measure, start};

const SCENARIOS: [(&str, fn()); 2] = [("transaction", transaction), ("group", group)];
const BROKERS: usize = 3;
const ROUNDS: usize = 5;
/// Each is a hundred operations a second: a record, or a transaction with one in each partition.
const VARIANTS: [&str; 2] = ["--rate 100", "--rate 300 --transaction 3"];
const LOAD: &str = "--partitions 3 --record-size 1024 --duration 5s";
const MEMBERS: usize = 100;
const PARTITIONS: usize = 1000;
/// A fifth of the default, which makes the broker's own time weigh five times as much.
const INTERVAL: Duration = Duration::from_secs(1);

fn main() {
    let words: Vec<_> = env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = SCENARIOS.map(|(name, _)| name);
    for word in &words {
        assert!(names.contains(&word.as_str()), "{word} is not one of {names:?}");
    }
    println!("{}", executable().display());
    for (name, scenario) in SCENARIOS {
        if words.is_empty() || words.iter().any(|word| word == name) {
            scenario();
        }
    }
}

/// The variants take turns, so that a machine that drifts affects both.
fn transaction() {
    println!("transaction: {LOAD}");
    let mut cluster = start(BROKERS, &[]);
    let mut figures = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (flags, figures) in VARIANTS.iter().zip(&mut figures) {
            let run = measure(&mut cluster, &format!("{LOAD} {flags}"));
            println!("  {flags:<30}{}", latency(&run));
            figures.push([run.ack_latency_us.p50, run.ack_latency_us.p99]);
        }
    }
    for (index, name) in ["p50", "p99"].into_iter().enumerate() {
        let [plain, transaction] = figures.each_mut().map(|rounds| {
            rounds.select_nth_unstable_by_key(ROUNDS / 2, |round| round[index]).1[index]
        });
        let ratio = transaction as f64 / plain as f64;
        println!("  median {name}: {plain} and {transaction} us, ratio {ratio:.2}");
    }
}

/// A group has settled when every member has its latest epoch, and an even share that it owns alone.
fn group() {
    println!("group: {MEMBERS} members, {PARTITIONS} partitions, in heartbeats of {INTERVAL:?}");
    let interval = format!("group.consumer.heartbeat.interval.ms={}", INTERVAL.as_millis());
    let cluster = start(BROKERS, &[&interval]);
    let topic = Client::new(&cluster.address(1)).topic(PARTITIONS as i32, &[]);
    let mut settled = BTreeMap::<_, Vec<_>>::new();
    for round in 0..ROUNDS {
        let mut note = |change, intervals| settled.entry(change).or_default().push(intervals);
        let mut group = Group::new(&cluster.address(1), &topic, format!("at-once-{round}"));
        note("formation, all joining at once", group.time(|group| group.grow(MEMBERS)));
        drop(group);

        // These members' heartbeats are spread over the interval, as an application's would be.
        let mut group = Group::new(&cluster.address(1), &topic, format!("spread-{round}"));
        for _ in 1..MEMBERS {
            group.grow(1);
            thread::sleep(INTERVAL / MEMBERS as u32);
        }
        note("formation over one interval, from the last join", group.time(|group| group.grow(1)));
        thread::sleep(INTERVAL.mul_f64(fastrand::f64()));
        note("one more joins", group.time(|group| group.grow(1)));
        thread::sleep(INTERVAL.mul_f64(fastrand::f64()));
        let leaver = fastrand::usize(..MEMBERS);
        note("one leaves", group.time(|group| drop(group.members.swap_remove(leaver))));
    }
    for (change, mut rounds) in settled {
        rounds.sort_by(f64::total_cmp);
        println!("  {change:<50}median {:.2}, worst {:.2}", rounds[ROUNDS / 2], rounds[ROUNDS - 1]);
    }
}

/// Each member's epoch and partitions, and when any last changed.
type Board = Mutex<(BTreeMap<usize, (i32, Vec<i32>)>, Instant)>;

struct Group {
    coordinator: String,
    /// What every member joins with, but for its id.
    join: ConsumerGroupHeartbeatRequest,
    board: Arc<Board>,
    joined: usize,
    members: Vec<HeartbeatingMember>,
}

/// Dropping it makes it leave.
struct HeartbeatingMember {
    stay: mpsc::Sender<()>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Drop for HeartbeatingMember {
    fn drop(&mut self) {
        _ = self.stay.send(());
        self.thread.take().map(thread::JoinHandle::join).transpose().expect("the member ran well");
    }
}

impl Group {
    fn new(address: &str, topic: &str, name: String) -> Self {
        let search = FindCoordinatorRequest::default().with_key(name.clone().into());
        let found = eventually("the group has a coordinator", || {
            Some(Socket::connect(address).call(&search, 2)).filter(|found| found.error_code == 0)
        });
        let join = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(GroupId(name.into()))
            .with_rebalance_timeout_ms(60_000)
            .with_subscribed_topic_names(Some(vec![TopicName(topic.to_owned().into())]))
            .with_topic_partitions(Some(Vec::new()));
        let coordinator = format!("{}:{}", found.host.as_str(), found.port);
        let board = Arc::new(Mutex::new((BTreeMap::new(), Instant::now())));
        Self { coordinator, join, board, joined: 0, members: Vec::new() }
    }

    fn grow(&mut self, count: usize) {
        for number in self.joined..self.joined + count {
            let (socket, board) = (Socket::connect(&self.coordinator), self.board.clone());
            let join = self.join.clone().with_member_id(format!("member-{number}").into());
            let (stay, leave) = mpsc::channel();
            let thread = thread::spawn(move || take_part(socket, join, number, &board, &leave));
            self.members.push(HeartbeatingMember { stay, thread: Some(thread) });
        }
        self.joined += count;
    }

    /// The heartbeat intervals from the start of `change` until the group has settled.
    fn time(&mut self, change: impl FnOnce(&mut Self)) -> f64 {
        let began = Instant::now();
        change(self);
        let even = PARTITIONS / self.members.len()..=PARTITIONS.div_ceil(self.members.len());
        let settled_at = eventually("the group settles", || {
            let (states, changed_at) = &*self.board.lock().unwrap();
            let epochs = BTreeSet::from_iter(states.values().map(|(epoch, _)| epoch));
            let sizes = Vec::from_iter(states.values().map(|(_, owned)| owned.len()));
            let is_settled = (epochs.len(), sizes.len()) == (1, self.members.len())
                && sizes.iter().sum::<usize>() == PARTITIONS
                && sizes.iter().all(|size| even.contains(size));
            is_settled.then_some(*changed_at)
        });
        (settled_at - began).div_duration_f64(INTERVAL)
    }
}

/// Like Kafka's clients, it acknowledges a new assignment at once and otherwise keeps the interval.
fn take_part(
    mut socket: Socket,
    join: ConsumerGroupHeartbeatRequest,
    number: usize,
    board: &Board,
    leave: &mpsc::Receiver<()>,
) {
    let beat = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(join.group_id.clone())
        .with_member_id(join.member_id.clone());
    let (mut request, mut state) = (join, (0, Vec::new()));
    loop {
        let response = eventually("the coordinator answers", || {
            let response = socket.call(&request, 1);
            let error = ResponseError::try_from_code(response.error_code);
            assert!(error.is_none_or(|error| error.is_retriable()), "{response:?}");
            error.is_none().then_some(response)
        });
        request = beat.clone().with_member_epoch(response.member_epoch);
        let mut next = (response.member_epoch, state.1.clone());
        if let Some(assignment) = response.assignment {
            let owned = Vec::from_iter(assignment.topic_partitions.into_iter().map(|topic| {
                let share = TopicPartitions::default().with_topic_id(topic.topic_id);
                share.with_partitions(topic.partitions)
            }));
            next.1 = owned.iter().flat_map(|topic| topic.partitions.clone()).collect();
            request.topic_partitions = Some(owned);
        }
        let wait = if next.1 == state.1 { INTERVAL } else { Duration::ZERO };
        if next != state {
            state = next;
            let (states, changed_at) = &mut *board.lock().unwrap();
            states.remove(&number);
            let own = BTreeSet::from_iter(&state.1);
            let mut others = states.values().flat_map(|(_, owned)| owned);
            assert!(!others.any(|one| own.contains(one)), "a partition has two owners");
            states.insert(number, state.clone());
            *changed_at = Instant::now();
        }
        if leave.recv_timeout(wait) != Err(RecvTimeoutError::Timeout) {
            board.lock().unwrap().0.remove(&number);
            assert_eq!(socket.call(&beat.with_member_epoch(-1), 1).error_code, 0);
            return;
        }
    }
}
