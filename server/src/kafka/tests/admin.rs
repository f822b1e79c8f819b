//! The admin APIs on the wire, at every version.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::*;

use super::broker::Broker;
use super::client::{Client, batch, versions};
use crate::kafka::wire::{text, topic_name};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

impl Client {
    /// Each edit is a name, an operation and a value.
    pub(super) fn edit(
        &mut self,
        version: i16,
        kind: i8,
        name: &str,
        edits: &[(&str, i8, Option<&str>)],
    ) -> i16 {
        let edits = edits.iter().map(|&(name, operation, value)| {
            incremental_alter_configs_request::AlterableConfig::default()
                .with_name(text(name))
                .with_config_operation(operation)
                .with_value(value.map(text))
        });
        let resource = incremental_alter_configs_request::AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configs(edits.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        self.call(version, &request).responses[0].error_code
    }

    /// One setting's value and source, or else the error.
    pub(super) fn setting(
        &mut self,
        version: i16,
        kind: i8,
        name: &str,
        key: &str,
    ) -> Result<(String, i8), i16> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configuration_keys(Some(vec![text(key)]));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let result = self.call(version, &request.with_include_synonyms(true)).results.remove(0);
        let [only] = &result.configs[..] else { return Err(result.error_code) };
        assert_eq!(only.synonyms[0].source, only.config_source);
        Ok((only.value.as_ref().unwrap().to_string(), only.config_source))
    }

    fn delete_records(
        &mut self,
        version: i16,
        topic: &str,
        index: i32,
        offset: i64,
        timeout_ms: i32,
    ) -> (i16, i64) {
        let partition =
            DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset);
        let topic = DeleteRecordsTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![partition]);
        let request =
            DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(timeout_ms);
        let answer = self.call(version, &request).topics.remove(0).partitions.remove(0);
        (answer.error_code, answer.low_watermark)
    }
}

#[test]
fn every_version_describes_what_every_version_has_edited() {
    let (_broker, mut client) = Broker::start_with_client();
    for version in versions::<IncrementalAlterConfigsRequest>() {
        assert_eq!(
            client.edit(version, TOPIC, "own", &[("cleanup.policy", 2, Some("compact"))]),
            0
        );
        assert_eq!(client.edit(version, BROKER, "", &[("log.retention.ms", 0, Some("5"))]), 0);
        assert_eq!(client.edit(version, BROKER, "1", &[("log.roll.ms", 0, Some("6"))]), 0);
        let delete = ("retention.ms", 1, None);
        for bad in
            [&[("retention.ms", 0, None)][..], &[("retention.ms", 9, Some("1"))], &[delete, delete]]
        {
            assert_eq!(client.edit(version, TOPIC, "own", bad), 42);
        }
        assert_eq!(client.edit(version, 16, "metrics", &[delete]), 42);
    }
    for version in versions::<DescribeConfigsRequest>() {
        let mut setting = |kind, name, key| client.setting(version, kind, name, key);
        assert_eq!(setting(TOPIC, "own", "cleanup.policy"), Ok(("delete,compact".into(), 1)));
        assert_eq!(setting(TOPIC, "own", "segment.ms"), Ok(("6".into(), 2)));
        assert_eq!(setting(BROKER, "", "log.retention.ms"), Ok(("5".into(), 3)));
        assert_eq!(setting(BROKER, "1", "num.partitions"), Ok(("1".into(), 5)));
        assert_eq!(setting(TOPIC, "none", "segment.ms"), Err(3));
        assert_eq!(setting(BROKER, "2", "num.partitions"), Err(42));
        assert_eq!(setting(BROKER, "one", "num.partitions"), Err(42));
    }
}

#[test]
fn every_version_of_alter_configs_drops_what_it_does_not_name_unless_it_only_validates() {
    let (_broker, mut client) = Broker::start_with_client();
    for version in versions::<AlterConfigsRequest>() {
        assert_eq!(client.edit(1, TOPIC, "own", &[("retention.bytes", 0, Some("5"))]), 0);
        for (validate_only, left) in [(true, "5"), (false, "-1")] {
            let resource = alter_configs_request::AlterConfigsResource::default()
                .with_resource_type(TOPIC)
                .with_resource_name(text("own"));
            let request = AlterConfigsRequest::default().with_resources(vec![resource]);
            let response = client.call(version, &request.with_validate_only(validate_only));
            assert_eq!(response.responses[0].error_code, 0);
            assert_eq!(client.setting(4, TOPIC, "own", "retention.bytes").unwrap().0, left);
        }
    }
}

