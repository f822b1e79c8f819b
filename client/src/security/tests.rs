//! Files as people write them, and handshakes with a server that is only TLS.

use std::fs;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::{Authority, Issued, *};
use crate::bootstrap::Bootstrap;

const SECRET: &str = "hunter2";
const MODULE: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";
const SASL: &str = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\n";
const LOGIN: &str = "sasl.username=ann\nsasl.password=hunter2\n";

fn load(bytes: impl AsRef<[u8]>) -> Result<Bootstrap, Error> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("client.properties"), bytes).unwrap();
    Bootstrap::from_properties(&directory.path().join("client.properties"), None)
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let error = load(text).expect_err(text);
    let said = format!("{error}; {}", error.fix().unwrap());
    assert!(said.contains(expected) && !said.contains(SECRET), "{text}\ngives: {said}");
}

fn inline(pem: &str) -> String {
    pem.replace('\n', " \\\n  ") + "\n"
}

#[test]
fn both_spellings_give_one_login_however_the_file_was_saved() {
    let java = format!(
        "{SASL}sasl.jaas.config={MODULE} \\\n  username=\"ann\" \\ \n  password='{SECRET}';\n"
    );
    let librdkafka =
        format!("security.protocol = sasl_plaintext \nsasl.mechanisms: SCRAM-SHA-512\n{LOGIN}");
    let shared = format!(
        "# ssl.x\n{java}{LOGIN}acks=all\nschema.registry.ssl.key.password=x\nsasl.kerberos.service.name=kafka\nssl.client.auth=required"
    );
    let wide = "\u{feff}".encode_utf16().chain(java.encode_utf16()).flat_map(u16::to_le_bytes);
    let windows = format!("\u{feff}{}", java.replace('\n', "\r\n"));
    for bytes in
        [wide.collect(), windows.into_bytes(), java.into(), librdkafka.into(), shared.into()]
    {
        let bootstrap = load(bytes).unwrap();
        let login = bootstrap.security().login.as_ref().unwrap();
        assert_eq!(
            (login.mechanism.name(), &*login.user, &*login.password),
            ("SCRAM-SHA-512", "ann", SECRET)
        );
        assert!(!format!("{bootstrap:#?}").contains(SECRET));
    }
}

#[test]
fn a_typo_never_means_plaintext() {
    for (text, expected) in [
        ("", "no setting"),
        ("#security.protocol=SSL", "no setting"),
        ("secuirty.protocol=SSL", "write security.protocol"),
        ("SECURITY_PROTOCOL=SSL", "write security.protocol"),
        ("securityProtocol=SSL", "write security.protocol"),
        ("protocol=SSL", "no security.protocol"),
        ("producer.security.protocol=SSL", "no security.protocol"),
        ("export KAFKA_SECURITY_PROTOCOL=SSL", "no security.protocol"),
        ("{\"security.protocol\": \"SSL\"}", "security.protocol"),
        ("client.id=a\\\nsecurity.protocol=SSL", "no security.protocol"),
        (LOGIN, "no security.protocol"),
        ("security.protocol=", "has no value"),
        ("security.protocol=TLS", "cannot be TLS"),
        ("security.protocol=\"SSL\"", "no quotes"),
        ("security.protocol=SSL # for production", "nothing after it"),
        ("security.protocol=SSL\nssl.trustore.location=ca.pem", "write ssl.truststore.location"),
        ("security.protocol=SSL\nssl.crl.location=revoked.pem", "ssl.crl.location"),
        ("security.protocol=SSL\nenable.ssl.certificate.verification=false", "anybody could pose"),
    ] {
        assert_refused(text, expected);
    }
    for text in [
        "client.id=ssl-test\nrequest.timeout.ms=5",
        "security.protocol=PLAINTEXT\nssl.ca.location=none",
    ] {
        assert_eq!(load(text).unwrap().security().protocol(), "PLAINTEXT");
    }
}

