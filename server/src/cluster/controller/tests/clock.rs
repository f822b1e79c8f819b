//! The cluster's clock, with a [`NodeClock`] and a date for each node.

use stave_engine::{ClockAgreement, Moment};

use super::super::cluster_clock::{AGREEMENT_HOLD, AGREEMENT_TIMEOUT, STORE_INTERVAL_MS};
use super::*;

const FOUNDED_MS: i64 = 1_800_000_000_000;
const WEEK_MS: i64 = 7 * 24 * 3600 * 1000;
const SECOND: Duration = Duration::from_secs(1);

struct Machines {
    cluster: Cluster,
    founded_at: Instant,
    /// How far each machine's date is ahead of the true one.
    errors_ms: Vec<i64>,
    /// `None` while the node is down.
    clocks: Vec<Option<NodeClock>>,
    warnings: Vec<(usize, String)>,
}

impl Machines {
    fn founded_with(errors_ms: &[i64]) -> Self {
        let mut cluster = Cluster::of(errors_ms.len() as i32);
        cluster.controller.draft.push(MetadataRecord::Format(Format::V2));
        let (founded_at, errors_ms) = (cluster.now, errors_ms.to_vec());
        let clocks = vec![None; errors_ms.len()];
        let mut machines = Self { cluster, founded_at, errors_ms, clocks, warnings: Vec::new() };
        (0..machines.clocks.len()).for_each(|node| machines.start(node));
        machines.run(AGREEMENT_TIMEOUT + 2 * SECOND);
        machines
    }

    fn true_ms(&self) -> i64 {
        FOUNDED_MS + (self.cluster.now - self.founded_at).as_millis() as i64
    }

    fn date_ms(&self, node: usize) -> i64 {
        self.true_ms() + self.errors_ms[node]
    }

    fn start(&mut self, node: usize) {
        self.clocks[node] = Some(NodeClock::new(self.cluster.now, self.date_ms(node)));
    }

    /// Every node stops, and after `outage` these start.
    fn restart(&mut self, outage: Duration, nodes: &[usize]) {
        self.clocks.fill(None);
        self.cluster.now += outage;
        self.cluster.fail_over(settings());
        nodes.iter().for_each(|&node| self.start(node));
    }

    fn report(&mut self, node: usize) {
        let (now, date_ms) = (self.cluster.now, self.date_ms(node));
        let Some(clock) = &mut self.clocks[node] else { return };
        let answer = self.cluster.ask(clock.request(BrokerId(node as i32 + 1), now, date_ms));
        let warnings = clock.handle_answer(&answer, now, now, date_ms);
        self.warnings.extend(warnings.into_iter().map(|warning| (node, warning)));
    }

    fn run(&mut self, time: Duration) {
        for _ in 0..time.as_secs() {
            (0..self.clocks.len()).for_each(|node| self.report(node));
            self.cluster.now += SECOND;
        }
    }

    fn read(&self, node: usize) -> Moment {
        self.clocks[node].unwrap().read(self.cluster.now, self.date_ms(node))
    }

    fn is_ready(&self, node: usize) -> bool {
        self.clocks[node].unwrap().is_ready_for(&self.cluster.image)
    }

    /// Whether the node has the true date, agreed by a majority, and has never seen it jump.
    fn is_exact(&self, node: usize) -> bool {
        let now = self.read(node);
        now == Moment::agreed(now.monotonic, self.true_ms())
    }
}

