//! Kafka's error code for each error of the engine and of the transaction coordinator.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;
use stave_engine::PartitionError;
use stave_protocol::batch::BatchError;

/// A version that predates a code gets an older code that its clients also retry.
pub(super) fn of_partition_error(refusal: &PartitionError, api: ApiKey, version: i16) -> Code {
    match refusal {
        PartitionError::NotLeader | PartitionError::OutOfSync { .. } => Code::NotLeaderOrFollower,
        PartitionError::FencedLeaderEpoch => Code::FencedLeaderEpoch,
        PartitionError::UnknownLeaderEpoch => Code::UnknownLeaderEpoch,
        PartitionError::NotEnoughReplicas => Code::NotEnoughReplicas,
        PartitionError::NotEnoughReplicasAfterAppend => Code::NotEnoughReplicasAfterAppend,
        PartitionError::OffsetOutOfRange => Code::OffsetOutOfRange,
        PartitionError::OffsetNotAvailable => match (api, version) {
            (ApiKey::ListOffsets, ..=4) => Code::LeaderNotAvailable,
            _ => Code::OffsetNotAvailable,
        },
        PartitionError::OutOfOrderSequence { .. } => Code::OutOfOrderSequenceNumber,
        PartitionError::InvalidProducerEpoch => Code::InvalidProducerEpoch,
        PartitionError::NoOpenTransaction | PartitionError::TransactionIsOpen => {
            Code::InvalidTxnState
        }
        PartitionError::CoordinatorFenced => Code::TransactionCoordinatorFenced,
        PartitionError::Batch(BatchError::Corrupt(_)) => Code::CorruptMessage,
        PartitionError::Batch(BatchError::Invalid(_)) => Code::InvalidRecord,
        PartitionError::Batch(
            BatchError::TooLarge { .. }
            | BatchError::RecompressedTooLarge { .. }
            | BatchError::PlainTooLarge { .. }
            | BatchError::AllowanceSpent,
        ) => Code::MessageTooLarge,
        PartitionError::Batch(BatchError::Records(bad)) => match bad.cause.fault.is_timestamp() {
            true => Code::InvalidTimestamp,
            false => Code::InvalidRecord,
        },
        PartitionError::Storage | PartitionError::Damaged { .. } => match (api, version) {
            (ApiKey::Produce, ..=3) | (ApiKey::Fetch, ..=5) => Code::NotLeaderOrFollower,
            _ => Code::KafkaStorageError,
        },
        _ => Code::UnknownServerError,
    }
}

/// What a client is told of a transaction coordinator's answer.
pub(super) fn of_coordinator(code: Code, api: ApiKey, version: i16) -> Code {
    use ApiKey::{
        AddOffsetsToTxn, AddPartitionsToTxn, EndTxn, InitProducerId, Produce, TxnOffsetCommit,
    };
    match (code, api, version) {
        (Code::ProducerFenced, InitProducerId, ..=3)
        | (Code::ProducerFenced, AddPartitionsToTxn | AddOffsetsToTxn | EndTxn, ..=1) => {
            Code::InvalidProducerEpoch
        }
        (Code::TransactionAbortable, Produce, ..=10)
        | (Code::TransactionAbortable, TxnOffsetCommit, ..=3) => Code::InvalidTxnState,
        // Every producer retries NOT_ENOUGH_REPLICAS, without refreshing its metadata.
        (Code::CoordinatorNotAvailable, Produce, _)
        | (Code::ConcurrentTransactions, Produce, ..=11) => Code::NotEnoughReplicas,
        (Code::CoordinatorLoadInProgress, TxnOffsetCommit, ..=1)
        | (Code::ConcurrentTransactions, TxnOffsetCommit, ..=4)
        | (Code::UnknownTopicOrPartition, AddOffsetsToTxn, _) => Code::CoordinatorNotAvailable,
        _ => code,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_versions_get_codes_that_they_know() {
        for (refusal, api, last_old_version, old, new) in [
            (PartitionError::Storage, ApiKey::Produce, 3, 6, 56),
            (PartitionError::Storage, ApiKey::Fetch, 5, 6, 56),
            (PartitionError::OffsetNotAvailable, ApiKey::ListOffsets, 4, 5, 78),
        ] {
            assert_eq!(of_partition_error(&refusal, api, last_old_version).code(), old);
            assert_eq!(of_partition_error(&refusal, api, last_old_version + 1).code(), new);
        }
    }
}