#[test]
fn a_broken_login_is_explained_without_its_password() {
    for (rest, expected) in [
        ("sasl.username=ann".to_owned(), "no usable password"),
        (format!("sasl.password={SECRET}"), "no usable username"),
        (format!("{LOGIN}sasl.mechanism=GSSAPI"), "cannot be GSSAPI"),
        (format!("{LOGIN}sasl.mechanisms=PLAIN"), "disagree"),
        (format!("sasl.mechanism=PLAIN\\\nsasl.password={SECRET}"), "more than one word"),
        (format!("sasl.jaas.config={MODULE} username=“ann” password=“{SECRET}” \u{a0};"), "curly"),
        (format!("sasl.password{SECRET}"), "sasl.password"),
        (format!("sasl.password\"{SECRET}\""), "sasl.password"),
        (
            format!("sasl.jaas.config={MODULE}\nusername=\"ann\"\npassword=\"{SECRET}\";"),
            "backslash",
        ),
        (format!("sasl.jaas.config={MODULE} username=\"ann\" password=\"{SECRET};"), "not closed"),
        (
            format!("{LOGIN}sasl.jaas.config={MODULE} username=\"ann\" password=\"other\";"),
            "disagree",
        ),
        (
            format!("sasl.jaas.config={MODULE} username=a password={SECRET} tokenauth=true;"),
            "token",
        ),
    ] {
        assert_refused(&format!("{SASL}{rest}"), expected);
    }
}

#[test]
fn the_flag_outranks_the_files_brokers() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "bootstrap.servers=a:1, b:2").unwrap();
    let addresses =
        |given| Bootstrap::from_properties(file.path(), given).unwrap().addresses().join(" ");
    assert_eq!(addresses(None), "a:1 b:2");
    assert_eq!(addresses(Some(&Bootstrap::default())), "127.0.0.1:9092");
}

#[test]
fn a_store_that_cannot_be_used_is_explained() {
    let (authority, directory) = (Authority::new("CA"), tempfile::tempdir().unwrap());
    let (own, other) = (authority.issue("own", &[]), authority.issue("other", &[]));
    let file = |name: &str, bytes: &[u8]| {
        fs::write(directory.path().join(name), bytes).unwrap();
        directory.path().join(name).display().to_string()
    };
    let ca = file("ca.pem", authority.certificate().as_bytes());
    let (key, certificate) = (inline(&own.key), inline(&own.certificate));
    let trusting = format!("ssl.ca.location={ca}\n");
    for (rest, expected) in [
        (
            format!("ssl.truststore.location={}", file("a.jks", b"\xfe\xed\xfe\xed\0\0\0\x02")),
            "keytool",
        ),
        (
            format!(
                "{trusting}ssl.keystore.location={}",
                file("a.p12", b"\x30\x82\x09\x00\x02\x01\x03")
            ),
            "cut short",
        ),
        (format!("ssl.truststore.location={ca}.missing"), "No such file"),
        (format!("ssl.truststore.certificates={key}"), "certificate"),
        (format!("{trusting}ssl.truststore.certificates={certificate}"), "disagree"),
        (format!("{trusting}ssl.key.location={key}"), "ssl.key.location holds PEM"),
        (format!("{trusting}ssl.keystore.key={key}"), "no certificate"),
        (format!("{trusting}ssl.certificate.pem={certificate}"), "no private key"),
        (
            format!(
                "{trusting}ssl.key.pem={}\nssl.certificate.pem={certificate}",
                inline(&other.key)
            ),
            "belongs to the private key",
        ),
    ] {
        let text = format!("security.protocol=SSL\n{rest}");
        assert_refused(&text, expected);
        let said = format!("{:?}", load(text));
        assert!(own.key.lines().skip(1).take(2).all(|line| !said.contains(line)), "{said}");
    }
}

#[test]
fn of_several_keys_the_one_from_an_authority_that_the_broker_names_is_shown() {
    use rustls::client::ResolvesClientCert;
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../protocol/src/settings/store/fixtures");
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        "security.protocol=SSL\nssl.truststore.location={fixtures}/trust.p12\n\
         ssl.keystore.location={fixtures}/several.p12\n\
         ssl.truststore.password=sesame\nssl.keystore.password=sesame"
    );
    fs::write(&file, text).unwrap();
    let settings = ClientProperties::read(file.path()).unwrap();
    let verifier = stores::trusted(&settings).unwrap().verifier(&tls::provider());
    let root = &rustls::server::danger::ClientCertVerifier::root_hint_subjects(&verifier)[0];
    let keys = stores::keys(&settings, &tls::provider()).unwrap();
    // Only the key from that authority has a chain. The others signed their own certificates.
    let chain_length = |named: &[&[u8]]| keys.resolve(named, &[]).unwrap().cert.len();
    assert_eq!([chain_length(&[]), chain_length(&[root.as_ref()])], [1, 3]);
}

