//! A classic group as Kafka's GroupMetadataValue.
//!
//! A record with members and no leader is of a group that has been downgraded, and must rebalance.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::{Classic, ClassicMember, Phase};
use crate::coordinator::groups::codec::{Reader, Writer};
use crate::coordinator::groups::identity::Client;
use crate::coordinator::groups::records::Key;
use crate::coordinator::groups::{Step, duration};

const VERSION: i16 = 3;

impl Classic {
    /// Records when the group switched to this protocol. Without that record, a replay would take
    /// its offsets for long abandoned and expire them.
    pub(in crate::coordinator::groups) fn store_empty(&mut self, step: &mut Step<'_>) {
        Self { protocol_type: self.protocol_type.clone(), ..Self::default() }.store(step);
        self.stored_at_ms = Some(step.now.stamp_ms());
    }

    pub(super) fn store(&mut self, step: &mut Step<'_>) {
        self.stored_at_ms = Some(step.now.stamp_ms());
        let is_stable = self.phase == Phase::Stable;
        let mut value = Writer::new(VERSION, false);
        value.string(&self.protocol_type).i32(self.generation);
        value.nullable(self.has_members().then_some(&self.protocol));
        value.nullable(is_stable.then_some(&self.leader));
        value.i64(step.now.stamp_ms()).array(&self.members, |value, (id, member)| {
            value
                .string(id)
                .nullable(member.instance.as_deref())
                .string(&member.client.id)
                .string(&member.client.host)
                .i32(member.rebalance_timeout.as_millis() as i32)
                .i32(member.session_timeout.as_millis() as i32)
                .blob(member.metadata(&self.protocol).expect("every member offers it"))
                .blob(&member.assignment)
        });
        step.records.put(Key::Classic, &value);
    }

    /// The record has only the chosen protocol. Members offer their others when they rejoin.
    pub(in crate::coordinator::groups) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut value = Reader::value(bytes, VERSION, false)?;
        let (protocol_type, generation) = (value.string()?.to_owned(), value.i32()?);
        let protocol = value.nullable()?.unwrap_or_default().to_owned();
        let leader = value.nullable()?.unwrap_or_default().to_owned();
        let stored_at_ms = Some(value.i64()?);
        let members: BTreeMap<_, _> = value.array(|value| {
            let id = value.string()?.to_owned();
            let member = ClassicMember {
                instance: value.nullable()?.map(str::to_owned),
                client: Client { id: value.string()?.into(), host: value.string()?.into() },
                rebalance_timeout: duration(value.i32()?)?,
                session_timeout: duration(value.i32()?)?,
                protocols: vec![(protocol.clone(), Bytes::copy_from_slice(value.blob()?))],
                assignment: Bytes::copy_from_slice(value.blob()?),
                is_restored: true,
                ..ClassicMember::default()
            };
            Some((id, member))
        })?;
        let phase = match (members.is_empty(), leader.is_empty()) {
            (true, _) => Phase::Empty,
            (false, false) => Phase::Stable,
            // `resume` sets the deadline.
            (false, true) => Phase::Joining { until: Duration::ZERO, delay_until: None },
        };
        let pending = BTreeMap::new();
        Some(Self {
            protocol_type,
            stored_at_ms,
            phase,
            generation,
            protocol,
            leader,
            members,
            pending,
        })
    }
}
