//! What control threads send each other, in bytes. See `docs/internals/formats.md`.
//!
//! Raft's own RPCs, entries, votes and memberships use openraft's layouts. The files in
//! `tools/tests/fixtures` check that those still match earlier releases.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, VoteOf};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use stave_protocol::{BrokerId, schema};
use uuid::Uuid;

use super::wire::{Admission, Applicant, Details, Envelope, Message, Reply, Report, Rpc};
use super::{MemberStatus, QuorumStatus, RaftId, Types, Unchanged, VoterChange};
use crate::cluster::controller::{Answer, ApiError, Request};
use crate::metadata::{Format, InFormat, Predecessor};
use crate::net::Address;

// Format 1.
schema! {
    struct RaftId {
        node: BrokerId,
        directory: Uuid,
    }

    struct Envelope {
        founding: Option<Uuid>,
        message: Message,
    }

    enum Message {
        Probe,
        Join(Applicant),
        Raft(RaftId, Rpc),
        Controller(Request),
        Status,
        Dismiss(BrokerId),
        // From format 2.
        ChangeVoters(VoterChange),
    }

    enum Rpc {
        Append(AppendEntriesRequest<Types>),
        PreVote(VoteRequest<Types>),
        Vote(VoteRequest<Types>),
        Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, InFormat<1>),
        Transfer(TransferLeaderRequest<Types>),
        // From format 2.
        SnapshotV2(VoteOf<Types>, SnapshotMetaOf<Types>, InFormat<2>),
    }

    enum Reply {
        Refused(String),
        Report(Box<Report>),
        Admission(Admission),
        Append(AppendEntriesResponse<Types>),
        Vote(VoteResponse<Types>),
        Snapshot(SnapshotResponse<Types>),
        Transfer(TransferLeaderResponse<Types>),
        Controller(Answer),
        Status(Option<QuorumStatus>),
        Dismissed(bool),
        // From format 2.
        VotersChanged(Result<(), Unchanged>),
    }

    struct Applicant {
        id: RaftId,
        incarnation: Uuid,
        address: Address,
    }

    enum Admission {
        Member,
        Later(String),
        Duplicate(Address),
        // From format 2.
        RolledBack,
    }

    struct QuorumStatus {
        leader: BrokerId,
        term: u64,
        committed: u64,
        members: Vec<MemberStatus>,
    }

    struct MemberStatus {
        node: BrokerId,
        directory: Uuid,
        address: Address,
        is_voter: bool,
        entries: Option<u64>,
        heard_at: Option<Duration>,
    }
}

// Format 2.
schema! {
    struct Details {
        is_controller: bool,
        is_voter: bool,
        voters: BTreeMap<RaftId, Address>,
        vote: VoteOf<Types>,
        last_log: Option<LogIdOf<Types>>,
        applied: Option<LogIdOf<Types>>,
        cannot_dial_leader: bool,
        predecessors: Vec<Predecessor>,
        bootstrap_servers: Vec<Address>,
        given_cluster_id: Option<String>,
        cluster_id: Option<String>,
    }

    struct VoterChange {
        node: BrokerId,
        directory: Option<Uuid>,
        votes: bool,
    }

    enum Unchanged {
        Unneeded(ApiError),
        Refused(ApiError),
        Later(String),
    }
}

/// A report is how a node learns another's format, so it cannot wait for an upgrade. Each format
/// appends to it. It is the last thing in its frame, and a reader ignores what it does not know.
type ReportV1 = (RaftId, Uuid, Option<Uuid>, BTreeMap<BrokerId, Address>, bool, u16);

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self { id, incarnation, founding, listed, leads, version, details } = self;
        let first: ReportV1 = (*id, *incarnation, *founding, listed.clone(), *leads, *version);
        match details {
            Some(details) => (first, details).serialize(to),
            None => first.serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Report {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_tuple(2, ReportParts)
    }
}

struct ReportParts;

impl<'de> Visitor<'de> for ReportParts {
    type Value = Report;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a node's report")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Report, A::Error> {
        let first: ReportV1 = parts.next_element()?.ok_or(A::Error::invalid_length(0, &self))?;
        let (id, incarnation, founding, listed, leads, version) = first;
        let details = if version >= Format::V2.0 { parts.next_element()? } else { None };
        Ok(Report { id, incarnation, founding, listed, leads, version, details })
    }
}