#[test]
fn a_new_topic_is_told_with_all_its_settings() {
    let broker = Broker::start();
    let given =
        CreatableTopicConfig::default().with_name(text("segment.ms")).with_value(Some(text("5")));
    let topic = CreatableTopic::default().with_name(topic_name("new")).with_configs(vec![given]);
    let request = CreateTopicsRequest::default().with_topics(vec![topic]);
    let listed = broker.client().call(5, &request).topics.remove(0).configs.unwrap();
    for (name, value, source) in [("segment.ms", "5", 1), ("cleanup.policy", "delete", 5)] {
        let one = listed.iter().find(|one| *one.name == *name).unwrap();
        assert_eq!((one.value.as_deref(), one.config_source), (Some(value), source));
    }
}

#[test]
fn every_version_deletes_records_or_says_why_not() {
    let broker = Broker::start();
    broker.coordinate();
    let mut client = broker.client();
    for version in versions::<DeleteRecordsRequest>() {
        let index = i32::from(version);
        (0..3).for_each(|_| _ = client.write("own", index, batch(b"value")));
        let mut delete =
            |topic, index, offset| client.delete_records(version, topic, index, offset, i32::MAX);
        assert_eq!(delete("own", index, 1), (0, 1));
        assert_eq!(delete("own", index, 4), (1, -1));
        assert_eq!(delete("own", index, -1), (0, 3));
        assert_eq!(delete("own", 4, 0), (3, -1));
        assert_eq!(delete("away", 0, 0), (6, -1));
        assert_eq!(delete("__consumer_offsets", 0, 0), (17, -1));
    }
    assert_eq!(client.edit(1, TOPIC, "own", &[("cleanup.policy", 0, Some("compact"))]), 0);
    assert_eq!(client.delete_records(2, "own", 0, 0, i32::MAX), (44, -1));
}

#[test]
fn every_version_adds_partitions_but_not_to_an_internal_topic() {
    let broker = Broker::start();
    broker.coordinate();
    for version in versions::<CreatePartitionsRequest>() {
        let topics = ["__consumer_offsets", "own", "none"].map(|name| {
            let topic = CreatePartitionsTopic::default().with_name(topic_name(name));
            topic.with_count(5 + i32::from(version)).with_assignments(None)
        });
        let request = CreatePartitionsRequest::default().with_topics(topics.into());
        let results = broker.client().call(version, &request).results;
        assert!(results.iter().map(|one| one.error_code).eq([17, 0, 3]));
    }
}

#[test]
fn an_election_of_everything_leaves_out_the_partitions_that_needed_none() {
    let broker = Broker::start();
    for version in versions::<ElectLeadersRequest>() {
        let codes = |partitions| {
            let request = ElectLeadersRequest::default().with_topic_partitions(partitions);
            let topics = broker.client().call(version, &request).replica_election_results;
            Vec::from_iter(
                topics.into_iter().flat_map(|one| one.partition_result).map(|one| one.error_code),
            )
        };
        let own = TopicPartitions::default().with_topic(topic_name("own"));
        assert_eq!(codes(Some(vec![own.with_partitions(vec![0, 0, 9])])), [84, 3]);
        assert_eq!(codes(None), [80; 4]);
    }
    let unknown = ElectLeadersRequest::default().with_election_type(2);
    assert_eq!(broker.client().call(2, &unknown).error_code, 42);
}

#[test]
fn a_fenced_broker_is_listed_on_request_until_it_is_unregistered() {
    let (_broker, mut client) = Broker::start_with_client();
    let listed = |client: &mut Client, version, with_fenced| {
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(with_fenced);
        let brokers = client.call(version, &request).brokers.into_iter();
        Vec::from_iter(brokers.map(|one| format!("{} {}", one.host, one.is_fenced)))
    };
    for version in versions::<DescribeClusterRequest>() {
        assert_eq!(listed(&mut client, version, false), ["host1 false", "host2 false"]);
    }
    assert_eq!(listed(&mut client, 2, true)[2], "host3 true");
    for (id, code) in [(2, 42), (3, 0), (3, 102)] {
        let request = UnregisterBrokerRequest::default().with_broker_id(id.into());
        assert_eq!(client.call(0, &request).error_code, code);
    }
    assert_eq!(listed(&mut client, 2, true).len(), 2);
    for (endpoint, code) in [(2, 114), (3, 115)] {
        let request = DescribeClusterRequest::default().with_endpoint_type(endpoint);
        assert_eq!(client.call(1, &request).error_code, code);
    }
}

