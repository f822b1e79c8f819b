//! Key stores and trust stores: PEM, PKCS12 or JKS.
//!
//! A file's first bytes say which it is. Its declared type cannot, since Java opens PKCS12 as JKS
//! and the reverse, and most files that are named `.jks` today are PKCS12. No message quotes a
//! password or what was read.

mod identity;
mod jks;
mod pem;
mod pkcs12;
#[cfg(test)]
mod tests;

use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};

pub use identity::{Identity, Usage};
use rustls::pki_types::CertificateDer;

use crate::Problem;

/// A system's whole bundle of authorities is a quarter of this.
const FILE_MAX_BYTES: u64 = 1 << 20;
/// The fix for a store that Java can read and Stave cannot.
pub const CONVERT: &str = "convert it with `keytool -importkeystore -srckeystore old \
    -srcstoretype TYPE -destkeystore new.p12 -deststoretype PKCS12`";

/// A key store or a trust store.
#[derive(Clone, PartialEq, Eq)]
pub struct Source {
    /// The setting that names it.
    pub setting: String,
    /// Where it is.
    pub place: Place,
    /// The password of the whole store, which PEM does not have.
    pub password: Option<String>,
}

/// Where a store is.
#[derive(Clone, PartialEq, Eq)]
pub enum Place {
    /// In this file.
    File(PathBuf),
    /// In the setting itself, as PEM.
    Inline(String),
}

enum Contents {
    Pem(String),
    Pkcs12(Vec<u8>),
    Jks(Vec<u8>),
}

/// Why a PKCS12 or JKS store does not open.
enum Fault {
    StorePassword,
    KeyPassword,
    Damaged,
    Unsupported,
}

impl Source {
    /// Its file, if it has one.
    pub fn path(&self) -> Option<&Path> {
        match &self.place {
            Place::File(path) => Some(path),
            Place::Inline(_) => None,
        }
    }

    /// An error that names this setting, and its file if it has one.
    pub fn refuse(&self, why: impl Display, fix: impl Display) -> Problem {
        Problem::new(format!("cannot use {self}: {why}"), fix)
    }

    /// The error for its certificate at `index`, which cannot be parsed.
    pub fn damaged_certificate(&self, index: usize) -> Problem {
        self.refuse(format!("its certificate {} is damaged", index + 1), "save it again, whole")
    }

