//! Reports as they are shown, saved and compared.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::{Value, json};

use super::*;
use crate::latency::Timeline;

const MARKUP: &str = "</svg></title><script>\"x\" & \u{1b}[2J</script>";

/// One in which broker 1 is killed, with `changes` to its fields.
fn run(changes: Value) -> Value {
    let path = |us: f64| {
        json!({"total_us": us, "last_replicas": [{"broker": 3, "share": 1.0}], "steps": [
            {"stage": "decode", "us": 0.25 * us}, {"stage": "follower_write", "us": 0.75 * us}]})
    };
    let sample = |at_s: f64, isr: &[i32], end: i64| {
        let replica = |broker| json!({"broker": broker, "end": end + 2, "durable_end": end});
        json!({"at_s": at_s, "partition": 0, "leader": isr[0], "isr": isr, "high_watermark": end,
               "replicas": Vec::from_iter(isr.iter().map(replica))})
    };
    let mut run = json!({
        "acks": "all", "rate": 1000, "record_size": 1024, "partitions": 3, "replication_factor": 3,
        "producers": 1, "consumers": 0, "warm_up_s": 0.0, "duration_s": 2.0,
        "sent": 2000, "acked": 2000, "failed": 0, "records_per_s": 1000.0, "mb_per_s": 1.024,
        "read_back": 1997, "lost": 7, "duplicated": 4, "reordered": 0, "corrupt": 0,
        "ack_latency_us": {"p50": 500, "p90": 600, "p99": 900, "p999": 2000, "max": 3000},
        "ack_curve_us": [[0.0, 300], [50.0, 500], [100.0, 3000]], "ack_gap_max_us": 40000,
        "stages": {"writes": 2000, "total_p50_us": 400.0, "total_p99_us": 800.0, "stages": [],
                   "typical": path(400.0), "slowest": path(2000.0)},
        "fault": {"kind": "kill-leader", "broker": 1, "events": [{"at_s": 1.0, "what": "killed"}]},
        "replication": [sample(0.9, &[1, 2, 3], 300), sample(1.1, &[2, 3], 320)],
    });
    run.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    run
}

fn report(runs: &[Value]) -> Report {
    let runs = runs.iter().map(|run| serde_json::from_value(run.clone()).unwrap()).collect();
    let floor =
        json!({"ack_all_us": 250, "disk_write_us": 200, "round_trip_us": 25, "method": "."});
    Report { floor: serde_json::from_value(floor).unwrap(), ..Report::new(None, runs) }
}

fn with_p50(p50: u64) -> Value {
    run(json!({"ack_latency_us": {"p50": p50, "p90": 900, "p99": 900, "p999": 900, "max": 900}}))
}

fn saved(report: &Report, format: Format) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    ReportFile::check([(format, file.path().into())], &[]).unwrap()[0].write(report).unwrap();
    fs::read_to_string(file.path()).unwrap()
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Report, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), bytes).unwrap();
    Report::read(file.path())
}

fn compare(reports: &[(String, Report)]) -> Result<String, Error> {
    Ok(Comparison::new(reports, &[])?.summary())
}

/// However the words are spaced and wrapped.
#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    phrases.iter().for_each(|phrase| assert!(words.contains(phrase), "no {phrase:?} in\n{text}"));
}

#[test]
fn the_summary_gives_the_floor_the_critical_path_and_the_fault() {
    let phrases = [
        "floor 0.250 ack over floor 2.00×",
        "follower's flush 300 75% 1,500 75%",
        "last, slowest broker 3 (100%)",
        "about 0.100 ms, or 20% of the client's p50",
        "1. killed 1.00 1 1,2,3 300 302 302 302 the leader changes 1.10 2 2,3 320 - 322 322",
        "lost: 7. Records repeated: 4.",
        "the client's, not the brokers'",
        "record size: 1024 bytes",
    ];
    assert_says(&report(&[run(json!({}))]).summary(), &phrases);
}

#[test]
fn a_sweep_is_one_table_with_its_spread() {
    let runs = [with_p50(400), with_p50(500), with_p50(550), run(json!({"acks": "1"}))];
    let rows = ["all 3 1,000 3 0.500 ±20% 0.900 ±0% 1,000 ±0% 0 21 12", "1 3 1,000 1 0.500 0.900"];
    assert_says(&report(&runs).summary(), &rows);
}

