//! What the metadata keeps of passwords: SCRAM's salted keys (RFC 5802), with which nobody can log in.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ring::rand::SystemRandom;
use subtle::ConstantTimeEq;

use super::directory::invent_salt;
use super::{Hash, Passwords, Secret};

pub(crate) const NAME_MAX_BYTES: usize = 255;
/// Kafka's range. The least is every tool's default.
pub(super) const ITERATIONS: RangeInclusive<u32> = 4096..=16384;
const SALT_BYTES: RangeInclusive<usize> = 1..=256;

/// The users that were made through Kafka's API.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Users {
    /// Each user has at least one credential.
    pub(crate) credentials: BTreeMap<Arc<str>, BTreeMap<Hash, Arc<Credential>>>,
    /// The key from which every broker derives the same fake salt for an unknown user. The first
    /// change to any user sets it.
    pub(crate) salt_key: Option<Secret<[u8; 32]>>,
}

impl Users {
    pub(crate) fn get(&self, name: &str, hash: Hash) -> Option<&Arc<Credential>> {
        self.credentials.get(name)?.get(&hash)
    }

    /// Gives a credential for `hash` to each of these users that has none. This runs PBKDF2, which is
    /// too slow for a shard's thread. `None` if the system gives no random numbers.
    pub(crate) fn add(&mut self, hash: Hash, passwords: &Passwords) -> Option<()> {
        if self.salt_key.is_none() {
            self.salt_key = Some(Secret(random()?));
        }
        for (name, Secret(password)) in passwords {
            if self.get(name, hash).is_none() {
                // An unknown name gets a salt of the same form, so a salt gives no name away.
                let salt = invent_salt(&random()?, name, hash);
                let credential = Credential::from_password(
                    hash,
                    password.as_bytes(),
                    &salt,
                    *ITERATIONS.start(),
                );
                self.set(name, hash, Some(credential.into()));
            }
        }
        Some(())
    }

    /// `None` removes the credential.
    pub(crate) fn set(&mut self, name: &str, hash: Hash, credential: Option<Arc<Credential>>) {
        let own = self.credentials.entry(name.into()).or_default();
        match credential {
            Some(credential) => own.insert(hash, credential),
            None => own.remove(&hash),
        };
        if own.is_empty() {
            self.credentials.remove(name);
        }
    }
}

/// One password, for one hash function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Credential {
    pub(crate) iterations: u32,
    pub(super) salt: Secret<Vec<u8>>,
    pub(super) stored_key: Secret<Vec<u8>>,
    pub(super) server_key: Secret<Vec<u8>>,
}

impl Credential {
    /// Validates an upsertion of AlterUserScramCredentials (KIP-554), and derives its keys.
    pub(crate) fn checked(
        hash: Hash,
        salted_password: &[u8],
        salt: &[u8],
        iterations: i32,
    ) -> Result<Self, String> {
        let Some(iterations) = iterations.try_into().ok().filter(|n| ITERATIONS.contains(n)) else {
            let (least, most) = ITERATIONS.into_inner();
            return Err(format!("the iterations must be from {least} to {most}"));
        };
        if !SALT_BYTES.contains(&salt.len()) {
            let (least, most) = SALT_BYTES.into_inner();
            return Err(format!("the salt must have from {least} to {most} bytes"));
        }
        if salted_password.len() != hash.output_bytes() {
            return Err(format!("the salted password must have {} bytes", hash.output_bytes()));
        }
        Ok(Self::from_salted(hash, salted_password, salt, iterations))
    }

    /// A credential as Kafka stores it, unless a part is out of range.
    pub(crate) fn from_keys(
        hash: Hash,
        salt: &[u8],
        stored_key: &[u8],
        server_key: &[u8],
        iterations: u32,
    ) -> Option<Self> {
        let is_valid = ITERATIONS.contains(&iterations)
            && SALT_BYTES.contains(&salt.len())
            && [stored_key.len(), server_key.len()] == [hash.output_bytes(); 2];
        let [salt, stored_key, server_key] =
            [salt, stored_key, server_key].map(|bytes| Secret(bytes.to_vec()));
        is_valid.then_some(Self { iterations, salt, stored_key, server_key })
    }

    /// This runs PBKDF2, which is too slow for a shard's thread.
    pub(crate) fn from_password(hash: Hash, password: &[u8], salt: &[u8], iterations: u32) -> Self {
        Self::from_salted(hash, &hash.salt_password(password, salt, iterations), salt, iterations)
    }

    fn from_salted(hash: Hash, salted_password: &[u8], salt: &[u8], iterations: u32) -> Self {
        Self {
            iterations,
            salt: Secret(salt.to_vec()),
            stored_key: Secret(hash.digest(&hash.client_key(salted_password))),
            server_key: Secret(hash.server_key(salted_password)),
        }
    }

    /// This runs PBKDF2, which is too slow for a shard's thread.
    pub(super) fn is_of(&self, hash: Hash, password: &[u8]) -> bool {
        let offered = Self::from_password(hash, password, &self.salt.0, self.iterations);
        offered.stored_key.0.ct_eq(&self.stored_key.0).into()
    }

    /// The broker's signature of `transcript`, if `proof` is the user's.
    pub(super) fn countersign(
        &self,
        hash: Hash,
        transcript: &str,
        proof: &[u8],
    ) -> Option<Vec<u8>> {
        let client_key = hash.mask(&self.stored_key.0, transcript, proof);
        let is_genuine = bool::from(hash.digest(&client_key).ct_eq(&self.stored_key.0));
        (is_genuine && proof.len() == hash.output_bytes())
            .then(|| hash.hmac(&self.server_key.0, transcript.as_bytes()))
    }
}

/// Bytes from the kernel, or `None` if it gives none.
pub(crate) fn random() -> Option<[u8; 32]> {
    ring::rand::generate(&SystemRandom::new()).ok().map(ring::rand::Random::expose)
}
