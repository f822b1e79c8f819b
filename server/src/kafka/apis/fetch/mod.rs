//! Fetch, with long polling.
//!
//! Every shard that owns some of the partitions reads them, within its share of the size limit. If
//! that is too little, each waits for one of its partitions to change, and sends what is new along
//! with the news. Dropping the wait cancels it on every shard.

mod encode;
mod progress;
mod read;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use progress::Progress;
use read::{Cursor, Share};
use stave_protocol::Offset;
use tokio::sync::SetOnce;

use crate::admission::memory::STALL_TIMEOUT;
use crate::admission::quotas::Flow;
use crate::kafka::call::{Call, Work};
use crate::kafka::throttle::Meter;
use crate::kafka::wire::shape::{I8, I32, I64, STRING, Shape, UUID, array, structure, structures};
use crate::kafka::wire::{self, Response};
use crate::kafka::{Fault, partitions};
use crate::net;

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
    // Epoch 0 offers a session, which is declined, and -1 wants none. Any other continues one.
    if !matches!(request.session_epoch, -1 | 0) {
        let refusal = FetchResponse::default().with_error_code(Code::FetchSessionIdNotFound.code());
        return call.encode::<FetchRequest>(&refusal);
    }
    let session = call.session.clone();
    let charge = |bytes| meter.as_ref().map_or(0, |meter| meter.charge(&session, bytes));
    let nothing = |call: &Call, throttle_time_ms| {
        call.encode::<FetchRequest>(
            &FetchResponse::default().with_throttle_time_ms(throttle_time_ms),
        )
    };
    // A client that is in debt gets nothing, or each new connection would be good for one more fetch.
    if let throttle_time_ms @ 1.. = charge(0) {
        return nothing(&call, throttle_time_ms);
    }
    let shard = &call.session.shard;
    let allowed_bytes = shard.config.fetch_max_bytes.min(shard.memory.responses.half_bytes());
    let quota_bytes = meter.as_ref().map_or(usize::MAX, |meter| meter.bytes_per_s);
    let max_bytes = size(request.max_bytes).min(allowed_bytes).min(quota_bytes);
    let mut progress = Progress::new(size(request.min_bytes), max_bytes);
    let cursors = cursors(&call, &request, &mut progress);
    // Otherwise a client with no rights could run up a debt for all who share its quota.
    let is_metered = meter.is_some() && !cursors.is_empty();
    gather(&mut call, &request, cursors, &mut progress).await?;
    // Any number of the client's fetches may have passed that check before the first was booked.
    if meter.as_ref().is_some_and(|meter| meter.is_overdrawn(&call.session)) {
        return nothing(&call, charge(0));
    }
    let memory = progress.take_memory();
    let mut response = encode::response(&call, &request, progress.finish())?;
    if is_metered {
        let throttle_time_ms = charge(response.size());
        encode::set_throttle_time(&call, &mut response, throttle_time_ms);
    }
    response.memory = memory;
    call.pay_for(&mut response);
    Ok(response)
}

fn size(bytes: i32) -> usize {
    bytes.try_into().unwrap_or(0)
}

/// Gives every partition of the request its slot in `progress`, and a cursor to those that exist.
fn cursors(call: &Call, request: &FetchRequest, progress: &mut Progress) -> Vec<Cursor> {
    let view = call.session.shard.view.borrow();
    let mut cursors = Vec::new();
    for topic in &request.topics {
        let known = call.data_topic(&view.image, &topic.topic, topic.topic_id);
        for asked in &topic.partitions {
            let max_bytes = size(asked.partition_max_bytes);
            let slot = progress.add_partition(max_bytes);
            match partitions::partition(known, asked.partition) {
                Ok(partition) => cursors.push(Cursor {
                    slot,
                    partition,
                    epoch: partitions::epoch(asked.current_leader_epoch),
                    last_fetched_epoch: partitions::epoch(asked.last_fetched_epoch),
                    isolation: partitions::isolation(request.isolation_level),
                    offset: Offset(asked.fetch_offset),
                    room_bytes: max_bytes,
                    seen: None,
                }),
                Err(code) => progress.record(slot, Err(code)),
            }
        }
    }
    cursors
}

/// Reads until `progress` is satisfied, the request's time is up or the client has hung up.
async fn gather(
    call: &mut Call,
    request: &FetchRequest,
    cursors: Vec<Cursor>,
    progress: &mut Progress,
) -> Result<(), Fault> {
    let session = call.session.clone();
    let shard = &session.shard;
    let read = |share: Share| shard.run_on(share.owner, |shard| share.read(shard));
    let (pool, is_known_reader) =
        (&shard.memory.responses, session.is_known_reader(call.received_at));
    let has_records = Arc::new(SetOnce::new());
    let bytes_each = progress.max_bytes() / cursors.len().max(1);
    let shares =
        shard.by_owner(cursors, |cursor| cursor.partition).into_iter().map(|(owner, cursors)| {
            let max_bytes = bytes_each * cursors.len();
            Share {
                owner,
                version: call.version,
                pool: pool.clone(),
                is_known_reader,
                has_records: has_records.clone(),
                max_bytes,
                cursors,
            }
        });

    // Nothing cuts the first read short: the answer needs every partition's bounds.
    let mut waits = FuturesUnordered::new();
    for (share, readings) in try_join_all(shares.map(read)).await? {
        progress.extend(readings);
        waits.push(read(share));
    }
    let deadline = call.received_at + wire::duration(request.max_wait_ms);
    let time_left = deadline.saturating_duration_since(Instant::now());
    if progress.is_satisfied() || time_left.is_zero() {
        return Ok(());
    }
    if !call.park() {
        session.mute(time_left.min(MUTE_MAX));
        return Ok(());
    }
    let mut hung_up = pin!(session.flow.hung_up.wait().fuse());
    while !progress.is_satisfied() {
        // A wait may be for weeks, so one that holds memory ends early when that is short.
        let holds_memory = progress.holds_memory() || call.holds_memory();
        let check_at =
            if holds_memory { deadline.min(Instant::now() + STALL_TIMEOUT) } else { deadline };
        futures::select_biased! {
            _ = &mut hung_up => break,
            () = net::sleep_until(check_at).fuse() => {
                if check_at == deadline || pool.has_waiters() || shard.memory.long_polls.spare_bytes() == 0 {
                    break;
                }
            }
            changed = waits.select_next_some() => {
                let (share, readings) = changed?;
                progress.extend(readings);
                waits.push(read(share));
            }
        }
    }
    Ok(())
}
