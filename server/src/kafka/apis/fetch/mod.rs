//! Fetch, with long polling and incremental fetch sessions (KIP-227).
//!
//! Every shard that owns some of the partitions reads them, within its share of the size limit. If
//! that is too little, each waits for its partitions to change, and sends what is new in those.

mod encode;
mod locality;
mod progress;
mod read;
mod session;
mod subscription;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use locality::Locality;
use progress::{PartitionReadings, Progress, Reading};
use read::Limits;
pub(in crate::kafka) use session::FetchSession;
use stave_protocol::batch::Batch;
use stave_protocol::usage::Traffic;
use subscription::Reply;

use crate::admission::memory::STALL_TIMEOUT;
use crate::admission::quotas::Flow;
use crate::kafka::call::{Call, Work};
use crate::kafka::throttle::Meter;
use crate::kafka::wire::shape::{I8, I32, I64, STRING, Shape, UUID, array, structure, structures};
use crate::kafka::wire::{self, Response};
use crate::kafka::{Fault, partitions};
use crate::net;
use crate::shard::Stopped;

pub(super) const SHAPE: Shape = &[
    I32.until(14),
    I32,
    I32,
    I32,
    I8,
    I32.since(7),
    I32.since(7),
    structures(&[STRING.until(12), UUID.since(13), structures(PARTITION)]),
    structures(&[STRING.until(12), UUID.since(13), array(&I32)]).since(7),
    STRING.since(11),
    STRING.tagged(0),
    structure(&[I32, I64]).since(15).tagged(1),
];

const PARTITION: Shape = &[
    I32,
    I32.since(9),
    I64,
    I32.since(12),
    I64.since(5),
    I32,
    UUID.since(17).tagged(0),
    I64.since(18).tagged(1),
];

/// A fetch that has no memory to wait in is answered at once. Its connection is then muted for up to
/// this long, so that the next fetch waits in the socket.
const MUTE_MAX: Duration = Duration::from_millis(500);

pub(super) fn work(call: Call) -> Work {
    Work::InTurn(answer(call).map(|response| response.map(Some)).boxed_local())
}

async fn answer(mut call: Call) -> Result<Response, Fault> {
    let meter = Meter::of(&call, Flow::Fetch);
    let request: FetchRequest = call.decode()?;
    let mut fetch_session = match FetchSession::of(&call, &request) {
        Ok(fetch_session) => fetch_session,
        Err(code) => {
            return call
                .encode::<FetchRequest>(FetchResponse::default().with_error_code(code.code()));
        }
    };
    let session = call.session.clone();
    let charge = |bytes| meter.as_ref().map_or(0, |meter| meter.charge(&session, bytes));
    let is_full_fetch = request.session_epoch <= 0;
    // As in Kafka, a full fetch that is throttled opens no session.
    let session_id = if is_full_fetch { 0 } else { request.session_id };
    let nothing = |call: &Call, throttle_time_ms| {
        let empty = FetchResponse::default().with_session_id(session_id);
        call.encode::<FetchRequest>(empty.with_throttle_time_ms(throttle_time_ms))
    };
    // A client that is in debt gets nothing, or each new connection would be good for one more fetch.
    if let throttle_time_ms @ 1.. = charge(0) {
        return nothing(&call, throttle_time_ms);
    }
    let shard = &call.session.shard;
    let allowed_bytes = shard.config.fetch_max_bytes.min(shard.memory.responses.half_bytes());
    let quota_bytes = meter.as_ref().map_or(usize::MAX, |meter| meter.bytes_per_s());
    let max_bytes = size(request.max_bytes).min(allowed_bytes).min(quota_bytes);
    let mut progress = Progress::new(size(request.min_bytes), max_bytes);
    fetch_session.update(&call, &request, &mut progress);
    // Otherwise a client with no rights could run up a debt for all who share its quota.
    let is_metered = meter.is_some() && fetch_session.partitions > 0;
    let has_waited = gather(&mut call, request, &mut fetch_session, &mut progress).await?;
    // Any number of the client's fetches may have passed that check before the first was booked.
    if meter.as_ref().is_some_and(|meter| meter.is_overdrawn(&call.session)) {
        return nothing(&call, charge(0));
    }
    let (memory, readings) = progress.finish();
    for (slot, reading) in &readings {
        // A client that comes back from another replica gets a fresh choice.
        if let Ok(Reading { bounds: Some(bounds), preferred_replica: None, .. }) = reading {
            fetch_session.note_reported(&session.shard, *slot, *bounds);
        }
    }
    count(&call, &fetch_session, &readings, has_waited);
    let mut response = encode::response(&call, &fetch_session.topics, readings)?;
    let throttle_time_ms = if is_metered { charge(response.size()) } else { 0 };
    response.memory = memory;
    // This frees most of the request's memory, which the session may need.
    call.pay_for(&mut response);
    encode::complete(
        &call,
        &mut response,
        throttle_time_ms,
        fetch_session.keep(&call, is_full_fetch),
    );
    Ok(response)
}

