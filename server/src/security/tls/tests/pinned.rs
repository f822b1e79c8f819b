//! Certificates in a trust store that are not authorities.

use rcgen::KeyUsagePurpose;
use x509_cert::der::{Decode, Encode};
use x509_cert::{Certificate, Version};

use super::*;

const UNTRUSTED: &str = "not from an authority in the trust store";

type Holder = CertifiedIssuer<'static, KeyPair>;

fn self_signed(name: &str, change: impl FnOnce(&mut CertificateParams)) -> Holder {
    let mut params = subject(name, "127.0.0.1");
    change(&mut params);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn signed(name: &str, issuer: &Holder) -> Holder {
    let params = subject(name, "127.0.0.1");
    CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), issuer).unwrap()
}

/// A node that shows the first of `chain` and has the rest as its issuers. It trusts itself too.
fn node(site: &Site, chain: &[&Holder], trusted: &str) -> Arc<Tls> {
    let certificates = String::from_iter(chain.iter().map(|one| one.pem()));
    site.save("store", chain[0].key().serialize_pem() + &certificates);
    site.save("trust", chain[0].pem() + trusted);
    site.internal(&[]).unwrap()
}

#[track_caller]
fn assert_fails(outcome: io::Result<[String; 2]>, cause: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn a_certificate_that_is_no_authority_matches_itself_and_nothing_that_it_signs() {
    let site = Site::new();
    let broker = self_signed("broker", |_| ());
    for alice in [
        self_signed("alice", |params| params.is_ca = IsCa::ExplicitNoCa),
        self_signed("alice", |params| params.is_ca = IsCa::NoCa),
        self_signed("alice", |params| {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        }),
        signed("alice", &site.issuer),
    ] {
        let internal = node(&site, &[&broker], &alice.pem());
        let listener = site.listener(&[]).unwrap();
        let genuine = node(&site, &[&alice], &broker.pem());
        for callee in [&internal, &listener] {
            assert_eq!(meet(&genuine, callee, "127.0.0.1").unwrap()[1], "User:CN=alice");
        }
        assert_eq!(meet(&internal, &genuine, "127.0.0.1").unwrap()[0], "User:CN=alice");
        assert_fails(meet(&internal, &genuine, "other"), "not valid for name");

        let (forged, namesake) = (signed("broker", &alice), signed("alice", &alice));
        for chain in [&[&forged][..], &[&namesake]] {
            let impostor = node(&site, chain, &broker.pem());
            assert_fails(meet(&impostor, &internal, "127.0.0.1"), UNTRUSTED);
            assert_fails(meet(&impostor, &listener, "127.0.0.1"), UNTRUSTED);
            assert_fails(meet(&internal, &impostor, "127.0.0.1"), UNTRUSTED);
        }
    }
}

#[test]
fn a_pinned_certificate_is_no_intermediate_beside_its_own_authority() {
    let site = Site::new();
    let (broker, alice) = (signed("broker", &site.issuer), signed("alice", &site.issuer));
    let callee = node(&site, &[&broker], &(site.issuer.pem() + &alice.pem()));
    let impostor = node(&site, &[&signed("admin", &alice), &alice], &broker.pem());
    assert_fails(meet(&impostor, &callee, "127.0.0.1"), "EndEntityUsedAsCa");
}

#[test]
fn a_pinned_certificate_is_held_to_its_dates_and_its_usage() {
    let site = Site::new();
    let only = |usage| self_signed("node", |params| params.extended_key_usages = vec![usage]);
    for (own, cause) in [
        (self_signed("node", |params| params.not_after = date_time_ymd(2001, 1, 1)), "expired"),
        (
            self_signed("node", |params| params.not_before = date_time_ymd(3000, 1, 1)),
            "NotValidYet",
        ),
        (only(ExtendedKeyUsagePurpose::ServerAuth), "InvalidPurpose"),
        (only(ExtendedKeyUsagePurpose::ClientAuth), "InvalidPurpose"),
    ] {
        site.save("store", own.key().serialize_pem() + &own.pem());
        site.save("trust", own.pem());
        // A node checks its own certificate both as a server's and as a client's.
        assert_refused(site.internal(&[]), cause, "both serverAuth and clientAuth");
    }
}

/// Its signature no longer fits, but that of a certificate in a trust store is never checked.
fn as_version_1(holder: &Holder) -> String {
    use base64::Engine as _;
    let mut certificate = Certificate::from_der(holder.der()).unwrap();
    certificate.tbs_certificate.version = Version::V1;
    certificate.tbs_certificate.extensions = None;
    let text = base64::prelude::BASE64_STANDARD.encode(certificate.to_der().unwrap());
    format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")
}

#[test]
fn a_version_1_certificate_is_an_authority_only_if_it_is_a_root() {
    let site = Site::new();
    let broker = self_signed("broker", |_| ());
    let (root, alice) = (self_signed("root", |_| ()), signed("alice", &site.issuer));
    let callee = node(&site, &[&broker], &(as_version_1(&root) + &as_version_1(&alice)));
    let caller = |issuer| node(&site, &[&signed("admin", issuer)], &broker.pem());
    assert_eq!(meet(&caller(&root), &callee, "127.0.0.1").unwrap()[1], "User:CN=admin");
    assert_fails(meet(&caller(&alice), &callee, "127.0.0.1"), UNTRUSTED);
}
