//! The calls that brokers make to each other for transactions. See `docs/internals/formats.md`.

use stave_engine::TransactionVersion;
use stave_protocol::batch::Marker;
use stave_protocol::{LeaderEpoch, PartitionId, schema};

use super::confirm::{Claim, Confirmation, Question};
use super::markers::Order;
use super::{Call, Producer, Reply};

// Format 1.
schema! {
    enum Call {
        Confirm(Question),
        Mark(Order),
    }

    enum Reply {
        Confirmed(Confirmation),
        Refused(i16),
        Marked(Vec<PartitionId>),
    }

    struct Claim {
        id: String,
        producer: Producer,
        generation: TransactionVersion,
    }

    struct Question {
        claim: Claim,
        partitions: Vec<PartitionId>,
    }

    struct Confirmation {
        coordinator_epoch: i32,
        serial: u64,
        strangers: Vec<PartitionId>,
    }

    struct Order {
        marker: Marker,
        generation: TransactionVersion,
        serial: u64,
        partitions: Vec<(PartitionId, LeaderEpoch)>,
    }

    struct Producer {
        id: i64,
        epoch: i16,
    }
}
