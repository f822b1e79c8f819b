//! DescribeLogDirs: what this broker holds in each of its directories, and how full they are.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use stave_engine::ReplicaStatus;
use stave_protocol::PartitionId;

use crate::kafka::Fault;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{I32, STRING, Shape, array, structures};
use crate::kafka::wire::{text, topic_name};
use crate::security::acl::ResourceType;
use crate::shard::Shard;

pub(in crate::kafka) const DESCRIBE: Shape = &[structures(&[STRING, array(&I32)])];

pub(in crate::kafka) async fn describe(
    call: &Call,
    request: DescribeLogDirsRequest,
) -> Result<DescribeLogDirsResponse, Fault> {
    if let Err(code) = call.check_cluster() {
        // Earlier versions have no place for an error, and show no directories.
        let code = if call.version >= 3 { code.code() } else { 0 };
        return Ok(DescribeLogDirsResponse::default().with_error_code(code));
    }
    let shard = &call.session.shard;
    // A request for no topic asks only for the free space, and a bench sends one every second.
    let count = if request.topics.as_ref().is_some_and(Vec::is_empty) { 0 } else { usize::MAX };
    let by_shard =
        shard.ask_every_shard(move |shard: &Shard| shard.engine.replicas(None, count)).await?;
    let image = shard.control.views().borrow().image.clone();
    let asked: Option<BTreeSet<_>> = request.topics.map(|topics| {
        let known = topics.iter().filter_map(|one| Some((one, image.topic_ids.get(&**one.topic)?)));
        let partitions = known.flat_map(|(one, &topic)| {
            one.partitions.iter().map(move |&index| PartitionId { topic, index })
        });
        partitions.collect()
    });
    let mut replicas = by_shard.concat();
    replicas.retain(|one| asked.as_ref().is_none_or(|asked| asked.contains(&one.partition)));
    replicas.sort_by_key(|one| one.partition);

    let directories = shard.engine.disk().directories();
    let results = directories.iter().map(|(path, reserve)| {
        let mut topics = BTreeMap::<&str, Vec<_>>::new();
        for replica in replicas.iter().filter(|one| directories.home(one.partition) == path) {
            if let Some(topic) = image.topics.get(&replica.partition.topic) {
                topics.entry(&topic.name).or_default().push(partition(replica));
            }
        }
        topics.retain(|name, _| call.sees(ResourceType::Topic, name));
        let topics = topics.into_iter().map(|(name, partitions)| {
            DescribeLogDirsTopic::default().with_name(topic_name(name)).with_partitions(partitions)
        });
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        DescribeLogDirsResult::default()
            .with_log_dir(text(&absolute.to_string_lossy()))
            .with_topics(topics.collect())
            .with_total_bytes(signed(reserve.total_bytes()))
            .with_usable_bytes(signed(reserve.free_bytes()))
    });
    Ok(DescribeLogDirsResponse::default().with_results(results.collect()))
}

fn partition(replica: &ReplicaStatus) -> DescribeLogDirsPartition {
    DescribeLogDirsPartition::default()
        .with_partition_index(replica.partition.index)
        .with_partition_size(signed(replica.bytes))
        .with_offset_lag(signed(replica.lag))
}

/// Some network file systems report more space than an `i64` holds.
fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
