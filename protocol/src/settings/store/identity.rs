//! A private key with its certificates, and which of several to prefer.

use std::time::SystemTime;

use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use sec1::EcPrivateKey;
use x509_cert::der::oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH};
use x509_cert::der::oid::db::rfc5912::ID_EC_PUBLIC_KEY;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::ExtendedKeyUsage;
use x509_cert::time::Validity;
use x509_cert::{Certificate, TbsCertificate};

use super::Source;
use crate::Problem;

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

    /// The key with its own certificate first in the chain, and that certificate's dates. An error
    /// names the store of the key, or that of the chain.
    ///
    /// `CertifiedKey::from_der` would refuse a certificate of X.509 version 1.
    pub fn certified(
        self,
        key_store: &Source,
        chain_store: &Source,
        provider: &CryptoProvider,
    ) -> Result<(CertifiedKey, Validity), Problem> {
        let Self { key, mut chain, .. } = self;
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            let fix = "use RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519";
            key_store.refuse("its key is damaged, or of a kind that is not supported", fix)
        })?;
        let public_key = key.public_key().expect("ring knows the public half of its keys");
        let mut own = None;
        for (index, der) in chain.iter().enumerate() {
            let contents = parse(der).ok_or_else(|| chain_store.damaged_certificate(index))?;
            if contents.subject_public_key_info.to_der().is_ok_and(|der| der == *public_key) {
                own.get_or_insert((index, contents.validity));
            }
        }
        let (index, validity) = own.ok_or_else(|| {
            let fix = "use the certificate that was issued for this key";
            chain_store.refuse("none of its certificates belongs to the private key", fix)
        })?;
        chain[..=index].rotate_right(1);
        Ok((CertifiedKey::new(chain, key), validity))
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
