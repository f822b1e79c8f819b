//! The `ssl.` settings of one listener. Only the settings that it uses are read and validated.

use std::sync::Arc;

use rustls::crypto::ring::cipher_suite as suite;
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};
use stave_protocol::Problem;
use stave_protocol::settings::store::{CONVERT, Place, Source};

use super::Protocol;
use super::broker::BrokerSettings;
use crate::security::tls::{ClientAuth, Nodes, Profile, Rules, Tls};

const CLIENT_AUTH: &str = "ssl.client.auth";
const KEY: &str = "ssl.keystore.key";
const CHAIN: &str = "ssl.keystore.certificate.chain";
const KEY_FILE: &str = "ssl.keystore.location";
const TRUST: &str = "ssl.truststore.certificates";
const TRUST_FILE: &str = "ssl.truststore.location";
const STORE_TYPES: [&str; 3] = ["JKS", "PEM", "PKCS12"];

/// By their standard names, the fastest first.
static SUITES: [(&str, &SupportedCipherSuite); 9] = [
    ("TLS_AES_128_GCM_SHA256", &suite::TLS13_AES_128_GCM_SHA256),
    ("TLS_AES_256_GCM_SHA384", &suite::TLS13_AES_256_GCM_SHA384),
    ("TLS_CHACHA20_POLY1305_SHA256", &suite::TLS13_CHACHA20_POLY1305_SHA256),
    ("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", &suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    ("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", &suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ("TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", &suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    ("TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", &suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    (
        "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
        &suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
    ),
    (
        "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
        &suite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
    ),
];

/// Reads a listener's certificates. `nodes` is given only for the internal port.
pub(super) fn load(
    settings: &BrokerSettings<'_>,
    listener: &str,
    protocol: Protocol,
    nodes: Option<Nodes>,
    warn: &mut dyn FnMut(String),
) -> Result<Arc<Tls>, Problem> {
    let port = Port { settings, listener };
    let (key, chain) = port.key_store()?;
    let versions = port.versions(warn)?;
    let rules = port.name("ssl.principal.mapping.rules");
    let profile = Profile {
        listener: listener.to_owned(),
        key,
        chain,
        password: settings.optional(port.name("ssl.key.password")),
        client_auth: match &nodes {
            // A node needs the trust store to dial others, even if it asks them for no certificate.
            Some(nodes) if nodes.logs_in => match port.client_auth(protocol, warn)? {
                ClientAuth::None => ClientAuth::Requested(port.trust_store()?),
                asked => asked,
            },
            Some(_) => ClientAuth::Required(port.trust_store()?),
            None => port.client_auth(protocol, warn)?,
        },
        suites: port.suites(&versions, warn)?,
        versions,
        rules: Rules::parse(&settings.optional::<String>(rules).unwrap_or_default()).map_err(
            |why| settings.refuse(rules, why, "write it like RULE:^CN=([^,]*).*$/$1/L,DEFAULT"),
        )?,
        nodes,
    };
    let tls = Tls::load(profile)?;
    tls.choice_warning().into_iter().for_each(warn);
    Ok(Arc::new(tls))
}

struct Port<'a> {
    settings: &'a BrokerSettings<'a>,
    listener: &'a str,
}

impl<'a> Port<'a> {
    fn name(&self, setting: &'static str) -> &'a str {
        self.settings.on_listener(self.listener, setting)
    }

    fn source(&self, setting: &'static str, place: fn(String) -> Place) -> Option<Source> {
        let name = self.name(setting);
        let place = place(self.settings.optional(name)?);
        Some(Source { setting: name.to_owned(), place, password: None })
    }

    /// A store is a file or inline PEM. A listener's store overrides the broker's, in either form.
    fn store(&self, file: &'static str, inline: &'static str) -> Result<Option<Source>, Problem> {
        let in_file = self.source(file, |path| Place::File(path.into()));
        match (in_file, self.source(inline, Place::Inline)) {
            (Some(one), Some(other)) => match (one.setting == file, other.setting == inline) {
                (true, false) => Ok(Some(other)),
                (false, true) => Ok(Some(one)),
                _ => Err(Problem::new(
                    format!("both {} and {} are set", one.setting, other.setting),
                    "keep one of them",
                )),
            },
            (Some(Source { place: Place::File(path), setting, .. }), None)
                if path.to_string_lossy().contains("-----BEGIN") =>
            {
                let fix = format!("name a file, or put the text in {inline}");
                Err(Problem::new(format!("{setting} is PEM text, and not a path"), fix))
            }
            (one, other) => Ok(one.or(other)),
        }
    }

    /// A file's contents decide among the supported types.
    fn check_type(&self, setting: &'static str) -> Result<(), Problem> {
        let name = self.name(setting);
        match self.settings.optional::<String>(name) {
            Some(kind) if !STORE_TYPES.contains(&&*kind.to_uppercase()) => {
                Err(self.settings.refuse(name, "only PEM, PKCS12 and JKS are read", CONVERT))
            }
            _ => Ok(()),
        }
    }

    /// Where the key is, and where its certificates are.
    fn key_store(&self) -> Result<(Source, Source), Problem> {
        self.check_type("ssl.keystore.type")?;
        let mut key = self.store(KEY_FILE, KEY)?.ok_or_else(|| {
            Problem::new(
                format!("the listener {} uses TLS, but has no key", self.listener),
                format!("set {KEY_FILE} to a PEM, PKCS12 or JKS file with the key and its chain"),
            )
        })?;
        key.password = self.settings.optional(self.name("ssl.keystore.password"));
        let chain = match key.place {
            Place::File(_) => key.clone(),
            Place::Inline(_) => self.source(CHAIN, Place::Inline).ok_or_else(|| {
                let fix = format!("put the key's certificates in {CHAIN}");
                Problem::new(format!("{} is set, but {CHAIN} is not", key.setting), fix)
            })?,
        };
        Ok((key, chain))
    }

    fn trust_store(&self) -> Result<Source, Problem> {
        self.check_type("ssl.truststore.type")?;
        let trust = self.store(TRUST_FILE, TRUST)?.ok_or_else(|| {
            Problem::new(
                format!("the listener {} checks certificates, but trusts nobody", self.listener),
                format!("set {TRUST_FILE} to a file with your authority's certificate"),
            )
        })?;
        let password = self.settings.optional(self.name("ssl.truststore.password"));
        Ok(Source { password, ..trust })
    }

    /// With SASL, only the listener's own setting counts, as in Kafka.
    fn client_auth(
        &self,
        protocol: Protocol,
        warn: &mut dyn FnMut(String),
    ) -> Result<ClientAuth, Problem> {
        let name = self.name(CLIENT_AUTH);
        let value = self.settings.optional::<String>(name).unwrap_or_default().to_lowercase();
        match &*value {
            "none" => Ok(ClientAuth::None),
            "requested" | "required" if protocol.has_sasl() && name == CLIENT_AUTH => {
                warn(format!(
                    "{CLIENT_AUTH} does not apply to a listener with SASL: for that, set \
                     listener.name.{}.{CLIENT_AUTH}",
                    self.listener.to_lowercase()
                ));
                Ok(ClientAuth::None)
            }
            "requested" => self.trust_store().map(ClientAuth::Requested),
            "required" => self.trust_store().map(ClientAuth::Required),
            _ => {
                Err(self.settings.refuse(name, "it is unknown", "use required, requested or none"))
            }
        }
    }

    fn versions(
        &self,
        warn: &mut dyn FnMut(String),
    ) -> Result<Vec<&'static SupportedProtocolVersion>, Problem> {
        let known = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)];
        self.choose("ssl.enabled.protocols", &known, warn)
    }

    fn suites(
        &self,
        versions: &[&'static SupportedProtocolVersion],
        warn: &mut dyn FnMut(String),
    ) -> Result<Vec<SupportedCipherSuite>, Problem> {
        const SETTING: &str = "ssl.cipher.suites";
        let suites = self.choose(SETTING, &SUITES, warn)?.into_iter().copied();
        let suites = Vec::from_iter(suites.filter(|suite| versions.contains(&suite.version())));
        if suites.is_empty() {
            let why = "none of them is for a version in ssl.enabled.protocols";
            return Err(self.settings.refuse(self.name(SETTING), why, "remove it, or add one"));
        }
        Ok(suites)
    }

    /// The entries of `known` that a list names, in the list's order, or all if the list is empty.
    /// Unsupported names are dropped, which only makes a listener stricter.
    fn choose<T: Copy>(
        &self,
        setting: &'static str,
        known: &[(&str, T)],
        warn: &mut dyn FnMut(String),
    ) -> Result<Vec<T>, Problem> {
        let name = self.name(setting);
        let listed = self.settings.list(name);
        if listed.is_empty() {
            return Ok(known.iter().map(|row| row.1).collect());
        }
        let find = |item: &&str| Some(known.iter().find(|row| row.0.eq_ignore_ascii_case(item))?.1);
        let (chosen, others): (Vec<_>, Vec<_>) = listed.iter().partition(|one| find(one).is_some());
        if chosen.is_empty() {
            let fix = format!("use {}", Vec::from_iter(known.iter().map(|row| row.0)).join(", "));
            return Err(self.settings.refuse(name, "none of them is supported", fix));
        }
        if !others.is_empty() {
            warn(format!("leaving out of {name} what is not supported: {others:?}"));
        }
        Ok(chosen.iter().filter_map(find).collect())
    }
}
