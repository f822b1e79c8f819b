//! One port's TLS: its certificate, whom it trusts, and who a certificate's owner is.
//!
//! A handshake takes the certificates that are in use at that moment, and `reload` replaces them as
//! a whole. No session is resumed, so every connection is judged by the current trust store.

mod profile;
mod reload;
mod rules;
mod subject;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::{Arc, RwLock};
use std::{fmt, io};

use profile::Loaded;
pub(crate) use profile::{ClientAuth, Nodes, Profile};
pub(crate) use reload::keep_fresh;
pub(crate) use rules::Rules;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, Error, InvalidMessage, ServerConfig,
    ServerConnection,
};
use stave_protocol::Problem;
use stave_protocol::settings::trust::version_1_fault;

use super::Principal;
use crate::admission::CloseReason;
use crate::net::Address;

pub(crate) struct Tls {
    profile: Profile,
    current: RwLock<Loaded>,
}

impl Tls {
    pub(crate) fn load(profile: Profile) -> Result<Self, Problem> {
        Ok(Self { current: RwLock::new(profile.load()?), profile })
    }

    pub(crate) fn profile(&self) -> &Profile {
        &self.profile
    }

    /// What is wrong with the dates of the certificate in use, if anything.
    pub(crate) fn date_warning(&self) -> Option<String> {
        self.current().date_warning(&self.profile.listener)
    }

    /// Says which key is in use, if the key store has several.
    pub(crate) fn choice_warning(&self) -> Option<String> {
        let Profile { listener, key, .. } = &self.profile;
        let alias = self.current().chosen.clone()?;
        Some(format!("{key} has several keys, and the listener {listener} uses only {alias:?}"))
    }

    pub(crate) fn server(&self) -> Arc<ServerConfig> {
        self.current().server.clone()
    }

    /// How to dial another node, and the name that its certificate must have.
    pub(crate) fn client(
        &self,
        address: &Address,
    ) -> io::Result<(Arc<ClientConfig>, ServerName<'static>)> {
        let nodes = self.profile.nodes.as_ref().expect("only the internal port dials");
        let is_own = nodes.local_address.as_ref() == Some(address);
        let host = if is_own { &nodes.own_host } else { &address.host };
        let name = ServerName::try_from(host.clone())
            .map_err(|_| refusal(format!("no certificate can have the name {host:?}")))?;
        Ok((self.current().client.clone().expect("the internal port can dial"), name))
    }

    /// The state of a connection that has just been accepted.
    pub(crate) fn accepting(&self) -> io::Result<rustls::Connection> {
        Ok(ServerConnection::new(self.server()).map_err(io::Error::other)?.into())
    }

    /// The state of a connection to another node.
    pub(crate) fn dialling(&self, address: &Address) -> io::Result<rustls::Connection> {
        let (config, name) = self.client(address)?;
        Ok(ClientConnection::new(config, name).map_err(io::Error::other)?.into())
    }

    /// The owner of a certificate that the handshake has verified. Between nodes, it is an error
    /// unless that is a node.
    pub(crate) fn principal(&self, shown: Option<&CertificateDer<'_>>) -> io::Result<Principal> {
        self.profile.principal(shown).map_err(refusal)
    }

    fn current(&self) -> impl std::ops::Deref<Target = Loaded> {
        self.current.read().expect("no holder panics")
    }
}

/// A port is equal only to itself, since its certificate may change.
impl PartialEq for Tls {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Tls {}

/// Shows nothing of the profile, which may hold a key and its password.
impl fmt::Debug for Tls {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Tls({})", self.profile.listener)
    }
}

/// A failed handshake's error, in an operator's words if TLS itself gave the reason.
pub(crate) fn explain(error: io::Error) -> io::Error {
    match error.downcast::<Error>() {
        Ok(error) => refusal(reason(&error)),
        Err(other) => other,
    }
}

/// Like [`explain`], on the internal port, where plaintext means that the nodes' settings differ.
pub(crate) fn explain_between_nodes(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        Some(plaintext @ Error::InvalidMessage(InvalidMessage::InvalidContentType)) => {
            refusal(format!(
                "{}. A node that is only a controller takes no TLS from the listener between \
                 brokers: give every node the same protocol, such as CONTROLLER:SSL in \
                 listener.security.protocol.map, with a key store and a trust store",
                reason(plaintext)
            ))
        }
        _ => explain(error),
    }
}

/// Like [`explain`], for a connection to another node. Callers retry silently, so this logs a
/// warning.
pub(crate) fn dial_failure(address: &Address, error: io::Error) -> io::Error {
    let error = explain_between_nodes(error);
    if error.kind() == io::ErrorKind::InvalidData {
        CloseReason::InternalPort.report(address, format_args!("in dialling this node, {error}"));
    }
    error
}

fn refusal(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("TLS failed: {why}"))
}

fn reason(error: &Error) -> String {
    use CertificateError::{BadSignature, Expired, ExpiredContext, UnknownIssuer};
    if let Error::InvalidCertificate(fault) = error
        && let Some(Problem { cause, fix }) = version_1_fault(fault)
    {
        return format!("the certificate {cause}; {fix}");
    }
    // It may quote names from the certificate.
    let told = error.to_string().replace(char::is_control, " ");
    let known = match error {
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "the other end sent plaintext, and this port needs TLS"
        }
        Error::NoCertificatesPresented => "the other end showed no certificate",
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "the certificate is not from an authority in the trust store, where one without CA:TRUE \
             vouches only for itself"
        }
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => "the certificate has expired",
        Error::InvalidCertificate(_) if told.contains("UnsupportedCertVersion") => {
            "the certificate is not of X.509 version 3, and cannot be read; issue it with an extension, \
             such as subjectAltName"
        }
        Error::InvalidCertificate(_) if told.contains("CaUsedAsEndEntity") => {
            "the certificate is an authority's own; issue one with basicConstraints=CA:FALSE"
        }
        Error::AlertReceived(alert) => return format!("the other end refused with {alert:?}"),
        _ => return told,
    };
    known.to_owned()
}
