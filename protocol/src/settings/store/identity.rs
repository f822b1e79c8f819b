//! A private key with its certificates, and which of several to prefer.

use std::time::SystemTime;

use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sec1::EcPrivateKey;
use x509_cert::der::oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH};
use x509_cert::der::oid::db::rfc5912::ID_EC_PUBLIC_KEY;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::ExtendedKeyUsage;
use x509_cert::{Certificate, TbsCertificate};

/// One key of a key store.
pub struct Identity {
    /// Its name in the store, which may be empty.
    pub alias: String,
    /// It is decrypted.
    pub key: PrivateKeyDer<'static>,
    /// From PEM, these are in the text's order. Otherwise the key's own is first.
    pub chain: Vec<CertificateDer<'static>>,
}

/// The end of a connection at which a key is used.
#[derive(Clone, Copy)]
pub enum Usage {
    /// The end that accepts.
    Server,
    /// The end that dials.
    Client,
}

impl Identity {
    pub(super) fn new(
        alias: String,
        key: PrivateKeyDer<'static>,
        chain: Vec<CertificateDer<'static>>,
    ) -> Self {
        let completed = chain.iter().find_map(|certificate| with_public_key(&key, certificate));
        Self { alias, key: completed.unwrap_or(key), chain }
    }

    /// The names of its certificates' issuers, in DER.
    pub fn issuers(&self) -> Vec<Vec<u8>> {
        self.chain.iter().filter_map(|der| parse(der)?.issuer.to_der().ok()).collect()
    }

    /// What speaks against this key, with the gravest first, so that the least is the best.
    pub(super) fn flaws(&self, usage: Usage) -> [bool; 3] {
        let Some(own) = self.chain.first().and_then(parse) else { return [true; 3] };
        let purpose = match usage {
            Usage::Server => ID_KP_SERVER_AUTH,
            Usage::Client => ID_KP_CLIENT_AUTH,
        };
        let purposes = own.get::<ExtendedKeyUsage>().ok().flatten();
        let valid =
            own.validity.not_before.to_system_time()..=own.validity.not_after.to_system_time();
        [
            any_supported_type(&self.key).is_err(),
            purposes.is_some_and(|(_, purposes)| !purposes.0.contains(&purpose)),
            !valid.contains(&SystemTime::now()),
        ]
    }
}

fn parse(der: &CertificateDer<'_>) -> Option<TbsCertificate> {
    Certificate::from_der(der).ok().map(|certificate| certificate.tbs_certificate)
}

/// Java leaves the public half out of an elliptic key, as RFC 5915 allows, and ring needs it. This
/// takes it from `certificate`, if ring finds that the two halves belong together.
fn with_public_key(
    key: &PrivateKeyDer<'_>,
    certificate: &CertificateDer<'_>,
) -> Option<PrivateKeyDer<'static>> {
    let wrapped = pkcs8::PrivateKeyInfo::try_from(key.secret_der()).ok();
    let wrapped = wrapped.filter(|info| info.algorithm.oid == ID_EC_PUBLIC_KEY)?;
    let private = EcPrivateKey::from_der(wrapped.private_key).ok()?;
    if private.public_key.is_some() {
        return None;
    }
    let public = parse(certificate)?.subject_public_key_info.subject_public_key;
    let whole = EcPrivateKey { public_key: public.as_bytes(), ..private };
    let whole = PrivateKeyDer::Sec1(whole.to_der().ok()?.into());
    any_supported_type(&whole).is_ok().then_some(whole)
}
