//! The served APIs. One table drives ApiVersions, the check of each request's shape, the
//! rights that it needs, and dispatch.
//!
//! To add an API, write its shape and a function from request to response, and give it a row here
//! and in `docs/compatibility.md`. The tests then check its shape at every version, and ask for
//! a case in `tests/access` that shows its rule at work.

mod admin;
mod confirmation;
mod epochs;
mod fetch;
mod find_coordinator;
mod groups;
mod inspection;
mod list_offsets;
mod metadata;
mod probe;
mod produce;
mod producer_id;
mod sasl;
mod topics;
mod transaction_admin;
mod transaction_markers;
mod transactions;
mod versions;

pub(super) use fetch::FetchSession;
use kafka_protocol::messages::*;
pub(super) use versions::unsupported;

use super::access::ANYBODY;
use super::call::Api;
use crate::security::acl::Operation::*;
use crate::security::acl::ResourceType::{Cluster, Group, Topic, TransactionalId};

#[rustfmt::skip]
pub(super) static APIS: &[Api] = &[
    // Older releases of librdkafka compress only if Produce is advertised from v0.
    Api::new::<ProduceRequest>(3..=13, &[(TransactionalId, Write), (Topic, Write)], produce::SHAPE, produce::work).advertised_from(0),
    Api::new::<FetchRequest>(4..=18, &[(Topic, Read)], fetch::SHAPE, fetch::work),
    Api::new::<ListOffsetsRequest>(1..=11, &[(Topic, Describe)], list_offsets::SHAPE, |call| call.in_turn(list_offsets::answer)),
    Api::new::<MetadataRequest>(0..=13, &[(Topic, Describe)], metadata::SHAPE, |call| call.in_turn(metadata::answer)),
    Api::new::<OffsetCommitRequest>(2..=9, &[(Group, Read), (Topic, Read)], groups::offsets::COMMIT, |call| call.in_turn(groups::offsets::commit)),
    Api::new::<OffsetFetchRequest>(1..=9, &[(Group, Describe), (Topic, Describe)], groups::offsets::FETCH, |call| call.in_turn(groups::offsets::fetch)),
    Api::new::<FindCoordinatorRequest>(0..=6, &[(Group, Describe), (TransactionalId, Describe)], find_coordinator::SHAPE, |call| call.in_turn(find_coordinator::answer)),
    Api::new::<JoinGroupRequest>(0..=9, &[(Group, Read)], groups::members::JOIN, groups::members::join),
    Api::new::<HeartbeatRequest>(0..=4, &[(Group, Read)], groups::members::HEARTBEAT, |call| call.in_turn(groups::members::heartbeat)),
    Api::new::<LeaveGroupRequest>(0..=5, &[(Group, Read)], groups::members::LEAVE, |call| call.in_turn(groups::members::leave)),
    Api::new::<SyncGroupRequest>(0..=5, &[(Group, Read)], groups::members::SYNC, groups::members::sync),
    Api::new::<DescribeGroupsRequest>(0..=6, &[(Group, Describe)], groups::admin::DESCRIBE, |call| call.in_turn(groups::admin::describe)),
    Api::new::<ListGroupsRequest>(0..=5, &[(Group, Describe)], groups::admin::LIST, |call| call.in_turn(groups::admin::list)),
    Api::new::<SaslHandshakeRequest>(0..=1, ANYBODY, sasl::HANDSHAKE, sasl::handshake),
    Api::new::<ApiVersionsRequest>(0..=4, ANYBODY, versions::SHAPE, |call| call.in_turn(versions::answer)),
    Api::new::<CreateTopicsRequest>(2..=7, &[(Topic, Create)], topics::CREATE, |call| call.in_turn(topics::create)),
    Api::new::<DeleteTopicsRequest>(1..=6, &[(Topic, Delete)], topics::DELETE, |call| call.in_turn(topics::delete)),
    Api::new::<DeleteRecordsRequest>(0..=2, &[(Topic, Delete)], admin::delete_records::SHAPE, |call| call.in_turn(admin::delete_records::answer)),
    Api::new::<InitProducerIdRequest>(0..=5, &[(TransactionalId, Write), (Cluster, IdempotentWrite)], producer_id::SHAPE, |call| call.in_turn(producer_id::answer)),
    Api::new::<OffsetForLeaderEpochRequest>(2..=4, &[(Topic, Describe)], epochs::SHAPE, |call| call.in_turn(epochs::answer)),
    // Later versions of this one are for Kafka's brokers alone.
    Api::new::<AddPartitionsToTxnRequest>(0..=3, &[(TransactionalId, Write), (Topic, Write)], transactions::ADD_PARTITIONS, |call| call.in_turn(transactions::add_partitions)),
    Api::new::<AddOffsetsToTxnRequest>(0..=4, &[(TransactionalId, Write), (Group, Read)], transactions::ADD_OFFSETS, |call| call.in_turn(transactions::add_offsets)),
    Api::new::<EndTxnRequest>(0..=5, &[(TransactionalId, Write)], transactions::END, |call| call.in_turn(transactions::end)),
    Api::new::<WriteTxnMarkersRequest>(1..=1, &[(Cluster, Alter)], transaction_markers::SHAPE, |call| call.in_turn(transaction_markers::answer)),
    Api::new::<TxnOffsetCommitRequest>(0..=5, &[(TransactionalId, Write), (Group, Read), (Topic, Read)], transactions::COMMIT_OFFSETS, |call| call.in_turn(transactions::commit_offsets)),
    Api::new::<DescribeAclsRequest>(1..=3, &[(Cluster, Describe)], admin::acls::DESCRIBE, |call| call.in_turn(admin::acls::describe)),
    Api::new::<CreateAclsRequest>(1..=3, &[(Cluster, Alter)], admin::acls::CHANGE, |call| call.in_turn(admin::acls::create)),
    Api::new::<DeleteAclsRequest>(1..=3, &[(Cluster, Alter)], admin::acls::CHANGE, |call| call.in_turn(admin::acls::delete)),
    Api::new::<DescribeConfigsRequest>(1..=4, &[(Topic, DescribeConfigs), (Group, DescribeConfigs), (Cluster, DescribeConfigs)], admin::describe_configs::DESCRIBE, admin::describe_configs::describe),
    Api::new::<AlterConfigsRequest>(0..=2, &[(Topic, AlterConfigs), (Group, AlterConfigs), (Cluster, AlterConfigs)], admin::alter_configs::REPLACE, |call| call.in_turn(admin::alter_configs::replace)),
    Api::new::<AlterReplicaLogDirsRequest>(1..=2, &[(Cluster, Alter)], admin::log_dirs::ALTER, |call| call.in_turn(admin::log_dirs::alter)),
    Api::new::<DescribeLogDirsRequest>(1..=4, &[(Cluster, Describe)], admin::log_dirs::DESCRIBE, |call| call.in_turn(admin::log_dirs::describe)),
    Api::new::<SaslAuthenticateRequest>(0..=2, ANYBODY, sasl::AUTHENTICATE, sasl::authenticate),
    Api::new::<CreatePartitionsRequest>(0..=3, &[(Topic, Alter)], admin::partitions::CREATE, |call| call.in_turn(admin::partitions::create)),
    Api::new::<DeleteGroupsRequest>(0..=2, &[(Group, Delete)], groups::admin::DELETE, |call| call.in_turn(groups::admin::delete)),
    Api::new::<ElectLeadersRequest>(0..=2, &[(Cluster, Alter)], admin::partitions::ELECT, |call| call.in_turn(admin::partitions::elect)),
    Api::new::<IncrementalAlterConfigsRequest>(0..=1, &[(Topic, AlterConfigs), (Group, AlterConfigs), (Cluster, AlterConfigs)], admin::alter_configs::EDIT, |call| call.in_turn(admin::alter_configs::edit)),
    Api::new::<AlterPartitionReassignmentsRequest>(0..=1, &[(Cluster, Alter)], admin::reassignments::ALTER, |call| call.in_turn(admin::reassignments::alter)),
    Api::new::<ListPartitionReassignmentsRequest>(0..=0, &[(Cluster, Describe)], admin::reassignments::LIST, |call| call.in_turn(admin::reassignments::list)),
    Api::new::<OffsetDeleteRequest>(0..=0, &[(Group, Delete), (Topic, Read)], groups::offsets::DELETE, |call| call.in_turn(groups::offsets::delete)),
    Api::new::<DescribeClientQuotasRequest>(0..=1, &[(Cluster, DescribeConfigs)], admin::quotas::DESCRIBE, |call| call.in_turn(admin::quotas::describe)),
    Api::new::<AlterClientQuotasRequest>(0..=1, &[(Cluster, AlterConfigs)], admin::quotas::ALTER, |call| call.in_turn(admin::quotas::alter)),
    Api::new::<DescribeUserScramCredentialsRequest>(0..=0, &[(Cluster, Describe)], admin::users::DESCRIBE, |call| call.in_turn(admin::users::describe)),
    Api::new::<AlterUserScramCredentialsRequest>(0..=0, &[(Cluster, Alter)], admin::users::ALTER, |call| call.in_turn(admin::users::alter)),
    Api::new::<DescribeQuorumRequest>(0..=2, &[(Cluster, Describe)], admin::cluster::QUORUM, |call| call.in_turn(admin::cluster::quorum)),
    Api::new::<DescribeClusterRequest>(0..=2, ANYBODY, admin::cluster::DESCRIBE, |call| call.in_turn(admin::cluster::describe)),
    Api::new::<DescribeProducersRequest>(0..=0, &[(Topic, Read)], transaction_admin::PRODUCERS, |call| call.in_turn(transaction_admin::producers)),
    Api::new::<UnregisterBrokerRequest>(0..=0, &[(Cluster, Alter)], admin::cluster::UNREGISTER, |call| call.in_turn(admin::cluster::unregister)),
    Api::new::<DescribeTransactionsRequest>(0..=0, &[(TransactionalId, Describe)], transaction_admin::DESCRIBE, |call| call.in_turn(transaction_admin::describe)),
    Api::new::<ListTransactionsRequest>(0..=2, &[(TransactionalId, Describe)], transaction_admin::LIST, |call| call.in_turn(transaction_admin::list)),
    Api::new::<ConsumerGroupHeartbeatRequest>(0..=1, &[(Group, Read), (Topic, Describe)], groups::members::CONSUMER_HEARTBEAT, groups::members::consumer_heartbeat),
    Api::new::<ConsumerGroupDescribeRequest>(0..=1, &[(Group, Describe), (Topic, Describe)], groups::admin::DESCRIBE_CONSUMERS, |call| call.in_turn(groups::admin::describe_consumers)),
    Api::new::<ListConfigResourcesRequest>(0..=1, &[(Cluster, DescribeConfigs)], admin::describe_configs::LIST, |call| call.in_turn(admin::describe_configs::list)),
    Api::new::<DescribeTopicPartitionsRequest>(0..=0, &[(Topic, Describe)], admin::describe_partitions::SHAPE, |call| call.in_turn(admin::describe_partitions::answer)),
    Api::new::<AddRaftVoterRequest>(0..=0, &[(Cluster, Alter)], admin::voters::ADD, |call| call.in_turn(admin::voters::add)),
    Api::new::<RemoveRaftVoterRequest>(0..=0, &[(Cluster, Alter)], admin::voters::REMOVE, |call| call.in_turn(admin::voters::remove)),
];

#[cfg(test)]
mod tests {
    use super::*;

    fn page() -> String {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/compatibility.md");
        std::fs::read_to_string(path).unwrap()
    }

    #[test]
    fn the_documented_apis_are_exactly_the_served_ones() {
        let documented: Vec<String> = (page().lines())
            .map(|line| line.split('|').map(str::trim).skip(1).take(3).collect::<Vec<_>>())
            .filter(|cells| cells.first().is_some_and(|key| key.parse::<i16>().is_ok()))
            .map(|cells| cells.join(" "))
            .collect();
        let served = APIS.iter().map(|Api { key, versions, .. }| {
            let name = ApiKey::try_from(*key).unwrap();
            format!("{key} {name:?} {}-{}", versions.start(), versions.end())
        });
        assert_eq!(documented, served.collect::<Vec<_>>());
    }
}