#[test]
fn a_sweep_details_each_workload_and_the_run_that_was_cut_short() {
    let latency = json!({"p50": 7000, "p90": 7000, "p99": 7000, "p999": 7000, "max": 7000});
    let finished = run(json!({"end_to_end_latency_us": latency, "failed": 5}));
    let cut = run(json!({"acks": "1", "interrupted": true, "ack_latency_us": latency}));
    let phrases = ["end to end 7.000", "critical path", "1,000 5 7 4", "cut short:", "ack 7.000"];
    assert_says(&report(&[finished, cut]).summary(), &phrases);
}

/// An `isr` run, and a `majority` run that left broker 2 behind.
fn both_quorums() -> Report {
    let lag = json!({"broker": 2, "partition": 0, "mean_records": 50.2, "max_records": 61,
                     "mean_us": 49_800.0, "max_us": 60_000.0});
    let majority = run(json!({"commit_quorum": "majority", "slowest_replica": lag}));
    let mut report = report(&[run(json!({"commit_quorum": "isr"})), majority]);
    let terms = Terms { ack_all_us: 125, disk_write_us: 75, round_trip_us: 25 };
    report.floor.as_mut().unwrap().majority = Some(terms);
    report.floor.as_mut().unwrap().slack = 1;
    report
}

#[test]
fn each_commit_quorum_has_its_own_floor_and_says_who_completed_it_and_who_lagged() {
    let report = both_quorums();
    let phrases = [
        "acks=all, quorum majority, 3 partitions, rate 1,000",
        "completed by broker 3 (100%)",
        "broker 2 in partition 0: 50 records or 49.800 ms behind HW on average,",
        "0.125 ms for a majority",
    ];
    let page = page::render(&report);
    assert_says(&page, &phrases);
    assert_says(&page, &["floor for acks=all", "floor for a majority", "LEO less HW"]);
    assert_says(&report.summary(), &phrases);
    let rows = [
        "floor 0.250 ack over floor 2.00×",
        "floor 0.125 ack over floor 4.00×",
        "all majority 3 1,000 0.125 broker 3 (100%) broker 2 49.800 60.000",
    ];
    assert_says(&report.summary(), &rows);
}

#[test]
fn a_majoritys_floor_is_explained_only_where_a_majority_ran() {
    let mut report = both_quorums();
    assert_says(&report.summary(), &["A majority does not wait for the slowest replica,"]);
    report.runs[1].commit_quorum = Some(CommitQuorum::Isr);
    assert!(!report.summary().contains("does not wait"), "{}", report.summary());
}

#[test]
fn runs_match_by_commit_quorum_and_idempotence_only_where_a_report_varies_them() {
    let compared = |a: Report, b: Report| compare(&[("a".into(), a), ("b".into(), b)]).unwrap();
    let without_the_setting = report(&[run(json!({}))]);
    assert_says(
        &compared(without_the_setting, both_quorums()),
        &["Only in B: acks=all, quorum majority"],
    );

    let two_rates = |quorum: &str, idempotence: bool| {
        let at = |rate| json!({"rate": rate, "commit_quorum": quorum, "idempotence": idempotence});
        report(&[run(at(10)), run(at(20))])
    };
    let text = compared(two_rates("isr", true), two_rates("majority", false));
    assert_says(&text, &["commit quorum A: isr B: majority", "idempotence A: true B: false"]);
    assert!(!text.contains("Only in"), "{text}");

    let swept = report(&[run(json!({"idempotence": true})), run(json!({}))]);
    assert_says(&swept.summary(), &["all on 3 1,000 1", "all off 3 1,000 1"]);
}

#[test]
fn a_report_from_before_commit_quorums_still_reads() {
    let spread = json!({"median": 1.0, "least": 1.0, "greatest": 1.0});
    let old = json!({
        "format_version": 1, "stave_version": "0.1.0", "runs": [run(json!({}))],
        "local_cluster": {"brokers": 3, "shards_per_broker": 1, "own_cpus": false,
                          "directory": "/var/tmp/stave-x", "file_system": "ext4"},
        "floor": {"ack_all_us": 250, "disk_write_us": 200, "round_trip_us": 25, "method": "."},
        "groups": [{"acks": "all", "partitions": 3, "rate": 1000, "runs": [0],
                    "p50_us": spread, "p99_us": spread, "records_per_s": spread}],
        "capacity": [{"acks": "all", "partitions": 3, "p99_limit_us": 5000, "rate": 1000,
                      "generator_limited": false}],
    });
    assert_says(
        &read(old.to_string()).unwrap().summary(),
        &["floor 0.250", "1,000 records/s held"],
    );
}

#[test]
fn a_floor_is_held_only_against_the_rate_that_paced_it() {
    for (rate, applies) in [("1000", true), ("2000", false), ("max", false)] {
        let mut report = report(&[run(json!({}))]);
        report.floor.as_mut().unwrap().rate = rate.parse().ok();
        assert_eq!(report.summary().contains("ack over floor"), applies);
    }
}