    /// The certificates that it offers as a trust store. Fails if there is none.
    ///
    /// As in Java, those include a key's own certificate, and not the issuers in that key's chain.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Problem> {
        let password = self.password.as_deref();
        let found = match self.contents()? {
            Contents::Pem(text) => return pem::certificates(self, &text),
            Contents::Pkcs12(bytes) => pkcs12::trusted(&bytes, password.unwrap_or_default()),
            Contents::Jks(bytes) => jks::trusted(&bytes, password),
        };
        let found = found.map_err(|fault| self.explain(fault, None))?;
        if found.is_empty() {
            return Err(self.refuse("it has no certificate", "add one with `keytool -importcert`"));
        }
        Ok(found)
    }

    /// Its keys, of which there is at least one, with the best for `usage` first. A key in PEM has
    /// its certificates in `chain`, which may be this store.
    pub fn identities(
        &self,
        chain: &Self,
        key_password: Option<&str>,
        usage: Usage,
    ) -> Result<Vec<Identity>, Problem> {
        let password = self.password.as_deref().unwrap_or_default();
        let of_keys = key_password.unwrap_or(password);
        let found = match self.contents()? {
            Contents::Pem(text) => {
                let key = pem::key(self, &text, key_password)?;
                Ok(vec![Identity::new(String::new(), key, chain.certificates()?)])
            }
            Contents::Pkcs12(bytes) => pkcs12::identities(&bytes, password, of_keys),
            Contents::Jks(bytes) => jks::identities(&bytes, password, of_keys),
        };
        let mut found = found.map_err(|fault| self.explain(fault, key_password))?;
        found.retain(|identity| !identity.chain.is_empty());
        if found.is_empty() {
            let fix = "name the key store, in which `keytool -list` shows a PrivateKeyEntry";
            return Err(self.refuse("it has no private key with a certificate", fix));
        }
        found.sort_by_cached_key(|identity| (identity.flaws(usage), identity.alias.clone()));
        Ok(found)
    }

    fn explain(&self, fault: Fault, key_password: Option<&str>) -> Problem {
        let is_for_trust =
            ["ssl.truststore.", "ssl.ca."].iter().any(|name| self.setting.contains(name));
        let password =
            if is_for_trust { "ssl.truststore.password" } else { "ssl.keystore.password" };
        match fault {
            Fault::StorePassword if self.password.is_none() => {
                self.refuse("it has a password", format!("set {password}"))
            }
            Fault::StorePassword => self.refuse(
                format!("{password} does not open it, or it is damaged"),
                "correct the password, and check it with `keytool -list`",
            ),
            Fault::KeyPassword if is_for_trust => self.refuse(
                "it has a key with a password of its own",
                "name a store that has only certificates",
            ),
            Fault::KeyPassword if key_password.is_none() => {
                self.refuse("its key has a password of its own", "set ssl.key.password")
            }
            Fault::KeyPassword => {
                self.refuse("ssl.key.password does not open its key", "correct that")
            }
            Fault::Damaged => self.refuse(
                "it is cut short or damaged",
                "copy it again as a binary file, and check it with `keytool -list`",
            ),
            Fault::Unsupported => {
                self.refuse("it is encoded or encrypted in a way that is not supported", CONVERT)
            }
        }
    }

    fn contents(&self) -> Result<Contents, Problem> {
        let path = match &self.place {
            Place::Inline(text) => return Ok(Contents::Pem(text.clone())),
            Place::File(path) => path,
        };
        let unreadable = |error| self.refuse(error, "name a file that this user may read");
        let found = fs::metadata(path).map_err(unreadable)?;
        if !found.is_file() || found.len() > FILE_MAX_BYTES {
            let fix = "name a PEM, PKCS12 or JKS file";
            return Err(self.refuse("it is not a file of up to 1 MiB", fix));
        }
        let bytes = fs::read(path).map_err(unreadable)?;
        match bytes[..] {
            [0xfe, 0xed, 0xfe, 0xed, ..] => Ok(Contents::Jks(bytes)),
            // PKCS12 is a sequence that starts with its version, 3.
            [0x30, ..0x80, 2, 1, 3, ..]
            | [0x30, 0x81, _, 2, 1, 3, ..]
            | [0x30, 0x82, _, _, 2, 1, 3, ..]
            | [0x30, 0x83, _, _, _, 2, 1, 3, ..] => Ok(Contents::Pkcs12(bytes)),
            // Bouncy Castle and NSS write PKCS12 with BER's indefinite lengths.
            [0x30, 0x80, 2, 1, 3, ..] => Err(self.explain(Fault::Unsupported, None)),
            [0xce, 0xce, 0xce, 0xce, ..] => {
                Err(self.refuse("it is a JCEKS store, which is not supported", CONVERT))
            }
            [0x30, 0x81 | 0x82, ..] => Err(self.refuse(
                "it is in DER, and is not a PKCS12 store",
                "convert a certificate with `openssl x509 -inform der -in old.der -out new.pem`, \
                 and a key with `openssl pkey` and the same options",
            )),
            _ => match encoding_rs::UTF_8.decode(&bytes).0 {
                text if text.contains("-----") || text.trim().is_empty() => {
                    Ok(Contents::Pem(text.into_owned()))
                }
                _ => Err(self.refuse(
                    "it is not PEM, PKCS12 or JKS",
                    "name the store itself; decode it if it is in base64, and copy it again if \
                     it was copied as text",
                )),
            },
        }
    }
}

/// The setting, and its value only if that is a path.
impl Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path() {
            Some(path) => write!(formatter, "{}={path:?}", self.setting),
            None => formatter.write_str(&self.setting),
        }
    }
}
