//! A broker with an authorizer, and things on it that a client could harm or learn of.

use bytes::Bytes;
use kafka_protocol::messages::*;
use stave_protocol::tags::POSITIONS_TAG;

use super::coordinators::{add_partitions, commit, init};
use crate::coordinator::groups::tests::requests::Consumer;
use crate::kafka::tests::broker::Broker;
use crate::kafka::tests::client::{Client, batch};
use crate::kafka::tests::transactions::retry;
use crate::kafka::wire::text;
use crate::metadata::Format;
use crate::security::acl::Operation::All;
use crate::security::acl::ResourceType::{Cluster, Group, Topic, TransactionalId};
use crate::security::acl::tests::{allow, index};
use crate::security::acl::{Acl, CLUSTER};

pub(in crate::kafka::tests) const AUTHORIZER: &str =
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";

pub(super) struct Scene {
    pub(super) client: Client,
    pub(super) broker: Broker,
    /// The id and epoch that the transactional id `t` has.
    pub(super) producer: (ProducerId, i16),
}

pub(super) fn everything() -> Vec<Acl> {
    let all = [(Topic, "*"), (Group, "*"), (TransactionalId, "*"), (Cluster, CLUSTER)];
    all.map(|(resource, name)| allow(All, resource, name)).into()
}

impl Scene {
    fn start() -> Self {
        let broker = Broker::launch(&[AUTHORIZER]);
        broker.register();
        broker.edit(|image| image.format = Format::V2);
        Self { client: broker.client(), broker, producer: Default::default() }
    }

    /// With not even the internal topics.
    pub(super) fn empty() -> Self {
        let scene = Self::start();
        scene.broker.edit(|image| (image.topics, image.topic_ids) = Default::default());
        scene
    }

    /// The topics `own` and `hidden` have records, offsets in the groups `g` and `hidden-group`, and
    /// a place in the open transactions of `t` and `hidden-id`. A member of `g-new` reads `own`.
    pub(super) fn full() -> Self {
        let mut scene = Self::start();
        scene.broker.lead("hidden", &[1]);
        scene.broker.coordinate();
        scene.set(&everything());
        let client = &mut scene.client;
        // These four keys hash to the four partitions of each internal topic.
        let keys = ["0", "1", "2", "3"].map(text);
        let groups = DescribeGroupsRequest::default().with_groups(keys.clone().map(GroupId).into());
        let ids = DescribeTransactionsRequest::default()
            .with_transactional_ids(keys.map(Into::into).into());
        let not_found = kafka_protocol::ResponseError::TransactionalIdNotFound.code();
        while client.call(0, &groups).groups.iter().any(|one| one.error_code != 0)
            || client.call(0, &ids).transaction_states.iter().any(|one| one.error_code != not_found)
        {
            std::thread::yield_now();
        }
        for (group, id) in [("hidden-group", "hidden-id"), ("g", "t")] {
            let started = retry(|| client.call(4, &init(Some(id))), |answer| answer.error_code);
            scene.producer = (started.producer_id, started.producer_epoch);
            for topic in ["own", "hidden"] {
                client.write(topic, 0, batch(b"hidden"));
                let commit = commit(group, &[topic], 1);
                let commit = || client.call(8, &commit).topics[0].partitions[0].error_code;
                assert_eq!(retry(commit, |&code| code), 0);
                let add = add_partitions(id, scene.producer, &[topic], 1);
                let add = || {
                    let topics = client.call(3, &add).results_by_topic_v3_and_below;
                    topics[0].results_by_partition[0].partition_error_code
                };
                assert_eq!(retry(add, |&code| code), 0);
            }
        }
        let join = Consumer::new("first", "own").request("g-new");
        assert_eq!(retry(|| client.call(1, &join).error_code, |&code| code), 0);
        scene
    }

    pub(super) fn set(&self, acls: &[Acl]) {
        self.broker.edit(|image| image.acls = index(acls).into());
    }

    /// Runs `act` under these ACLs. It must leave the metadata and every log as they were.
    #[track_caller]
    pub(super) fn unchanged_by<T: std::fmt::Debug>(
        &mut self,
        acls: &[Acl],
        act: impl FnOnce(&mut Client) -> T,
    ) -> T {
        let logs = self.logs();
        self.set(acls);
        let image = self.broker.image();
        let outcome = act(&mut self.client);
        assert!(self.broker.image() == image && self.logs() == logs, "changed by {outcome:?}");
        outcome
    }

    /// The start and end offsets of every log.
    fn logs(&mut self) -> Bytes {
        self.set(&everything());
        let request = MetadataRequest::default()
            .with_topics(None)
            .with_unknown_tagged_field(POSITIONS_TAG, Bytes::new());
        self.client.call(12, &request).unknown_tagged_fields[&POSITIONS_TAG].clone()
    }
}