#[test]
fn a_placeholder_is_filled_in_or_refused() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("password"), format!("{SECRET}\n")).unwrap();
    let provider = "config.providers=dir\nconfig.providers.dir.class=\
        org.apache.kafka.common.config.provider.DirectoryConfigProvider\n";
    let placeholder = format!("${{dir:{}:password}}", directory.path().display());
    let login = format!("{SASL}sasl.username=ann\nsasl.password={placeholder}\n");
    let bootstrap = load(format!("{provider}{login}")).unwrap();
    assert_eq!(bootstrap.security().login.as_ref().unwrap().password, SECRET);
    assert_refused(&login, "cannot fill in sasl.password");
    assert_refused(&format!("{provider}security.protocol={placeholder}"), "what was filled in");
    let misplaced = format!("{provider}security.protocol=SSL\nssl.ca.location={placeholder}");
    assert_refused(&misplaced, &placeholder);
}

/// What a client with these settings makes of a server with this certificate.
fn shake_hands(settings: &str, server: &Issued) -> Result<(), ClientError> {
    let chain = vec![CertificateDer::from_pem_slice(server.certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(server.key.as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(tls::provider());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let acceptor = TlsAcceptor::from(Arc::new(config.with_single_cert(chain, key).unwrap()));
    let bootstrap = load(format!("security.protocol=SSL\n{settings}")).unwrap();
    let shake = async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?.to_string();
        let (near, far) = (TcpStream::connect(&address).await?, listener.accept().await?.0);
        let tls = bootstrap.security().tls.as_ref().unwrap();
        tokio::join!(tls.connect(&address, near), acceptor.accept(far)).0.map(drop)
    };
    crate::runtime::EventLoop::new().unwrap().run(shake)
}

#[test]
fn a_brokers_certificate_is_checked_and_only_the_check_of_its_name_can_be_left_out() {
    let (authority, here) = (Authority::new("CA"), ["127.0.0.1"]);
    let strict = format!("ssl.truststore.certificates={}\n", inline(&authority.certificate()));
    shake_hands(&strict, &authority.issue("broker", &here)).unwrap();
    let elsewhere = authority.issue("broker", &["elsewhere"]);
    let fault = |settings: &str, server: &Issued| {
        let error = shake_hands(settings, server).unwrap_err();
        assert!(!error.is_retriable() && error.access_fix().is_some(), "{error:?}");
        error.to_string()
    };
    assert!(fault(&strict, &elsewhere).contains("another host"));
    for off in ["", "none"] {
        let lax = format!("{strict}ssl.endpoint.identification.algorithm={off}");
        shake_hands(&lax, &elsewhere).unwrap();
        for (settings, hosts) in [(&strict, &here), (&lax, &["elsewhere"])] {
            assert!(fault(settings, &authority.issue_expired("broker", hosts)).contains("expired"));
            let untrusted = Authority::new("Other").issue("broker", hosts);
            assert!(fault(settings, &untrusted).contains("unknown CA"));
        }
    }
}

#[test]
fn a_pinned_certificate_of_a_broker_matches_only_itself() {
    use rcgen::{CertificateParams, CertifiedIssuer, KeyPair};
    let params = |host: &str| CertificateParams::new([host.to_owned()]).unwrap();
    let key = || KeyPair::generate().unwrap();
    let issued = |own: &CertifiedIssuer<'_, KeyPair>| Issued {
        key: own.key().serialize_pem(),
        certificate: own.pem(),
    };
    let trusting = |own: &Issued| format!("ssl.ca.pem={}\n", inline(&own.certificate));
    let fault = |settings: &str, server| shake_hands(settings, server).unwrap_err().to_string();

    let holder = CertifiedIssuer::self_signed(params("127.0.0.1"), key()).unwrap();
    let forged = issued(&CertifiedIssuer::signed_by(params("127.0.0.1"), key(), &holder).unwrap());
    let genuine = issued(&holder);
    shake_hands(&trusting(&genuine), &genuine).unwrap();
    assert!(fault(&trusting(&genuine), &forged).contains("unknown CA"));

    let authority = Authority::new("CA");
    let expired = authority.issue_expired("broker", &["127.0.0.1"]);
    assert!(fault(&trusting(&expired), &expired).contains("expired"));
    let elsewhere = authority.issue("broker", &["elsewhere"]);
    assert!(fault(&trusting(&elsewhere), &elsewhere).contains("another host"));
    let lax = trusting(&elsewhere) + "ssl.endpoint.identification.algorithm=none";
    shake_hands(&lax, &elsewhere).unwrap();
    assert!(fault(&lax, &genuine).contains("unknown CA"));
}