#[test]
fn one_wrong_date_moves_nothing_and_its_node_says_so() {
    for (wrong, error_ms) in [(0, WEEK_MS), (0, -WEEK_MS), (2, WEEK_MS), (2, -WEEK_MS)] {
        let mut errors_ms = [0; 3];
        errors_ms[wrong] = error_ms;
        let mut machines = Machines::founded_with(&errors_ms);
        assert!((0..3).all(|node| machines.is_exact(node)));
        assert_eq!(Vec::from_iter(machines.warnings.iter().map(|(node, _)| *node)), [wrong]);
        assert!(machines.warnings[0].1.contains("604800 s"));
        let skew = machines.clocks[wrong].unwrap().skew();
        assert_eq!(skew, Some(Duration::from_millis(WEEK_MS as u64)));

        machines.restart(3600 * SECOND, &[0, 1, 2]);
        machines.run(2 * SECOND);
        assert!((0..3).all(|node| machines.is_exact(node)));
    }
}

#[test]
fn a_new_controller_goes_on_from_a_running_node_without_a_majority() {
    let mut machines = Machines::founded_with(&[WEEK_MS, 0, 0]);
    machines.run(20 * SECOND);
    machines.clocks[2] = None;
    machines.cluster.fail_over(settings());
    machines.run(5 * SECOND);
    assert!(machines.is_exact(0) && machines.is_exact(1));
}

#[test]
fn nodes_that_are_wrong_in_turn_are_no_majority() {
    let mut machines = Machines::founded_with(&[0; 3]);
    for node in 0..3 {
        machines.errors_ms[node] = WEEK_MS;
        machines.run(5 * SECOND);
        assert!((0..3).all(|node| machines.clocks[node].is_none() || machines.is_exact(node)));
        machines.clocks[node] = None;
    }
}

#[test]
fn a_later_date_of_the_majority_counts_once_however_often_it_comes_and_goes() {
    let mut machines = Machines::founded_with(&[0; 3]);
    for error_ms in [WEEK_MS, 0, WEEK_MS, 0] {
        machines.errors_ms[..2].fill(error_ms);
        machines.run(AGREEMENT_HOLD + 2 * SECOND);
        let (now, true_ms) = (machines.read(2), machines.true_ms());
        assert_eq!((now.steady_ms, now.unix_ms), (true_ms + WEEK_MS, true_ms + error_ms));
    }
}

#[test]
fn an_outage_that_is_confirmed_late_does_not_age_what_came_after_it() {
    let mut machines = Machines::founded_with(&[0; 3]);
    machines.errors_ms[0] = WEEK_MS;
    machines.restart(24 * 3600 * SECOND, &[0, 1]);
    machines.run(AGREEMENT_TIMEOUT);
    assert!(!machines.is_ready(0) && !machines.is_ready(1));
    machines.run(2 * SECOND);
    let before = machines.read(1);
    assert_eq!((before.agreement, before.steady_since_ms), (ClockAgreement::OwnDate, i64::MAX));
    assert!(machines.warnings.iter().any(|(_, warning)| warning.contains("no majority")));

    machines.start(2);
    machines.run(5 * SECOND);
    let now = machines.read(0);
    assert_eq!((now.agreement, now.unix_ms), (ClockAgreement::Majority, machines.true_ms()));
    assert_eq!(now.age_ms(before.stamp_ms()), 5000);
    assert!((now.steady_ms..i64::MAX).contains(&now.steady_since_ms));
}

#[test]
fn a_lone_node_follows_its_date_and_ages_by_the_time_that_passes() {
    for (first_ms, then_ms) in [(0, WEEK_MS), (0, -WEEK_MS), (WEEK_MS, 0), (-WEEK_MS, 0)] {
        for restarts in [false, true] {
            let mut machines = Machines::founded_with(&[first_ms]);
            let stamp_ms = machines.read(0).stamp_ms();
            machines.errors_ms[0] = then_ms;
            assert!(machines.read(0).steady_since_ms > stamp_ms);
            if restarts {
                machines.restart(SECOND, &[0]);
            }
            machines.run(60 * SECOND);
            let now = machines.read(0);
            let least_ms = if restarts { 60_000 - STORE_INTERVAL_MS } else { 60_000 };
            assert!((least_ms..=60_000).contains(&now.age_ms(stamp_ms)));
            assert_eq!(now.unix_ms, machines.date_ms(0));
            assert!((stamp_ms..now.steady_ms).contains(&now.steady_since_ms));
            assert_eq!(machines.warnings.len(), 1);
        }
    }
}