#[test]
fn a_given_clusters_brokers_are_shown_and_compared_with_whether_they_share_a_host() {
    let on = |brokers: [&str; 2]| Report {
        brokers: brokers.map(String::from).into(),
        ..report(&[run(json!({}))])
    };
    assert!(!on(["a:1", "b:1"]).summary().contains("share a host"));
    for brokers in [["a:1", "a:2"], ["127.0.0.2:1", "[::1]:1"]] {
        assert_says(&on(brokers).summary(), &[brokers[1], "share a host"]);
    }
    let sides = [("a".into(), report(&[run(json!({}))])), ("b".into(), on(["a:1", "b:1"]))];
    assert_says(&compare(&sides).unwrap(), &["brokers A: - B: a:1, b:1"]);
}

#[test]
fn an_interrupted_run_claims_nothing_about_loss() {
    let report = report(&[run(json!({"interrupted": true, "lost": 0}))]);
    assert_says(&report.summary(), &["nothing was verified"]);
    assert!(!report.summary().contains("lost") && !page::render(&report).contains("lost"));
}

#[test]
fn text_from_users_and_brokers_stays_text_and_fits_a_terminal() {
    let long = MARKUP.repeat(9);
    let events = json!([{"at_s": 1.0, "what": long}]);
    let hostile = run(json!({
        "verdict": {"cause": "disk", "broker": 1, "mixed": false, "left_isr": [], "text": long},
        "last_error": long, "warnings": [long], "topic_config": {MARKUP: MARKUP},
        "fault": {"kind": "kill-leader", "broker": 1, "events": events},
    }));
    for runs in [vec![hostile.clone()], vec![hostile; 2]] {
        let report = Report { label: Some(long.clone()), ..report(&runs) };
        let page = saved(&report, Format::Html);
        assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
        assert_eq!(page.matches("<svg").count(), page.matches("</svg>").count());
        assert!(!page.contains("src=") && !page.contains("href="));
        let comparison = compare(&[(long.clone(), report.clone()), (long.clone(), report.clone())]);
        let sides = [(long.clone(), report.clone()), (long.clone(), report.clone())];
        assert!(!Comparison::new(&sides, &[]).unwrap().page().contains("<script"));
        for text in [report.summary(), comparison.unwrap()] {
            assert!(!text.contains('\u{1b}'));
            assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
        }
    }
}

#[test]
fn a_run_with_no_figures_still_has_a_page() {
    let empty = json!({"acked": 0, "ack_curve_us": [], "stages": null, "replication": []});
    for report in [report(&[run(empty)]), report(&[])] {
        let page = page::render(&report);
        assert!(page.contains("<svg") && !page.contains("NaN"));
    }
}

#[test]
fn json_reads_back_the_same_with_a_byte_order_mark_or_crlf() {
    let json = saved(&report(&[run(json!({})), run(json!({"rate": "max"}))]), Format::Json);
    let windows = format!("\u{feff}{}", json.replace('\n', "\r\n"));
    let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [json.as_bytes(), windows.as_bytes(), &wide] {
        assert_eq!(saved(&read(bytes).unwrap(), Format::Json), json);
    }
}

