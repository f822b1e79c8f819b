//! The client's messages in SCRAM (RFC 5802), without channel binding. Does no IO.
//!
//! As in Kafka, a password is taken as it is, without SASLprep.

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::rand::{SystemRandom, generate};

use super::Hash;

/// With fewer, an impostor could cheaply guess the password from the proof.
const ITERATIONS_MIN: u32 = 4096;
const NO_CHANNEL_BINDING: &str = "n,,";

/// Why the server has not proved that it knows the user.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Untrusted(String);

/// One login, from the client's side.
pub struct Exchange {
    hash: Hash,
    nonce: String,
    /// The first message, without its header.
    introduction: String,
}

/// What is needed to check ServerSignature, which proves that the broker has the user's credential.
pub struct Expectation {
    hash: Hash,
    server_key: Vec<u8>,
    transcript: String,
}

impl Exchange {
    /// `None` if the system gives no random numbers.
    pub fn new(hash: Hash, user: &str) -> Option<Self> {
        let random = generate::<[u8; 24]>(&SystemRandom::new()).ok()?;
        Some(Self::with_nonce(hash, user, BASE64_STANDARD.encode(random.expose())))
    }

    fn with_nonce(hash: Hash, user: &str, nonce: String) -> Self {
        let user = user.replace('=', "=3D").replace(',', "=2C");
        Self { hash, introduction: format!("n={user},r={nonce}"), nonce }
    }

    /// The client's first message.
    pub fn opening(&self) -> String {
        format!("{NO_CHANNEL_BINDING}{}", self.introduction)
    }

    /// The answer to the server's first message. `salt_password` is given the salt and the
    /// iterations, of which too many could stall the caller, and returns [`Hash::salt_password`].
    pub fn prove(
        self,
        challenge: &[u8],
        iterations_max: u32,
        salt_password: impl FnOnce(&[u8], u32) -> Vec<u8>,
    ) -> Result<(String, Expectation), Untrusted> {
        let challenge = str::from_utf8(challenge).unwrap_or_default();
        let (nonce, salt, iterations) =
            parse_challenge(challenge).ok_or_else(|| untrusted("its challenge is malformed"))?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err(untrusted("its nonce does not extend the client's"));
        }
        if !(ITERATIONS_MIN..=iterations_max).contains(&iterations.get()) {
            return Err(untrusted(&format!("it asks for {iterations} iterations")));
        }
        let hash = self.hash;
        let salted = salt_password(&salt, iterations.get());
        let (client_key, server_key) = (hash.client_key(&salted), hash.server_key(&salted));
        let answer = format!("c={},r={nonce}", BASE64_STANDARD.encode(NO_CHANNEL_BINDING));
        let transcript = format!("{},{challenge},{answer}", self.introduction);
        let proof =
            BASE64_STANDARD.encode(hash.mask(&hash.digest(&client_key), &transcript, &client_key));
        Ok((format!("{answer},p={proof}"), Expectation { hash, server_key, transcript }))
    }
}

impl Expectation {
    /// Takes the server's last message.
    pub fn check(&self, last: &[u8]) -> Result<(), Untrusted> {
        let first_field = last.split(|&byte| byte == b',').next().unwrap_or_default();
        let signature =
            first_field.strip_prefix(b"v=").and_then(|text| BASE64_STANDARD.decode(text).ok());
        let is_genuine = self.hash.verify(
            &self.server_key,
            self.transcript.as_bytes(),
            &signature.unwrap_or_default(),
        );
        is_genuine.then_some(()).ok_or_else(|| untrusted("its signature is wrong"))
    }
}

/// The nonce, the salt and the iterations.
fn parse_challenge(challenge: &str) -> Option<(&str, Vec<u8>, NonZeroU32)> {
    let mut fields = challenge.split(',');
    let mut field = |name| fields.next()?.strip_prefix(name);
    Some((field("r=")?, BASE64_STANDARD.decode(field("s=")?).ok()?, field("i=")?.parse().ok()?))
}

fn untrusted(why: &str) -> Untrusted {
    Untrusted(why.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example of RFC 7677.
    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";

    fn answer(challenge: &str) -> Result<(String, Expectation), Untrusted> {
        let salted = |salt: &[u8], count| Hash::Sha256.salt_password(b"pencil", salt, count);
        Exchange::with_nonce(Hash::Sha256, "user", NONCE[..20].into()).prove(
            challenge.as_bytes(),
            1_000_000,
            salted,
        )
    }

    #[test]
    fn the_standards_example_is_proved_and_only_its_signature_is_believed() {
        let (proof, expected) = answer(&format!("r={NONCE},s={SALT},i=4096")).unwrap();
        assert_eq!(
            proof,
            format!("c=biws,r={NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=")
        );
        expected.check(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").unwrap();
        for forged in ["v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", "v=", "", "e=other-error"]
        {
            assert_eq!(expected.check(forged.as_bytes()), Err(untrusted("its signature is wrong")));
        }
    }

    #[test]
    fn a_challenge_that_is_replayed_weak_or_malformed_gets_no_proof() {
        for challenge in [
            format!("r=other{NONCE},s={SALT},i=4096"),
            format!("r={},s={SALT},i=4096", &NONCE[..20]),
            format!("r={NONCE},s={SALT},i=4095"),
            format!("r={NONCE},s={SALT},i=4000000000"),
            format!("m=required,r={NONCE},s={SALT},i=4096"),
            format!("r={NONCE},s=?,i=4096"),
            String::new(),
        ] {
            assert!(answer(&challenge).is_err(), "{challenge}");
        }
    }

    #[test]
    fn a_name_cannot_add_fields() {
        let exchange = Exchange::with_nonce(Hash::Sha512, "a,r=b", "x".into());
        assert_eq!(exchange.opening(), "n,,n=a=2Cr=3Db,r=x");
    }
}
