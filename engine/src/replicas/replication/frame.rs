//! The replication protocol between shards.
//!
//! A frame is its size, a CRC of the next two parts, the messages' length, the messages, and the
//! bodies of the batches that they announce. Bodies have their own CRC, and are never copied.

use std::ops::Range;

use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use stave_protocol::batch::{Batch, Header};
use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use crate::log::{CleanerOffsets, Origin};
use crate::replica::{Flush, FlushV1};

/// Format 1 has no placeholders, and a node that knows only that would refuse the frame.
pub(crate) const PLACEHOLDER_FORMAT: u16 = 2;
/// From this format on, a follower reports how long it waited for a CPU.
pub(crate) const CPU_WAIT_FORMAT: u16 = 2;

/// Identifies a pull: one replication stream of a partition's records. A new pull supersedes the old
/// one, whose frames are then ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PullId {
    pub(crate) partition: PartitionId,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Follow {
    pub(crate) pull: PullId,
    /// The follower's LEO.
    pub(crate) end: Offset,
    /// The epoch of the record before that.
    pub(crate) last_epoch: Option<LeaderEpoch>,
    pub(crate) durable: DurableState,
}

/// What a follower has on its disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DurableState {
    pub(crate) durable_end: Offset,
    /// How far the log is compacted.
    pub(crate) cleaned: Offset,
    /// How far its records are deleted.
    pub(crate) deleted: Offset,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ToLeader {
    Follow(Follow),
    /// A progress report, with the flush times of the batches since the last one.
    Durable(PullId, DurableState, Vec<Flush>),
    /// The same in format 1.
    DurableV1(PullId, DurableState, Vec<FlushV1>),
    /// The leader may send this many more bytes of batches.
    Credit(u32),
    /// Whether the follower's disk can take records. A new link assumes so.
    DiskHealthy(bool),
    Repair(Repair),
    /// The answer to `EpochStart`: the follower's disk shows that it has joined the pull's epoch.
    /// The offset is its log start offset.
    Joined(PullId, Offset),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ToFollower {
    /// The next batches, which may be none. From format 2 on they include placeholders.
    Batches {
        pull: PullId,
        high_watermark: Offset,
        log_start: Offset,
        deleted_before: Offset,
        /// The compaction target.
        target: CleanerOffsets,
        headers: Vec<Header>,
    },
    /// Ends the pull: the follower has records that the leader does not. In the leader's log,
    /// `epoch` is the last that they can share, and it stops at `end`.
    Diverged {
        pull: PullId,
        epoch: LeaderEpoch,
        end: Offset,
    },
    /// Ends the pull: the leader no longer has what the follower needs next.
    Restart(PullId, Origin),
    Repair(Repair),
    /// From format 2: the pull is admitted, and the leader's epoch starts at this offset.
    EpochStart(PullId, Offset),
}

/// Either end of an active pull may ask the other for batches that it has lost.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Repair {
    Wanted(PullId, Range<Offset>),
    /// Format 1's answer, which says only how far the sender's log is cleaned.
    OfferedV1(PullId, Offset, Vec<Header>),
    /// The first wanted batches that the sender can read, with how far it has cleaned its log, and
    /// how far tombstones may be gone from it. The answer may be one placeholder: a follower lacks those offsets,
    /// or a leader has found that no replica has them.
    Offered(PullId, CleanerOffsets, Vec<Header>),
}