#[test]
fn a_file_that_is_missing_foreign_or_newer_is_refused() {
    let cases = [
        (Report::read(Path::new("missing.json")), "cannot read missing.json"),
        (read(""), "is not a report"),
        (read(r#"{"name": "other"}"#), "is not a report"),
        (read(r#"{"format_version": 1}"#), "is not a report"),
        (read(r#"{"format_version": 2, "runs": 3}"#), "format version 2, newer than 1"),
    ];
    cases
        .into_iter()
        .for_each(|(read, cause)| assert_says(&read.unwrap_err().to_string(), &[cause]));
}

#[test]
fn the_interval_log_tags_the_runs_of_a_sweep_and_keeps_a_label_in_its_comment() {
    let mut timeline = Timeline::new(0, 1_000_000_000);
    timeline.record(0, 2_000_000);
    let mut report = report(&[run(json!({})), run(json!({}))]);
    report.label = Some("two\rlines".to_owned());
    report.runs.iter_mut().for_each(|run| run.intervals = Timeline::intervals(&[&timeline]));
    let log = saved(&report, Format::Hdr);
    let intervals = IntervalLogIterator::new(log.as_bytes()).map(|entry| match entry.unwrap() {
        LogEntry::Interval(one) => (one.tag().unwrap().as_str().to_owned(), one.max()),
        other => panic!("{other:?}"),
    });
    assert_eq!(Vec::from_iter(intervals), [("run-1".into(), 2.0), ("run-2".into(), 2.0)]);
    assert!(!log.contains('\r'));
    assert_says(&log, &["#kernel: Linux", "#run-2: acks: all", "record size: 1024 bytes"]);
}

#[test]
fn a_comparison_matches_runs_and_says_what_differs() {
    let before = report(&[run(json!({"acks": "1"})), with_p50(400)]);
    let mut after = report(&[with_p50(600)]);
    after.runs[0].record_size = 100;
    after.environment.machine.kernel = Some("Other 9".to_owned());
    let text = compare(&[("a".into(), before.clone()), ("b".into(), after)]).unwrap();
    let phrases = [
        "p50, ms 0.400 0.600 1.50×",
        "record size A: 1024 bytes B: 100 bytes",
        "Only in A: acks=1",
        "B: Other 9",
    ];
    assert_says(&text, &phrases);
    assert!(!text.contains("producers"), "{text}");
    let unlike = report(&[run(json!({"acks": "0"}))]);
    assert!(compare(&[("a".into(), before), ("b".into(), unlike)]).is_err());
}

#[test]
fn checking_an_output_changes_nothing_and_refuses_one_file_for_two() {
    let directory = tempfile::tempdir().unwrap();
    let check = |names: &[&str]| {
        let wanted = names.iter().map(|name| (Format::Json, directory.path().join(name)));
        ReportFile::check(wanted, &[directory.path().join("input")])
    };
    fs::write(directory.path().join("old"), "earlier").unwrap();
    fs::write(directory.path().join("input"), "a profile").unwrap();
    check(&["new", "old"]).unwrap();
    assert!(!directory.path().join("new").exists());
    assert_eq!(fs::read_to_string(directory.path().join("old")).unwrap(), "earlier");
    for names in [&["."][..], &["missing/new"], &["new", "./new"], &["./input"]] {
        assert!(check(names).is_err(), "{names:?}");
    }
}

#[test]
fn a_file_is_replaced_whole_and_keeps_its_mode_and_the_link_to_it() {
    let directory = tempfile::tempdir().unwrap();
    let [file, link] = ["file", "link"].map(|name| directory.path().join(name));
    fs::write(&file, "earlier").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    let reader = fs::File::open(&file).unwrap();
    ReportFile::check([(Format::Json, link.clone())], &[]).unwrap()[0].write_json(&7).unwrap();
    assert_eq!(std::io::read_to_string(reader).unwrap(), "earlier");
    assert_eq!(fs::read_to_string(&file).unwrap(), "7\n");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert!(link.is_symlink() && fs::read_dir(directory.path()).unwrap().count() == 2);
}

#[test]
fn the_verdict_comes_before_every_figure_and_warning() {
    let verdict =
        json!({"cause": "cpu", "broker": 2, "mixed": true, "left_isr": [], "text": "It `is`."});
    let report = report(&[run(json!({"verdict": verdict, "warnings": ["doubt"]}))]);
    assert!(report.summary().starts_with("verdict  It `is`.\n"));
    let page = page::render(&report);
    assert_says(&page, &["Verdict: CPU, broker 2 (mixed evidence)", "It <code>is</code>."]);
    assert!(page.find("Verdict") < page.find("doubt"));
}

/// The status of each gate, and whether the comparison passes.
fn gate(limit: &str, first: Report, later: Report) -> (Vec<String>, bool) {
    let sides = [("a".into(), first), ("b".into(), later)];
    let comparison = Comparison::new(&sides, &[limit.parse().unwrap()]).unwrap();
    let json = serde_json::to_value(&comparison).unwrap();
    assert_eq!(json["passed"], comparison.check().is_ok());
    let gates = json["gates"].as_array().unwrap().iter();
    (gates.map(|one| one["status"].as_str().unwrap().to_owned()).collect(), json["passed"] == true)
}

fn clean(changes: &[Value]) -> Report {
    let mut report = report(changes);
    report.runs.iter_mut().for_each(|run| run.findings = Findings::default());
    report
}

#[test]
fn a_gate_fails_past_its_limit_unless_the_repeats_overlap() {
    let repeats = |p50s: &[u64]| clean(&Vec::from_iter(p50s.iter().copied().map(with_p50)));
    for (later, status, passes) in [
        (&[600][..], "passed", true),
        (&[100], "passed", true),
        (&[601], "regressed", false),
        (&[560, 700, 800], "regressed", false),
        (&[540, 700, 800], "noise", true),
    ] {
        assert_eq!(
            gate("p50=20%", repeats(&[450, 500, 550]), repeats(later)),
            (vec![status.into()], passes)
        );
    }
}

#[test]
fn one_wild_repeat_does_not_hide_a_gross_regression() {
    let repeats = |p50s: [u64; 3]| clean(&p50s.map(with_p50));
    assert!(!gate("p50=20%", repeats([100, 100, 900]), repeats([800, 800, 800])).1);
    assert!(gate("p50=20%", repeats([100, 400, 900]), repeats([500, 800, 900])).1);
}

#[test]
fn a_gate_takes_any_percentile_and_knows_that_less_throughput_is_worse() {
    let with = |max: u64, rate: f64| {
        clean(&[run(
            json!({"ack_curve_us": [[0.0, 300], [50.0, 500], [100.0, max]], "records_per_s": rate}),
        )])
    };
    let passes = |limit, later| gate(limit, with(1500, 1000.0), later).1;
    assert_eq!(
        ["p75=49%", "p75=50%", "p25=0%"].map(|limit| passes(limit, with(2500, 1000.0))),
        [false, true, true]
    );
    assert_eq!(
        [850.0, 950.0, 2000.0].map(|rate| passes("throughput=10%", with(1500, rate))),
        [false, true, true]
    );
    for text in ["p99", "p99=20", "p0=1%", "p101=1%", "pNaN=1%", "p99=-1%", "p99=inf%", "speed=1%"]
    {
        assert!(text.parse::<Limit>().is_err(), "{text}");
    }
}

#[test]
fn a_gate_that_cannot_be_checked_fails() {
    let at =
        |rates: &[u64]| clean(&Vec::from_iter(rates.iter().map(|rate| run(json!({"rate": rate})))));
    assert_eq!(
        gate("p99=1%", at(&[10, 20]), at(&[10])),
        (vec!["passed".into(), "unchecked".into()], false)
    );
    assert!(gate("p99=1%", at(&[10]), at(&[10, 20])).1);
    assert!(!gate("p99=1%", at(&[10]), at(&[20])).1);
    assert!(!gate("p99=1%", report(&[run(json!({}))]), at(&[1000])).1, "the first lost records");
    assert!(!gate("capacity=1%", at(&[10]), at(&[10])).1);
    assert!(
        !gate("p99=1%", at(&[10]), Report { incomplete: Some("interrupted".into()), ..at(&[10]) })
            .1
    );
    assert!(!gate("p99=1%", at(&[1000]), clean(&[run(json!({"failed": 1}))])).1);
}

#[test]
fn two_searches_are_compared_though_they_share_no_rate() {
    let search = |rate: Option<u64>, failed_rate: u64, p99_limit_us| {
        let mut report =
            clean(&[run(json!({"rate": failed_rate})), run(json!({"rate": 3 * failed_rate}))]);
        let (variant, failed_rate) = (report.runs[0].variant(), Some(failed_rate));
        report.capacity.push(Capacity {
            variant,
            p99_limit_us,
            rate,
            failed_rate,
            generator_limited: false,
        });
        report
    };
    let first = || search(Some(8000), 8400, 5000);
    let text =
        compare(&[("a".into(), first()), ("b".into(), search(Some(6000), 6200, 5000))]).unwrap();
    assert_says(&text, &["B 5.000 6,000 6,200 0.75×"]);
    let status = |later| gate("capacity=2%", first(), later).0.concat();
    assert_eq!(status(search(Some(6000), 6200, 5000)), "regressed");
    assert_eq!(status(search(None, 100, 5000)), "regressed");
    assert_eq!(status(search(Some(7700), 8050, 5000)), "noise");
    assert_eq!(status(search(Some(9000), 9400, 9000)), "unchecked");
    assert!(first().check().is_ok() && search(None, 100, 5000).check().is_err());
}

#[test]
fn a_comparison_gives_the_change_in_each_stage() {
    let mut slower = report(&[run(json!({}))]);
    slower.runs[0].stages.as_mut().unwrap().typical.steps[1].us += 1200.0;
    let sides = [("a".into(), report(&[run(json!({}))])), ("b".into(), slower)];
    let comparison = Comparison::new(&sides, &[]).unwrap();
    assert_says(
        &comparison.summary(),
        &["read and decode 100 100 +0 follower's flush 300 1,500 +1,200"],
    );
    let stage = &serde_json::to_value(&comparison).unwrap()["workloads"][0]["stages"][1];
    assert_eq!(
        (&stage["name"], &stage["values"][1]["change"]),
        (&json!("follower_write"), &json!(1200.0))
    );
}
