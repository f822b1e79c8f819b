//! The certificates that a client trusts, and its own key and certificates.

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use stave_protocol::Problem;
use stave_protocol::settings::pem::{Place, Source};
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

/// A chain and its key.
type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// This is never empty.
pub(super) fn trusted(settings: &ClientProperties) -> Result<TrustStore, Error> {
    // librdkafka takes a directory too, and a word for the system's own.
    let named = source(settings, &TRUST)?.filter(|one| one.path() != Some("probe".as_ref()));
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
            "name the PEM file of the brokers' CA in ssl.truststore.location",
        ));
    }
    Ok(store)
}

pub(super) fn identity(settings: &ClientProperties) -> Result<Option<Identity>, Error> {
    let (key, chain) = (source(settings, &KEY)?, source(settings, &CHAIN)?);
    // Where only one is named, it must hold both.
    let Some((key, chain)) = key.as_ref().or(chain.as_ref()).zip(chain.as_ref().or(key.as_ref()))
    else {
        return Ok(None);
    };
    let read = || -> Result<_, Problem> {
        let key = key.key(settings.get("ssl.key.password"))?;
        Ok(Some((chain.certificates()?, key)))
    };
    read().map_err(|problem| settings.problem(problem))
}

fn source(settings: &ClientProperties, names: &[&str]) -> Result<Option<Source>, Error> {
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
    Ok(Some(Source { setting: name.to_owned(), place }))
}
