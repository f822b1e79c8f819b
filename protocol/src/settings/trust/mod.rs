//! A trust store, and the check of a peer's certificate against it.
//!
//! rustls takes every certificate in a root store for an authority. Here only one that may sign
//! certificates is. Any other is pinned: it matches itself, byte for byte, and nothing that its key
//! has signed. A pinned certificate's dates, usage and host names are checked like any other's.

mod version1;

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use version1::Version1;
pub use version1::version_1_fault;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH};
use x509_cert::der::{self, Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage};
use x509_cert::time::Validity;
use x509_cert::{Certificate, TbsCertificate, Version};

/// Authorities and pinned certificates.
#[derive(Debug)]
pub struct TrustStore {
    authorities: RootCertStore,
    pinned: Vec<Pinned>,
    /// A client chooses which of its certificates to show by these names of issuers.
    issuers: Vec<DistinguishedName>,
}

#[derive(Debug)]
struct Pinned {
    certificate: CertificateDer<'static>,
    validity: Validity,
    /// The extended key usages. `None` allows every use.
    usages: Option<Vec<ObjectIdentifier>>,
}

impl Default for TrustStore {
    fn default() -> Self {
        Self { authorities: RootCertStore::empty(), pinned: Vec::new(), issuers: Vec::new() }
    }
}

impl TrustStore {
    /// Fails if the certificate cannot be parsed.
    pub fn add(&mut self, certificate: CertificateDer<'static>) -> Result<(), Error> {
        let damaged = |_| CertificateError::BadEncoding;
        let contents = Certificate::from_der(&certificate).map_err(damaged)?.tbs_certificate;
        let issuer = if is_authority(&contents).map_err(damaged)? {
            self.authorities.add(certificate)?;
            contents.subject
        } else {
            let usages = contents.get::<ExtendedKeyUsage>().map_err(damaged)?;
            let usages = usages.map(|(_, usages)| usages.0);
            self.pinned.push(Pinned { certificate, validity: contents.validity, usages });
            contents.issuer
        };
        let issuer = issuer.to_der().map_err(damaged)?;
        if !self.issuers.iter().any(|known| known.as_ref() == issuer) {
            self.issuers.push(issuer.into());
        }
        Ok(())
    }

    /// Whether the store has no certificate.
    pub fn is_empty(&self) -> bool {
        self.issuers.is_empty()
    }

    /// A verifier that checks servers' host names, and requires a certificate of a client.
    pub fn verifier(self, provider: &Arc<CryptoProvider>) -> Verifier {
        let (authorities, provider) = (Arc::new(self.authorities), provider.clone());
        // With no revocation lists, building fails only if there is no authority.
        let of_clients =
            WebPkiClientVerifier::builder_with_provider(authorities.clone(), provider.clone());
        Verifier {
            checks_host: true,
            requires_client_certificate: true,
            authorities,
            of_clients: of_clients.build().ok(),
            pinned: self.pinned,
            issuers: self.issuers,
            provider,
        }
    }
}

/// RFC 5280, 4.2.1.9 and 4.2.1.3: an authority says `CA:TRUE`, and has `keyCertSign` if it limits its key.
///
/// Version 1 has no extensions to say so. As in OpenSSL, such a certificate is an authority only if it
/// is its own issuer, as old roots are. No peer may show such a root as its own.
fn is_authority(contents: &TbsCertificate) -> der::Result<bool> {
    if contents.version == Version::V1 {
        return Ok(contents.subject == contents.issuer);
    }
    let is_ca = contents.get::<BasicConstraints>()?.is_some_and(|(_, constraints)| constraints.ca);
    Ok(is_ca && contents.get::<KeyUsage>()?.is_none_or(|(_, usage)| usage.key_cert_sign()))
}

impl Pinned {
    fn check(&self, usage: ObjectIdentifier, now: UnixTime) -> Result<(), Error> {
        // This refuses critical extensions that are unknown.
        ParsedCertificate::try_from(&self.certificate)?;
        check_dates(self.validity, now)?;
        if self.usages.as_ref().is_some_and(|usages| !usages.contains(&usage)) {
            return Err(CertificateError::InvalidPurpose.into());
        }
        Ok(())
    }
}

fn check_dates(Validity { not_before, not_after }: Validity, now: UnixTime) -> Result<(), Error> {
    if now.as_secs() < not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet.into())
    } else if now.as_secs() > not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired.into())
    } else {
        Ok(())
    }
}

/// Judges the certificates of both clients and servers by one [`TrustStore`].
#[derive(Debug)]
pub struct Verifier {
    /// Whether a server's certificate must name the host that was dialled.
    pub checks_host: bool,
    /// Whether a client that shows no certificate is refused.
    pub requires_client_certificate: bool,
    authorities: Arc<RootCertStore>,
    /// `None` if there is no authority.
    of_clients: Option<Arc<dyn ClientCertVerifier>>,
    pinned: Vec<Pinned>,
    issuers: Vec<DistinguishedName>,
    provider: Arc<CryptoProvider>,
}

impl Verifier {
    fn pin_of(&self, shown: &CertificateDer<'_>) -> Option<&Pinned> {
        self.pinned.iter().find(|pinned| pinned.certificate == *shown)
    }

    fn check_version_1(
        &self,
        shown: &CertificateDer<'_>,
        parsed: &Version1<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        if self.pin_of(shown).is_none() {
            let algorithms = &self.provider.signature_verification_algorithms;
            parsed.check_issuer(&self.authorities.roots, algorithms)?;
        }
        check_dates(parsed.validity, now)
    }
}

/// The methods that rustls's two traits have in common. They prove that the peer has the key.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            shown: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            match Version1::parse(shown) {
                Some(parsed) => parsed.verify_tls12_signature(message, signature, algorithms),
                None => verify_tls12_signature(message, shown, signature, algorithms),
            }
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            shown: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            match Version1::parse(shown) {
                Some(parsed) => parsed.verify_tls13_signature(message, signature, algorithms),
                None => verify_tls13_signature(message, shown, signature, algorithms),
            }
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.provider.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(parsed) = Version1::parse(shown) {
            self.check_version_1(shown, &parsed, now)?;
            if self.checks_host {
                parsed.check_host(host)?;
            }
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(shown)?;
        match self.pin_of(shown) {
            Some(pinned) => pinned.check(ID_KP_SERVER_AUTH, now)?,
            None => verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.authorities,
                intermediates,
                now,
                self.provider.signature_verification_algorithms.all,
            )?,
        }
        if self.checks_host {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        self.requires_client_certificate
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.issuers
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if let Some(parsed) = Version1::parse(shown) {
            return self
                .check_version_1(shown, &parsed, now)
                .map(|()| ClientCertVerified::assertion());
        }
        match (self.pin_of(shown), &self.of_clients) {
            (Some(pinned), _) => {
                pinned.check(ID_KP_CLIENT_AUTH, now).map(|()| ClientCertVerified::assertion())
            }
            (None, Some(of_clients)) => of_clients.verify_client_cert(shown, intermediates, now),
            (None, None) => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    signature_checks!();
}
