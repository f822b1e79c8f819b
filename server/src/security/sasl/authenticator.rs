//! The SASL state machine of one connection, and which requests it admits in each state.
//!
//! A handshake names the mechanism, tokens follow, and then the connection is open. If its session
//! has a lifetime, another handshake starts the exchange again, for the same user and mechanism.
//! Every refusal is final: a connection gets one guess at a password.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::directory::Directory;
use super::scram::Challenge;
use super::{
    Mechanism, Policy, Proof, SaslError, Step, StoredUsers, TOKEN_MAX_BYTES, Verdict, plain,
};

pub(crate) struct Authenticator {
    policy: Arc<Policy>,
    phase: Phase,
    /// Which of the policy's offers the last handshake chose.
    offer: usize,
    /// Whether the handshake was version 0, whose tokens are not wrapped in SaslAuthenticate
    /// (KIP-152).
    is_raw: bool,
    /// Who the first exchange proved the client to be.
    user: Option<String>,
    expires_at: Option<Instant>,
}

enum Phase {
    AwaitingHandshake,
    AwaitingFirstToken,
    AwaitingProof(Box<Challenge>),
    AwaitingVerdict,
    Open,
    Refused,
}

/// The kinds of request, as far as SASL cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Asked {
    Versions,
    Handshake,
    Token,
    Other,
}

impl Authenticator {
    pub(crate) fn new(policy: Arc<Policy>) -> Self {
        let phase = Phase::AwaitingHandshake;
        Self { policy, phase, offer: 0, is_raw: false, user: None, expires_at: None }
    }

    pub(crate) fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Stays true while the client authenticates again.
    pub(crate) fn has_succeeded(&self) -> bool {
        self.user.is_some()
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    pub(crate) fn expects_handshake(&self) -> bool {
        matches!(self.phase, Phase::AwaitingHandshake)
            || (self.is_open() && self.expires_at.is_some())
    }

    pub(crate) fn expects_token(&self) -> bool {
        matches!(self.phase, Phase::AwaitingFirstToken | Phase::AwaitingProof(_))
    }

    pub(crate) fn expects_raw_token(&self) -> bool {
        self.is_raw && self.expects_token()
    }

    /// How long a session lasts from its last exchange.
    pub(crate) fn lifetime(&self) -> Option<Duration> {
        self.policy.offers[self.offer].lifetime
    }

    /// Whether a request that arrived at `now` may be served.
    pub(crate) fn admit(&mut self, asked: Asked, now: Instant) -> Result<(), SaslError> {
        match (&self.phase, asked) {
            (Phase::Open, Asked::Handshake) => Ok(()),
            (Phase::Open, _) if self.expires_at.is_some_and(|at| now > at) => {
                Err(self.refuse(SaslError::Expired))
            }
            (Phase::Open, _)
            | (Phase::AwaitingHandshake, Asked::Versions | Asked::Handshake)
            | (Phase::AwaitingFirstToken | Phase::AwaitingProof(_), Asked::Token) => Ok(()),
            _ => Err(self.refuse(SaslError::OutOfTurn)),
        }
    }

    pub(crate) fn handle_handshake(&mut self, name: &str, is_raw: bool) -> Result<(), SaslError> {
        match self.policy.offers.iter().position(|offer| offer.mechanism.name() == name) {
            _ if !self.expects_handshake() => Err(self.refuse(SaslError::OutOfTurn)),
            None => Err(self.refuse(SaslError::UnsupportedMechanism)),
            Some(offer) if self.has_succeeded() && offer != self.offer => {
                Err(self.refuse(SaslError::Changed))
            }
            Some(offer) => {
                (self.phase, self.offer, self.is_raw) = (Phase::AwaitingFirstToken, offer, is_raw);
                Ok(())
            }
        }
    }

    /// `nonce` is random, printable and without a comma. A step that is not a challenge leads to a
    /// verdict, which goes to [`Self::handle_verdict`].
    pub(crate) fn handle_token(
        &mut self,
        token: &[u8],
        nonce: &str,
        stored: StoredUsers<'_>,
    ) -> Step {
        self.step(token, nonce, stored).unwrap_or_else(|refusal| Step::Decided(Err(refusal)))
    }

    pub(crate) fn handle_verdict(&mut self, verdict: Verdict, now: Instant) -> Verdict {
        let proof = verdict.and_then(|proof| self.accept(proof, now));
        proof.map_err(|refusal| self.refuse(refusal))
    }

    fn step(
        &mut self,
        token: &[u8],
        nonce: &str,
        stored: StoredUsers<'_>,
    ) -> Result<Step, SaslError> {
        let phase = mem::replace(&mut self.phase, Phase::AwaitingVerdict);
        if token.len() > TOKEN_MAX_BYTES {
            return Err(SaslError::BadToken("the token is too long"));
        }
        let token =
            str::from_utf8(token).map_err(|_| SaslError::BadToken("the token is not UTF-8"))?;
        let offer = &self.policy.offers[self.offer];
        let directory = Directory { policy: &self.policy, offer, stored };
        match (phase, offer.mechanism) {
            (Phase::AwaitingFirstToken, Mechanism::Plain) => plain::check(token, &directory),
            (Phase::AwaitingFirstToken, Mechanism::Scram(hash)) => {
                let (challenge, reply) = Challenge::new(hash, token, nonce, &directory)?;
                self.phase = Phase::AwaitingProof(challenge.into());
                Ok(Step::Challenge(reply.into_bytes()))
            }
            (Phase::AwaitingProof(challenge), _) => challenge.check(token, &directory),
            _ => Err(SaslError::OutOfTurn),
        }
    }

    fn accept(&mut self, proof: Proof, now: Instant) -> Verdict {
        assert!(matches!(self.phase, Phase::AwaitingVerdict), "a proof comes of a token");
        if *self.user.get_or_insert_with(|| proof.user.clone()) != proof.user {
            return Err(SaslError::Changed);
        }
        self.phase = Phase::Open;
        self.expires_at = self.lifetime().map(|lifetime| now + lifetime);
        Ok(proof)
    }

    fn refuse(&mut self, refusal: SaslError) -> SaslError {
        self.phase = Phase::Refused;
        refusal
    }
}
