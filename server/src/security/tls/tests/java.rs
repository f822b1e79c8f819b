//! Handshakes with PKCS12 and JKS stores.

use super::*;

const PASSWORDS: [&str; 2] = ["ssl.keystore.password=sesame", "ssl.truststore.password=sesame"];

impl Site {
    fn install(&self, name: &str, fixture: &str) {
        let fixtures =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../protocol/src/settings/store/fixtures");
        self.save(name, fs::read(format!("{fixtures}/{fixture}")).unwrap());
    }
}

#[test]
fn a_listener_has_its_own_passwords_and_either_type_opens_the_other() {
    let site = Site::new();
    site.install("store", "openssl.p12");
    site.install("trust", "trust.jks");
    let types = ["ssl.keystore.type=jks", "ssl.truststore.type=PKCS12"];
    let caller = site.internal(&[PASSWORDS, types].concat()).unwrap();
    site.install("store", "keytool.jks");
    site.install("trust", "trust.p12");
    let own = [
        "listener.name.ssl.ssl.keystore.password=sésame€",
        "listener.name.ssl.ssl.key.password=barley",
    ];
    let callee = site.listener(&[PASSWORDS, own].concat()).unwrap();
    assert_eq!(meet(&caller, &callee, "127.0.0.1").unwrap(), ["User:CN=node"; 2]);
    assert_eq!(callee.choice_warning(), None);
}

#[test]
fn a_store_is_reloaded_in_any_format_unless_its_password_has_changed() {
    let site = Site::new();
    let callee = site.listener(&PASSWORDS).unwrap();
    let mut watch = Watch::new(callee.clone());
    let mut polls = || [(); 2].map(|()| watch.poll().map(|outcome| outcome.is_ok()));
    site.install("store", "several.p12");
    site.install("trust", "trust.p12");
    let caller = site.internal(&PASSWORDS).unwrap();
    assert!(meet(&caller, &callee, "127.0.0.1").is_err());
    assert_eq!(polls(), [None, Some(true)]);
    assert!(callee.choice_warning().unwrap().ends_with("uses only \"node\""));

    site.install("store", "keytool.jks");
    assert_eq!(polls(), [None, Some(false)]);
    assert_eq!(meet(&caller, &callee, "127.0.0.1").unwrap(), ["User:CN=node"; 2]);
}
