//! Produce. A request's batches are put in line as it arrives, and its answer waits for their acks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::Either;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse,
    TopicProduceResponse,
};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse, TopicName};
use stave_engine::{Acks, PartitionError, TransactionVersion};
use stave_protocol::batch::{BadRecord, Batch, BatchError};
use stave_protocol::stages::Write;

use crate::admission::memory::Reservation;
use crate::kafka::call::{Call, Work};
use crate::kafka::connection::Answer;
use crate::kafka::throttle::Meter;
use crate::kafka::wire::shape::{BYTES, I16, I32, STRING, Shape, UUID, structures};
use crate::kafka::wire::{self, Response, WhenSent, text};
use crate::kafka::{Fault, codes, partitions};
use crate::metadata::INTERNAL_TOPICS;
use crate::security::acl::ResourceType;
use crate::shard::{Append, Conversion, Outcome, Timing};

pub(super) const SHAPE: Shape =
    &[STRING, I16, I32, structures(&[STRING.until(12), UUID.since(13), structures(&[I32, BYTES])])];

const ZSTD_SINCE: i16 = 7;
const LEADER_HINTS_SINCE: i16 = 10;
const TXN_V2_SINCE: i16 = 12;

pub(super) fn work(call: Call) -> Work {
    Work::AtOnce(start(call).boxed_local())
}

async fn start(mut call: Call) -> Result<Answer, Fault> {
    let request_bytes = call.body_bytes();
    let meter = Meter::admit_produce(&mut call).await?;
    let mut request: ProduceRequest = call.decode()?;
    let transactional_id = request.transactional_id.take().map(|id| id.to_string());
    let acks = match request.acks {
        0 => Some(Acks::None),
        1 => Some(Acks::Leader),
        -1 => Some(Acks::All),
        _ => None,
    };
    let deadline = call.received_at + wire::duration(request.timeout_ms);
    let admitted = check_transaction(&call, transactional_id.as_deref(), &request);
    let (mut appends, mut response) = route(&call, request, admitted, acks.is_some());
    // Otherwise a client with no rights could run up a debt for all who share its quota.
    let meter = meter.filter(|_| !appends.is_empty());
    response.throttle_time_ms = meter.map_or(0, |meter| meter.charge(&call.session, request_bytes));
    // The cache counts only a batch's own bytes, so one may keep the frame only if it is most of it.
    for Append { records, .. } in appends.iter_mut().filter(|a| 2 * a.records.len() < request_bytes)
    {
        *records = Bytes::copy_from_slice(records);
    }
    for append in &appends {
        call.session.affinity.note(append.partition.shard(call.session.shard.config.shards));
    }
    // With impossible acks there is nothing to append, and the errors are answered.
    let acks = acks.unwrap_or(Acks::Leader);
    let decoded_at = Instant::now();
    let frame_memory = call.frame_memory.take().map(Arc::new);
    let shard = &call.session.shard;
    let adds_partitions = call.version >= TXN_V2_SINCE;
    let txn_version = if adds_partitions { TransactionVersion::V2 } else { TransactionVersion::V1 };
    // The other ways are boxed, or every plain write would carry room for their state.
    let outcomes = match transactional_id.as_deref().map(|id| (id, txn_version)) {
        transaction if appends.iter().any(|append| append.conversion.is_some()) => {
            let appending =
                shard.append_recompressed(transaction, appends, &frame_memory, acks, deadline);
            Either::Right(Box::pin(appending).await?.boxed_local())
        }
        None => Either::Left(shard.append(appends, &frame_memory, acks, deadline).await?),
        Some(transaction) => {
            let appending =
                shard.append_in_transaction(transaction, appends, &frame_memory, acks, deadline);
            Either::Right(Box::pin(appending).await?.boxed_local())
        }
    };
    Ok(Box::pin(async move {
        let (outcomes, mut memory) = (outcomes.await?, Vec::new());
        let slowest = record(&call, &mut response, outcomes, &mut memory);
        let mut response = respond(&call, acks, response)?;
        if let Some(response) = &mut response {
            response.memory.append(&mut memory);
            response.when_sent =
                slowest.and_then(|timing| count_when_sent(&call, decoded_at, timing));
        }
        Ok(response)
    }))
}

