//! Listeners' security protocols.

use std::fmt;

use super::broker::Settings;
use crate::StartError;

pub(super) const PROTOCOLS: &str = "listener.security.protocol.map";

/// What a connection must go through before its first request is served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    #[default]
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl Protocol {
    pub(crate) fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub(crate) fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        let all = [Self::Plaintext, Self::Ssl, Self::SaslPlaintext, Self::SaslSsl];
        all.into_iter().find(|protocol| protocol.to_string().eq_ignore_ascii_case(name))
    }

    /// A listener that is named after a protocol needs no entry in the map, and nor does a
    /// controller's.
    pub(super) fn of_listener(
        settings: &Settings<'_>,
        listener: &str,
        is_controller: bool,
    ) -> Result<Self, StartError> {
        let mut mapped = None;
        for item in settings.list(PROTOCOLS) {
            let (name, protocol) = item.split_once(':').ok_or_else(|| {
                let why = format!("{item:?} is not NAME:PROTOCOL");
                settings.refuse(PROTOCOLS, why, "write it like INTERNAL:PLAINTEXT")
            })?;
            if name.trim().eq_ignore_ascii_case(listener) {
                mapped = Some(protocol.trim());
            }
        }
        let unmapped = (is_controller && mapped.is_none()).then_some(Self::Plaintext);
        Self::named(mapped.unwrap_or(listener)).or(unmapped).ok_or_else(|| {
            settings.refuse(
                PROTOCOLS,
                format!("it gives no known protocol for the listener {listener}"),
                format!("put {listener}:PLAINTEXT in it, or SSL, SASL_PLAINTEXT or SASL_SSL"),
            )
        })
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Plaintext => "PLAINTEXT",
            Self::Ssl => "SSL",
            Self::SaslPlaintext => "SASL_PLAINTEXT",
            Self::SaslSsl => "SASL_SSL",
        })
    }
}
