//! Plans and searches, against models of a cluster.

use super::*;
use crate::generator::{Generator, Outcome};
use crate::report::{Group, Spread};
use crate::verifier::Findings;

fn sweep(rates: &[&str]) -> Sweep {
    let rates = rates.iter().map(|rate| rate.parse().unwrap()).collect();
    Sweep { rates, ..Workload::example("1", 1).into() }
}

fn search_for_5_ms() -> Sweep {
    Sweep { p99_limit: Some(Duration::from_millis(5)), ..sweep(&["1000"]) }
}

/// Follows the plan. Each run keeps up with a p99 of 1 ms, unless `model` changes it.
fn follow(sweep: &Sweep, mut model: impl FnMut(&mut Run)) -> (Vec<Run>, Vec<Capacity>) {
    let (mut plan, mut runs) = (Plan::new(sweep).unwrap(), Vec::new());
    while let Some(workload) = plan.next_workload() {
        let Rate::PerSecond(rate) = workload.rate else { panic!("no test runs at the maximum") };
        let mut run = Run::new(&workload, 3, &[Outcome::default()], &[], Findings::default());
        (run.sent, run.acked, run.records_per_s) = (rate.get(), rate.get(), rate.get() as f64);
        run.ack_latency_us.p99 = 1000;
        model(&mut run);
        plan.handle_run(&run);
        runs.push(run);
    }
    (runs, plan.capacity())
}

fn slow_above(limit: u64) -> impl Fn(&mut Run) {
    move |run| run.ack_latency_us.p99 = if run.sent > limit { 5001 } else { 5000 }
}

#[test]
fn every_combination_runs_once_before_any_is_repeated() {
    let (acks, partitions) = (vec![Acks::None, Acks::All], vec![1, 4]);
    let (runs, capacity) =
        follow(&Sweep { acks, partitions, repeats: 2, ..sweep(&["10", "20"]) }, |_| {});
    let names: Vec<_> =
        runs.iter().map(|run| format!("{}/{}/{}", run.acks, run.partitions, run.sent)).collect();
    let round = "0/1/10 0/1/20 0/4/10 0/4/20 all/1/10 all/1/20 all/4/10 all/4/20";
    assert_eq!(names.join(" "), [round; 2].join(" "));
    assert!(runs.iter().all(|run| run.idempotence == (run.acks == Acks::All)));
    assert!(capacity.is_empty());
}

#[test]
fn the_commit_quorum_and_idempotence_are_swept_and_are_otherwise_left_alone() {
    let commit_quorums = vec![CommitQuorum::Isr, CommitQuorum::Majority];
    let both = Sweep { commit_quorums, idempotence: vec![true, false], ..sweep(&["10"]) };
    let (runs, _) = follow(&Sweep { repeats: 2, ..both.clone() }, |_| {});
    let groups = Group::all(&runs).into_iter().map(|Group { variant, runs, .. }| {
        format!("{}/{}/{runs:?}", variant.commit_quorum.unwrap(), variant.idempotence)
    });
    let expected = "isr/true/[0, 4] isr/false/[1, 5] majority/true/[2, 6] majority/false/[3, 7]";
    assert_eq!(Vec::from_iter(groups).join(" "), expected);
    assert!(Plan::new(&Sweep { repeats: 251, ..both }).is_err());
    assert_eq!(follow(&sweep(&["10"]), |_| {}).0[0].commit_quorum, None);
}

#[test]
fn a_search_is_named_after_the_commit_quorum_that_the_cluster_chose() {
    let majority = Some(CommitQuorum::Majority);
    let (_, capacity) = follow(&search_for_5_ms(), |run| run.commit_quorum = majority);
    assert_eq!(capacity[0].variant.commit_quorum, majority);
}

#[test]
fn a_group_gives_the_spread_of_its_finished_runs() {
    let mut p99s = [40, 1, 10, 2, 20, 9, 90, 1000].into_iter();
    let (runs, _) = follow(&Sweep { repeats: 4, ..sweep(&["10", "20"]) }, |run| {
        run.ack_latency_us.p99 = p99s.next().unwrap();
        run.interrupted = p99s.len() == 0;
    });
    let [even, odd] = &Group::all(&runs)[..] else { panic!("two workloads make two groups") };
    assert_eq!((&even.runs[..], &odd.runs[..]), (&[0, 2, 4, 6][..], &[1, 3, 5][..]));
    assert_eq!(even.p99_us, Spread { median: 30.0, least: 10.0, greatest: 90.0 });
    assert_eq!(odd.p99_us, Spread { median: 2.0, least: 1.0, greatest: 9.0 });
}

