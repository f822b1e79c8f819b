//! Keys and certificates in PEM, from a file or from a setting's own value.
//!
//! Text around the blocks is passed over, and so is any white space within one, since Kafka's users
//! write a whole block on one line. No message quotes what was read.

use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Problem;

/// A system's whole bundle of authorities is a quarter of this.
const FILE_MAX_BYTES: u64 = 1 << 20;
const BEGIN: &str = "-----BEGIN ";
const DASHES: &str = "-----";
const SAVE_AGAIN: &str = "save it again, whole, from its BEGIN line to its END line";
const ENCRYPT_AGAIN: &str =
    "convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc -in old.key -out new.key`";

/// Some PEM text.
#[derive(Clone, PartialEq, Eq)]
pub struct Source {
    /// The setting that names it.
    pub setting: String,
    /// Where it is.
    pub place: Place,
}

/// Where the text is.
#[derive(Clone, PartialEq, Eq)]
pub enum Place {
    /// In this file.
    File(PathBuf),
    /// In the setting itself.
    Inline(String),
}

struct Block {
    label: String,
    der: Vec<u8>,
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

    /// The certificates in the text. Fails if there is none.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Problem> {
        let blocks = self.blocks()?;
        if blocks.iter().any(|block| block.label == "TRUSTED CERTIFICATE") {
            let fix = "convert each with `openssl x509 -in old.pem -out new.pem`";
            return Err(self.refuse("it has a TRUSTED CERTIFICATE, which is OpenSSL's own", fix));
        }
        let found = blocks.into_iter().filter(|block| block.label == "CERTIFICATE");
        let found = Vec::from_iter(found.map(|block| block.der.into()));
        if found.is_empty() {
            let fix = "add the certificate in PEM, from -----BEGIN CERTIFICATE----- on";
            return Err(self.refuse("it has no certificate", fix));
        }
        Ok(found)
    }

    /// The private key in the text. Fails unless there is exactly one.
    pub fn key(&self, password: Option<&str>) -> Result<PrivateKeyDer<'static>, Problem> {
        let mut keys = self.blocks()?.into_iter().filter(|one| one.label.ends_with("PRIVATE KEY"));
        let Some(Block { label, der }) = keys.next() else {
            let fix = "put the key with its certificates: `cat key.pem chain.pem > store.pem`";
            return Err(self.refuse("it has no private key", fix));
        };
        if keys.next().is_some() {
            return Err(
                self.refuse("it has several private keys", "keep only the one that is to be used")
            );
        }
        match &*label {
            "PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs8(der.into())),
            "RSA PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs1(der.into())),
            "EC PRIVATE KEY" => Ok(PrivateKeyDer::Sec1(der.into())),
            "ENCRYPTED PRIVATE KEY" => self.decrypt(&der, password),
            _ => Err(self.refuse("its key is in an unknown form", "use a key in PKCS#8")),
        }
    }

    fn decrypt(
        &self,
        der: &[u8],
        password: Option<&str>,
    ) -> Result<PrivateKeyDer<'static>, Problem> {
        let unsupported =
            || self.refuse("its key is encrypted in a way that is not supported", ENCRYPT_AGAIN);
        let sealed = pkcs8::EncryptedPrivateKeyInfo::try_from(der).map_err(|_| unsupported())?;
        let password =
            password.ok_or_else(|| self.refuse("its key is encrypted", "set ssl.key.password"))?;
        use pkcs8::pkcs5::Error::{NoPbes1CryptSupport, UnsupportedAlgorithm};
        match sealed.decrypt(password) {
            Ok(key) => Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into())),
            Err(pkcs8::Error::EncryptedPrivateKey(
                NoPbes1CryptSupport | UnsupportedAlgorithm { .. },
            )) => Err(unsupported()),
            Err(_) => Err(self.refuse("ssl.key.password does not open its key", "correct that")),
        }
    }

    fn blocks(&self) -> Result<Vec<Block>, Problem> {
        let text = self.text()?;
        let block = |(rest, number): (&str, usize)| {
            let damaged = |how| self.refuse(format!("its block {number} {how}"), SAVE_AGAIN);
            let (label, body) = rest
                .split_once(DASHES)
                .and_then(|(label, rest)| {
                    Some((label, rest.split_once(&format!("{DASHES}END {label}{DASHES}"))?.0))
                })
                .ok_or_else(|| damaged("is cut short"))?;
            if body.contains("Proc-Type") {
                let why = "its key is encrypted in OpenSSL's old way";
                return Err(self.refuse(why, ENCRYPT_AGAIN));
            }
            // An environment variable keeps the escapes that a properties file would resolve.
            let body = body.replace("\\n", "").replace("\\r", "").replace(char::is_whitespace, "");
            let der = STANDARD.decode(body).map_err(|_| damaged("is not in base64"))?;
            Ok(Block { label: label.to_owned(), der })
        };
        text.split(BEGIN).skip(1).zip(1..).map(block).collect()
    }

    fn text(&self) -> Result<String, Problem> {
        let path = match &self.place {
            Place::Inline(text) => return Ok(text.clone()),
            Place::File(path) => path,
        };
        let unreadable = |error| self.refuse(error, "name a PEM file that this user may read");
        let found = fs::metadata(path).map_err(unreadable)?;
        if !found.is_file() || found.len() > FILE_MAX_BYTES {
            return Err(self.refuse("it is not a file of up to 1 MiB", "name a PEM file"));
        }
        let bytes = fs::read(path).map_err(unreadable)?;
        let is_for_trust =
            ["ssl.truststore.", "ssl.ca."].iter().any(|name| self.setting.contains(name));
        let convert = if is_for_trust { convert_trust_store } else { convert_key_store };
        match bytes[..] {
            [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => {
                Err(self.refuse("it is a JKS store, and only PEM is read", convert("JKS")))
            }
            [0x30, 0x82, _, _, 2, 1, 3, ..]
            | [0x30, 0x83, _, _, _, 2, 1, 3, ..]
            | [0x30, 0x80, 2, 1, 3, ..] => {
                Err(self.refuse("it is a PKCS12 store, and only PEM is read", convert("PKCS12")))
            }
            [0x30, 0x81 | 0x82, ..] => Err(self.refuse(
                "it is in DER, and only PEM is read",
                "convert a certificate with `openssl x509 -inform der -in old.der -out new.pem`, \
                 and a key with `openssl pkey` and the same options",
            )),
            _ => Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned()),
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

/// The fix for a key store of Java's `kind`.
pub fn convert_key_store(kind: &str) -> String {
    let to_pkcs12 = if kind.eq_ignore_ascii_case("PKCS12") {
        ""
    } else {
        "`keytool -importkeystore -srckeystore store.jks -destkeystore store.p12 \
         -deststoretype PKCS12` and "
    };
    format!(
        "convert it with {to_pkcs12}`openssl pkcs12 -in store.p12 -nodes -out store.pem`, \
         then name store.pem and set ssl.keystore.type=PEM"
    )
}

/// The fix for a trust store of Java's `kind`.
pub fn convert_trust_store(kind: &str) -> String {
    let command = if kind.eq_ignore_ascii_case("PKCS12") {
        "openssl pkcs12 -in trust.p12 -nokeys -out trust.pem"
    } else {
        "keytool -list -rfc -keystore trust.jks > trust.pem"
    };
    format!("convert it with `{command}`, then name trust.pem and set ssl.truststore.type=PEM")
}
