//! The certificates that a client trusts, and its own key and certificates.

use std::sync::Arc;

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::sign::CertifiedKey;
use stave_protocol::settings::store::{Identity, Place, Source, Usage};
use stave_protocol::settings::trust::TrustStore;

use super::ClientProperties;
use crate::error::Error;

/// Each list has Java's names for a setting, and then librdkafka's.
const TRUST: [&str; 4] =
    ["ssl.truststore.location", "ssl.truststore.certificates", "ssl.ca.location", "ssl.ca.pem"];
const KEY: [&str; 4] =
    ["ssl.keystore.location", "ssl.keystore.key", "ssl.key.location", "ssl.key.pem"];
const CHAIN: [&str; 3] =
    ["ssl.keystore.certificate.chain", "ssl.certificate.location", "ssl.certificate.pem"];

/// The client's keys with the best first, each with the names of its issuers. There may be none.
#[derive(Debug, Default)]
pub(super) struct Keys(Vec<(Arc<CertifiedKey>, Vec<Vec<u8>>)>);

impl ResolvesClientCert for Keys {
    /// As in Java, a key from an authority that the broker names is preferred.
    fn resolve(&self, named: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let is_named = |issuer: &Vec<u8>| named.contains(&issuer.as_slice());
        let wanted = self.0.iter().find(|(_, issuers)| issuers.iter().any(is_named));
        wanted.or(self.0.first()).map(|(key, _)| key.clone())
    }

    fn has_certs(&self) -> bool {
        !self.0.is_empty()
    }
}

/// This is never empty.
pub(super) fn trusted(settings: &ClientProperties) -> Result<TrustStore, Error> {
    // librdkafka takes a directory too, and a word for the system's own.
    let named = source(settings, &TRUST, "ssl.truststore.password")?;
    let named = named.filter(|one| one.path() != Some("probe".as_ref()));
    let certificates = match &named {
        None => rustls_native_certs::load_native_certs().certs,
        Some(source) => match source.path().filter(|path| path.is_dir()) {
            Some(directory) => {
                rustls_native_certs::load_certs_from_paths(None, Some(directory)).certs
            }
            None => source.certificates().map_err(|problem| settings.problem(problem))?,
        },
    };
    let mut store = TrustStore::default();
    // A system's store may have a few that cannot be parsed.
    certificates.into_iter().for_each(|certificate| _ = store.add(certificate));
    if store.is_empty() {
        let place = named.map_or("the system's trust store".to_owned(), |one| one.to_string());
        return Err(settings.fault(
            format_args!("TLS has nobody to trust: {place} has no certificate that can be used"),
            "name a file with the brokers' CA in ssl.truststore.location",
        ));
    }
    Ok(store)
}

pub(super) fn keys(settings: &ClientProperties, provider: &CryptoProvider) -> Result<Keys, Error> {
    let named = |names| source(settings, names, "ssl.keystore.password");
    let (key, chain) = (named(&KEY[..])?, named(&CHAIN[..])?);
    // Where only one is named, it must hold both.
    let Some((key, chain)) = key.as_ref().or(chain.as_ref()).zip(chain.as_ref().or(key.as_ref()))
    else {
        return Ok(Keys::default());
    };
    let found = key.identities(chain, settings.get("ssl.key.password"), Usage::Client);
    let load = |identity: Identity| {
        let issuers = identity.issuers();
        identity.certified(key, chain, provider).map(|(key, _)| (Arc::new(key), issuers))
    };
    let mut loaded = found.map_err(|problem| settings.problem(problem))?.into_iter().map(load);
    let best = loaded.next().expect("a key store has a key");
    let best = best.map_err(|problem| settings.problem(problem))?;
    Ok(Keys([best].into_iter().chain(loaded.flatten()).collect()))
}

fn source(
    settings: &ClientProperties,
    names: &[&str],
    password: &str,
) -> Result<Option<Source>, Error> {
    let Some((name, value)) = settings.one_of(names)? else { return Ok(None) };
    let place = match name.ends_with(".location") {
        // A path is quoted in errors.
        true if value.contains("-----BEGIN") => {
            let fix = format!("name a file, or put the text in {}", names[names.len() - 1]);
            return Err(settings.fault(format_args!("{name} holds PEM text, and not a path"), fix));
        }
        true if value.contains('=') && value.contains("password") => {
            let fix = "take the backslash off the end of its line";
            return Err(settings.fault(format_args!("{name} runs on into the next setting"), fix));
        }
        true => Place::File(value.into()),
        false => Place::Inline(value.to_owned()),
    };
    let password = settings.get(password).map(str::to_owned);
    Ok(Some(Source { setting: name.to_owned(), place, password }))
}