#[test]
fn one_impossible_run_refuses_the_whole_sweep() {
    let refusal = |sweep: Sweep| Plan::new(&sweep).err().unwrap().to_string();
    let mut idempotent = Sweep { acks: vec![Acks::All, Acks::Leader], ..sweep(&["10"]) };
    idempotent.workload.idempotence = Some(true);
    assert!(refusal(idempotent).contains("not acks=1"));
    assert!(refusal(Sweep { partitions: vec![3, 0], ..sweep(&["10"]) }).contains("--partitions"));
    assert!(refusal(Sweep { repeats: 600, ..sweep(&["10", "20"]) }).contains("1200 runs"));
    assert!(refusal(Sweep { rates: vec![Rate::Max], ..search_for_5_ms() }).contains("--hold-p99"));
}

#[test]
fn the_search_finds_the_limit_to_five_percent_from_above_or_below() {
    for limit in [125, 700, 999, 1000, 1001, 54_321, 3_000_000] {
        let (_, capacity) = follow(&search_for_5_ms(), slow_above(limit));
        let (held, failed) = (capacity[0].rate.unwrap(), capacity[0].failed_rate.unwrap());
        assert!(held <= limit && limit < failed && failed * 100 <= held * 105, "{capacity:?}");
    }
}

#[test]
fn the_search_ends_when_every_rate_holds_or_none_does() {
    let (runs, capacity) = follow(&search_for_5_ms(), |_| {});
    assert_eq!((runs.len(), capacity[0].failed_rate), (search::STEPS_MAX, None));
    let (runs, capacity) = follow(&search_for_5_ms(), slow_above(0));
    assert_eq!((runs.len(), capacity[0].rate, capacity[0].failed_rate), (4, None, Some(125)));
}

#[test]
fn a_good_p99_does_not_hold_if_the_cluster_fell_behind_or_anything_failed() {
    let faults: [fn(&mut Run); 4] = [
        |run| run.records_per_s *= 0.9,
        |run| run.failed = 1,
        |run| run.findings.lost = 1,
        |run| run.findings.corrupt = 1,
    ];
    for fault in faults {
        let (_, capacity) = follow(&Sweep { acks: vec![Acks::None], ..search_for_5_ms() }, |run| {
            if run.sent > 4000 {
                fault(run);
            }
        });
        assert_eq!(capacity[0].rate, Some(4000));
    }
}

#[test]
fn a_rate_holds_only_if_every_repeat_does() {
    let mut runs_at_2000 = 0;
    let (runs, capacity) = follow(&Sweep { repeats: 3, ..search_for_5_ms() }, |run| {
        runs_at_2000 += usize::from(run.sent == 2000);
        run.failed = u64::from(run.sent == 2000 && runs_at_2000 == 2);
    });
    let rates: Vec<_> = runs.iter().map(|run| run.sent).collect();
    assert_eq!(rates[..6], [1000, 1000, 1000, 2000, 2000, 1500]);
    assert_eq!(capacity[0].failed_rate, Some(2000));
}

#[test]
fn each_workload_has_its_own_search_which_says_when_the_generator_ended_it() {
    let (_, capacity) = follow(&Sweep { partitions: vec![1, 2], ..search_for_5_ms() }, |run| {
        slow_above(2000 * run.partitions as u64)(run);
        run.generator = Generator { cpu_percent: 50 * run.partitions as u64, lateness_p99_us: 0 };
    });
    let found: Vec<_> = capacity.iter().map(|one| (one.rate, one.generator_limited)).collect();
    assert_eq!(found, [(Some(2000), false), (Some(4000), true)]);
}

#[test]
fn an_interrupted_run_decides_nothing() {
    let mut plan = Plan::new(&search_for_5_ms()).unwrap();
    let (mut runs, _) = follow(&sweep(&["1000"]), |run| run.interrupted = true);
    plan.handle_run(&runs.remove(0));
    assert_eq!(plan.capacity(), []);
}
