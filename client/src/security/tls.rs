//! The client's side of TLS: the trust store, the client's certificate, and what a failed handshake
//! means.

use std::sync::Arc;
use std::{fmt, io};

use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError, ClientConfig, SupportedProtocolVersion};
use stave_protocol::settings::trust::version_1_fault;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::ClientProperties;
use super::stores::{keys, trusted};
use crate::error::{ClientError, Error};

const HOST_CHECK: &str = "ssl.endpoint.identification.algorithm";
/// rustls would ask the socket for a few kilobytes at a time.
const READ_BYTES: usize = 64 << 10;

pub(crate) struct Tls {
    connector: TlsConnector,
    has_identity: bool,
}

impl fmt::Debug for Tls {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.has_identity { "mutual TLS" } else { "TLS" })
    }
}

impl Tls {
    pub(super) fn new(settings: &ClientProperties) -> Result<Self, Error> {
        let verification = settings.get("enable.ssl.certificate.verification");
        if verification.is_some_and(|value| !value.eq_ignore_ascii_case("true")) {
            return Err(settings.fault(
                "enable.ssl.certificate.verification is not true, and anybody could pose as a broker",
                "take it out, and name the brokers' CA in ssl.ca.location",
            ));
        }
        let provider = provider();
        let mut verifier = trusted(settings)?.verifier(&provider);
        verifier.checks_host = checks_hosts(settings)?;
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions(settings)?)
            .expect("ring has cipher suites for both versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let keys = keys(settings, &provider)?;
        let has_identity = keys.has_certs();
        let config = builder.with_client_cert_resolver(Arc::new(keys));
        Ok(Self { connector: Arc::new(config).into(), has_identity })
    }

    pub(crate) async fn connect(
        &self,
        address: &str,
        socket: TcpStream,
    ) -> Result<TlsStream<BufReader<TcpStream>>, ClientError> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name =
            ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(|_| {
                let cause = format!("{host:?} cannot be the name in a certificate");
                ClientError::denied(
                    cause,
                    "reach the broker by a DNS name in ASCII, or an IP address",
                )
            })?;
        let handshake = self.connector.connect(name, BufReader::with_capacity(READ_BYTES, socket));
        handshake.await.map_err(|error| self.explain(error))
    }

    /// Gives a TLS error its cause and its fix, and leaves any other error as it is.
    pub(super) fn explain(&self, error: io::Error) -> ClientError {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            None => error.into(),
            Some(rustls::Error::InvalidCertificate(fault)) => untrusted(fault),
            Some(rustls::Error::AlertReceived(alert)) => self.rejected(*alert),
            Some(rustls::Error::InvalidMessage(_)) => ClientError::denied(
                "the port does not speak TLS",
                "give --bootstrap-server the port of a TLS listener, or set security.protocol to that of this one",
            ),
            Some(other) => {
                ClientError::denied(format_args!("TLS failed: {other}"), "read the broker's log")
            }
        }
    }

    fn rejected(&self, alert: AlertDescription) -> ClientError {
        use AlertDescription::*;
        let (cause, fix) = match alert {
            ProtocolVersion => (
                "the broker speaks no version of TLS that this client does",
                "allow TLSv1.2 or TLSv1.3 in ssl.enabled.protocols on both sides",
            ),
            CertificateRequired | BadCertificate if !self.has_identity => (
                "the broker wants a certificate from the client",
                "name a file with the client's key and certificate in ssl.keystore.location",
            ),
            CertificateExpired => (
                "the broker says that the client's certificate has expired, or is not valid yet",
                "renew it, and check the broker's clock",
            ),
            UnknownCA | CertificateUnknown | BadCertificate | DecryptError
            | CertificateRequired => (
                "the broker does not trust the client's certificate",
                "use one from a CA in the broker's ssl.truststore.location",
            ),
            UnsupportedCertificate => (
                "the broker does not take this kind of certificate",
                "use one that allows clientAuth",
            ),
            _ => ("the broker refused the TLS handshake", "read the broker's log"),
        };
        ClientError::denied(format_args!("{cause} ({alert:?})"), fix)
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn untrusted(fault: &CertificateError) -> ClientError {
    use CertificateError::*;
    let (cause, fix) = match fault {
        UnknownIssuer | BadSignature => (
            "is from an unknown CA".to_owned(),
            "name a file with the CA that signed it, which must have CA:TRUE, in ssl.truststore.location or ssl.ca.location",
        ),
        Expired | ExpiredContext { .. } => {
            ("has expired".into(), "renew it, or correct this machine's clock")
        }
        NotValidYet | NotValidYetContext { .. } => {
            ("is not valid yet".into(), "check the clocks of this machine and of the CA's")
        }
        NotValidForName | NotValidForNameContext { .. } => (
            format!("is for another host ({})", fault.to_string().replace(char::is_control, "?")),
            "use a name from its subjectAltName in --bootstrap-server and advertised.listeners, or issue one with this name",
        ),
        _ => match version_1_fault(fault) {
            Some(problem) => (problem.cause.clone(), &*problem.fix),
            None => (
                format!("cannot be accepted ({fault})"),
                "give the broker a certificate that allows serverAuth and is not itself a CA's",
            ),
        },
    };
    ClientError::denied(format_args!("the broker's certificate {cause}"), fix)
}

/// Java turns the check off with an empty value, and librdkafka with `none`.
fn checks_hosts(settings: &ClientProperties) -> Result<bool, Error> {
    match settings.get(HOST_CHECK).map(str::to_lowercase).as_deref() {
        None => Ok(!settings.has(HOST_CHECK)),
        Some("https") => Ok(true),
        Some("none") => Ok(false),
        Some(_) => Err(settings.wrong_choice(HOST_CHECK, &["https", "none"])),
    }
}

fn versions(settings: &ClientProperties) -> Result<Vec<&'static SupportedProtocolVersion>, Error> {
    let list = settings.get("ssl.enabled.protocols").unwrap_or("TLSv1.2,TLSv1.3");
    let spoken = [("TLSv1.3", &rustls::version::TLS13), ("TLSv1.2", &rustls::version::TLS12)];
    let is_listed = |name: &str| list.split(',').any(|one| one.trim().eq_ignore_ascii_case(name));
    let enabled = Vec::from_iter(spoken.iter().filter(|one| is_listed(one.0)).map(|one| one.1));
    match enabled.is_empty() {
        true => Err(settings.wrong_choice("ssl.enabled.protocols", &spoken.map(|one| one.0))),
        false => Ok(enabled),
    }
}
