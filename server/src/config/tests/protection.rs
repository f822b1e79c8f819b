//! Which ports get TLS, which settings stop a start, and which earn a warning.

use super::*;
use crate::security::tls::ClientAuth;
use crate::security::tls::tests::Site;

const MAP: &str = "listener.security.protocol.map";
const SASL: &str = "sasl.enabled.mechanisms=SCRAM-SHA-256";
const SPREAD: &str = "node.id=1 controller.quorum.voters=1@127.0.0.1:3,2@b:3";

fn with_stores(site: &Site, settings: &str) -> String {
    format!("{} {SASL} {settings}", site.stores().join(" "))
}

fn told(settings: &str) -> String {
    let mut all = Vec::new();
    Config::read_and_warn(None, &[], &words(settings), |warning| all.push(warning)).unwrap();
    all.join("\n")
}

#[test]
fn with_sasl_only_a_listeners_own_setting_asks_for_certificates() {
    let site = Site::new();
    let settings = with_stores(
        &site,
        &format!(
            "listeners=A://a:1,B://a:2,C://a:3,D://a:4,E://a:5 ssl.client.auth=REQUIRED \
             {MAP}=A:SSL,B:SSL,C:SASL_SSL,D:SASL_SSL,E:PLAINTEXT \
             listener.name.b.ssl.client.auth=none listener.name.D.ssl.client.auth=requested"
        ),
    );
    let config = load(&settings);
    let asks = config.protection.listeners.values().map(|tls| match tls.profile().client_auth {
        ClientAuth::None => "none",
        ClientAuth::Requested(_) => "requested",
        ClientAuth::Required(_) => "required",
    });
    assert_eq!(Vec::from_iter(asks), ["required", "none", "none", "requested"]);
    assert!(told(&settings).ends_with("set listener.name.c.ssl.client.auth"));
}

#[test]
fn a_tls_setting_is_applied_or_stops_the_start() {
    let site = Site::new();
    let with = |more: &str| with_stores(&site, &format!("listeners=SSL://a:1 {more}"));
    for (more, cause, fix) in [
        ("ssl.client.auth=true", "it is unknown", "required, requested or none"),
        ("ssl.client.auth=required ssl.truststore.location=", "trusts nobody", "truststore"),
        ("ssl.keystore.key=text", "both ssl.keystore.location and", "keep one"),
        ("ssl.enabled.protocols=TLSv1.1", "none of them is supported", "TLSv1.3, TLSv1.2"),
        ("ssl.cipher.suites=TLS_RSA_WITH_RC4_128_SHA", "none of them", "TLS_AES_128_GCM_SHA256"),
        (
            "ssl.enabled.protocols=TLSv1.2 ssl.cipher.suites=TLS_AES_128_GCM_SHA256",
            "for a version",
            "add one",
        ),
        ("ssl.principal.mapping.rules=DEFAULT,RULE:a", "rule 2 is neither", "RULE:^CN="),
        ("ssl.clientauth=required", "did you mean ssl.client.auth?", "remove it"),
        ("listener.name.ssl.ssl.clint.auth=required", "did you mean ssl.client.auth?", "remove"),
        ("listener.name.sll.ssl.client.auth=required", "no known listener", "correct"),
        ("listener.name.ssl.ssl.engine.factory.class=X", "not supported", "remove"),
        ("principal.builder.class=X", "a Java class", "mapping.rules"),
    ] {
        assert_refused(&with(more), cause, fix);
    }
    let older = with("ssl.enabled.protocols=TLSv1.2,TLSv1.1 ssl.provider=x");
    assert!(told(&older).contains("TLSv1.1") && told(&older).contains("ssl.provider"));
    assert_eq!(load(&older).protection.listeners["SSL"].profile().suites.len(), 6);
}

#[test]
fn no_key_or_password_is_described_or_printed() {
    let site = Site::new();
    let secrets = "ssl.key.password=sesame listener.name.ssl.ssl.key.password=sesame";
    let config = load(&with_stores(&site, &format!("listeners=SSL://a:1 {secrets}")));
    let described = describe::Describer::new(&config, &Default::default()).broker();
    assert!(!format!("{config:?} {described:?}").contains("sesame"));
    assert!(described.iter().any(|one| one.name == "ssl.key.password" && one.is_sensitive));
}

#[test]
fn the_internal_port_follows_the_controllers_listener_even_if_it_is_not_listed() {
    let site = Site::new();
    let broker = "process.roles=broker node.id=9 controller.quorum.bootstrap.servers=c:1";
    let broker = with_stores(&site, &format!("{broker} {MAP}=CONTROLLER:SSL"));
    assert!(load(&broker).protection.internal.is_some());
    let authorizer =
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    assert_refused(&format!("{broker} {authorizer}"), "would pass for a node's", "super.users=");
    load(&format!("{broker} {authorizer} super.users=User:CN=node"));
    assert_refused(&format!("{broker} controller.listener.names=CONTROLLER,B"), "differ", "one");
}

