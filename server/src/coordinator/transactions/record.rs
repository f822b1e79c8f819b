//! The state of one transactional id, and its record in `__transaction_state`.
//!
//! The bytes are Kafka's TransactionLogKey and version 1 of its TransactionLogValue. Each record
//! holds the whole state, so only an id's last one counts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use stave_engine::TransactionVersion;

const KEY_TYPE: i16 = 0;
const VALUE_VERSION: i16 = 1;
const PREVIOUS_ID_TAG: usize = 0;
const TXN_VERSION_TAG: usize = 2;
/// Stave's own tag, which Kafka's readers skip. It lets a new coordinator recognise a retry.
const PREVIOUS_EPOCH_TAG: usize = 10_000;

/// A producer id and epoch. In transaction version 2, each transaction has an epoch of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Producer {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

impl Producer {
    pub(crate) const NONE: Self = Self { id: -1, epoch: -1 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// The producer has begun no transaction since InitProducerId.
    Empty,
    Ongoing,
    /// The outcome is decided, and some partitions may lack their markers.
    Prepare {
        committed: bool,
    },
    Complete {
        committed: bool,
    },
}

impl State {
    /// A state's index here is its number in a record.
    pub(crate) const NAMED: [(Self, &str); 6] = [
        (Self::Empty, "Empty"),
        (Self::Ongoing, "Ongoing"),
        (Self::Prepare { committed: true }, "PrepareCommit"),
        (Self::Prepare { committed: false }, "PrepareAbort"),
        (Self::Complete { committed: true }, "CompleteCommit"),
        (Self::Complete { committed: false }, "CompleteAbort"),
    ];

    fn number(self) -> usize {
        Self::NAMED.iter().position(|&(state, _)| state == self).expect("every state is listed")
    }

    pub(crate) fn name(self) -> &'static str {
        Self::NAMED[self.number()].1
    }
}

/// Partition numbers, by the name of their topic.
pub(crate) type Partitions = BTreeMap<Arc<str>, BTreeSet<i32>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TransactionRecord {
    pub(crate) producer: Producer,
    /// The id and epoch before the last bump, for as long as the client may retry with them.
    pub(super) previous: Option<Producer>,
    pub(crate) timeout_ms: i32,
    pub(crate) state: State,
    pub(crate) partitions: Partitions,
    pub(super) updated_ms: i64,
    /// When the last transaction began, or -1.
    pub(crate) started_ms: i64,
    /// For a decided transaction, version 2 means that the decision bumped the epoch.
    pub(super) txn_version: TransactionVersion,
}

pub(super) fn encode_key(id: &str) -> Vec<u8> {
    [&KEY_TYPE.to_be_bytes(), &(id.len() as i16).to_be_bytes(), id.as_bytes()].concat()
}

pub(super) fn decode_key(mut key: &[u8]) -> Option<&str> {
    key.try_get_i16().ok().filter(|&kind| kind == KEY_TYPE)?;
    let length = key.try_get_u16().ok()?;
    str::from_utf8(key.get(..length.into())?).ok()
}

impl TransactionRecord {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_i16(VALUE_VERSION);
        bytes.put_i64(self.producer.id);
        bytes.put_i16(self.producer.epoch);
        bytes.put_i32(self.timeout_ms);
        bytes.put_u8(self.state.number() as u8);
        // A length is written as one more than it is, and zero means null.
        put_varint(&mut bytes, self.partitions.len() + usize::from(self.state != State::Empty));
        for (topic, indexes) in &self.partitions {
            put_varint(&mut bytes, topic.len() + 1);
            bytes.put_slice(topic.as_bytes());
            put_varint(&mut bytes, indexes.len() + 1);
            indexes.iter().for_each(|&index| bytes.put_i32(index));
            put_tags(&mut bytes, &[]);
        }
        bytes.put_i64(self.updated_ms);
        bytes.put_i64(self.started_ms);
        let previous = self.previous.map(|old| (old.id.to_be_bytes(), old.epoch.to_be_bytes()));
        let tags = [
            previous.as_ref().map(|(id, _)| (PREVIOUS_ID_TAG, &id[..])),
            (self.txn_version == TransactionVersion::V2).then_some((TXN_VERSION_TAG, &[0, 2])),
            previous.as_ref().map(|(_, epoch)| (PREVIOUS_EPOCH_TAG, &epoch[..])),
        ];
        put_tags(&mut bytes, &Vec::from_iter(tags.into_iter().flatten()));
        bytes
    }

    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        bytes.try_get_i16().ok().filter(|&version| version == VALUE_VERSION)?;
        let producer = Producer { id: bytes.try_get_i64().ok()?, epoch: bytes.try_get_i16().ok()? };
        let timeout_ms = bytes.try_get_i32().ok()?;
        let &(state, _) = State::NAMED.get(usize::from(bytes.try_get_u8().ok()?))?;
        let mut partitions = Partitions::new();
        for _ in 1..get_varint(bytes)? {
            let length = get_varint(bytes)?.checked_sub(1)?;
            let topic = str::from_utf8(bytes.split_off(..length)?).ok()?;
            let indexes = (1..get_varint(bytes)?).map(|_| bytes.try_get_i32().ok());
            partitions.insert(topic.into(), indexes.collect::<Option<_>>()?);
            get_tags(bytes)?;
        }
        let (updated_ms, started_ms) = (bytes.try_get_i64().ok()?, bytes.try_get_i64().ok()?);
        let tags = get_tags(bytes)?;
        let tag = |tag| tags.get(&tag).copied().unwrap_or_default();
        let previous_id = tag(PREVIOUS_ID_TAG).try_get_i64().ok();
        let previous = previous_id.zip(tag(PREVIOUS_EPOCH_TAG).try_get_i16().ok());
        let txn_version = match tag(TXN_VERSION_TAG).try_get_i16() {
            Ok(2..) => TransactionVersion::V2,
            _ => TransactionVersion::V1,
        };
        Some(Self {
            producer,
            previous: previous.map(|(id, epoch)| Producer { id, epoch }),
            timeout_ms,
            state,
            partitions,
            updated_ms,
            started_ms,
            txn_version,
        })
    }
}

fn put_varint(bytes: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

fn get_varint(bytes: &mut &[u8]) -> Option<usize> {
    let length = bytes.iter().take(5).position(|&byte| byte < 0x80)?;
    let groups = bytes.split_off(..=length)?.iter().rev();
    Some(groups.fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)))
}

fn put_tags(bytes: &mut Vec<u8>, tags: &[(usize, &[u8])]) {
    put_varint(bytes, tags.len());
    for &(tag, value) in tags {
        put_varint(bytes, tag);
        put_varint(bytes, value.len());
        bytes.put_slice(value);
    }
}

fn get_tags<'a>(bytes: &mut &'a [u8]) -> Option<BTreeMap<usize, &'a [u8]>> {
    let fields = (0..get_varint(bytes)?).map(|_| {
        let (tag, length) = (get_varint(bytes)?, get_varint(bytes)?);
        Some((tag, bytes.split_off(..length)?))
    });
    fields.collect()
}
