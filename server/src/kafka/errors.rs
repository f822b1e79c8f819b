//! Finds the error codes in a response, so that they can be counted, and its throttle time.

use kafka_protocol::messages::*;

pub(super) trait ErrorCodes {
    /// Gives `visit` each error code, zero included.
    fn each_error_code(&self, visit: &mut impl FnMut(i16));

    fn throttle_for_at_least(&mut self, time_ms: i32);
}

/// Each path leads through any number of arrays to a field that holds a code. A response that has no
/// throttle time is marked `(unthrottled)`.
macro_rules! error_codes {
    ($($response:ident $(($mark:ident))?: $($($field:ident).+),+;)*) => {$(
        impl ErrorCodes for $response {
            fn each_error_code(&self, visit: &mut impl FnMut(i16)) {
                $(error_codes!(@walk visit, self, $($field).+);)+
            }

            fn throttle_for_at_least(&mut self, time_ms: i32) {
                error_codes!(@throttle self, time_ms $(, $mark)?);
            }
        }
    )*};
    (@throttle $value:ident, $time_ms:ident) => {
        $value.throttle_time_ms = $value.throttle_time_ms.max($time_ms)
    };
    (@throttle $value:ident, $time_ms:ident, unthrottled) => {
        _ = $time_ms
    };
    (@walk $visit:ident, $value:ident, $code:ident) => {
        $visit($value.$code)
    };
    (@walk $visit:ident, $value:ident, $array:ident . $($rest:ident).+) => {
        for element in &$value.$array {
            error_codes!(@walk $visit, element, $($rest).+);
        }
    };
}

error_codes! {
    AddOffsetsToTxnResponse: error_code;
    AddPartitionsToTxnResponse:
        results_by_topic_v3_and_below.results_by_partition.partition_error_code;
    AddRaftVoterResponse: error_code;
    AlterClientQuotasResponse: entries.error_code;
    AlterConfigsResponse: responses.error_code;
    AlterPartitionReassignmentsResponse: error_code, responses.partitions.error_code;
    AlterReplicaLogDirsResponse: results.partitions.error_code;
    AlterUserScramCredentialsResponse: results.error_code;
    ApiVersionsResponse: error_code;
    ConsumerGroupDescribeResponse: groups.error_code;
    ConsumerGroupHeartbeatResponse: error_code;
    CreateAclsResponse: results.error_code;
    CreatePartitionsResponse: results.error_code;
    CreateTopicsResponse: topics.error_code;
    DeleteAclsResponse: filter_results.error_code, filter_results.matching_acls.error_code;
    DeleteGroupsResponse: results.error_code;
    DeleteRecordsResponse: topics.partitions.error_code;
    DeleteTopicsResponse: responses.error_code;
    DescribeAclsResponse: error_code;
    DescribeClientQuotasResponse: error_code;
    DescribeClusterResponse: error_code;
    DescribeGroupsResponse: groups.error_code;
    DescribeLogDirsResponse: error_code, results.error_code;
    DescribeProducersResponse: topics.partitions.error_code;
    DescribeQuorumResponse (unthrottled): error_code, topics.partitions.error_code;
    DescribeTopicPartitionsResponse: topics.error_code, topics.partitions.error_code;
    DescribeTransactionsResponse: transaction_states.error_code;
    DescribeUserScramCredentialsResponse: error_code, results.error_code;
    ElectLeadersResponse: error_code, replica_election_results.partition_result.error_code;
    EndTxnResponse: error_code;
    FetchResponse: error_code, responses.partitions.error_code;
    FindCoordinatorResponse: error_code, coordinators.error_code;
    HeartbeatResponse: error_code;
    IncrementalAlterConfigsResponse: responses.error_code;
    InitProducerIdResponse: error_code;
    JoinGroupResponse: error_code;
    LeaveGroupResponse: error_code, members.error_code;
    ListConfigResourcesResponse: error_code;
    ListGroupsResponse: error_code;
    ListOffsetsResponse: topics.partitions.error_code;
    ListPartitionReassignmentsResponse: error_code;
    ListTransactionsResponse: error_code;
    MetadataResponse: error_code, topics.error_code, topics.partitions.error_code;
    OffsetCommitResponse: topics.partitions.error_code;
    OffsetDeleteResponse: error_code, topics.partitions.error_code;
    OffsetFetchResponse:
        error_code, groups.error_code, topics.partitions.error_code, groups.topics.partitions.error_code;
    OffsetForLeaderEpochResponse: topics.partitions.error_code;
    ProduceResponse: responses.partition_responses.error_code;
    RemoveRaftVoterResponse: error_code;
    SaslAuthenticateResponse (unthrottled): error_code;
    SaslHandshakeResponse (unthrottled): error_code;
    SyncGroupResponse: error_code;
    TxnOffsetCommitResponse: topics.partitions.error_code;
    UnregisterBrokerResponse: error_code;
    WriteTxnMarkersResponse (unthrottled): markers.topics.partitions.error_code;
}