/// A batch in a transaction needs the right to its id, so a request that has one must name that.
fn check_transaction(call: &Call, id: Option<&str>, request: &ProduceRequest) -> Result<(), Code> {
    let partitions = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    let mut batches = partitions.filter_map(|data| first_batch(data.records.clone()?));
    match id {
        Some(id) => call.check(ResourceType::TransactionalId, id),
        None if call.bound().is_some() && batches.any(|batch| batch.is_transactional()) => {
            Err(Code::TransactionalIdAuthorizationFailed)
        }
        None => Ok(()),
    }
}

/// The batches to append, and a response in which the others already have their errors. A batch's
/// slot is its place among all the partitions of that response.
fn route(
    call: &Call,
    request: ProduceRequest,
    admitted: Result<(), Code>,
    acks_valid: bool,
) -> (Vec<Append>, ProduceResponse) {
    let (view, config) = (call.session.shard.view.borrow(), &call.session.shard.config);
    let (mut appends, mut slots) = (Vec::new(), 0..);
    let topics = request.topic_data.into_iter().map(|topic| {
        let known =
            admitted.and_then(|()| call.data_topic(&view.image, &topic.name, topic.topic_id));
        let denial =
            admitted.err().or(known.err().filter(|&code| code == Code::TopicAuthorizationFailed));
        let is_internal = known.is_ok_and(|topic| INTERNAL_TOPICS.contains(&&*topic.name));
        let recompression = known.ok().and_then(|topic| {
            config.topic_defaults.recompression(&view.image, config.node_id, topic)
        });
        // The name is copied, since it is a slice of the whole request.
        let name = TopicName(text(&topic.name));
        let partitions = topic.partition_data.into_iter().zip(&mut slots).map(|(data, slot)| {
            let records = data.records.unwrap_or_default();
            let mut entry =
                PartitionProduceResponse::default().with_index(data.index).with_base_offset(-1);
            // No client sends such a batch again, so none behind it has to wait for it.
            if let Some(code) = denial {
                return entry.with_error_code(code.code());
            }
            let found = partitions::partition(known, data.index);
            let target = || (name.clone(), topic.topic_id, data.index);
            match call.session.early_batches.check(found, target, &records, call.received_at) {
                _ if !acks_valid => entry.error_code = Code::InvalidRequiredAcks.code(),
                _ if is_internal => entry.error_code = Code::InvalidTopicException.code(),
                Err(code) => entry.error_code = code.code(),
                Ok(_) if call.version < ZSTD_SINCE && is_zstd(records.clone()) => {
                    entry.error_code = Code::UnsupportedCompressionType.code();
                }
                Ok(partition) => {
                    let conversion = recompression.and_then(|it| Conversion::of(&records, it));
                    appends.push(Append { slot, partition, records, guard: None, conversion });
                }
            }
            entry
        });
        TopicProduceResponse::default()
            .with_partition_responses(partitions.collect())
            .with_name(name)
            .with_topic_id(topic.topic_id)
    });
    let response = ProduceResponse::default().with_responses(topics.collect());
    (appends, response)
}

fn first_batch(mut records: Bytes) -> Option<Batch> {
    Batch::split_from(&mut records).ok().flatten()
}

fn is_zstd(records: Bytes) -> bool {
    first_batch(records).is_some_and(|batch| batch.is_zstd())
}

