//! The client's side of SASL: PLAIN and SCRAM, in Kafka's requests.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use stave_protocol::scram::{Exchange, Mechanism, Untrusted};

use super::Connection;
use crate::error::ClientError;
use crate::security::Login;

/// Requests are sent only in this share of a session's lifetime, so that they arrive before it
/// ends.
const SESSION_SHARE: f64 = 0.75;
/// More could stall the client.
const ITERATIONS_MAX: u32 = 1_000_000;

impl Login {
    /// Returns the moment from which `connection` should take no request, if its session ends.
    pub(crate) async fn perform(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<Instant>, ClientError> {
        let started = Instant::now();
        self.handshake(connection).await?;
        let last = match self.mechanism {
            Mechanism::Plain => {
                self.step(connection, format!("\0{}\0{}", self.user, self.password)).await?
            }
            Mechanism::Scram(hash) => {
                let exchange = Exchange::new(hash, &self.user).ok_or_else(|| {
                    ClientError::Protocol("the system gives no random numbers".into())
                })?;
                let challenge = self.step(connection, exchange.opening()).await?;
                let salted =
                    |salt: &[u8], count| hash.salt_password(self.password.as_bytes(), salt, count);
                let (proof, expected) = exchange
                    .prove(&challenge.auth_bytes, ITERATIONS_MAX, salted)
                    .map_err(untrusted)?;
                let last = self.step(connection, proof).await?;
                expected.check(&last.auth_bytes).map_err(untrusted)?;
                last
            }
        };
        let lifetime_ms = u64::try_from(last.session_lifetime_ms).ok().filter(|&time| time > 0);
        let usable = lifetime_ms.map(|time| Duration::from_millis(time).mul_f64(SESSION_SHARE));
        Ok(usable.and_then(|usable| started.checked_add(usable)))
    }

    async fn handshake(&self, connection: &mut Connection) -> Result<(), ClientError> {
        let name = self.mechanism.name();
        let request = SaslHandshakeRequest::default().with_mechanism(name.into());
        let response = connection.exchange(&request).await?;
        match ResponseError::try_from_code(response.error_code) {
            None => Ok(()),
            Some(ResponseError::UnsupportedSaslMechanism) if !response.mechanisms.is_empty() => {
                let offered = Vec::from_iter(response.mechanisms.iter().map(|one| one.as_str()));
                Err(ClientError::denied(
                    format_args!("the listener does not take {name}"),
                    format_args!("set sasl.mechanism to one of {offered:?}"),
                ))
            }
            Some(ResponseError::UnsupportedSaslMechanism | ResponseError::IllegalSaslState) => {
                Err(ClientError::denied(
                    "the listener does not use SASL",
                    "give --bootstrap-server the port of one that does, or set security.protocol to SSL or PLAINTEXT",
                ))
            }
            Some(error) => Err(error.into()),
        }
    }

    async fn step(
        &self,
        connection: &mut Connection,
        message: String,
    ) -> Result<SaslAuthenticateResponse, ClientError> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(Bytes::from(message));
        let response = connection.exchange(&request).await?;
        // The broker's own words are left out, since they could quote what it was sent.
        match ResponseError::try_from_code(response.error_code) {
            None => Ok(response),
            Some(ResponseError::SaslAuthenticationFailed) => Err(ClientError::denied(
                format_args!(
                    "authentication failed for {self:?}: the user or the password is wrong"
                ),
                "check both in the --command-config file, where a backslash is written twice, and that the user has a password for this sasl.mechanism",
            )),
            Some(error) => Err(error.into()),
        }
    }
}

fn untrusted(why: Untrusted) -> ClientError {
    ClientError::denied(
        format_args!("the broker did not prove with SCRAM that it knows this user: {why}"),
        "check that this address is your cluster's, and use SASL_SSL so that nobody can pose as it",
    )
}

#[cfg(test)]
mod tests {
    use stave_protocol::scram::Hash;

    use super::*;

    #[test]
    fn a_broker_that_proves_nothing_is_not_tried_again() {
        let exchange = Exchange::new(Hash::Sha256, "user").unwrap();
        let why = exchange.prove(b"", ITERATIONS_MAX, |_, _| Vec::new()).err().unwrap();
        assert!(!untrusted(why).is_retriable());
    }
}
