//! Peers with certificates of X.509 version 1, as in Apache Kafka's own examples.

use base64::Engine as _;
use rcgen::{GeneralSubtree, NameConstraints, SigningKey};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use x509_cert::der::asn1::BitString;
use x509_cert::der::{Decode, Encode};
use x509_cert::{Certificate, Version};

use super::*;

const ANY_HOST: &str = "listener.name.controller.ssl.endpoint.identification.algorithm=";
const VERSIONS: [&str; 2] = ["ssl.enabled.protocols=TLSv1.2", "ssl.enabled.protocols=TLSv1.3"];

/// A key and its certificate, which names `issuer` and has the signature of `signer`.
fn old(
    params: &CertificateParams,
    issuer: &CertifiedIssuer<'static, KeyPair>,
    signer: &KeyPair,
) -> [String; 2] {
    let key = KeyPair::generate().unwrap();
    let mut own = Certificate::from_der(params.signed_by(&key, issuer).unwrap().der()).unwrap();
    own.tbs_certificate.version = Version::V1;
    own.tbs_certificate.extensions = None;
    let signature = signer.sign(&own.tbs_certificate.to_der().unwrap()).unwrap();
    own.signature = BitString::from_bytes(&signature).unwrap();
    let text = base64::prelude::BASE64_STANDARD.encode(own.to_der().unwrap());
    let pem = format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n");
    [key.serialize_pem(), pem]
}

impl Site {
    fn issue_old(&self, name: &str) {
        self.save("store", old(&subject(name, "unused"), &self.issuer, self.issuer.key()).concat());
    }
}

#[test]
fn an_authoritys_signature_admits_it_at_both_ends_and_its_cn_is_its_host() {
    let site = Site::new();
    let strict = site.internal(&[]).unwrap();
    site.issue_old("Broker");
    for version in VERSIONS {
        let node = site.internal(&[ANY_HOST, version]).unwrap();
        assert_eq!(meet(&node, &node, "any").unwrap(), ["User:CN=Broker"; 2]);
        assert_eq!(meet(&strict, &node, "broker").unwrap(), ["User:CN=Broker", "User:CN=node"]);
        for host in ["unused", "broker.example", "127.0.0.1"] {
            let said = meet(&strict, &node, host).unwrap_err().to_string();
            assert!(said.contains("CN does not name the host"), "{said}");
        }
    }
}

#[test]
fn anything_less_than_that_signature_is_refused_with_its_cause() {
    let (site, other) = (Site::new(), Site::new());
    let authority = |change: fn(&mut CertificateParams)| {
        let mut params = subject("second", "second");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        change(&mut params);
        CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), &site.issuer).unwrap()
    };
    let intermediate = authority(|_| ());
    let pinned = authority(|params| params.is_ca = IsCa::ExplicitNoCa);
    let constrained = authority(|params| {
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName("example".into())],
            excluded_subtrees: Vec::new(),
        });
    });
    let (plain, mut expired) = (subject("node", "node"), subject("node", "node"));
    expired.not_after = date_time_ymd(2001, 1, 1);
    let namesake = subject("authority", "node");
    site.save("trust", site.issuer.pem() + &pinned.pem() + &constrained.pem());
    let (callee, root) = (site.listener(&[]).unwrap(), &site.issuer);
    for (params, issuer, signer, cause) in [
        (&plain, root, &other.issuer, "has signed it directly"),
        (&plain, &intermediate, &intermediate, "has signed it directly"),
        (&plain, &pinned, &pinned, "has signed it directly"),
        (&plain, &constrained, &constrained, "name constraints"),
        (&expired, root, root, "has expired"),
        (&namesake, root, root, "its own issuer"),
    ] {
        let [key, own] = old(params, issuer, signer.key());
        let said = show(&key, &(own + &issuer.pem()), &site, &callee).unwrap_err();
        assert!(said.contains(cause), "{cause}: {said}");
    }
}

#[test]
fn a_pinned_one_is_admitted_and_only_to_the_holder_of_its_key() {
    let (site, other) = (Site::new(), Site::new());
    let [key, own] = old(&subject("ann", "ann"), &other.issuer, other.issuer.key());
    site.save("trust", &own);
    for version in VERSIONS {
        let callee = site.listener(&[version]).unwrap();
        show(&key, &own, &site, &callee).unwrap();
        let wrong = KeyPair::generate().unwrap().serialize_pem();
        let said = show(&wrong, &own, &site, &callee).unwrap_err();
        assert!(said.contains("BadSignature"), "{said}");
    }
}

/// What `callee` makes of a client that has not checked its own key and certificates.
fn show(key: &str, chain: &str, site: &Site, callee: &Tls) -> Result<(), String> {
    use rustls::pki_types::pem::PemObject;
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).map(Result::unwrap).collect();
    let own = CertifiedKey::new(chain, provider.key_provider.load_private_key(key).unwrap());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(site.issuer.der().clone()).unwrap();
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
    let client = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
    let outcome = shake_hands(&mut [client.into(), callee.accepting().unwrap()]);
    outcome.map_err(|error| format!("{error}: {}", reason(&error)))
}
