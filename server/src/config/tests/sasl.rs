//! The settings of listeners with SASL, and their JAAS lines.

use super::*;

const LISTENER: &str = "listeners=SASL_PLAINTEXT://127.0.0.1:1";
const JAAS: &str = "listener.name.sasl_plaintext.plain.sasl.jaas.config";
const MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";

fn with_line(line: &str) -> Result<Config, Problem> {
    let settings = [LISTENER, "sasl.enabled.mechanisms=PLAIN", &format!("{JAAS}={line}")];
    Config::load(None, &settings.map(str::to_owned))
}

#[test]
fn a_listener_and_then_a_mechanism_may_have_settings_of_their_own() {
    let config = load(
        "listeners=A://a:1,B://a:2,PLAINTEXT://a:3 listener.security.protocol.map=A:SASL_PLAINTEXT,B:SASL_PLAINTEXT \
         sasl.enabled.mechanisms=SCRAM-SHA-512 listener.name.b.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,PLAIN \
         listener.name.b.connections.max.reauth.ms=2 listener.name.b.scram-sha-256.connections.max.reauth.ms=3",
    );
    let offers = config.sasl.iter().flat_map(|(listener, policy)| {
        let offers = policy.offers.iter();
        offers
            .map(move |offer| format!("{listener} {} {:?}", offer.mechanism.name(), offer.lifetime))
    });
    let expected = ["A SCRAM-SHA-512 None", "B PLAIN Some(2ms)", "B SCRAM-SHA-256 Some(3ms)"];
    assert_eq!(Vec::from_iter(offers), expected);
}

#[test]
fn a_mechanism_or_a_java_class_that_is_not_supported_stops_the_start() {
    assert_refused(LISTENER, "GSSAPI", "sasl.enabled.mechanisms to one or more of SCRAM-SHA-256");
    for mechanism in ["GSSAPI", "OAUTHBEARER", "plain"] {
        let settings = format!("{LISTENER} sasl.enabled.mechanisms=PLAIN,{mechanism}");
        assert_refused(&settings, &format!("has {mechanism:?}"), "PLAIN");
    }
    let handler = "listener.name.sasl_plaintext.plain.sasl.server.callback.handler.class";
    for name in [handler, "sasl.login.class", "sasl.login.callback.handler.class"] {
        assert_refused(&format!("{name}=com.example.Ldap"), name, "stave user set");
    }
    load(&format!(
        "{handler}=org.apache.kafka.common.security.plain.internals.PlainServerCallbackHandler"
    ));
    assert_refused("connection.max.reauth.ms=1", "unsafe", "connections.max.reauth.ms");
}

#[test]
fn a_restriction_that_reaches_no_listener_stops_the_start() {
    for stray in [
        "typo.sasl.enabled.mechanisms=SCRAM-SHA-512",
        "typo.connections.max.reauth.ms=1",
        "typo.sasl.server.max.receive.size=1024",
        "sasl_plaintext.scram.connections.max.reauth.ms=1",
    ] {
        let settings = format!("{LISTENER} sasl.enabled.mechanisms=PLAIN listener.name.{stray}");
        assert_refused(&settings, "no known listener", "correct the name");
    }
}

#[test]
fn a_jaas_line_has_javas_quotes_escapes_and_comments() {
    let options = r#"username="broker" password="its own" user_a="x y;=/* */" user_b-1.c='say "hi"'
        /* user_no="no" **/ user_d = bare "user_e@f"="\"\\\t\101\477\q" // user_no="no"
        user_g="first" user_g="lást""#;
    let config = with_line(&format!("{MODULE} REQUIRED {options} ;")).unwrap();
    let passwords = config.sasl["SASL_PLAINTEXT"].offers[0].passwords.iter();
    let found = Vec::from_iter(passwords.map(|(name, password)| (&name[..], &password.0[..])));
    let escaped = ("e@f", "\"\\\tA'7q");
    assert_eq!(
        found,
        [("a", "x y;=/* */"), ("b-1.c", "say \"hi\""), ("d", "bare"), escaped, ("g", "lást")]
    );
    assert!(!format!("{config:?}").contains("bare"));
}

#[test]
fn a_bad_jaas_line_is_refused_without_being_quoted() {
    for (line, cause) in [
        ("com.example.hunter2 required;", "login module"),
        ("MODULE hunter2;", "`required`"),
        ("MODULE required user_a=\"hunter2\"", "semicolon"),
        ("MODULE required user_a=\"hunter2;", "not closed"),
        ("MODULE required user_a=\"hunter2\\", "not closed"),
        ("MODULE required user_a=\"x\" hunter2;", "number 2"),
        ("MODULE required user_a=hunter2!;", "number 2"),
        ("MODULE required user_a=2hunter2;", "number 1"),
        ("MODULE required user_=\"hunter2\";", "name"),
        ("MODULE required user_hunter2=\"\";", "password"),
        ("MODULE required user_a=\"${env:hunter2}\";", "placeholder"),
        ("MODULE required; MODULE required user_a=\"hunter2\";", "goes on"),
    ] {
        let error = format!("{:?}", with_line(&line.replace("MODULE", MODULE)).unwrap_err());
        assert!(
            error.contains(JAAS) && error.contains(cause) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn a_jaas_line_that_no_listener_uses_makes_no_user_and_gets_a_warning() {
    let unused = [
        "listener.name.sasl_plaintext.sasl.jaas.config",
        "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config",
        "listener.name.typo.plain.sasl.jaas.config",
        "sasl.jaas.config",
    ];
    let mut settings = words(&format!("{LISTENER} sasl.enabled.mechanisms=PLAIN"));
    settings.extend(unused.map(|name| format!("{name}={MODULE} required user_a=\"b\";")));
    settings.push(format!("{JAAS}={MODULE} required;"));
    let mut warnings = Vec::new();
    let config = Config::read_and_warn(None, &[], &settings, |one| warnings.push(one)).unwrap();
    assert!(config.sasl["SASL_PLAINTEXT"].offers[0].passwords.is_empty());
    let about_lines = warnings.iter().filter(|warning| warning.contains("jaas"));
    assert_eq!(Vec::from_iter(about_lines.map(|one| one.split('"').nth(1).unwrap())), unused);
}