fn count(
    call: &Call,
    fetch_session: &FetchSession,
    readings: &PartitionReadings,
    has_waited: bool,
) {
    let mut counts = call.session.shard.requests.borrow_mut();
    counts.count_fetch(call.received_at.elapsed(), has_waited);
    for (slot, reading) in readings {
        match (reading, fetch_session.topics[slot.topic as usize].found) {
            (Ok(reading), Some(topic)) if !reading.batches.is_empty() => {
                let records_out = reading.batches.iter().map(Batch::records).sum();
                let bytes_out = reading.size() as u64;
                counts
                    .count_traffic(topic, Traffic { records_out, bytes_out, ..Traffic::default() });
            }
            (Ok(_), _) => {}
            (Err(code), _) => counts.count_error(call.api.key, code.code()),
        }
    }
}

fn size(bytes: i32) -> usize {
    bytes.try_into().unwrap_or(0)
}

/// Reads until `progress` is satisfied, the request's time is up or the client has hung up. Says
/// whether it waited for records.
async fn gather(
    call: &mut Call,
    request: FetchRequest,
    fetch_session: &mut FetchSession,
    progress: &mut Progress,
) -> Result<bool, Fault> {
    let session = call.session.clone();
    let (shard, pool) = (&session.shard, &session.shard.memory.responses);
    let limits = Limits {
        version: call.version,
        isolation: partitions::isolation(request.isolation_level),
        locality: Locality::of(call, &request.rack_id),
        pool: pool.clone(),
        is_known_reader: session.is_known_reader(call.received_at),
        has_records: Arc::default(),
        max_bytes: progress.max_bytes(),
        partitions: fetch_session.partitions,
    };
    let deadline = call.received_at + wire::duration(request.max_wait_ms);
    drop(request);
    let running = fetch_session.start(shard, limits).await?;

    // Every shard's first reply is awaited, or a quick shard's records could always crowd out the others'.
    let mut awaited = running.cancellations.len();
    fetch_session.partitions = 0;
    while awaited > 0 {
        let Reply { partitions, readings } =
            running.replies.recv_async().await.map_err(|_| Stopped)?;
        awaited -= usize::from(partitions.is_some());
        fetch_session.partitions += partitions.unwrap_or(0);
        progress.extend(readings);
    }
    let time_left = deadline.saturating_duration_since(Instant::now());
    if progress.is_satisfied() || time_left.is_zero() {
        return Ok(false);
    }
    if !call.park() {
        session.mute(time_left.min(MUTE_MAX));
        return Ok(false);
    }
    let mut hung_up = pin!(session.flow.hung_up.wait());
    while !progress.is_satisfied() {
        // A wait may be for weeks, so one that holds memory ends early when that is short.
        let holds_memory = progress.holds_memory() || call.holds_memory();
        let check_at =
            if holds_memory { deadline.min(Instant::now() + STALL_TIMEOUT) } else { deadline };
        tokio::select! {
            biased;
            _ = &mut hung_up => break,
            () = net::sleep_until(check_at) => {
                if check_at == deadline || pool.has_waiters() || shard.memory.long_polls.spare_bytes() == 0 {
                    break;
                }
            }
            Ok(reply) = running.replies.recv_async() => progress.extend(reply.readings),
        }
    }
    Ok(true)
}
