//! DescribeLogDirs: what this broker holds in each of its directories, and how full they are. And
//! AlterReplicaLogDirs, which can only confirm the directory that a replica has.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, DescribeLogDirsRequest,
    DescribeLogDirsResponse,
};
use stave_engine::ReplicaStatus;
use stave_protocol::PartitionId;

use super::latest_image;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{I32, STRING, Shape, array, structures};
use crate::kafka::wire::{text, topic_name};
use crate::kafka::{Fault, partitions};
use crate::security::acl::ResourceType;
use crate::shard::Shard;

pub(in crate::kafka) const DESCRIBE: Shape = &[structures(&[STRING, array(&I32)])];
pub(in crate::kafka) const ALTER: Shape =
    &[structures(&[STRING, structures(&[STRING, array(&I32)])])];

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
        DescribeLogDirsResult::default()
            .with_log_dir(text(&name_of(path)))
            .with_topics(topics.collect())
            .with_total_bytes(signed(reserve.total_bytes()))
            .with_usable_bytes(signed(reserve.free_bytes()))
    });
    Ok(DescribeLogDirsResponse::default().with_results(results.collect()))
}

/// A replica's directory follows from its partition, so the one that DescribeLogDirs once gave is
/// right again when the replica returns. The reassignment tool's rollback file relies on that.
pub(in crate::kafka) async fn alter(
    call: &Call,
    request: AlterReplicaLogDirsRequest,
) -> Result<AlterReplicaLogDirsResponse, Fault> {
    let (shard, admitted, image) = (&call.session.shard, call.check_cluster(), latest_image(call));
    let directories = shard.engine.disk().directories();
    let names = Vec::from_iter(directories.iter().map(|(path, _)| (name_of(path), path)));
    let confirm = |asked: &str, topic: &str, index| {
        admitted?;
        let (_, path) = names.iter().find(|(name, _)| name == asked).ok_or(Code::LogDirNotFound)?;
        let id = partitions::partition(partitions::topic_named(&image, topic), index)?;
        if directories.home(id) != *path {
            return Err(Code::InvalidReplicaAssignment);
        }
        // The tool asks again after this error, until the move has given this broker the replica.
        let here =
            image.partition(id).filter(|(_, it)| it.state.replicas.contains(&shard.config.node_id));
        here.map(drop).ok_or(Code::ReplicaNotAvailable)
    };
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for directory in &request.dirs {
        for topic in &directory.topics {
            let results = topic.partitions.iter().map(|&index| {
                let refusal = confirm(&directory.path, &topic.name, index).err();
                AlterReplicaLogDirPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(refusal.map_or(0, |code| code.code()))
            });
            topics.entry(topic.name.clone()).or_default().extend(results);
        }
    }
    let results = topics.into_iter().map(|(name, partitions)| {
        AlterReplicaLogDirTopicResult::default().with_topic_name(name).with_partitions(partitions)
    });
    Ok(AlterReplicaLogDirsResponse::default().with_results(results.collect()))
}

/// A directory as clients name it.
fn name_of(path: &Path) -> String {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).to_string_lossy().into_owned()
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
