//! Takes a request from its frame to the API that answers it.

use std::cell::OnceCell;
use std::rc::Rc;

use bytes::Buf;
use futures::FutureExt;
use futures::future::ready;
use kafka_protocol::messages::ApiKey;

use super::apis::{self, APIS};
use super::call::{Call, ELEMENT_BYTES, REQUEST_BYTES, Work};
use super::connection::{Answer, Frame};
use super::wire::shape::{Malformed, Walk};
use super::work_quotas::WorkMeters;
use super::{Fault, Session, listing};
use crate::logging;
use crate::security::sasl::Authenticator;

/// Checks a request, and does as much of it as must come before the next.
pub(super) async fn start(
    session: &Rc<Session>,
    Frame { bytes: mut frame, memory: frame_memory, arrived_at: received_at }: Frame,
) -> Result<Answer, Fault> {
    if session.gate.is(Authenticator::expects_raw_token) {
        return session.raw_token(&frame).boxed_local().await;
    }
    let (Ok(key), Ok(version), Ok(correlation_id)) =
        (frame.try_get_i16(), frame.try_get_i16(), frame.try_get_i32())
    else {
        return Err(Malformed::CutShort.into());
    };
    session.gate.admit(key, received_at)?;
    let Some(api) = APIS.iter().find(|api| api.key == key && api.versions.contains(&version))
    else {
        let response = apis::unsupported(key, version, correlation_id)?;
        return Ok(ready(Ok(Some(response))).boxed_local());
    };
    session.shard.requests.borrow_mut().count_request(key);
    let mut walk = Walk::new(&frame, version, api.is_flexible(version));
    walk.header_end()?;
    let header_bytes = frame.len() - walk.rest().len();
    // Bytes after the last field are ignored, as in Kafka. Some of librdkafka's requests have them.
    walk.structure(api.shape)?;

    let mut decoded_bytes = REQUEST_BYTES + walk.elements_passed() * ELEMENT_BYTES;
    let rewrites = walk.into_rewrites();
    if !rewrites.is_empty() {
        decoded_bytes += rewrites.added_bytes();
        frame = rewrites.apply(&frame);
    }
    let mut call = Call {
        request_memory: session.flow.reserve_request(decoded_bytes).await.into(),
        session: session.clone(),
        api,
        version,
        received_at,
        frame_memory,
        bound: OnceCell::new(),
        work_meters: None,
        correlation_id,
        frame,
        header_bytes,
    };
    log(&call);
    call.work_meters = WorkMeters::of(&call);
    match work(call) {
        Work::InTurn(answer) => Ok(answer),
        Work::AtOnce(start) => start.await,
    }
}

fn work(call: Call) -> Work {
    let (api, meters) = (call.api, call.work_meters.clone());
    let work = match listing::is_listing(api.key) {
        true => Work::InTurn(listing::answer(call, api.key, api.work)),
        false => (api.work)(call),
    };
    match meters {
        Some(meters) => meters.count(work),
        None => work,
    }
}

/// Only the header is logged, since a body may hold a password or a record.
fn log(call: &Call) {
    tracing::debug!(
        target: logging::REQUESTS,
        api = ApiKey::try_from(call.api.key).ok().map(tracing::field::debug),
        version = call.version,
        correlation_id = call.correlation_id,
        client_id = ?call.client_id(),
        principal = %call.session.principal(),
        host = call.session.peer.map(|host| tracing::field::display(host.to_canonical())),
        listener = &*call.session.listener,
        bytes = call.body_bytes(),
        "received a request"
    );
}
