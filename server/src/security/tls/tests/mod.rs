//! Stores as people save them, subjects, rules and reloads, with handshakes in memory.

mod java;
mod pinned;
mod version1;

use std::fs;
use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, date_time_ymd,
};
use tempfile::TempDir;

use super::reload::Watch;
use super::*;
use crate::config::Config;

/// An authority, and a directory for its certificate and for one node's store.
pub(crate) struct Site {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

impl Site {
    /// The node is `CN=node`, at 127.0.0.1.
    pub(crate) fn new() -> Self {
        let mut params = subject("authority", "authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let site = Self { issuer, directory: TempDir::new().unwrap() };
        site.save("trust", site.issuer.pem());
        site.issue("node", "127.0.0.1");
        site
    }

    pub(crate) fn issue(&self, name: &str, host: &str) {
        self.save("store", self.sign(&subject(name, host)).concat());
    }

    /// A key and its certificate.
    fn sign(&self, params: &CertificateParams) -> [String; 2] {
        let key = KeyPair::generate().unwrap();
        [key.serialize_pem(), params.signed_by(&key, &self.issuer).unwrap().pem()]
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Under an inode that is never used again, so it shows as a change however coarse the clock is.
    fn save(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let (_, kept) = tempfile::NamedTempFile::new_in(&self.directory).unwrap().keep().unwrap();
        fs::write(&kept, bytes).unwrap();
        fs::hard_link(kept, self.path("new")).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    pub(crate) fn stores(&self) -> Vec<String> {
        let setting = |kind, name| format!("ssl.{kind}.location={}", self.path(name).display());
        vec![setting("keystore", "store"), setting("truststore", "trust")]
    }

    fn load(&self, base: &[&str], more: &[&str]) -> Result<Arc<Tls>, Problem> {
        let more = base.iter().chain(more).map(|&setting| setting.to_owned());
        let config = Config::load(None, &[self.stores(), more.collect()].concat())?;
        Ok(config.protection.ports().next().unwrap().clone())
    }

    fn listener(&self, more: &[&str]) -> Result<Arc<Tls>, Problem> {
        self.load(&["listeners=SSL://127.0.0.1:1", "ssl.client.auth=required"], more)
    }

    pub(crate) fn internal(&self, more: &[&str]) -> Result<Arc<Tls>, Problem> {
        let listeners = "listeners=PLAINTEXT://127.0.0.1:1,CONTROLLER://127.0.0.1:2";
        self.load(&[listeners, "listener.security.protocol.map=CONTROLLER:SSL"], more)
    }
}

fn subject(name: &str, host: &str) -> CertificateParams {
    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// Who each end takes the other for, the caller first.
fn meet(caller: &Tls, callee: &Tls, host: &str) -> io::Result<[String; 2]> {
    let address = Address { host: host.to_owned(), port: 9 };
    let mut ends = [caller.dialling(&address)?, callee.accepting()?];
    shake_hands(&mut ends).map_err(|error| refusal(reason(&error)))?;
    let shown = |end: usize| ends[end].peer_certificates().and_then(<[_]>::first);
    Ok([caller.principal(shown(0))?.to_string(), callee.principal(shown(1))?.to_string()])
}

fn shake_hands(ends: &mut [rustls::Connection; 2]) -> Result<(), Error> {
    while ends.iter().any(|end| end.is_handshaking()) {
        for (from, to) in [(0, 1), (1, 0)] {
            let mut records = Vec::new();
            ends[from].write_tls(&mut records).unwrap();
            let mut records = &records[..];
            while !records.is_empty() {
                ends[to].read_tls(&mut records).unwrap();
                ends[to].process_new_packets()?;
            }
        }
    }
    Ok(())
}

#[track_caller]
fn assert_refused(outcome: Result<Arc<Tls>, Problem>, cause: &str, fix: &str) {
    let error = outcome.unwrap_err();
    assert!(error.to_string().contains(cause) && error.fix.contains(fix), "{error:?}");
}

#[test]
fn a_store_works_however_it_was_saved() {
    let site = Site::new();
    let caller = site.internal(&[]).unwrap();
    let [key, own] = site.sign(&subject("saved", "127.0.0.1"));
    let (plain, authority) = (format!("{key}{own}"), site.issuer.pem());
    let bag = "Bag Attributes\n    friendlyName: é\nsubject=CN = saved\n";
    let wide = plain.encode_utf16().flat_map(u16::to_le_bytes);
    let mut forms = Vec::from(
        [
            format!("\u{feff}{}", plain.replace('\n', "\r\n")),
            format!("{bag}{own}{bag}{authority}{bag}{key}"),
            format!("{authority}{key}{own}"),
            plain.replace('\n', " "),
            plain.replace('\n', ""),
            plain.replace('\n', "\\n"),
        ]
        .map(String::into_bytes),
    );
    forms.push([0xff, 0xfe].into_iter().chain(wide).collect());
    for form in forms {
        site.save("store", form);
        let callee = site.listener(&[]).unwrap();
        assert_eq!(meet(&caller, &callee, "127.0.0.1").unwrap(), ["User:CN=saved", "User:CN=node"]);
    }
}

#[test]
fn a_listener_may_have_its_stores_written_out_and_its_key_encrypted() {
    let site = Site::new();
    let (key, caller) = (KeyPair::generate().unwrap(), site.internal(&[]).unwrap());
    let own = subject("inline", "127.0.0.1").signed_by(&key, &site.issuer).unwrap().pem();
    let scheme = pkcs8::pkcs5::pbes2::Parameters::pbkdf2_sha256_aes256cbc(16, b"salt", &[7; 16]);
    let sealed = pkcs8::PrivateKeyInfo::try_from(key.serialized_der()).unwrap();
    let sealed = sealed.encrypt_with_params(scheme.unwrap(), "sesame").unwrap();
    let sealed = sealed.to_pem("ENCRYPTED PRIVATE KEY", pkcs8::LineEnding::LF).unwrap();
    let inline =
        |name, text: &str| format!("listener.name.ssl.ssl.{name}={}", text.replace('\n', " "));
    let (key, chain) =
        (inline("keystore.key", &sealed), inline("keystore.certificate.chain", &own));
    let trust = inline("truststore.certificates", &site.issuer.pem());

    let callee = site.listener(&[&key, &chain, &trust, "ssl.key.password=sesame"]).unwrap();
    assert_eq!(meet(&caller, &callee, "127.0.0.1").unwrap()[0], "User:CN=inline");
    assert_refused(site.listener(&[&key, &chain]), "is encrypted", "set ssl.key.password");
    assert_refused(site.listener(&[&key]), "certificate.chain is not", "put the key's");
    let wrong = site.listener(&[&key, &chain, "ssl.key.password=barley"]).unwrap_err();
    let told = format!("{wrong:?}");
    assert!(told.contains("does not open") && !told.contains("barley") && !told.contains("BEGIN"));
    let misplaced = format!("ssl.keystore.location={}", *sealed);
    assert_refused(site.listener(&[&misplaced]), "is PEM text", "ssl.keystore.key");
}

#[test]
fn a_store_that_cannot_be_used_names_the_cause_and_the_fix() {
    let site = Site::new();
    let [key, own] = site.sign(&subject("node", "127.0.0.1"));
    let [other_key, _] = site.sign(&subject("node", "127.0.0.1"));
    let old = key.replacen('\n', "\nProc-Type: 4,ENCRYPTED\n", 1);
    let junk = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----";
    for (store, cause, fix) in [
        (&b"\xfe\xed\xfe\xed\0\0\0\x02"[..], "cut short", "keytool -list"),
        (b"\x30\x82\x0a\x0b\x02\x01\x03\x30", "cut short", "as a binary file"),
        (b"\x30\x83\x02\x7c\xb0\x02\x01\x03", "cut short", "as a binary file"),
        (b"\x30\x80\x02\x01\x03", "not supported", "keytool -importkeystore"),
        (b"\xce\xce\xce\xce", "a JCEKS store", "keytool -importkeystore"),
        (&site.issuer.der()[..], "in DER", "-inform der"),
        (b"", "no private key", "cat key.pem"),
        (key.as_bytes(), "no certificate", "BEGIN CERTIFICATE"),
        (format!("{key}{}", &own[..200]).as_bytes(), "block 2 is cut short", "whole"),
        (format!("{}{own}", key.replacen('\n', "\n!", 1)).as_bytes(), "not in base64", "whole"),
        (format!("{key}{own}{junk}").as_bytes(), "certificate 2 is damaged", "whole"),
        (format!("{other_key}{own}").as_bytes(), "belongs to the private key", "issued for"),
        (format!("{key}{other_key}{own}").as_bytes(), "several private keys", "keep only"),
        (format!("{old}{own}").as_bytes(), "old way", "openssl pkcs8"),
    ] {
        site.save("store", store);
        assert_refused(site.listener(&[]), cause, fix);
    }
    site.issue("node", "127.0.0.1");
    assert_refused(site.listener(&["ssl.keystore.location=/no/such"]), "No such file", "may read");
    assert_refused(site.listener(&["ssl.keystore.type=BCFKS"]), "only PEM", "-importkeystore");
    assert_refused(site.listener(&["ssl.truststore.type=PKCS11"]), "only PEM", "keytool");
    site.save("trust", b"\xfe\xed\xfe\xed");
    assert_refused(site.listener(&[]), "cut short", "keytool -list");
}

/// What is expected is what Java's `X500Principal` prints.
#[test]
fn a_subject_is_written_as_java_writes_it() {
    let mut name = DistinguishedName::new();
    name.push(DnType::CountryName, "DE");
    name.push(DnType::OrganizationName, "Müller, Söhne + Co");
    name.push(DnType::OrganizationalUnitName, " a=b #1 ");
    name.push(DnType::CustomDnType(vec![2, 5, 4, 5]), "7");
    name.push(DnType::CommonName, "x\\y\"<z>;");
    let mut params = subject("", "host");
    params.distinguished_name = name;
    let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
    assert_eq!(
        subject::of(certificate.der()).unwrap(),
        r#"CN=x\\y\"\<z\>\;,2.5.4.5=#0c0137,OU=\ a\=b \#1\ ,O=Müller\, Söhne \+ Co,C=DE"#
    );
}

#[test]
fn the_first_rule_that_matches_the_whole_subject_names_it() {
    let name = |rules, subject| Rules::parse(rules).unwrap().apply(subject).ok();
    let several = r"RULE:^CN=(.*?),OU=Services$/$1/, RULE:^CN=(\w+),OU=(.*?),O=.*$/$1@$2/L,DEFAULT";
    for (rules, subject, expected) in [
        ("DEFAULT", "", Some("")),
        (several, "CN=Büro,OU=Services", Some("Büro")),
        (several, "CN=Ann,OU=Sales,O=x", Some("ann@sales")),
        (several, "CN=Ann", Some("CN=Ann")),
        (r"RULE:CN=a\/(b)/$1\/$2$10x\$1/U", "CN=a/b", Some("B/$2B0X$1")),
        ("RULE:(?i)cn=(?<user>.+)/${user}/", "CN=a", Some("a")),
        ("RULE:CN=a|CN=b/admin/", "CN=a,O=other", None),
        ("RULE:CN=(.*)//,DEFAULT", "CN=a", None),
    ] {
        assert_eq!(name(rules, subject).as_deref(), expected, "{rules}");
    }
    for malformed in ["", "default", "RULE:a/b", "RULE:a/b/X", "RULE:(/b/", "RULE:(?!a)/b/"] {
        assert!(Rules::parse(malformed).is_err(), "{malformed}");
    }
}

#[test]
fn a_node_needs_the_authority_the_dialled_name_and_a_place_in_super_users() {
    let (site, elsewhere) = (Site::new(), Site::new());
    let node = site.internal(&["super.users=User:CN=node; User:admin"]).unwrap();
    site.issue("client", "127.0.0.1");
    let (client, untrusted) = (site.internal(&[]).unwrap(), elsewhere.internal(&[]).unwrap());
    assert_eq!(meet(&node, &node, "127.0.0.1").unwrap(), ["User:CN=node"; 2]);
    for (caller, callee, host, cause) in [
        (&client, &node, "127.0.0.1", "User:CN=client is not in super.users"),
        (&node, &client, "127.0.0.1", "User:CN=client is not in super.users"),
        (&node, &untrusted, "127.0.0.1", "not from an authority in the trust store"),
        (&node, &node, "other", "not valid for name"),
    ] {
        let error = meet(caller, callee, host).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_node_that_the_others_would_refuse_does_not_start() {
    let site = Site::new();
    assert_refused(site.internal(&["super.users=User:node"]), "User:CN=node is not", "list every");
    site.internal(&["super.users=User:node", "ssl.principal.mapping.rules=RULE:CN=(.*)/$1/"])
        .unwrap();
    let [mut expired, mut server] = [(); 2].map(|()| subject("node", "127.0.0.1"));
    expired.not_after = date_time_ymd(2001, 1, 1);
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let misnamed = subject("node", "other");
    for (params, cause) in [(misnamed, "for name"), (server, "client"), (expired, "expired")] {
        site.save("store", site.sign(&params).concat());
        assert_refused(site.internal(&[]), cause, "127.0.0.1 as a subjectAltName");
    }
    assert!(site.listener(&[]).unwrap().date_warning().unwrap().contains("to 2001-01-01"));
}

#[test]
fn files_are_reloaded_once_they_stop_changing_and_bad_ones_change_nothing() {
    let site = Site::new();
    let (caller, callee) = (site.internal(&[]).unwrap(), site.listener(&[]).unwrap());
    let shown = || meet(&caller, &callee, "127.0.0.1").map(|[callee, _]| callee);
    let mut watch = Watch::new(callee.clone());
    let mut polls = || [(); 3].map(|()| watch.poll().map(|outcome| outcome.is_ok()));
    assert_eq!(polls(), [None; 3]);

    let renewed = site.sign(&subject("renewed", "127.0.0.1")).concat();
    site.save("store", &renewed[..renewed.len() - 100]);
    assert_eq!(polls(), [None, Some(false), None]);
    assert_eq!(shown().unwrap(), "User:CN=node");
    site.save("store", &renewed);
    assert_eq!(polls(), [None, Some(true), None]);
    assert_eq!(shown().unwrap(), "User:CN=renewed");

    fs::remove_file(site.path("trust")).unwrap();
    assert_eq!(polls(), [None, Some(false), None]);
    assert!(shown().is_ok());
    site.save("trust", Site::new().issuer.pem());
    assert_eq!(polls(), [None, Some(true), None]);
    assert!(shown().unwrap_err().to_string().contains("not from an authority"));
}

#[test]
fn plaintext_on_the_internal_port_is_explained_with_the_setting_that_every_node_needs() {
    let said = |explain: fn(io::Error) -> io::Error, error: Error| {
        let explained = explain(io::Error::new(io::ErrorKind::InvalidData, error));
        assert_eq!(explained.kind(), io::ErrorKind::InvalidData);
        explained.to_string()
    };
    let plaintext = Error::InvalidMessage(InvalidMessage::InvalidContentType);
    let told = said(explain_between_nodes, plaintext.clone());
    assert!(told.contains("only a controller") && told.contains("CONTROLLER:SSL"), "{told}");
    assert!(!said(explain, plaintext).contains("CONTROLLER"));
    let other = Error::NoCertificatesPresented;
    assert_eq!(said(explain_between_nodes, other.clone()), said(explain, other));
}
