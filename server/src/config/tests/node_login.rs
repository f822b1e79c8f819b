//! SASL on the controller's listener.

use super::*;
use crate::security::tls::tests::Site;

const NODE: &str = "node.id=1 controller.quorum.voters=1@127.0.0.1:3,2@b:3
    listeners=IN://a:1,CONTROLLER://:3 sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
    listener.security.protocol.map=IN:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT
    sasl.mechanism.controller.protocol=PLAIN";
const OWN: &str = "username=node password=sesame";

fn line(mechanism: &str, options: &str) -> String {
    format!(
        "listener.name.controller.{mechanism}.sasl.jaas.config=\
         org.apache.kafka.common.security.plain.PlainLoginModule required {options};"
    )
}

/// `options` are those of PLAIN's line.
fn settings(options: &str, more: &str) -> Vec<String> {
    [words(NODE), vec![line("plain", options)], words(more)].concat()
}

#[track_caller]
fn assert_stops(settings: &[String], cause: &str, fix: &str) {
    let error = Config::load(None, settings).unwrap_err();
    assert!(error.cause.contains(cause) && error.fix.contains(fix), "{error:?}");
    assert!(!format!("{error:?}").contains("sesame"));
}

#[test]
fn with_an_authorizer_only_its_own_user_and_the_super_users_are_nodes() {
    let nodes = |more: &str| {
        let mut settings = settings(&format!("{OWN} user_admin=a user_app=b"), more);
        settings.extend([line("scram-sha-512", "user_old=c"), line("scram-sha-256", "user_off=d")]);
        let given = source::read(None, &[], &settings).unwrap();
        let (own, nodes) =
            super::super::node_login::users(&BrokerSettings::check(&given).unwrap(), "CONTROLLER")
                .unwrap();
        assert_eq!((&*own, &*nodes[&own].0), ("node", "sesame"));
        Vec::from_iter(nodes.into_keys())
    };
    assert_eq!(nodes(""), ["admin", "app", "node", "old"]);
    let authorizer = "authorizer.class.name=kafka.security.authorizer.AclAuthorizer";
    assert_eq!(nodes(&format!("{authorizer} super.users=User:admin")), ["admin", "node"]);
}

#[test]
fn a_user_that_a_listener_for_clients_has_too_is_no_node_unless_it_is_a_super_user() {
    let nodes = |more: &str| {
        let shared = "user_node=sesame user_admin=a user_app=b";
        let mut settings = settings(&format!("{OWN} {shared} user_peer=c user_twin=d"), more);
        // Only other nodes have this listener. The password of its `twin` opens nothing here.
        let clients = line("scram-sha-512", &format!("{shared} user_twin=other"));
        settings.push(clients.replace(".controller.", ".outside."));
        let given = source::read(None, &[], &settings).unwrap();
        let settings = BrokerSettings::check(&given).unwrap();
        let (_, nodes) = super::super::node_login::users(&settings, "CONTROLLER").unwrap();
        Vec::from_iter(nodes.into_keys())
    };
    assert_eq!(nodes(""), ["node", "peer", "twin"]);
    assert_eq!(nodes("super.users=User:admin"), ["admin", "node", "peer", "twin"]);
}

#[test]
fn a_node_that_could_not_log_in_does_not_start() {
    let mechanism = |name| settings(OWN, &format!("sasl.mechanism.controller.protocol={name}"));
    assert_stops(&mechanism(""), "CONTROLLER uses SASL", "PLAIN");
    assert_stops(&mechanism("GSSAPI"), "GSSAPI", "SCRAM-SHA-256");
    assert_stops(&mechanism("SCRAM-SHA-512"), "controller.scram-sha-512.sasl.jaas", "username=");
    for options in ["user_node=sesame", "username=node", "username=node password=\"\""] {
        assert_stops(&settings(options, ""), "needs the username and the password", "username=");
    }
    assert_stops(&settings(&format!("{OWN} user_node=other"), ""), "differs", "username=");
}

#[test]
fn sasl_without_tls_protects_replication_only_as_far_as_that() {
    let mut told = Vec::new();
    let config = Config::read_and_warn(None, &[], &settings(OWN, ""), |it| told.push(it)).unwrap();
    assert_eq!(told, [""; 0]);
    assert!(!format!("{config:?}").contains("sesame"));
    let risk = config.risks().pop().unwrap();
    assert!(risk.cause.starts_with("the internal port") && risk.fix.contains("SASL_SSL"));

    let asking = |protocol| settings(OWN, &format!("security.inter.broker.protocol={protocol}"));
    assert!(Config::load(None, &asking("SASL_PLAINTEXT")).unwrap().protection.login.is_some());
    assert_stops(&asking("SASL_SSL"), "which is SASL_PLAINTEXT", "CONTROLLER:SASL_SSL");
}

#[test]
fn with_sasl_ssl_a_certificate_names_no_node_and_its_host_is_checked_unless_that_is_turned_off() {
    let site = Site::new();
    let with = |more: &str| {
        let map = "listener.security.protocol.map=IN:PLAINTEXT,CONTROLLER:SASL_SSL";
        let stores = site.stores().join(" ");
        settings(OWN, &format!("{map} {stores} super.users=User:node {more}"))
    };
    let config = Config::load(None, &with("")).unwrap();
    assert!(config.protection.login.is_some() && config.protection.internal.is_some());
    assert!(config.risks().iter().all(|risk| !risk.cause.contains("internal")));
    assert_stops(&with("ssl.truststore.location="), "trusts nobody", "ssl.truststore.location");

    site.issue("node", "elsewhere");
    assert_stops(&with(""), "other nodes would refuse this one", "subjectAltName");
    Config::load(None, &with("ssl.endpoint.identification.algorithm=")).unwrap();
}
