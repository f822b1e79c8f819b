//! The SASL mechanisms, and the cryptography of SCRAM (RFC 5802, section 3) that both ends compute.

mod exchange;

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

pub use exchange::{Exchange, Expectation, Untrusted};
use ring::{digest, hmac, pbkdf2};

use crate::schema;

/// A SASL mechanism that Stave supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// RFC 5802 and RFC 7677.
    Scram(Hash),
    /// RFC 4616.
    Plain,
}

impl Mechanism {
    /// Every mechanism.
    pub const ALL: [Self; 3] = [Self::Scram(Hash::Sha256), Self::Scram(Hash::Sha512), Self::Plain];

    /// Its name in `sasl.mechanism` and in a handshake.
    pub fn name(self) -> &'static str {
        match self {
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
            Self::Plain => "PLAIN",
        }
    }
}

/// SCRAM's hash functions, with Kafka's numbers (KIP-554). One displays as its mechanism's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hash {
    /// For SCRAM-SHA-256.
    Sha256 = 1,
    /// For SCRAM-SHA-512.
    Sha512 = 2,
}

// Format 1 of Raft's files and of the messages between nodes. See `docs/internals/formats.md`.
schema! {
    enum Hash {
        Sha256,
        Sha512,
    }
}

impl Hash {
    /// Every hash function.
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    /// The length of a digest, a key or a signature.
    pub fn output_bytes(self) -> usize {
        self.algorithms().0.digest_algorithm().output_len()
    }

    /// The RFC's `H`. The digest of ClientKey is StoredKey.
    pub fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0.digest_algorithm(), bytes).as_ref().to_vec()
    }

    /// The RFC's `HMAC`.
    pub fn hmac(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), message).as_ref().to_vec()
    }

    /// Whether `signature` is the HMAC of `message`, compared in constant time.
    pub fn verify(self, key: &[u8], message: &[u8], signature: &[u8]) -> bool {
        hmac::verify(&hmac::Key::new(self.algorithms().0, key), message, signature).is_ok()
    }

    /// SaltedPassword, which is slow on purpose. Like Kafka, it does not apply SASLprep.
    /// Panics if `iterations` is zero.
    pub fn salt_password(self, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
        let iterations = NonZeroU32::new(iterations).expect("the caller has checked the count");
        let mut salted = vec![0; self.output_bytes()];
        pbkdf2::derive(self.algorithms().1, iterations, salt, password, &mut salted);
        salted
    }

    /// ClientKey, which the client proves that it has.
    pub fn client_key(self, salted_password: &[u8]) -> Vec<u8> {
        self.hmac(salted_password, b"Client Key")
    }

    /// ServerKey, with which the broker signs the transcript.
    pub fn server_key(self, salted_password: &[u8]) -> Vec<u8> {
        self.hmac(salted_password, b"Server Key")
    }

    /// `bytes` XOR ClientSignature. This turns ClientKey into ClientProof, and the proof back into
    /// the key. Bytes beyond [`Self::output_bytes`] are dropped.
    pub fn mask(self, stored_key: &[u8], transcript: &str, bytes: &[u8]) -> Vec<u8> {
        let signature = self.hmac(stored_key, transcript.as_bytes());
        bytes.iter().zip(signature).map(|(byte, mask)| byte ^ mask).collect()
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(Mechanism::Scram(*self).name())
    }
}

impl FromStr for Hash {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let named = Self::ALL.into_iter().find(|one| one.to_string().eq_ignore_ascii_case(name));
        named.ok_or("expected SCRAM-SHA-256 or SCRAM-SHA-512; either serves PLAIN too")
    }
}
