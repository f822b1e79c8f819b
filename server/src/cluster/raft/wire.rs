//! The protocol between control threads: after the greeting, messages and replies alternate.
//!
//! A frame is the length and CRC-32C of its body, both little-endian `u32`, then the postcard body.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, VoteOf};
use serde::Serialize;
use serde::de::DeserializeOwned;
use stave_protocol::BrokerId;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use uuid::Uuid;

use super::{RaftId, Types};
use crate::cluster::controller::{Answer, ApiError, Request};
use crate::metadata::{InFormat, Predecessor};
use crate::net::Address;

/// Room for the largest image that the controller's limits allow.
const BODY_MAX_BYTES: usize = 512 << 20;
const HEADER_BYTES: usize = 8;

pub(super) struct Envelope {
    /// The sender's founding, once it has one.
    pub(super) founding: Option<Uuid>,
    pub(super) message: Message,
}

pub(super) enum Message {
    /// Asks for the node's [`Report`]. Any node of any cluster may send it.
    Probe,
    Join(Applicant),
    /// A Raft RPC. It names its target, since another member may have taken over the address.
    Raft(RaftId, Rpc),
    Controller(Request),
    /// Asks for the [`QuorumStatus`].
    Status,
    /// Removes the learner of a broker that has been unregistered.
    Dismiss(BrokerId),
    ChangeVoters(VoterChange),
}

pub(super) enum Rpc {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, InFormat<1>),
    Transfer(TransferLeaderRequest<Types>),
    SnapshotV2(VoteOf<Types>, SnapshotMetaOf<Types>, InFormat<2>),
}

#[derive(Debug)]
pub(super) enum Reply {
    Refused(String),
    Report(Box<Report>),
    Admission(Admission),
    Append(AppendEntriesResponse<Types>),
    Vote(VoteResponse<Types>),
    Snapshot(SnapshotResponse<Types>),
    Transfer(TransferLeaderResponse<Types>),
    Controller(Answer),
    /// `None` from a node that does not lead.
    Status(Option<QuorumStatus>),
    Dismissed(bool),
    VotersChanged(Result<(), Unchanged>),
}

/// A node's answer to a probe.
#[derive(Clone, Debug)]
pub(super) struct Report {
    pub(super) id: RaftId,
    pub(super) incarnation: Uuid,
    pub(super) founding: Option<Uuid>,
    /// The voters as its settings list them.
    pub(super) listed: BTreeMap<BrokerId, Address>,
    /// Whether the node is the active controller.
    pub(super) leads: bool,
    /// The newest format that the node knows.
    pub(super) version: u16,
    /// `None` from a release that knows only format 1.
    pub(super) details: Option<Details>,
}

#[derive(Clone, Debug)]
pub(super) struct Details {
    /// Whether the node's `process.roles` has `controller`.
    pub(super) is_controller: bool,
    pub(super) is_voter: bool,
    /// The voters in the node's log.
    pub(super) voters: BTreeMap<RaftId, Address>,
    pub(super) vote: VoteOf<Types>,
    pub(super) last_log: Option<LogIdOf<Types>>,
    /// The last entry that it knows to be committed.
    pub(super) applied: Option<LogIdOf<Types>>,
    /// Whether it gets a leader's heartbeats, and yet cannot dial that leader.
    pub(super) cannot_dial_leader: bool,
    pub(super) predecessors: Vec<Predecessor>,
    /// Sorted. Only a controller that lists no voters has any.
    pub(super) bootstrap_servers: Vec<Address>,
    /// The id for a cluster that the node helps to found.
    pub(super) given_cluster_id: Option<String>,
    /// The id of the node's cluster, unless that was founded in format 1.
    pub(super) cluster_id: Option<String>,
}

/// A process that asks the leader to add it to the Raft group.
pub(super) struct Applicant {
    pub(super) id: RaftId,
    pub(super) incarnation: Uuid,
    pub(super) address: Address,
}

