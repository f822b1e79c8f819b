//! AlterReplicaLogDirs, as the reassignment tool sends it for a file with `log_dirs`.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, DescribeLogDirsRequest};

use super::broker::Broker;
use super::client::versions;
use crate::kafka::wire::{text, topic_name};

pub(super) fn place(path: &str, topic: &str, index: i32) -> AlterReplicaLogDirsRequest {
    let topic = AlterReplicaLogDirTopic::default().with_name(topic_name(topic));
    let directory = AlterReplicaLogDir::default().with_path(text(path));
    AlterReplicaLogDirsRequest::default()
        .with_dirs(vec![directory.with_topics(vec![topic.with_partitions(vec![index])])])
}

#[test]
fn the_described_directory_is_confirmed_once_the_replica_is_here() {
    let (broker, mut client) = Broker::start_with_client();
    let path = client.call(4, &DescribeLogDirsRequest::default()).results.remove(0).log_dir;
    let mut ask = |version, path, topic, index| {
        client.call(version, &place(path, topic, index)).results[0].partitions[0].error_code
    };
    for version in versions::<AlterReplicaLogDirsRequest>() {
        assert_eq!(ask(version, &path, "own", 0), 0);
        assert_eq!(ask(version, "/nowhere", "own", 0), Code::LogDirNotFound.code());
        assert_eq!(ask(version, &path, "own", 9), Code::UnknownTopicOrPartition.code());
        assert_eq!(ask(version, &path, "away", 0), Code::ReplicaNotAvailable.code());
    }
    broker.lead("away", &[2, 1]);
    assert_eq!(ask(2, &path, "away", 0), 0);
}