#[test]
fn a_change_of_voters_reaches_the_quorum_only_with_this_clusters_id_or_none() {
    let (_broker, mut client) = Broker::start_with_client();
    let own = client.call(0, &DescribeClusterRequest::default()).cluster_id;
    for (cluster, voter, code) in [
        (Some(own), 4, Code::RequestTimedOut),
        (None, 4, Code::RequestTimedOut),
        (Some("other".into()), 4, Code::InconsistentClusterId),
        (None, -1, Code::InvalidRequest),
    ] {
        let add = AddRaftVoterRequest::default().with_cluster_id(cluster.clone());
        let added = client.call(0, &add.with_voter_id(voter));
        let remove = RemoveRaftVoterRequest::default()
            .with_cluster_id(cluster)
            .with_voter_directory_id(uuid::Uuid::max());
        let removed = client.call(0, &remove.with_voter_id(voter));
        assert_eq!([added.error_code, removed.error_code], [code.code(); 2]);
        if code == Code::RequestTimedOut {
            assert!(added.error_message.unwrap().contains("directory: None, votes: true"));
            assert!(removed.error_message.unwrap().contains("ffff), votes: false"));
        }
    }
}

#[test]
fn pages_of_any_size_describe_each_partition_once_and_in_order() {
    let (_broker, mut client) = Broker::start_with_client();
    let all = ["away", "offline", "own", "slow"]
        .map(|name| (0..4).map(move |index| (topic_name(name), index)));
    for limit in [0, 3, 4, 2000] {
        let mut request =
            DescribeTopicPartitionsRequest::default().with_response_partition_limit(limit);
        let mut told = Vec::new();
        loop {
            let (page, before) = (client.call(0, &request), told.len());
            for topic in page.topics {
                let indexes = topic.partitions.iter().map(|one| one.partition_index);
                told.extend(indexes.map(|index| (topic.name.clone().unwrap(), index)));
            }
            assert!(told.len() - before <= limit.max(1) as usize);
            let Some(next) = page.next_cursor else { break };
            let cursor = Cursor::default().with_topic_name(next.topic_name);
            request.cursor = Some(cursor.with_partition_index(next.partition_index));
        }
        assert_eq!(told, Vec::from_iter(all.clone().into_iter().flatten()));
    }
}

#[test]
fn a_described_partition_has_its_eligible_replicas_and_a_cursor_must_name_a_topic_asked_for() {
    let (_broker, mut client) = Broker::start_with_client();
    // Any change has the controller take the fenced broker out of its ISRs.
    assert_eq!(client.edit(1, TOPIC, "own", &[]), 0);
    let topics =
        ["offline", "none"].map(|name| TopicRequest::default().with_name(topic_name(name)));
    let request = DescribeTopicPartitionsRequest::default().with_topics(topics.into());
    let topics = client.call(0, &request).topics;
    let first = &topics[1].partitions[0];
    assert_eq!((topics[0].error_code, first.leader_id.0, &first.isr_nodes[..]), (3, -1, &[][..]));
    assert_eq!(first.eligible_leader_replicas, Some(vec![3.into()]));
    let elsewhere = request.with_cursor(Some(Cursor::default().with_topic_name(topic_name("own"))));
    assert!(client.call(0, &elsewhere).topics.iter().map(|one| one.error_code).eq([42, 42]));
}

#[test]
fn resources_are_listed_by_type() {
    let broker = Broker::start();
    for (version, types, expected) in [(0, vec![], 0), (1, vec![], 8), (1, vec![BROKER, 32], 2)] {
        let request = ListConfigResourcesRequest::default().with_resource_types(types);
        assert_eq!(broker.client().call(version, &request).config_resources.len(), expected);
    }
}

#[test]
fn many_resources_are_described_once_each_and_in_order() {
    let broker = Broker::start();
    let names = Vec::from_iter((0..200).map(|number| text(&number.to_string())));
    let resources = names.iter().chain(&names).map(|name| {
        DescribeConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(name.clone())
    });
    let request = DescribeConfigsRequest::default().with_resources(resources.collect());
    for version in versions::<DescribeConfigsRequest>() {
        let results = broker.client().call(version, &request).results;
        assert!(results.iter().map(|one| &one.resource_name).eq(&names));
    }
}
