//! JKS, which was Java's default type of store before Java 9.

use std::cell::Cell;
use std::io::{self, Read};

use jks::KeyStoreError;
use jks::common::{PRIVATE_KEY_TAG, TRUSTED_CERT_TAG, VERSION_01, VERSION_02, WHITENER_MESSAGE};
use jks::decoder::Decoder;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Fault, Identity};

struct Entry {
    alias: String,
    /// `None` in the entry of a trusted certificate.
    sealed_key: Option<Vec<u8>>,
    chain: Vec<CertificateDer<'static>>,
}

/// What the library's decoder has yet to read.
struct Unread<'a>(Cell<&'a [u8]>);

impl Read for &Unread<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut rest = self.0.get();
        let count = rest.read(buffer)?;
        self.0.set(rest);
        Ok(count)
    }
}

/// With no password the store's digest is not checked, as in Java.
pub(super) fn trusted(
    bytes: &[u8],
    password: Option<&str>,
) -> Result<Vec<CertificateDer<'static>>, Fault> {
    let entries = entries(bytes, password)?.into_iter();
    Ok(entries.filter_map(|entry| entry.chain.into_iter().next()).collect())
}

pub(super) fn identities(
    bytes: &[u8],
    password: &str,
    key_password: &str,
) -> Result<Vec<Identity>, Fault> {
    let mut found = Vec::new();
    for Entry { alias, sealed_key, chain } in entries(bytes, Some(password))? {
        let Some(sealed) = sealed_key else { continue };
        // The library indexes into the sealed key unchecked, so the digest must have matched first.
        let key = jks::keyprotector::decrypt(&sealed, &utf16(key_password), <[u8]>::to_vec);
        let key = key.map_err(|error| match error {
            KeyStoreError::InvalidDigest => Fault::KeyPassword,
            _ => Fault::Unsupported,
        })?;
        found.push(Identity::new(alias, PrivateKeyDer::Pkcs8(key.into()), chain));
    }
    Ok(found)
}

/// The library's own `KeyStore::load` needs a password, takes only Latin-1 ones, and allocates by a
/// count that it has not checked.
fn entries(bytes: &[u8], password: Option<&str>) -> Result<Vec<Entry>, Fault> {
    let unread = Unread(Cell::new(bytes));
    let mut reader = &unread;
    let mut decoder = Decoder::new(&mut reader);
    decoder.update_digest(&utf16(password.unwrap_or_default()));
    decoder.update_digest(WHITENER_MESSAGE);
    let mut read = || -> jks::Result<Vec<Entry>> {
        let (_magic, version) = (decoder.read_u32()?, decoder.read_u32()?);
        (0..decoder.read_u32()?).map(|_| entry(&mut decoder, &unread, version)).collect()
    };
    let entries = read().map_err(|_| Fault::Damaged)?;
    match decoder.verify_digest() {
        Ok(()) => Ok(entries),
        Err(KeyStoreError::InvalidDigest) if password.is_none() => Ok(entries),
        Err(KeyStoreError::InvalidDigest) => Err(Fault::StorePassword),
        Err(_) => Err(Fault::Damaged),
    }
}

fn entry(
    decoder: &mut Decoder<'_, &Unread<'_>>,
    unread: &Unread<'_>,
    version: u32,
) -> jks::Result<Entry> {
    let (tag, alias, _date) = (decoder.read_u32()?, decoder.read_string()?, decoder.read_u64()?);
    let (sealed_key, certificates) = match tag {
        PRIVATE_KEY_TAG => (Some(sized(decoder, unread)?), decoder.read_u32()?),
        TRUSTED_CERT_TAG => (None, 1),
        _ => return Err(KeyStoreError::UnknownEntryTag(tag)),
    };
    let mut chain = Vec::new();
    for _ in 0..certificates {
        match version {
            VERSION_01 => {}
            VERSION_02 => _ = decoder.read_string()?,
            _ => return Err(KeyStoreError::UnknownVersion(version)),
        }
        chain.push(sized(decoder, unread)?.into());
    }
    Ok(Entry { alias, sealed_key, chain })
}

/// A length and so many bytes, which is all that a certificate is in version 1. The library allocates
/// first, so a damaged length could take 4 GiB from a broker that reloads the file.
fn sized(decoder: &mut Decoder<'_, &Unread<'_>>, unread: &Unread<'_>) -> jks::Result<Vec<u8>> {
    match unread.0.get().split_first_chunk() {
        Some((length, rest)) if u32::from_be_bytes(*length) as usize <= rest.len() => {
            Ok(decoder.read_certificate(VERSION_01)?.content)
        }
        _ => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
    }
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}
