//! SaslHandshake and SaslAuthenticate. The connection's authenticator decides; this translates.
//!
//! After authentication, or on a listener without SASL, these requests get an error and change
//! nothing. After any other error the connection is closed.

use futures::FutureExt;
use futures::future::ready;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::Request;

use crate::kafka::call::{Call, Work};
use crate::kafka::errors::ErrorCodes;
use crate::kafka::gate::Reply;
use crate::kafka::wire::shape::{BYTES, STRING, Shape};
use crate::kafka::wire::text;
use crate::security::sasl::{Authenticator, SaslError};

pub(super) const HANDSHAKE: Shape = &[STRING];
pub(super) const AUTHENTICATE: Shape = &[BYTES];

pub(super) fn handshake(call: Call) -> Work {
    at_once(call, async |call, request: SaslHandshakeRequest| {
        let (gate, response) = (&call.session.gate, SaslHandshakeResponse::default());
        if !gate.is(Authenticator::expects_handshake) {
            return (response.with_error_code(Code::IllegalSaslState.code()), None);
        }
        let refusal = gate.handshake(&request.mechanism, call.version == 0).await.err();
        let code = match refusal {
            None => 0,
            Some(SaslError::UnsupportedMechanism) => Code::UnsupportedSaslMechanism.code(),
            Some(_) => Code::IllegalSaslState.code(),
        };
        let mechanisms = gate.mechanisms().into_iter().map(Into::into);
        (response.with_error_code(code).with_mechanisms(mechanisms.collect()), refusal)
    })
}

pub(super) fn authenticate(call: Call) -> Work {
    at_once(call, async |call, request: SaslAuthenticateRequest| {
        let response = SaslAuthenticateResponse::default().with_error_message(None);
        let failure = |code: Code, message: &str| {
            response.clone().with_error_code(code.code()).with_error_message(Some(text(message)))
        };
        if !call.session.gate.is(Authenticator::expects_token) {
            return (failure(Code::IllegalSaslState, "no SASL exchange is under way"), None);
        }
        match call.session.token(&request.auth_bytes).await {
            Ok(Reply { token, lifetime }) => {
                let lifetime_ms =
                    lifetime.filter(|_| call.version > 0).unwrap_or_default().as_millis();
                let response = response.with_session_lifetime_ms(lifetime_ms as i64);
                (response.with_auth_bytes(token.into()), None)
            }
            Err(refusal) => {
                (failure(Code::SaslAuthenticationFailed, &refusal.public_message()), Some(refusal))
            }
        }
    })
}

/// Does all of a request before the next is read. A refusal ends the connection after the response.
fn at_once<R: Request<Response: ErrorCodes> + 'static>(
    mut call: Call,
    answer: impl AsyncFnOnce(&Call, R) -> (R::Response, Option<SaslError>) + 'static,
) -> Work {
    Work::AtOnce(Box::pin(async move {
        let request = call.decode()?;
        let (body, refusal) = answer(&call, request).await;
        let mut response = call.encode::<R>(body)?;
        response.then_close = refusal.map(|refusal| Box::new(refusal.into()));
        Ok(ready(Ok(Some(response))).boxed_local())
    }))
}
