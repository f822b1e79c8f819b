//! What was measured, and on what.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use stave_client::CommitQuorum;

use super::{counted, listed, milliseconds, or_dash, rate};
use crate::report::block::Facts;
use crate::report::{Environment, Floor, Report, Run, Terms, describe_server};

/// Every setting, always in the same order.
pub(in crate::report) fn settings(run: &Run) -> Facts {
    let tuning = &run.tuning;
    let topic = tuning.topic_config.iter().map(|(name, value)| format!("{name}={value}"));
    let schedule = run.fault.as_ref().and_then(|fault| fault.schedule);
    let seconds = |time_s: Option<f64>| {
        or_dash(time_s.map(|time_s| format!("{} s", (time_s * 1e6).round() / 1e6)))
    };
    vec![
        ("acks", run.acks.to_string()),
        ("commit quorum", or_dash(run.commit_quorum)),
        ("rate", rate(run.rate)),
        ("record size", counted(run.record_size, "byte")),
        ("partitions", run.partitions.to_string()),
        ("replicas", run.replication_factor.to_string()),
        ("producers", run.producers.to_string()),
        ("consumers", run.consumers.to_string()),
        ("warm-up", format!("{} s", run.warm_up_s)),
        ("duration", format!("{} s", run.duration_s)),
        ("idempotence", run.idempotence.to_string()),
        ("batch size", counted(tuning.batch_size, "byte")),
        ("linger", format!("{} µs", tuning.linger_us)),
        ("in flight", tuning.in_flight.to_string()),
        ("compression", tuning.compression.to_string()),
        ("compressible", format!("{}%", tuning.compressible_percent)),
        ("keys", or_dash(tuning.keys)),
        ("topic settings", or_dash(Some(listed(topic, ", ")).filter(|all| !all.is_empty()))),
        ("backlog", or_dash(tuning.backlog_mb.map(|size| format!("{size} MB")))),
        ("transaction", or_dash(tuning.transaction_records.map(|n| counted(n as usize, "record")))),
        ("transaction version", or_dash(run.transaction_version)),
        ("group", or_dash(tuning.group.then_some("KIP-848"))),
        ("fault", or_dash(run.fault.as_ref().map(|fault| fault.kind))),
        ("fault delay", seconds(schedule.map(|schedule| schedule.delay_s))),
        ("fault length", seconds(schedule.map(|schedule| schedule.length_s))),
        ("fault latency", seconds(schedule.and_then(|schedule| schedule.latency_s))),
    ]
}

/// The settings that have a value, in one paragraph.
pub(in crate::report) fn settings_line(run: &Run) -> String {
    let set = settings(run).into_iter().filter(|(_, value)| value != "-");
    listed(set.map(|(name, value)| format!("{name}: {value}")), " · ")
}

/// The cluster and the machine, and then what is known of a given cluster's servers.
pub(in crate::report) fn environment(report: &Report) -> Facts {
    let Environment { machine, drive, debug_build, .. } = &report.environment;
    let cluster = match &report.local_cluster {
        Some(site) => format!(
            "{} of {} on one machine, sharing {}one disk",
            counted(site.brokers, "broker"),
            counted(site.shards_per_broker, "shard"),
            if site.own_cpus { "" } else { "its CPUs and " }
        ),
        None => "remote: the kernel, CPU and disk here are the client's, not the brokers'".into(),
    };
    let build = if *debug_build { ", debug build" } else { "" };
    let mut facts = vec![
        ("cluster", cluster),
        ("kernel", machine.kernel()),
        ("CPU", machine.processors()),
        ("disk", drive.to_string()),
        ("bench", format!("Stave {}{build}", report.stave_version)),
    ];
    let overrides = report.local_cluster.iter().flat_map(|site| &site.overrides);
    facts.extend(overrides.map(|setting| ("override", setting.clone())));
    facts.extend(security(report).map(|security| ("security", security)));
    facts.extend((!report.brokers.is_empty()).then(|| ("brokers", brokers(&report.brokers))));
    let servers = report.servers.iter();
    facts.extend(
        servers.map(|one| {
            ("server", format!("broker {}: {}", one.broker, describe_server(&one.server)))
        }),
    );
    for source in report.floor.iter().flat_map(|floor| &floor.profiles) {
        let (file, server) = (&source.file, &source.environment);
        let subject =
            source.peer.as_ref().map_or_else(|| server.drive.to_string(), |to| format!("to {to}"));
        let (kernel, processors) = (server.machine.kernel(), server.machine.processors());
        facts.push(("profile", format!("{file}: {subject}; {kernel}; {processors}")));
    }
    facts
}

/// None for plaintext.
fn security(report: &Report) -> Option<String> {
    let protocol = report.security_protocol.as_deref().filter(|&name| name != "PLAINTEXT")?;
    Some(match report.local_cluster {
        Some(_) => "TLS for clients, and mutual TLS between brokers".to_owned(),
        None => format!("{protocol} for clients"),
    })
}

fn brokers(addresses: &[String]) -> String {
    let hosts = BTreeSet::from_iter(addresses.iter().map(|address| host(address)));
    let sharing = match hosts.len() < addresses.len() {
        true => ": some share a host, and so probably a disk",
        false => "",
    };
    format!("{}{sharing}", addresses.join(", "))
}

fn host(address: &str) -> &str {
    match address.parse::<SocketAddr>() {
        Ok(socket) if socket.ip().is_loopback() => "localhost",
        _ => address.rsplit_once(':').map_or(address, |(host, _)| host),
    }
}

pub(in crate::report) fn floor(report: &Report) -> Facts {
    let has_majority = report.runs.iter().any(|run| run.quorum() == CommitQuorum::Majority);
    report.floor.iter().flat_map(|floor| floor_facts(floor, has_majority)).collect()
}

pub(crate) fn floor_facts(floor: &Floor, has_majority: bool) -> Facts {
    let pace = floor.rate.map(|paced| format!(" at rate {}", rate(paced))).unwrap_or_default();
    let fact = |subject: &str, Terms { ack_all_us, disk_write_us, round_trip_us }| {
        let [whole, disk, network] =
            [ack_all_us, disk_write_us, round_trip_us].map(|us| milliseconds(us as f64));
        format!(
            "{whole} ms for {subject}{pace}; a durable write takes {disk}, a round trip {network}"
        )
    };
    let mut facts = vec![("floor", fact("acks=all", floor.isr))];
    facts.extend(
        floor.majority.filter(|_| has_majority).map(|terms| ("", fact("a majority", terms))),
    );
    facts.push(("", floor.method.clone()));
    if has_majority && floor.slack > 0 {
        let spared = match floor.slack {
            1 => "slowest replica".to_owned(),
            slack => format!("{slack} slowest replicas"),
        };
        facts.push((
            "",
            format!("A majority does not wait for the {spared}, and nor does its floor."),
        ));
    }
    facts
}
