//! Stores that OpenSSL 3 and Java 17 have made, with few iterations so that they open quickly.
//!
//! `CN=node` is signed by `CN=issuer`, and that by `CN=root`. keytool's keys are elliptic and
//! OpenSSL's are RSA. `key-password.p12` is from Java's API, as keytool makes no such store.

use rustls::crypto::ring::sign::any_supported_type;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use super::*;

fn store(kind: &str, file: &str, password: &str) -> Source {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/settings/store/fixtures");
    Source {
        setting: format!("ssl.{kind}.location"),
        place: Place::File(directory.join(file)),
        password: Some(password.to_owned()).filter(|password| !password.is_empty()),
    }
}

fn keys(file: &str, password: &str, of_key: Option<&str>) -> Result<Vec<Identity>, Problem> {
    let source = store("keystore", file, password);
    source.identities(&source, of_key, Usage::Server)
}

fn subjects(chain: &[CertificateDer<'_>]) -> Vec<String> {
    let parsed = chain.iter().map(|der| Certificate::from_der(der).unwrap());
    parsed.map(|certificate| certificate.tbs_certificate.subject.to_string()).collect()
}

#[test]
fn a_key_store_gives_its_key_and_its_chain_in_order() {
    for (file, password, of_key) in [
        ("openssl.p12", "sesame", None),
        ("openssl-legacy.p12", "sesame", Some("sesame")),
        ("no-password.p12", "", None),
        ("keytool.p12", "sesame", None),
        // keytool ignores -keypass for PKCS12.
        ("keytool-legacy.p12", "sesame", Some("ignored")),
        ("key-password.p12", "sesame", Some("barley")),
        ("keytool.jks", "sésame€", Some("barley")),
        ("triple-des.pem", "", Some("barley")),
        ("no-mac.p12", "sesame", None),
    ] {
        let found = keys(file, password, of_key).expect(file);
        let [Identity { key, chain, .. }] = &found[..] else { panic!("{file}") };
        assert_eq!(subjects(chain), ["CN=node", "CN=issuer", "CN=root"], "{file}");
        let own = Certificate::from_der(&chain[0]).unwrap().tbs_certificate;
        let public = any_supported_type(key).expect(file).public_key().unwrap().to_vec();
        assert_eq!(public, own.subject_public_key_info.to_der().unwrap(), "{file}");
    }
}

#[test]
fn a_trust_store_does_not_trust_the_issuers_of_a_key() {
    for (file, password, expected) in [
        ("trust.p12", "sesame", &["CN=root"][..]),
        ("trust.jks", "sesame", &["CN=root"]),
        ("trust.jks", "", &["CN=root"]),
        ("openssl-trust.p12", "sesame", &["CN=root"]),
        ("openssl.p12", "sesame", &["CN=node"]),
        ("keytool.jks", "", &["CN=node"]),
        ("keytool.p12", "sesame", &["CN=node", "CN=root"]),
    ] {
        let mut found = subjects(&store("truststore", file, password).certificates().expect(file));
        found.sort();
        assert_eq!(found, expected, "{file}");
    }
}

#[test]
fn of_several_keys_one_that_a_peer_would_accept_comes_first() {
    let source = store("keystore", "several.p12", "sesame");
    let aliases = |usage| {
        let found = source.identities(&source, None, usage).unwrap();
        Vec::from_iter(found.into_iter().map(|identity| identity.alias))
    };
    assert_eq!(aliases(Usage::Server), ["node", "b-expired", "c-client", "a-unsupported"]);
    assert_eq!(aliases(Usage::Client), ["c-client", "node", "b-expired", "a-unsupported"]);
}

#[test]
fn a_password_that_is_missing_or_wrong_is_named_and_not_quoted() {
    for (file, password, of_key, expected) in [
        ("keytool.p12", "", Some("sesame"), "set ssl.keystore.password"),
        ("keytool.jks", "", Some("barley"), "set ssl.keystore.password"),
        ("keytool.p12", "hunter2", Some("sesame"), "ssl.keystore.password does not open"),
        ("keytool.jks", "hunter2", Some("barley"), "ssl.keystore.password does not open"),
        ("key-password.p12", "sesame", None, "set ssl.key.password"),
        ("keytool.jks", "sésame€", None, "set ssl.key.password"),
        ("key-password.p12", "sesame", Some("hunter2"), "ssl.key.password does not open"),
        ("keytool.jks", "sésame€", Some("hunter2"), "ssl.key.password does not open"),
        ("triple-des.pem", "", None, "set ssl.key.password"),
        ("triple-des.pem", "", Some("hunter2"), "ssl.key.password does not open"),
        ("no-mac.p12", "hunter2", None, "ssl.keystore.password does not open"),
        ("trust.jks", "sesame", None, "no private key"),
        ("trust.p12", "sesame", None, "no private key"),
    ] {
        let said = format!("{:?}", keys(file, password, of_key).err());
        assert!(said.contains(expected) && !said.contains("hunter2"), "{file}: {said}");
    }
    for (file, password) in [("trust.p12", ""), ("trust.p12", "wrong"), ("trust.jks", "wrong")] {
        let said = format!("{:?}", store("truststore", file, password).certificates());
        assert!(said.contains("ssl.truststore.password"), "{said}");
    }
}

#[test]
fn a_store_that_was_handled_as_text_opens_or_is_explained() {
    use base64::Engine as _;
    for whole in [&include_bytes!("fixtures/trust.p12")[..], include_bytes!("fixtures/trust.jks")] {
        let read = |bytes: &[u8]| {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, bytes).unwrap();
            store("truststore", file.path().to_str().unwrap(), "sesame").certificates()
        };
        assert_eq!(subjects(&read(&[whole, b"\r\n"].concat()).unwrap()), ["CN=root"]);
        let in_base64 = base64::prelude::BASE64_STANDARD.encode(whole);
        for text in [in_base64, String::from_utf8_lossy(whole).into_owned()] {
            let said = read(text.as_bytes()).unwrap_err().cause;
            assert!(said.ends_with("it is not PEM, PKCS12 or JKS"), "{said}");
        }
    }
}

#[test]
fn a_jks_store_that_is_cut_or_changed_anywhere_is_refused() {
    let whole = include_bytes!("fixtures/keytool.jks");
    for at in 0..whole.len() {
        let mut changed = whole.to_vec();
        for bit in [1, 0x80] {
            changed[at] = whole[at] ^ bit;
            assert!(jks::identities(&changed, "sésame€", "barley").is_err(), "{at}");
        }
        assert!(jks::trusted(&whole[..at], None).is_err(), "{at}");
    }
}