#[test]
fn a_typo_in_the_map_does_not_leave_the_internal_port_open() {
    assert_refused(&format!("{MAP}=\"CONTROLLER:SSL\""), "NAME:PROTOCOL", "SSL");
    for protocol in ["SSL", "SASL_SSL"] {
        assert_refused(&format!("{MAP}=CONTROLER:{protocol}"), "listener CONTROLLER", "SSL");
    }
}

#[test]
fn super_users_that_would_match_nobody_stop_the_start() {
    let authorizer = "authorizer.class.name=kafka.security.authorizer.AclAuthorizer".to_owned();
    let load = |users| Config::load(None, &[authorizer.clone(), format!("super.users={users}")]);
    assert!(load("User:a ; User:CN=b c,O=d;").is_ok());
    let joined = ["User:a,User:b", "User:a, User:b", "User:a # me"];
    for users in ["a", "user:a", "\"User:a\"", "User:a;User:"].into_iter().chain(joined) {
        assert!(load(users).unwrap_err().to_string().contains("semicolons"), "{users}");
    }
}

#[test]
fn a_stores_password_that_is_joined_to_the_line_before_is_not_shown() {
    let error =
        Config::load(None, &words("ssl.truststore.location=assl.truststore.password=sesame"));
    let error = format!("{:?}", error.unwrap_err());
    assert!(error.contains("runs on into") && !error.contains("sesame"), "{error}");
}

#[test]
fn a_lone_voter_dials_itself_by_the_name_that_it_advertises() {
    let site = Site::new();
    site.issue("node", "public");
    let config = load(&with_stores(
        &site,
        &format!(
            "listeners=SSL://:1,CONTROLLER://:2 advertised.listeners=SSL://public:1 \
             {MAP}=CONTROLLER:SSL"
        ),
    ));
    let name = |at| config.protection.internal.as_ref().unwrap().client(at).unwrap().1;
    assert_eq!(name(&config.voters[&BrokerId(1)]).to_str(), "public");
    assert_eq!(name(&address("127.0.0.1", 3)).to_str(), "127.0.0.1");
}

#[test]
fn replication_that_kafka_would_protect_never_leaves_the_machine_in_the_clear() {
    let site = Site::new();
    let listeners = "listeners=SSL://:1,SASL_PLAINTEXT://:2,CONTROLLER://:3";
    for asks in ["security.inter.broker.protocol=SSL", "inter.broker.listener.name=SASL_PLAINTEXT"]
    {
        let with = |more: &str| with_stores(&site, &format!("{listeners} {asks} {more}"));
        if asks.contains("SASL") {
            assert_refused(&with(SPREAD), "replication uses the internal port", "CONTROLLER:SASL_");
        } else {
            assert!(load(&with(SPREAD)).protection.internal.is_some());
        }
        assert!(
            load(&with(&format!("{SPREAD} {MAP}=CONTROLLER:SSL"))).protection.internal.is_some()
        );
        let here = with("node.id=1 controller.quorum.voters=1@localhost:3,2@127.0.0.1:4");
        assert_eq!(load(&here).internal, address("localhost", 3));
        assert!(told(&here).contains("listens only on localhost:3"));
        assert_eq!(
            load(&with("listeners=SSL://:1,SASL_PLAINTEXT://:2")).internal.host,
            "127.0.0.1"
        );
    }
    let controller = "process.roles=controller listeners=CONTROLLER://:3";
    load(&format!("{SPREAD} {controller} security.inter.broker.protocol=SSL"));
}

#[test]
fn a_voter_takes_tls_from_the_listener_between_brokers_with_that_listeners_settings() {
    let (clients, nodes) = (Site::new(), Site::new());
    nodes.issue("node", "elsewhere");
    let own = nodes.stores().into_iter().map(|setting| format!("listener.name.in.{setting} "));
    let settings = with_stores(
        &clients,
        &format!(
            "listeners=SSL://:1,IN://:2,CONTROLLER://:3 {MAP}=IN:SSL,CONTROLLER:PLAINTEXT {} \
             inter.broker.listener.name=IN {SPREAD}",
            String::from_iter(own)
        ),
    );
    assert_refused(&settings, "with the TLS of IN", "subjectAltName");
    let settings = format!("{settings} ssl.endpoint.identification.algorithm=");
    let internal = load(&settings).protection.internal.unwrap();
    let ClientAuth::Required(trust) = &internal.profile().client_auth else { panic!() };
    assert_eq!(trust.setting, "listener.name.in.ssl.truststore.location");
    assert!(told(&settings).contains("takes mutual TLS from the listener IN"));
    let authorizer = "authorizer.class.name=kafka.security.authorizer.AclAuthorizer";
    assert_refused(&format!("{settings} {authorizer}"), "would pass for a node's", "super.users=");

    // The voters that these would dial may have no TLS.
    for other in [
        "node.id=3 process.roles=broker",
        "node.id=3 process.roles=broker,controller controller.quorum.voters=1@b:3",
    ] {
        let line = "listener.name.controller.ssl.keystore.location=(as listener.name.in.ssl.";
        assert_refused(&format!("{settings} {other}"), "which is PLAINTEXT", line);
    }
}

