//! SCRAM (RFC 5802 and RFC 7677), without channel binding: two tokens each way.
//!
//! An unknown user gets a challenge like any other, and fails only at the proof.

use std::hint::black_box;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;

use super::credential::ITERATIONS;
use super::directory::{Directory, Entry};
use super::{Credential, Hash, Proof, SaslError, Step};

const BAD_FIRST: SaslError = SaslError::BadToken("the first SCRAM token is malformed");
const BAD_FINAL: SaslError = SaslError::BadToken("the final SCRAM token is malformed");

/// An exchange that waits for the client's proof.
pub(super) struct Challenge {
    hash: Hash,
    user: String,
    /// The client's GS2 header, which it must repeat.
    header: String,
    client_nonce: String,
    /// The client's nonce followed by the broker's.
    nonce: String,
    salt: Vec<u8>,
    /// The tokens so far, as the signatures cover them.
    transcript: String,
}

impl Challenge {
    /// Reads the client's first token, and gives the broker's.
    pub(super) fn new(
        hash: Hash,
        token: &str,
        broker_nonce: &str,
        directory: &Directory<'_>,
    ) -> Result<(Self, String), SaslError> {
        let first = First::parse(token)?;
        let (salt, iterations) = match directory.find(&first.user) {
            Entry::Stored(stored) => (stored[0].1.salt.0.clone(), stored[0].1.iterations),
            _ => (directory.invent_salt(&first.user, hash), *ITERATIONS.start()),
        };
        let nonce = format!("{}{broker_nonce}", first.nonce);
        let reply = format!("r={nonce},s={},i={iterations}", BASE64.encode(&salt));
        let challenge = Self {
            hash,
            user: first.user,
            header: token[..token.len() - first.bare.len()].to_owned(),
            client_nonce: first.nonce.to_owned(),
            nonce,
            salt,
            transcript: format!("{},{reply}", first.bare),
        };
        Ok((challenge, reply))
    }

    /// Reads the client's final token. The user is looked up again, so that a challenge cannot be
    /// kept to outlast its password.
    pub(super) fn check(self, token: &str, directory: &Directory<'_>) -> Result<Step, SaslError> {
        let (covered, proof) = self.parse_final(token)?;
        let Self { hash, user, salt, .. } = self;
        let transcript = format!("{},{covered}", self.transcript);
        let (entry, wrong) = (directory.find(&user), SaslError::WrongPassword(user.clone()));
        let verify = move |credential: &Credential| {
            let signature = credential.countersign(hash, &transcript, &proof)?;
            let reply = format!("v={}", BASE64.encode(signature)).into_bytes();
            Some(Proof { user: user.clone(), reply })
        };
        if let Entry::Stored(stored) = &entry
            && let Some(proof) = verify(&stored[0].1)
        {
            return Ok(Step::Decided(Ok(proof)));
        }
        // A configured password has yet to be stretched. A failure takes as long, whatever its cause.
        Ok(Step::Slow(Box::new(move || {
            let password = if let Entry::Configured(known) = &entry { &known.0[..] } else { "" };
            let credential =
                Credential::from_password(hash, password.as_bytes(), &salt, *ITERATIONS.start());
            match (black_box(verify(&credential)), entry) {
                (Some(proof), Entry::Configured(_)) => Ok(proof),
                (_, Entry::Unknown) => Err(SaslError::UnknownUser),
                _ => Err(wrong),
            }
        })))
    }

    /// The part that the proof covers, and the proof.
    fn parse_final<'a>(&self, token: &'a str) -> Result<(&'a str, Vec<u8>), SaslError> {
        let (covered, proof) = token.rsplit_once(",p=").ok_or(BAD_FINAL)?;
        let mut attributes = covered.split(',');
        let header = value(attributes.next(), "c=").and_then(|text| BASE64.decode(text).ok());
        let (header, nonce) = header.zip(value(attributes.next(), "r=")).ok_or(BAD_FINAL)?;
        if !attributes.all(is_extension) {
            return Err(BAD_FINAL);
        }
        // Kafka lets a client leave its authorization id out here, and that can only be the user.
        if header != self.header.as_bytes() && !(header == b"n,," && self.header.starts_with('n')) {
            return Err(SaslError::BadToken("the final SCRAM token does not repeat the header"));
        }
        // Older releases of librdkafka put their own nonce in front once more.
        if nonce != self.nonce && nonce.strip_prefix(&self.client_nonce) != Some(&self.nonce) {
            return Err(SaslError::BadToken("the final SCRAM token does not repeat the nonce"));
        }
        Ok((covered, BASE64.decode(proof).map_err(|_| BAD_FINAL)?))
    }
}

struct First<'a> {
    user: String,
    nonce: &'a str,
    /// All that follows the GS2 header.
    bare: &'a str,
}

impl<'a> First<'a> {
    fn parse(token: &'a str) -> Result<Self, SaslError> {
        let [binding, identity, bare] = Vec::from_iter(token.splitn(3, ','))[..] else {
            return Err(BAD_FIRST);
        };
        match binding {
            "n" | "y" => {}
            _ if binding.starts_with("p=") => {
                return Err(SaslError::BadToken("channel binding is not supported"));
            }
            _ => return Err(BAD_FIRST),
        }
        let mut attributes = bare.split(',');
        let user = value(attributes.next(), "n=").and_then(unescape).ok_or(BAD_FIRST)?;
        let nonce = value(attributes.next(), "r=")
            .filter(|nonce| nonce.bytes().all(|byte| byte.is_ascii_graphic()))
            .ok_or(BAD_FIRST)?;
        if !attributes.clone().all(is_extension) {
            return Err(BAD_FIRST);
        }
        if attributes.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true")) {
            return Err(SaslError::BadToken("delegation tokens are not supported"));
        }
        if !identity.is_empty()
            && value(Some(identity), "a=").and_then(unescape).ok_or(BAD_FIRST)? != user
        {
            return Err(SaslError::OtherIdentity);
        }
        Ok(Self { user, nonce, bare })
    }
}

/// What follows `prefix`, if anything does.
fn value<'a>(attribute: Option<&'a str>, prefix: &str) -> Option<&'a str> {
    attribute?.strip_prefix(prefix).filter(|value| !value.is_empty() && !value.contains('\0'))
}

/// Whether this is an extension that may be ignored. RFC 5802 makes `m` mandatory.
fn is_extension(attribute: &str) -> bool {
    attribute.split_once('=').is_some_and(|(name, value)| {
        let is_word = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic());
        is_word && name != "m" && !value.is_empty()
    })
}

/// In a name, `=2C` is a comma and `=3D` an equals sign.
fn unescape(escaped: &str) -> Option<String> {
    let mut parts = escaped.split('=');
    let mut name = parts.next()?.to_owned();
    for part in parts {
        let (code, rest) = part.split_at_checked(2)?;
        name += match code {
            "2C" => ",",
            "3D" => "=",
            _ => return None,
        };
        name += rest;
    }
    Some(name)
}
