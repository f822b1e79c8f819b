//! What was measured, and on what.

use super::{counted, listed, milliseconds, or_dash, rate};
use crate::report::block::Facts;
use crate::{Report, Run};

/// Every setting, always in the same order.
pub(in crate::report) fn settings(run: &Run) -> Facts {
    let tuning = &run.tuning;
    let topic = tuning.topic_config.iter().map(|(name, value)| format!("{name}={value}"));
    vec![
        ("acks", run.acks.to_string()),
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
        ("fault", or_dash(run.fault.as_ref().map(|fault| fault.kind))),
    ]
}

/// The cluster and the machine, always in the same order.
pub(in crate::report) fn environment(report: &Report) -> Facts {
    let machine = &report.environment;
    let known = |fact: &Option<String>| fact.as_deref().unwrap_or("unknown").to_owned();
    let cluster = match &report.local_cluster {
        Some(site) => format!(
            "{} of {} on one machine, sharing {}one disk",
            counted(site.brokers, "broker"),
            counted(site.shards_per_broker, "shard"),
            if site.own_cpus { "" } else { "its CPUs and " }
        ),
        None => "remote: the kernel, CPU and disk here are the client's, not the brokers'".into(),
    };
    let build = if machine.debug_build { ", debug build" } else { "" };
    vec![
        ("cluster", cluster),
        ("kernel", known(&machine.kernel)),
        ("CPU", format!("{} × {}", or_dash(machine.cpus), known(&machine.cpu))),
        ("disk", machine.disk()),
        ("bench", format!("Stave {}{build}", report.stave_version)),
    ]
}

pub(in crate::report) fn floor(report: &Report) -> Facts {
    let Some(floor) = &report.floor else { return Vec::new() };
    let [whole, disk, network] = [floor.ack_all_us, floor.disk_write_us, floor.round_trip_us]
        .map(|us| milliseconds(us as f64));
    let parts =
        format!("{whole} ms for acks=all; a durable write takes {disk}, a round trip {network}");
    vec![("floor", parts), ("", floor.method.clone())]
}
