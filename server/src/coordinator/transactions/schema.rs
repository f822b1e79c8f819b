//! The calls that brokers make to each other for transactions. See `docs/internals/formats.md`.

use stave_engine::TransactionVersion;
use stave_protocol::batch::Marker;
use stave_protocol::{LeaderEpoch, PartitionId, schema};

use super::abort::AbortRequest;
use super::markers::MarkerRequest;
use super::verify::{TxnIdentity, Verification, VerifyRequest};
use super::{Call, Producer, Reply};

// Format 1, to which format 2 adds `Abort` and `IsAborting`.
schema! {
    enum Call {
        Verify(VerifyRequest),
        WriteMarkers(MarkerRequest),
        Abort(AbortRequest),
    }

    enum Reply {
        Verified(Verification),
        Refused(i16),
        MarkersWritten(Vec<PartitionId>),
        IsAborting(bool),
    }

    struct TxnIdentity {
        id: String,
        producer: Producer,
        txn_version: TransactionVersion,
    }

    struct VerifyRequest {
        identity: TxnIdentity,
        partitions: Vec<PartitionId>,
    }

    struct Verification {
        coordinator_epoch: i32,
        serial: u64,
        missing: Vec<PartitionId>,
    }

    struct MarkerRequest {
        marker: Marker,
        txn_version: TransactionVersion,
        serial: u64,
        partitions: Vec<(PartitionId, LeaderEpoch)>,
    }

    struct AbortRequest {
        coordinator: (PartitionId, LeaderEpoch),
        producer: Producer,
        partition: PartitionId,
    }

    struct Producer {
        id: i64,
        epoch: i16,
    }
}
