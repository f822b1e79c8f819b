//! PKCS12 (RFC 7292), as keytool and OpenSSL write it.

use p12_keystore::error::Error;
use p12_keystore::{CertificateBag, Pkcs12Archive, PrivateKeyBag};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::der::asn1::OctetString;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::{self, Any, Decode, Encode, Reader, SliceReader, Tag, TagNumber, Tagged};

use super::{Fault, Identity};

const DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.1");
const SHROUDED_KEY_BAG: ObjectIdentifier =
    ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.10.1.2");

pub(super) fn trusted(bytes: &[u8], password: &str) -> Result<Vec<CertificateDer<'static>>, Fault> {
    let Pkcs12Archive { keys, certs, .. } = open_whole(bytes, password, password)?;
    let is_entry = |bag: &&CertificateBag| bag.trusted || bag.local_key_id.is_some();
    // `openssl pkcs12 -nokeys` does not mark what is trusted, and such a store can mean only that.
    let is_bundle = keys.is_empty() && !certs.iter().any(|bag| is_entry(&bag));
    Ok(certs.iter().filter(|bag| is_bundle || is_entry(bag)).map(certificate).collect())
}

pub(super) fn identities(
    bytes: &[u8],
    password: &str,
    key_password: &str,
) -> Result<Vec<Identity>, Fault> {
    let Pkcs12Archive { keys, certs, .. } = open_whole(bytes, password, key_password)?;
    let identity = |bag: PrivateKeyBag| {
        let (chain, key) = (chain(&bag, &certs), bag.key.as_der().to_vec());
        Identity::new(
            bag.friendly_name.unwrap_or_default(),
            PrivateKeyDer::Pkcs8(key.into()),
            chain,
        )
    };
    Ok(keys.into_iter().map(identity).collect())
}

/// Decrypts a PKCS#8 key with the ciphers of PKCS12, by giving it to the library as a store.
pub(super) fn unseal(sealed: &[u8], password: &str) -> Result<PrivateKeyDer<'static>, Fault> {
    let store = store_of(sealed).map_err(|_| Fault::Unsupported)?;
    let bag = open(&store, password)?.keys.pop().ok_or(Fault::Unsupported)?;
    Ok(PrivateKeyDer::Pkcs8(bag.key.as_der().to_vec().into()))
}

/// A store with no MAC and one safe, whose only bag is this key.
fn store_of(sealed: &[u8]) -> der::Result<Vec<u8>> {
    let typed = |kind: ObjectIdentifier, content: &[u8]| {
        let explicit = Tag::ContextSpecific { constructed: true, number: TagNumber::N0 };
        Any::encode_from(&[Any::encode_from(&kind)?, Any::new(explicit, content)?])
    };
    let list_of = |only: Any| typed(DATA, &OctetString::new([only].to_der()?)?.to_der()?);
    let safe = list_of(typed(SHROUDED_KEY_BAG, sealed)?)?;
    [Any::encode_from(&3_u8)?, list_of(safe)?].to_der()
}

fn open_whole(bytes: &[u8], password: &str, of_keys: &str) -> Result<Pkcs12Archive, Fault> {
    // Java stops at the store's end, so a line break that a tool has added does no harm.
    let bytes = SliceReader::new(bytes).and_then(|mut all| all.tlv_bytes());
    let bytes = bytes.map_err(|_| Fault::Damaged)?;
    let opened = match open(bytes, password) {
        Err(Fault::KeyPassword) if of_keys != password => open_each_safe(bytes, password, of_keys),
        opened => opened,
    };
    // Only a MAC, the third field, shows that the store's own password was right.
    let has_mac = || Vec::<Any>::from_der(bytes).is_ok_and(|fields| fields.len() > 2);
    match opened {
        Err(Fault::KeyPassword) if !has_mac() => Err(Fault::StorePassword),
        opened => opened,
    }
}

fn open(bytes: &[u8], password: &str) -> Result<Pkcs12Archive, Fault> {
    Pkcs12Archive::from_pkcs12(bytes, password).map_err(|error| match error {
        Error::MacError(_) => Fault::StorePassword,
        Error::Pkcs5Error(_) | Error::UnpadError | Error::InvalidPrivateKey => Fault::KeyPassword,
        _ => Fault::Unsupported,
    })
}

/// Java can seal the keys with a password of their own, in a safe apart from the certificates. The
/// library takes one password for a store, so it is given each safe as a store.
fn open_each_safe(bytes: &[u8], password: &str, of_keys: &str) -> Result<Pkcs12Archive, Fault> {
    let mut whole = Pkcs12Archive::default();
    for store in split(bytes).map_err(|_| Fault::Unsupported)? {
        let part = open(&store, password).or_else(|_| open(&store, of_keys))?;
        whole.keys.extend(part.keys);
        whole.certs.extend(part.certs);
    }
    Ok(whole)
}

/// A store with no MAC for each of this one's safes.
fn split(bytes: &[u8]) -> der::Result<Vec<Vec<u8>>> {
    let fields = Vec::<Any>::from_der(bytes)?;
    let [version, content_info, ..] = &fields[..] else {
        return Err(der::ErrorKind::Failed.into());
    };
    let [content_type, content] = content_info.decode_as::<[Any; 2]>()?;
    let safes = Vec::<Any>::from_der(OctetString::from_der(content.value())?.as_bytes())?;
    let store = |safe: Any| {
        let content = Any::new(content.tag(), OctetString::new([safe].to_der()?)?.to_der()?)?;
        [version.clone(), Any::encode_from(&[content_type.clone(), content])?].to_der()
    };
    safes.into_iter().map(store).collect()
}

/// The key's certificate and its issuers. A store has all its certificates in one list.
fn chain(key: &PrivateKeyBag, all: &[CertificateBag]) -> Vec<CertificateDer<'static>> {
    let id = key.local_key_id.as_ref().map(|id| &id.0);
    let by_id = id.and_then(|id| all.iter().position(|bag| bag.local_key_id.as_ref() == Some(id)));
    let mut next =
        by_id.or_else(|| all.iter().position(|bag| bag.friendly_name == key.friendly_name));
    let mut chain = Vec::new();
    while let Some(at) = next.filter(|&at| !chain.contains(&certificate(&all[at]))) {
        chain.push(certificate(&all[at]));
        // A chain is written in order, so of two issuers with one name, the next is the right one.
        let mut from_here = (at..all.len()).chain(0..at);
        next = from_here.find(|&other| all[other].cert.subject() == all[at].cert.issuer());
    }
    chain
}

fn certificate(bag: &CertificateBag) -> CertificateDer<'static> {
    bag.cert.as_der().to_vec().into()
}