/// Fills in the entries that have no error yet, which are exactly those that were appended.
/// Gives the timing of the batch that was ready last, unless the request waited out its time.
/// `memory` collects what must be held until the response is sent.
fn record(
    call: &Call,
    response: &mut ProduceResponse,
    mut outcomes: Vec<(usize, Outcome)>,
    memory: &mut Vec<Reservation>,
) -> Option<Timing> {
    let released_at = |timing: &Timing| timing.released.as_ref().map(|&(at, _)| at);
    let mut slowest = None;
    let timed_out = outcomes.iter().any(|(_, outcome)| matches!(outcome, Outcome::TimedOut));
    outcomes.sort_unstable_by_key(|(slot, _)| *slot);
    let entries = response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
    for (entry, (_, outcome)) in entries.filter(|entry| entry.error_code == 0).zip(outcomes) {
        match outcome {
            Outcome::Written(appended, timing) => {
                if released_at(&timing) > slowest.as_ref().and_then(released_at) {
                    slowest = Some(timing);
                }
                entry.base_offset = appended.base_offset.0;
                entry.log_append_time_ms = appended.append_time_ms.unwrap_or(-1);
                entry.log_start_offset = appended.log_start.0;
            }
            Outcome::Refused(refusal, reservation) => {
                entry.error_code =
                    codes::of_partition_error(&refusal, ApiKey::Produce, call.version).code();
                entry.error_message = Some(refusal.to_string().into());
                if let PartitionError::Batch(BatchError::Records(bad)) = refusal {
                    entry.record_errors = bad.named.iter().map(record_error).collect();
                }
                memory.extend(reservation);
            }
            Outcome::Unverified(code) => {
                entry.error_code =
                    codes::of_coordinator(code, ApiKey::Produce, call.version).code();
                let message = format!("the transaction's coordinator did not confirm it: {code}");
                entry.error_message = Some(message.into());
            }
            Outcome::TimedOut => entry.error_code = Code::RequestTimedOut.code(),
        }
    }
    slowest.filter(|_| !timed_out)
}

/// KIP-467. Versions before 8 leave it out.
fn record_error(record: &BadRecord) -> BatchIndexAndErrorMessage {
    BatchIndexAndErrorMessage::default()
        .with_batch_index(record.index)
        .with_batch_index_error_message(Some(record.fault.to_string().into()))
}

fn count_when_sent(call: &Call, decoded_at: Instant, timing: Timing) -> Option<WhenSent> {
    let (Timing { append, released }, received_at) = (timing, call.received_at);
    let ((released_at, timeline), shard) = (released?, call.session.shard.clone());
    Some(Box::new(move || {
        let sent_at = Instant::now();
        shard.stages.borrow_mut().record(&Write {
            decode: decoded_at - received_at,
            hop: append.start - decoded_at,
            append: append.end - append.start,
            timeline,
            response: sent_at - released_at,
            total: sent_at - received_at,
        });
    }))
}

fn respond(
    call: &Call,
    acks: Acks,
    mut response: ProduceResponse,
) -> Result<Option<Response>, Fault> {
    let entries = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    match (acks, entries.map(|entry| entry.error_code).find(|&code| code != 0)) {
        (Acks::None, None) => return Ok(None),
        (Acks::None, Some(code)) => {
            call.count_error(code);
            return Err(Fault::UnansweredWrite(code));
        }
        (_, Some(_)) if call.version >= LEADER_HINTS_SINCE => hint_leaders(call, &mut response),
        _ => {}
    }
    call.encode::<ProduceRequest>(response).map(Some)
}

fn hint_leaders(call: &Call, response: &mut ProduceResponse) {
    let image = &call.session.shard.view.borrow().image;
    let mut leaders = BTreeMap::new();
    for topic in &mut response.responses {
        let known = partitions::data_topic(image, call.version, &topic.name, topic.topic_id);
        for entry in &mut topic.partition_responses {
            if let Some(code) = Code::try_from_code(entry.error_code)
                && let Ok(partition) = partitions::partition(known, entry.index)
                && let Some((leader, epoch)) =
                    partitions::leader_hint(image, &call.session.listener, partition, code)
            {
                entry.current_leader = LeaderIdAndEpoch::default()
                    .with_leader_id(leader.id.0.into())
                    .with_leader_epoch(epoch.0);
                leaders.insert(leader.id, leader);
            }
        }
    }
    response.node_endpoints.extend(leaders.into_values().map(|leader| {
        NodeEndpoint::default()
            .with_node_id(leader.id.0.into())
            .with_host(text(&leader.address.host))
            .with_port(leader.address.port.into())
            .with_rack(leader.rack.map(text))
    }));
}
