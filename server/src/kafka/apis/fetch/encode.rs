//! Writes a Fetch response field by field, because the codec's encoder would copy every record.

use std::collections::BTreeMap;

use bytes::BufMut;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_response::{EpochEndOffset, LeaderIdAndEpoch, NodeEndpoint};
use kafka_protocol::protocol::Encodable;
use stave_protocol::{BrokerId, LeaderEpoch};

use super::locality::RACKS_SINCE;
use super::progress::{PartitionReadings, Reading};
use super::session::NamedTopic;
use crate::kafka::Fault;
use crate::kafka::call::Call;
use crate::kafka::partitions::{self, Endpoint};
use crate::kafka::wire::{Response, put_varint, text};

const SESSIONS_SINCE: i16 = 7;
const FLEXIBLE_SINCE: i16 = 12;
const LEADER_HINTS_SINCE: i16 = 16;
const DIVERGING_EPOCH_TAG: u8 = 0;
const CURRENT_LEADER_TAG: u8 = 1;
const NODE_ENDPOINTS_TAG: u8 = 0;

/// A response that lacks only what [`complete`] fills in.
pub(super) fn response(
    call: &Call,
    topics: &[NamedTopic],
    readings: PartitionReadings,
) -> Result<Response, Fault> {
    let (image, version) = (&call.session.shard.view.borrow().image, call.version);
    let mut out = Encoder { response: call.response::<FetchRequest>(), version };
    let mut leaders = BTreeMap::new();
    out.response.fields.put_i32(0); // Throttle time.
    if version >= SESSIONS_SINCE {
        out.response.fields.put_i16(0); // No error.
        out.response.fields.put_i32(0); // Session id.
    }
    let runs = readings.chunk_by(|(a, _), (b, _)| a.topic == b.topic);
    let runs = Vec::from_iter(runs.map(|run| (&topics[run[0].0.topic as usize], run.len())));
    let mut readings = readings.into_iter();
    out.length(runs.len());
    for (topic, count) in runs {
        if version >= partitions::TOPIC_IDS_SINCE {
            out.response.fields.put_slice(topic.id.as_bytes());
        } else {
            out.string(&topic.name);
        }
        out.length(count);
        for (slot, reading) in readings.by_ref().take(count) {
            let error = reading.as_ref().err().filter(|_| version >= LEADER_HINTS_SINCE);
            let hint = error.and_then(|&code| {
                let known = partitions::topic_with_id(image, topic.id);
                let partition = partitions::partition(known, slot.index).ok()?;
                let (leader, epoch) =
                    partitions::leader_hint(image, &call.session.listener, partition, code)?;
                leaders.insert(leader.id, leader);
                Some((leader.id, epoch))
            });
            out.partition(slot.index, reading, hint)?;
        }
        out.no_tags();
    }
    out.endpoints(leaders)?;
    Ok(out.response)
}

/// Sets the first fields after the header, which depend on the size of the rest.
pub(super) fn complete(
    call: &Call,
    response: &mut Response,
    throttle_time_ms: i32,
    session_id: i32,
) {
    let mut fields = &mut response.fields[call.response::<FetchRequest>().fields.len()..];
    fields.put_i32(throttle_time_ms.max(call.throttle_time_ms()));
    if call.version >= SESSIONS_SINCE {
        fields.put_i16(0);
        fields.put_i32(session_id);
    }
}

struct Encoder {
    response: Response,
    version: i16,
}

impl Encoder {
    fn partition(
        &mut self,
        index: i32,
        reading: Result<Reading, Code>,
        hint: Option<(BrokerId, LeaderEpoch)>,
    ) -> Result<(), Fault> {
        let fields = &mut self.response.fields;
        fields.put_i32(index);
        fields.put_i16(reading.as_ref().err().map_or(0, Code::code));
        let reading = reading.ok();
        let bounds = reading.as_ref().and_then(|reading| reading.bounds);
        fields.put_i64(bounds.map_or(-1, |bounds| bounds.high_watermark.0));
        fields.put_i64(bounds.map_or(-1, |bounds| bounds.last_stable.0));
        if self.version >= 5 {
            fields.put_i64(bounds.map_or(-1, |bounds| bounds.log_start.0));
        }
        let aborted = reading.as_ref().map_or(&[][..], |reading| &reading.aborted);
        self.length(aborted.len());
        for transaction in aborted {
            self.response.fields.put_i64(transaction.producer_id);
            self.response.fields.put_i64(transaction.first.0);
            self.no_tags();
        }
        if self.version >= RACKS_SINCE {
            let preferred = reading.as_ref().and_then(|reading| reading.preferred_replica);
            self.response.fields.put_i32(preferred.map_or(-1, |replica| replica.0));
        }
        self.length(reading.as_ref().map_or(0, Reading::size));
        let diverges_at = reading.as_ref().and_then(|reading| reading.diverges_at);
        self.response.splice(reading.map(|reading| reading.batches).unwrap_or_default());

        if let Some((epoch, end)) = diverges_at {
            let value = EpochEndOffset::default().with_epoch(epoch.0).with_end_offset(end.0);
            self.only_tag(DIVERGING_EPOCH_TAG, &[], &[value])
        } else if let Some((leader, epoch)) = hint {
            let value = LeaderIdAndEpoch::default()
                .with_leader_id(leader.0.into())
                .with_leader_epoch(epoch.0);
            self.only_tag(CURRENT_LEADER_TAG, &[], &[value])
        } else {
            self.no_tags();
            Ok(())
        }
    }

    fn endpoints(&mut self, leaders: BTreeMap<BrokerId, Endpoint<'_>>) -> Result<(), Fault> {
        if leaders.is_empty() {
            self.no_tags();
            return Ok(());
        }
        let mut count = Vec::new();
        put_varint(&mut count, leaders.len() + 1);
        let endpoints = leaders.into_values().map(|leader| {
            NodeEndpoint::default()
                .with_node_id(leader.id.0.into())
                .with_host(text(&leader.address.host))
                .with_port(leader.address.port.into())
                .with_rack(leader.rack.map(text))
        });
        self.only_tag(NODE_ENDPOINTS_TAG, &count, &endpoints.collect::<Vec<_>>())
    }

    /// Ends a structure with one tagged field, which holds `prefix` and then `values`.
    fn only_tag(&mut self, tag: u8, prefix: &[u8], values: &[impl Encodable]) -> Result<(), Fault> {
        let mut field = prefix.to_vec();
        for value in values {
            value
                .encode(&mut field, self.version)
                .map_err(|error| Fault::Codec(error.to_string()))?;
        }
        let fields = &mut self.response.fields;
        fields.put_slice(&[1, tag]);
        put_varint(fields, field.len());
        fields.put_slice(&field);
        Ok(())
    }

    fn no_tags(&mut self) {
        if self.version >= FLEXIBLE_SINCE {
            self.response.fields.put_u8(0);
        }
    }

    /// Of an array or of bytes. One that would overflow makes the whole frame too large to send.
    fn length(&mut self, length: usize) {
        if self.version >= FLEXIBLE_SINCE {
            put_varint(&mut self.response.fields, length + 1);
        } else {
            self.response.fields.put_i32(length as i32);
        }
    }

    /// The string is the name of a topic that exists, or comes from this request, so its length fits.
    fn string(&mut self, string: &str) {
        if self.version >= FLEXIBLE_SINCE {
            self.length(string.len());
        } else {
            self.response.fields.put_i16(string.len() as i16);
        }
        self.response.fields.put_slice(string.as_bytes());
    }
}