/// The other end broke the protocol, or its bytes were damaged. The link must close.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the peer sent {0}")]
pub struct ProtocolError(pub(crate) &'static str);

/// The chunks of a frame, its size included.
pub(crate) fn encode(messages: &[impl Serialize], mut bodies: Vec<Bytes>) -> Vec<Bytes> {
    let mut head = Vec::with_capacity(256);
    head.resize(12, 0);
    postcard::to_io(messages, &mut head).expect("plain data always encodes");
    let size = head.len() - 4 + bodies.iter().map(Bytes::len).sum::<usize>();
    let length = head.len() as u32 - 12;
    head[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c::crc32c(&head[8..]);
    head[4..8].copy_from_slice(&crc.to_be_bytes());
    head[..4].copy_from_slice(&(size as u32).to_be_bytes());
    bodies.insert(0, head.into());
    bodies
}

/// The messages and the bodies of a frame, given without its size prefix.
pub(crate) fn decode<M: DeserializeOwned>(
    mut frame: Bytes,
) -> Result<(Vec<M>, Bytes), ProtocolError> {
    let mut messages = || {
        let crc = frame.try_get_u32().ok()?;
        let length = (&frame[..]).try_get_u32().ok()? as usize;
        let checked = frame.get(..4 + length).filter(|bytes| crc32c::crc32c(bytes) == crc)?;
        let messages = postcard::from_bytes(&checked[4..]).ok()?;
        frame.advance(4 + length);
        Some(messages)
    };
    Ok((messages().ok_or(ProtocolError("a damaged frame"))?, frame))
}

/// Joins a header with the next of a frame's bodies.
pub(crate) fn take_batch(header: Header, bodies: &mut Bytes) -> Result<Batch, ProtocolError> {
    let length = header.batch_bytes().expect("checked in decoding") - Header::BYTES;
    (length <= bodies.len())
        .then(|| Batch { header, body: bodies.split_to(length) })
        .filter(|batch| batch.header.is_plausible())
        .filter(|batch| match batch.header.is_placeholder() {
            true => batch.body.is_empty() && !batch.is_intact(),
            false => batch.is_intact(),
        })
        .ok_or(ProtocolError("a damaged batch"))
}

/// A frame for a follower that holds four records in its first pull: all four are committed.
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn bounds_frame(log_start: Offset, target: CleanerOffsets) -> Vec<Bytes> {
    let partition = crate::testing::partition(0);
    let message = ToFollower::Batches {
        pull: PullId { partition, leader_epoch: LeaderEpoch(1), serial: 2 },
        high_watermark: Offset(4),
        log_start,
        deleted_before: Offset(0),
        target,
        headers: Vec::new(),
    };
    encode(&[message], Vec::new())
}

/// For the fuzzer to start from: frames for a leader (0) and a follower (1) that hold four records.
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn rare_frames() -> impl Iterator<Item = (u8, Vec<Bytes>)> {
    use crate::testing::{batch, partition};
    let pull = PullId { partition: partition(0), leader_epoch: LeaderEpoch(1), serial: 2 };
    let durable = DurableState { durable_end: Offset(4), cleaned: Offset(0), deleted: Offset(0) };
    let Batch { mut header, body } = batch(2, 4, 1);
    header.leader_epoch = pull.leader_epoch.0.into();
    let repairs = || {
        let offer = Repair::Offered(pull, CleanerOffsets::default(), vec![header]);
        [Repair::Wanted(pull, Offset(0)..Offset(2)), offer]
    };
    let reports = [
        ToLeader::Durable(pull, durable, Vec::new()),
        ToLeader::DurableV1(pull, durable, Vec::new()),
        ToLeader::DiskHealthy(false),
        ToLeader::Joined(pull, Offset(0)),
    ];
    let replies = [
        ToFollower::EpochStart(pull, Offset(4)),
        ToFollower::Diverged { pull, epoch: LeaderEpoch(1), end: Offset(2) },
        ToFollower::Restart(pull, crate::log::Log::default().origin()),
    ];
    let to_leader = reports.into_iter().chain(repairs().map(ToLeader::Repair));
    let to_follower = replies.into_iter().chain(repairs().map(ToFollower::Repair));
    let mut frames = Vec::from_iter(to_leader.map(|one| (0, encode(&[one], vec![body.clone()]))));
    frames.extend(to_follower.map(|one| (1, encode(&[one], vec![body.clone()]))));
    frames.push((
        1,
        bounds_frame(Offset(2), CleanerOffsets { cleaned: Offset(4), purged: Offset(2) }),
    ));
    frames.into_iter()
}

/// Recomputes the CRC of each batch in a frame for a leader (0) or a follower (1). The frame has no
/// size prefix.
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn fix_batch_crcs(side: usize, frame: Bytes) -> Bytes {
    fn fix<M: Serialize + DeserializeOwned>(
        frame: Bytes,
        headers: impl Fn(&mut M) -> &mut [Header],
    ) -> Bytes {
        let Ok((mut messages, bodies)) = decode(frame.clone()) else { return frame };
        let mut rest = &bodies[..];
        for header in messages.iter_mut().flat_map(headers) {
            let length = header.batch_bytes().expect("checked in decoding") - Header::BYTES;
            let Some(body) = rest.split_off(..length) else { break };
            header.crc = header.checksum(body).into();
        }
        Bytes::from(encode(&messages, vec![bodies]).concat()).slice(4..)
    }
    match side {
        0 => fix(frame, |message| match message {
            ToLeader::Repair(Repair::Offered(.., headers)) => headers,
            _ => &mut [],
        }),
        _ => fix(frame, |message| match message {
            ToFollower::Batches { headers, .. }
            | ToFollower::Repair(Repair::Offered(.., headers)) => headers,
            _ => &mut [],
        }),
    }
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct PullId {
            partition: PartitionId,
            leader_epoch: LeaderEpoch,
            serial: u64,
        }

        struct Follow {
            pull: PullId,
            end: Offset,
            last_epoch: Option<LeaderEpoch>,
            durable: DurableState,
        }

        struct DurableState {
            durable_end: Offset,
            cleaned: Offset,
            deleted: Offset,
        }

        enum ToLeader {
            Follow(Follow),
            DurableV1(PullId, DurableState, Vec<FlushV1>),
            Credit(u32),
            DiskHealthy(bool),
            Repair(Repair),
            // Format 2.
            Joined(PullId, Offset),
            Durable(PullId, DurableState, Vec<Flush>),
        }

        enum ToFollower {
            Batches {
                pull: PullId,
                high_watermark: Offset,
                log_start: Offset,
                deleted_before: Offset,
                target: CleanerOffsets,
                headers: Vec<Header>,
            },
            Diverged {
                pull: PullId,
                epoch: LeaderEpoch,
                end: Offset,
            },
            Restart(PullId, Origin),
            Repair(Repair),
            // Format 2.
            EpochStart(PullId, Offset),
        }

        enum Repair {
            Wanted(PullId, Range<Offset>),
            OfferedV1(PullId, Offset, Vec<Header>),
            // Format 2.
            Offered(PullId, CleanerOffsets, Vec<Header>),
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::testing::{batch, partition};

    fn sample() -> (Batch, Vec<u8>) {
        let batch = batch(3, 100, 0);
        let message = ToFollower::Batches {
            pull: PullId { partition: partition(0), leader_epoch: LeaderEpoch(4), serial: 9 },
            high_watermark: Offset(7),
            log_start: Offset(2),
            deleted_before: Offset(3),
            target: CleanerOffsets::default(),
            headers: vec![batch.header],
        };
        let frame = encode(&[message], vec![batch.body.clone()]).concat();
        assert_eq!((&frame[..]).get_u32() as usize, frame.len() - 4);
        (batch, frame[4..].to_vec())
    }

    fn first_batch(frame: Vec<u8>) -> Option<Batch> {
        let (messages, mut bodies) = decode::<ToFollower>(frame.into()).ok()?;
        let ToFollower::Batches { headers, .. } = messages.first()? else { return None };
        take_batch(*headers.first()?, &mut bodies).ok()
    }

    #[test]
    fn a_frame_gives_back_its_batch_unless_any_byte_is_changed_or_missing() {
        let (batch, frame) = sample();
        assert_eq!(first_batch(frame.clone()), Some(batch));
        for index in 0..frame.len() {
            let mut changed = frame.clone();
            changed[index] ^= 0x10;
            assert_eq!(first_batch(changed), None, "byte {index}");
            assert_eq!(first_batch(frame[..index].to_vec()), None, "{index} bytes");
        }
    }

    #[test]
    fn nonsense_with_a_good_checksum_gives_no_batch_but_the_real_one() {
        let ((batch, frame), mut rng) = (sample(), Rng::with_seed(1));
        let checked = 4..frame.len() - batch.body.len();
        for _ in 0..20_000 {
            let mut changed = frame.clone();
            for _ in 0..rng.usize(1..4) {
                changed[rng.usize(8..checked.end)] = rng.u8(..);
            }
            let crc = crc32c::crc32c(&changed[checked.clone()]);
            changed[..4].copy_from_slice(&crc.to_be_bytes());
            assert!(first_batch(changed).is_none_or(|found| found.body == batch.body));
        }
    }
}