#[test]
fn a_short_restart_of_a_lone_node_is_no_jump_and_small_jumps_do_not_add_up() {
    let mut machines = Machines::founded_with(&[0]);
    machines.run(100 * SECOND);
    machines.restart(30 * SECOND, &[0]);
    machines.run(SECOND);
    assert_eq!(machines.read(0).steady_since_ms, i64::MIN);
    for _ in 0..100 {
        machines.errors_ms[0] += 4000;
        machines.run(SECOND);
    }
    assert_eq!(machines.read(0).steady_ms, machines.true_ms());
}

#[test]
fn nodes_that_join_a_misdated_lone_one_correct_its_date_and_age_nothing() {
    let mut machines = Machines::founded_with(&[-WEEK_MS]);
    let stamp_ms = machines.read(0).stamp_ms();
    machines.errors_ms.extend([0, 0]);
    machines.clocks.extend([None, None]);
    (1..3).for_each(|node| machines.start(node));
    machines.run(5 * SECOND);
    let now = machines.read(0);
    assert_eq!((now.age_ms(stamp_ms), now.unix_ms), (5000, machines.true_ms()));
}

#[test]
fn an_idle_cluster_stores_its_clock_once_in_each_interval() {
    let mut machines = Machines::founded_with(&[0; 3]);
    let version = machines.cluster.image.version;
    machines.run(Duration::from_millis(4 * STORE_INTERVAL_MS as u64));
    assert_eq!(machines.cluster.image.version, version + 4);
}

#[test]
fn an_answer_that_is_late_does_not_set_a_clock_back() {
    let mut machines = Machines::founded_with(&[0]);
    let (sent_at, date_ms) = (machines.cluster.now, machines.date_ms(0));
    let mut clocks = [machines.clocks[0].unwrap(), NodeClock::new(sent_at, date_ms)];
    let answer = machines.cluster.ask(clocks[0].request(BrokerId(1), sent_at, date_ms));
    let (now, date_ms) = (sent_at + 60 * SECOND, date_ms + 60_000);
    for clock in &mut clocks {
        assert!(clock.handle_answer(&answer, sent_at, now, date_ms).is_empty());
    }
    assert_eq!(clocks[0].read(now, date_ms).steady_ms, date_ms);
    assert!(!clocks[1].is_ready_for(&machines.cluster.image));
}

#[test]
fn format_1_has_no_clock() {
    let mut cluster = Cluster::of(1);
    let clock = NodeClock::new(cluster.now, FOUNDED_MS);
    let request = clock.request(BrokerId(1), cluster.now, FOUNDED_MS);
    assert_eq!((cluster.ask(request), cluster.image.time), (Answer::Time(None), None));
    assert!(clock.is_ready_for(&cluster.image));
    let now = clock.read(cluster.now + SECOND, FOUNDED_MS + WEEK_MS);
    assert_eq!(now.age_ms(FOUNDED_MS), 1000);
}

#[test]
fn an_upgraded_node_that_starts_in_the_future_ages_old_stamps_only_while_it_runs() {
    let now = Instant::now();
    let in_format_1 = NodeClock::new(now, FOUNDED_MS + WEEK_MS);
    let later = in_format_1.read(now + SECOND, FOUNDED_MS + WEEK_MS + 1000);
    assert_eq!(later.age_ms(FOUNDED_MS), 1000);

    let alone = Machines::founded_with(&[WEEK_MS]);
    assert_eq!(alone.read(0).age_ms(FOUNDED_MS), alone.true_ms() - FOUNDED_MS);
    let agreed = Machines::founded_with(&[0, 0, 0]);
    assert!(agreed.read(0).age_ms(FOUNDED_MS - WEEK_MS) >= WEEK_MS);
}
