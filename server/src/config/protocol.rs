//! Listeners' security protocols.

use std::fmt;

use super::broker::Settings;
use crate::StartError;

pub(super) const PROTOCOLS: &str = "listener.security.protocol.map";
pub(super) const INTER_BROKER_PROTOCOL: &str = "security.inter.broker.protocol";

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

    fn named(name: &str) -> Option<Self> {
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
        // An entry that no listener uses may be the controller's, misspelt.
        let used =
            [settings.list("listeners"), settings.list("controller.listener.names")].concat();
        let is_used = |name: &str| {
            used.iter()
                .filter_map(|one| one.split(':').next())
                .any(|own| own.eq_ignore_ascii_case(name))
        };
        let is_stray = |(name, protocol): (&str, &str)| {
            Self::named(protocol.trim()) == Some(Self::Ssl)
                && Self::named(name.trim()).is_none()
                && !is_used(name.trim())
        };
        let has_stray = settings
            .list(PROTOCOLS)
            .into_iter()
            .filter_map(|item| item.split_once(':'))
            .any(is_stray);
        let unmapped = (is_controller && mapped.is_none() && !has_stray).then_some(Self::Plaintext);
        Self::named(mapped.unwrap_or(listener)).or(unmapped).ok_or_else(|| {
            settings.refuse(
                PROTOCOLS,
                format!("it gives no known protocol for the listener {listener}"),
                format!("put {listener}:PLAINTEXT in it, or SSL, SASL_PLAINTEXT or SASL_SSL"),
            )
        })
    }

    /// That of the internal port, which every controller's listener must agree on.
    pub(super) fn between_nodes(
        settings: &Settings<'_>,
        names: &[String],
    ) -> Result<Self, StartError> {
        let mut agreed = None;
        for name in names {
            let protocol = Self::of_listener(settings, name, true)?;
            if protocol.has_sasl() {
                return Err(StartError::new(
                    format!(
                        "the listener {name} uses {protocol}, but nodes know each other only by certificates"
                    ),
                    format!(
                        "put {name}:SSL in {PROTOCOLS}, or {name}:PLAINTEXT on a network that you trust"
                    ),
                ));
            }
            if agreed.replace(protocol).is_some_and(|other| other != protocol) {
                let why = "their protocols differ, and a node has one internal port";
                return Err(settings.refuse("controller.listener.names", why, "keep one of them"));
            }
        }
        Ok(agreed.unwrap_or_default())
    }

    /// What Kafka's brokers would use between them, unless they were given a listener's name.
    pub(super) fn between_brokers(settings: &Settings<'_>) -> Result<Self, StartError> {
        let Some(name) = settings.optional::<String>(INTER_BROKER_PROTOCOL) else {
            return Ok(Self::Plaintext);
        };
        Self::named(&name).ok_or_else(|| {
            let fix = "use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";
            settings.refuse(INTER_BROKER_PROTOCOL, "it is not a protocol", fix)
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