#[test]
fn a_voter_takes_no_tls_in_place_of_the_controllers_own_settings() {
    let (clients, nodes) = (Site::new(), Site::new());
    let on = |listener: &str, site: &Site| {
        let stores = site.stores().into_iter();
        String::from_iter(stores.map(|store| format!("listener.name.{listener}.{store} ")))
    };
    let shared = format!(
        "listeners=IN://:2,CONTROLLER://:3 {MAP}=IN:SSL,CONTROLLER:PLAINTEXT {} \
         inter.broker.listener.name=IN {SPREAD}",
        on("in", &clients)
    );
    assert!(load(&shared).protection.internal.is_some());
    for own in [
        "controller.ssl.truststore.location=nodes.pem",
        "CONTROLLER.ssl.enabled.protocols=TLSv1.3",
        "controller.ssl.endpoint.identification.algorithm=",
    ] {
        let settings = format!("{shared} listener.name.{own}");
        assert_refused(&settings, own.split_once('=').unwrap().0, "use CONTROLLER:SSL");
    }

    let mut settings = words(&format!("{shared} {}", on("controller", &nodes)));
    let fix = Config::load(None, &settings).unwrap_err().fix;
    settings.extend(fix.lines().skip(1).map(str::to_owned));
    let internal = Config::load(None, &settings).expect(&fix).protection.internal.unwrap();
    let ClientAuth::Required(trust) = &internal.profile().client_auth else { panic!() };
    assert_eq!(trust.setting, "listener.name.controller.ssl.truststore.location");
}

#[test]
fn the_lines_that_a_refusal_gives_for_the_internal_port_start_the_node() {
    let site = Site::new();
    site.issue("node", "elsewhere");
    for protocol in [Protocol::Ssl, Protocol::SaslPlaintext, Protocol::SaslSsl] {
        let mut settings = words(&with_stores(
            &site,
            &format!(
                "{SPREAD} node.id=3 process.roles=broker listeners=IN://:1 \
                 {MAP}=controller:PLAINTEXT,IN:{protocol} inter.broker.listener.name=IN \
                 ssl.endpoint.identification.algorithm="
            ),
        ));
        let fix = Config::load(None, &settings).unwrap_err().fix;
        settings.extend(fix.lines().skip(1).map(str::to_owned));
        let protection = Config::load(None, &settings).expect(&fix).protection;
        assert_eq!(protection.internal.is_some(), protocol.has_tls());
        assert_eq!(protection.login.is_some(), protocol.has_sasl());
    }
}

#[test]
fn with_ssl_only_the_controllers_own_setting_turns_off_the_check_of_host_names() {
    let site = Site::new();
    site.issue("node", "elsewhere");
    let off = "ssl.endpoint.identification.algorithm=";
    assert!(site.internal(&[off]).unwrap_err().cause.contains("not valid for name"));
    site.internal(&[&format!("listener.name.controller.{off}")]).unwrap();
}

#[test]
fn a_variable_that_has_lost_its_listeners_underscore_stops_the_start_only_if_it_matters() {
    let site = Site::new();
    let with = |more: &str| {
        with_stores(&site, &format!("listeners=SASL_SSL://a:1 listener.name.sasl.ssl.{more}"))
    };
    load(&with(SASL));
    assert!(told(&with("plain.sasl.jaas.config=x")).contains("write a _ as __"));
    for more in ["sasl.enabled.mechanisms=PLAIN", "ssl.client.auth=required"] {
        assert_refused(&with(more), "no known listener", "as __");
    }
}

#[test]
fn each_port_that_is_open_without_protection_earns_one_warning() {
    let site = Site::new();
    let open = |settings: &str| {
        let risks = load(&with_stores(&site, settings)).risks().into_iter();
        Vec::from_iter(risks.map(|risk| risk.cause.split(" is open").next().unwrap().to_owned()))
    };
    assert_eq!(open("metrics.listener=localhost:9"), [""; 0]);
    assert_eq!(open("listeners=PLAINTEXT://:1"), ["the listener PLAINTEXT"]);
    let all = format!("{SPREAD} listeners=SSL://:1,SASL_SSL://:2,CONTROLLER://:3");
    assert_eq!(
        open(&format!("{all} metrics.listener=:9")),
        ["the listener SSL", "the internal port", "metrics.listener"]
    );
    let mutual = format!("{all} {MAP}=CONTROLLER:SSL ssl.client.auth=required");
    assert_eq!(open(&mutual), ["the internal port"]);
    assert_eq!(open(&format!("{mutual} super.users=User:CN=node")), [""; 0]);
}
