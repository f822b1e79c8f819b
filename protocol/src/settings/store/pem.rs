//! Keys and certificates in PEM.
//!
//! Text around the blocks is passed over, and so is any white space within one, since Kafka's users
//! write a whole block on one line.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Fault, Source, pkcs12};
use crate::Problem;

const BEGIN: &str = "-----BEGIN ";
const DASHES: &str = "-----";
const SAVE_AGAIN: &str = "save it again, whole, from its BEGIN line to its END line";
const ENCRYPT_AGAIN: &str =
    "convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc -in old.key -out new.key`";

struct Block {
    label: String,
    der: Vec<u8>,
}

/// The certificates in the text. Fails if there is none.
pub(super) fn certificates(
    source: &Source,
    text: &str,
) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let blocks = blocks(source, text)?;
    if blocks.iter().any(|block| block.label == "TRUSTED CERTIFICATE") {
        let fix = "convert each with `openssl x509 -in old.pem -out new.pem`";
        return Err(source.refuse("it has a TRUSTED CERTIFICATE, which is OpenSSL's own", fix));
    }
    let found = blocks.into_iter().filter(|block| block.label == "CERTIFICATE");
    let found = Vec::from_iter(found.map(|block| block.der.into()));
    if found.is_empty() {
        let fix = "add the certificate in PEM, from -----BEGIN CERTIFICATE----- on";
        return Err(source.refuse("it has no certificate", fix));
    }
    Ok(found)
}

/// The private key in the text. Fails unless there is exactly one.
pub(super) fn key(
    source: &Source,
    text: &str,
    password: Option<&str>,
) -> Result<PrivateKeyDer<'static>, Problem> {
    let blocks = blocks(source, text)?;
    let mut keys = blocks.into_iter().filter(|one| one.label.ends_with("PRIVATE KEY"));
    let Some(Block { label, der }) = keys.next() else {
        let fix = "put the key with its certificates: `cat key.pem chain.pem > store.pem`";
        return Err(source.refuse("it has no private key", fix));
    };
    if keys.next().is_some() {
        let fix = "keep only the one that is to be used";
        return Err(source.refuse("it has several private keys", fix));
    }
    match &*label {
        "PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs8(der.into())),
        "RSA PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs1(der.into())),
        "EC PRIVATE KEY" => Ok(PrivateKeyDer::Sec1(der.into())),
        "ENCRYPTED PRIVATE KEY" => decrypt(source, &der, password),
        _ => Err(source.refuse("its key is in an unknown form", "use a key in PKCS#8")),
    }
}

fn decrypt(
    source: &Source,
    der: &[u8],
    password: Option<&str>,
) -> Result<PrivateKeyDer<'static>, Problem> {
    let password =
        password.ok_or_else(|| source.refuse("its key is encrypted", "set ssl.key.password"))?;
    use pkcs8::pkcs5::Error::{NoPbes1CryptSupport, UnsupportedAlgorithm};
    let key = match pkcs8::EncryptedPrivateKeyInfo::try_from(der).map(|key| key.decrypt(password)) {
        Ok(Ok(key)) => Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into())),
        // Kafka's users often have PBE-SHA1-3DES, since older Java cannot decrypt PEM with AES.
        Err(_)
        | Ok(Err(pkcs8::Error::EncryptedPrivateKey(
            NoPbes1CryptSupport | UnsupportedAlgorithm { .. },
        ))) => pkcs12::unseal(der, password),
        Ok(Err(_)) => Err(Fault::KeyPassword),
    };
    key.map_err(|fault| match fault {
        Fault::KeyPassword => source.explain(fault, Some(password)),
        _ => source.refuse("its key is encrypted in a way that is not supported", ENCRYPT_AGAIN),
    })
}

fn blocks(source: &Source, text: &str) -> Result<Vec<Block>, Problem> {
    let block = |(rest, number): (&str, usize)| {
        let damaged = |how| source.refuse(format!("its block {number} {how}"), SAVE_AGAIN);
        let (label, body) = rest
            .split_once(DASHES)
            .and_then(|(label, rest)| {
                Some((label, rest.split_once(&format!("{DASHES}END {label}{DASHES}"))?.0))
            })
            .ok_or_else(|| damaged("is cut short"))?;
        if body.contains("Proc-Type") {
            return Err(source.refuse("its key is encrypted in OpenSSL's old way", ENCRYPT_AGAIN));
        }
        // An environment variable keeps the escapes that a properties file would resolve.
        let body = body.replace("\\n", "").replace("\\r", "").replace(char::is_whitespace, "");
        let der = STANDARD.decode(body).map_err(|_| damaged("is not in base64"))?;
        Ok(Block { label: label.to_owned(), der })
    };
    text.split(BEGIN).skip(1).zip(1..).map(block).collect()
}