#[derive(Debug)]
pub(super) enum Admission {
    /// The applicant is a member, and a voter if it should be one.
    Member,
    /// The applicant must retry, for this reason.
    Later(String),
    /// Another process answers for its `node.id`, at this address.
    Duplicate(Address),
    /// The applicant lacks entries that it has acknowledged, so its files are an older copy.
    RolledBack,
}

pub(super) fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(value, vec![0; HEADER_BYTES]).map_err(io::Error::other)?;
    let (header, body) = frame.split_at_mut(HEADER_BYTES);
    check_length(body.len())?;
    header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
    header[4..].copy_from_slice(&crc32c::crc32c(body).to_le_bytes());
    Ok(frame)
}

/// Writes and flushes, since TLS buffers what the socket cannot take at once.
pub(super) async fn send(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// Reads one frame. Memory grows as bytes arrive, not from the length that is claimed.
pub(super) async fn read<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    let length = stream.read_u32_le().await? as usize;
    let checksum = stream.read_u32_le().await?;
    check_length(length)?;
    let mut body = Vec::new();
    if stream.take(length as u64).read_to_end(&mut body).await? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    if crc32c::crc32c(&body) != checksum {
        return Err(invalid("a frame's checksum does not match".to_owned()));
    }
    postcard::from_bytes(&body).map_err(|error| invalid(format!("a frame is malformed: {error}")))
}

fn check_length(bytes: usize) -> io::Result<()> {
    if bytes > BODY_MAX_BYTES {
        return Err(invalid(format!("a frame of {bytes} bytes is over {BODY_MAX_BYTES}")));
    }
    Ok(())
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// The Raft group as its leader sees it, for DescribeQuorum.
#[derive(Clone, Debug)]
pub(crate) struct QuorumStatus {
    pub(crate) leader: BrokerId,
    pub(crate) term: u64,
    /// How many entries are committed.
    pub(crate) committed: u64,
    pub(crate) members: Vec<MemberStatus>,
}

#[derive(Clone, Debug)]
pub(crate) struct MemberStatus {
    pub(crate) node: BrokerId,
    pub(crate) directory: Uuid,
    pub(crate) address: Address,
    pub(crate) is_voter: bool,
    /// The member's log end offset, if it has told this leader.
    pub(crate) entries: Option<u64>,
    /// When the member last answered, since the Unix epoch by the leader's clock.
    pub(crate) heard_at: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct VoterChange {
    pub(crate) node: BrokerId,
    /// If given, the node must have this directory id.
    pub(crate) directory: Option<Uuid>,
    /// True to add the node as a voter, false to remove it.
    pub(crate) votes: bool,
}

/// Why a change was not made.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unchanged {
    /// The voters are already as requested, perhaps by an earlier attempt of the same request.
    Unneeded(ApiError),
    Refused(ApiError),
    /// The caller should retry.
    Later(String),
}

impl Report {
    pub(super) fn bootstrap_servers(&self) -> &[Address] {
        self.details.as_ref().map_or(&[], |details| &details.bootstrap_servers)
    }

    /// Whether this is another process than `incarnation`, under the same `node.id`.
    pub(super) fn is_duplicate_of(&self, node: BrokerId, incarnation: Uuid) -> bool {
        self.id.node == node && self.incarnation != incarnation
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_frame_that_is_cut_or_has_any_bit_flipped_is_refused() {
        let frame = encode(&"metadata").unwrap();
        assert_eq!(read::<String>(&mut &frame[..]).await.unwrap(), "metadata");
        for cut in 0..frame.len() {
            assert!(read::<String>(&mut &frame[..cut]).await.is_err(), "cut at {cut}");
        }
        for bit in 0..frame.len() * 8 {
            let mut damaged = frame.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(read::<String>(&mut &damaged[..]).await.is_err(), "bit {bit}");
        }
    }

    #[tokio::test]
    async fn an_oversized_frame_is_refused_from_its_header() {
        let error = read::<String>(&mut &[0xff; HEADER_BYTES][..]).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
}
