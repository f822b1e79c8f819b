//! Listeners' security protocols.

use std::fmt;

use stave_protocol::Problem;

use super::broker::BrokerSettings;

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
        settings: &BrokerSettings<'_>,
        listener: &str,
        is_controller: bool,
    ) -> Result<Self, Problem> {
        let map = Self::map(settings)?;
        let mapped = map.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(listener));
        let used =
            [settings.list("listeners"), settings.list("controller.listener.names")].concat();
        let is_used = |name: &str| {
            let mut own = used.iter().filter_map(|one| one.split(':').next());
            own.any(|own| own.eq_ignore_ascii_case(name))
        };
        // An entry that no listener uses may be the controller's, misspelt.
        let has_stray = map.iter().any(|&(name, protocol)| {
            protocol != Self::Plaintext && Self::named(name).is_none() && !is_used(name)
        });
        let unmapped = (is_controller && !has_stray).then_some(Self::Plaintext);
        mapped.map(|entry| entry.1).or(Self::named(listener)).or(unmapped).ok_or_else(|| {
            settings.refuse(
                PROTOCOLS,
                format!("it gives no known protocol for the listener {listener}"),
                format!("put {listener}:PLAINTEXT in it, or SSL, SASL_PLAINTEXT or SASL_SSL"),
            )
        })
    }

    fn map<'a>(settings: &BrokerSettings<'a>) -> Result<Vec<(&'a str, Self)>, Problem> {
        let entry = |item: &'a str| {
            let parts = item.split_once(':');
            let entry = parts.and_then(|(name, to)| Some((name.trim(), Self::named(to.trim())?)));
            entry.ok_or_else(|| {
                let why = format!("{item:?} is not NAME:PROTOCOL, or has no known protocol");
                let fix =
                    "write it like CONTROLLER:PLAINTEXT, or with SSL, SASL_PLAINTEXT or SASL_SSL";
                settings.refuse(PROTOCOLS, why, fix)
            })
        };
        settings.list(PROTOCOLS).into_iter().map(entry).collect()
    }

    /// The internal port's protocol, on which all of `controller.listener.names` must agree.
    pub(super) fn between_nodes(
        settings: &BrokerSettings<'_>,
        names: &[String],
    ) -> Result<Self, Problem> {
        let mut agreed = None;
        for name in names {
            let protocol = Self::of_listener(settings, name, true)?;
            if agreed.replace(protocol).is_some_and(|other| other != protocol) {
                let why = "their protocols differ, and a node has one internal port";
                return Err(settings.refuse("controller.listener.names", why, "keep one of them"));
            }
        }
        Ok(agreed.unwrap_or_default())
    }

    /// `security.inter.broker.protocol`, which Kafka uses unless a listener is named instead.
    pub(super) fn between_brokers(settings: &BrokerSettings<'_>) -> Result<Self, Problem> {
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
