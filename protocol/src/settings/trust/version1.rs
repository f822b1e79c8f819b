//! Peers' certificates of X.509 version 1, which Java and OpenSSL accept and webpki does not.
//!
//! Before 3.2, `openssl x509 -req` made this kind unless it was given an extension, and most guides to
//! Kafka's TLS give none. With no extensions there is little to check: the dates, and one signature
//! by an authority in the trust store. No chain is built. webpki verifies every signature.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, TrustAnchor,
};
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError};
use webpki::{RawPublicKeyEntity, spki_for_anchor};
use x509_cert::der::asn1::BitStringRef;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{AnyRef, Decode, Encode, Tag, Tagged};
use x509_cert::name::Name;
use x509_cert::time::Validity;

use crate::Problem;

const ISSUE_AGAIN: &str = "issue it with an extension, such as subjectAltName";

/// The fields of a certificate, as the bytes that were signed.
pub(super) struct Version1<'a> {
    pub(super) validity: Validity,
    signed: Vec<u8>,
    algorithm: &'a [u8],
    signature: &'a [u8],
    issuer: &'a [u8],
    subject: AnyRef<'a>,
    key: SubjectPublicKeyInfoDer<'static>,
}

impl<'a> Version1<'a> {
    /// `None` for any other version, and for a certificate with extensions.
    ///
    /// The peer is not trusted yet, so this decodes nothing whose cost grows with its length.
    pub(super) fn parse(certificate: &'a [u8]) -> Option<Self> {
        let [contents, algorithm, signature] = <[AnyRef<'a>; 3]>::from_der(certificate).ok()?;
        let [serial, signed_algorithm, issuer, validity, subject, key] =
            contents.decode_as::<[AnyRef<'a>; 6]>().ok()?;
        if serial.tag() != Tag::Integer || signed_algorithm != algorithm {
            return None;
        }
        Some(Self {
            validity: validity.decode_as().ok()?,
            signed: contents.to_der().ok()?,
            algorithm: algorithm.value(),
            signature: signature.decode_as::<BitStringRef<'a>>().ok()?.as_bytes()?,
            issuer: issuer.value(),
            subject,
            key: key.to_der().ok()?.into(),
        })
    }

    /// Succeeds if one of `authorities` has signed it.
    pub(super) fn check_issuer(
        &self,
        authorities: &[TrustAnchor<'_>],
        supported: &WebPkiSupportedAlgorithms,
    ) -> Result<(), Error> {
        // In a trust store such a certificate is an authority. If it also served as a peer's own,
        // operators would pin it, and its holder could sign any other identity.
        if self.issuer == self.subject.value() {
            return Err(refusal("is its own issuer, like an authority's", ISSUE_AGAIN));
        }
        let algorithms = supported.all.iter().copied();
        let algorithms = Vec::from_iter(
            algorithms.filter(|algorithm| *algorithm.signature_alg_id() == *self.algorithm),
        );
        if algorithms.is_empty() {
            let fix = "sign it with SHA-256 or better";
            return Err(refusal("is signed in a way that is not supported", fix));
        }
        let signer = authorities.iter().find(|authority| {
            *authority.subject == *self.issuer
                && is_signed(&self.signed, self.signature, &spki_for_anchor(authority), &algorithms)
        });
        match signer {
            None => Err(refusal(
                "no authority in the trust store has signed it directly",
                &format!("put its issuer in the trust store, or {ISSUE_AGAIN}"),
            )),
            Some(authority) if authority.name_constraints.is_some() => {
                Err(refusal("its authority has name constraints", ISSUE_AGAIN))
            }
            Some(_) => Ok(()),
        }
    }

    /// With no subjectAltName, a DNS name is compared with the last CN (RFC 2818, 3.1), as in Java.
    pub(super) fn check_host(&self, host: &ServerName<'_>) -> Result<(), Error> {
        let subject: Name = self.subject.decode_as().map_err(|_| CertificateError::BadEncoding)?;
        let mut attributes = subject.0.iter().flat_map(|part| part.0.iter());
        let own = attributes.rfind(|attribute| attribute.oid == COMMON_NAME);
        match (host, own) {
            (ServerName::DnsName(host), Some(own))
                if own.value.value().eq_ignore_ascii_case(host.as_ref().as_bytes()) =>
            {
                Ok(())
            }
            _ => Err(refusal(
                &format!("its CN does not name the host {}", host.to_str()),
                "issue it with that host as a subjectAltName",
            )),
        }
    }

    pub(super) fn verify_tls12_signature(
        &self,
        message: &[u8],
        signature: &DigitallySignedStruct,
        supported: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        let scheme = supported.mapping.iter().find(|(scheme, _)| *scheme == signature.scheme);
        let algorithms = scheme.map(|(_, algorithms)| *algorithms).unwrap_or_default();
        match is_signed(message, signature.signature(), &self.key, algorithms) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    pub(super) fn verify_tls13_signature(
        &self,
        message: &[u8],
        signature: &DigitallySignedStruct,
        supported: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &self.key, signature, supported)
    }
}

/// webpki refuses an algorithm that is for another kind of key.
fn is_signed(
    message: &[u8],
    signature: &[u8],
    key: &SubjectPublicKeyInfoDer<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
) -> bool {
    RawPublicKeyEntity::try_from(key).is_ok_and(|key| {
        algorithms.iter().any(|&one| key.verify_signature(one, message, signature).is_ok())
    })
}

fn refusal(why: &str, fix: &str) -> Error {
    let problem = Problem::new(format!("is of X.509 version 1, and {why}"), fix);
    CertificateError::Other(OtherError(Arc::new(problem))).into()
}

/// Why a certificate of version 1 was refused, in words that follow "the certificate", and the fix.
pub fn version_1_fault(error: &CertificateError) -> Option<&Problem> {
    match error {
        CertificateError::Other(OtherError(other)) => other.downcast_ref(),
        _ => None,
    }
}
