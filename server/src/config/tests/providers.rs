//! Placeholders, and the providers that fill them in.

use std::fs;
use std::os::unix::fs::symlink;

use super::*;
use crate::config::dynamic::{Edit, Edits};

const SECRET: &str = "hunter2";

/// Loads `settings` with all three providers enabled. Returns the config and the warnings.
fn read(settings: &[&str]) -> (Result<Config, Problem>, Vec<String>) {
    let mut all = vec!["config.providers=env, file,dir".to_owned()];
    all.extend([("env", "EnvVar"), ("file", "File"), ("dir", "Directory")].map(|(name, class)| {
        let package = "org.apache.kafka.common.config.provider";
        format!("config.providers.{name}.class={package}.{class}ConfigProvider")
    }));
    all.extend(settings.iter().map(|&setting| setting.to_owned()));
    let variables = [("RACK", "zone-a"), ("SECRET", SECRET), ("NESTED", "${env:RACK}")];
    let environment = variables.map(|(name, value)| (name.into(), value.into()));
    let mut warnings = Vec::new();
    (Config::read_and_warn(None, &environment, &all, |one| warnings.push(one)), warnings)
}

fn rack(value: &str, more: &[&str]) -> Result<String, String> {
    let (config, warnings) = read(&[&[&*format!("broker.rack={value}")], more].concat());
    assert_eq!(warnings, [""; 0]);
    config.map(|config| config.rack.unwrap()).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_fails(outcome: Result<String, String>, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(error.contains(cause) && !error.contains(SECRET), "{error}");
}

#[test]
fn variables_files_and_directories_fill_in_any_part_of_a_value() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().display();
    fs::write(root.path().join("site"), "\u{feff}# Ours\r\nrow = 7\r\n").unwrap();
    fs::write(root.path().join("hall"), "north \r\n  \n").unwrap();
    fs::write(root.path().join("blank"), "\n").unwrap();
    let value = format!("${{env:RACK}}/${{dir:{path}:hall}}/${{file:{path}/site:row}}$");
    assert_eq!(rack(&value, &[]).unwrap(), "zone-a/north/7$");
    assert_eq!(rack("${env:NESTED}", &[]).unwrap(), "${env:RACK}");
    assert_fails(rack(&format!("${{file:{path}/site:column}}"), &[]), "has no \"column\"");
    assert_fails(rack(&format!("${{dir:{path}:floor}}"), &[]), "No such file");
    assert_fails(rack(&format!("a${{dir:{path}:blank}}"), &[]), ":blank} is empty");
}

#[test]
fn a_placeholder_is_filled_in_from_the_file_and_from_a_variable() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let class = "org.apache.kafka.common.config.provider.EnvVarConfigProvider";
    fs::write(&file, "config.providers=e\nbroker.rack=${e:RACK}").unwrap();
    let environment = [
        ("KAFKA_CONFIG_PROVIDERS_E_CLASS", class),
        ("STAVE_NUM_PARTITIONS", "${e:COUNT}"),
        ("RACK", "zone-a"),
        ("COUNT", "4\n"),
    ];
    let environment = environment.map(|(name, value)| (name.into(), value.into()));
    let config = Config::read(Some(file.path()), &environment, &[]).unwrap();
    assert_eq!((config.rack.as_deref(), config.default_partitions), (Some("zone-a"), 4));
}

#[test]
fn a_placeholder_that_cannot_be_filled_in_stops_the_start() {
    for (value, cause) in [
        ("${env:ZONE}", "\"ZONE\" is not set"),
        ("${env:ZONE:-east}", "default value"),
        ("${vault:hunter2}", "names none of config.providers"),
        ("a${hunter2}", "names none of config.providers"),
        ("${env:RACK", "not closed"),
        ("${file:${env:RACK}:key}", "another inside"),
        ("${file:key}", "no path"),
        ("${dir:/etc:../x}", "not a file's name"),
    ] {
        assert_fails(rack(value, &[]), cause);
    }
    for (setting, cause) in [
        ("config.providers=env,vault", "config.providers.vault.class is not set"),
        ("config.providers.file.class=com.example.Vault", "file.class is not supported"),
        ("config.providers.file.param.allowed.path=/etc", "not a setting of that provider"),
        ("config.providers.file.param.allowed.paths=.", "relative"),
        ("config.providers.env.param.allowlist.pattern=(", "not a regular expression"),
        ("num.io.threads=${THREADS}", "cannot fill in num.io.threads"),
    ] {
        assert_fails(rack("east", &[setting]), cause);
    }
    assert_refused("broker.rack=${env:HOME}", "broker.rack", "config.providers=env");
    assert_eq!(rack("a${b", &["ssl.principal.mapping.rules=RULE:(?<u>.*)/${u}/"]).unwrap(), "a${b");
}

#[test]
fn strimzis_provider_of_variables_works_and_that_of_secrets_names_its_replacement() {
    let class = "config.providers.env.class=io.strimzi.kafka.EnvVarConfigProvider";
    assert_eq!(rack("${env:RACK}", &[class]).unwrap(), "zone-a");
    let secrets = "config.providers=s \
        config.providers.s.class=io.strimzi.kafka.KubernetesSecretConfigProvider";
    assert_refused(secrets, "Kubernetes API", "${s:/the/mount:KEY}");
}

#[test]
fn a_provider_reads_only_what_it_is_allowed_to() {
    let allow = |pattern| format!("config.providers.env.param.allowlist.pattern={pattern}");
    assert_eq!(rack("${env:RACK}", &[&allow(r"OTHER|R\w+")]).unwrap(), "zone-a");
    assert_fails(rack("${env:SECRET}", &[&allow("SEC|RET")]), "allowlist.pattern");

    let root = tempfile::tempdir().unwrap();
    let path = root.path().display();
    for (name, text) in [("open", "key=east"), ("open-not", "key=hunter2")] {
        fs::create_dir(root.path().join(name)).unwrap();
        fs::write(root.path().join(name).join("values"), text).unwrap();
    }
    symlink("../open-not/values", root.path().join("open/link")).unwrap();
    let allowed = ["file", "dir"]
        .map(|name| format!("config.providers.{name}.param.allowed.paths=/proc, {path}/open"));
    let get = |reference: String| rack(&format!("${{{reference}}}"), &[&allowed[0], &allowed[1]]);
    assert_eq!(get(format!("file:{path}/open/values:key")).unwrap(), "east");
    assert_eq!(get(format!("dir:{path}/open:values")).unwrap(), "key=east");
    for (directory, name) in
        [("open-not", "values"), ("open/../open-not", "values"), ("open", "link")]
    {
        assert_fails(get(format!("file:{path}/{directory}/{name}:key")), "outside allowed.paths");
        assert_fails(get(format!("dir:{path}/{directory}:{name}")), "outside allowed.paths");
    }
}

#[test]
fn a_password_that_is_filled_in_logs_in_and_is_not_described() {
    let line = "listener.name.sasl_plaintext.plain.sasl.jaas.config=\
        org.apache.kafka.common.security.plain.PlainLoginModule required \
        user_ann=\"${env:SECRET}\" user_bob=\"${env:NESTED}\";";
    let listener = ["listeners=SASL_PLAINTEXT://127.0.0.1:1", "sasl.enabled.mechanisms=PLAIN"];
    let more = [line, "ssl.key.password=${env:SECRET}", "ssl.keystore.password=${env:SECRET}"];
    let (config, warnings) = read(&[&listener[..], &more].concat());
    let config = config.unwrap();
    let passwords = &config.sasl["SASL_PLAINTEXT"].offers[0].passwords;
    assert_eq!([&passwords["ann"].0, &passwords["bob"].0], [SECRET, "${env:RACK}"]);
    let described = describe::Describer::new(&config, &Default::default()).broker();
    assert!(!format!("{described:?} {config:?} {warnings:?}").contains(SECRET));
}

#[test]
fn no_error_or_warning_quotes_what_was_filled_in_to_any_setting() {
    let for_topics = topic::SETTINGS.iter().flat_map(|setting| setting.broker).map(|row| row.0);
    let own = broker::SETTINGS.iter().map(|row| row.0);
    let mut leaks = Vec::new();
    for name in own.chain(for_topics).chain(foreign::UNSAFE.iter().map(|row| row.0)) {
        for listener in ["PLAINTEXT", "SSL", "SASL_PLAINTEXT"] {
            let listener = format!("listeners={listener}://127.0.0.1:1");
            let (config, warnings) = read(&[&listener, &format!("{name}=${{env:SECRET}}")]);
            let said = format!("{:?} {warnings:?}", config.err());
            leaks.extend(said.to_lowercase().contains(SECRET).then_some(said));
        }
    }
    assert_eq!(leaks, [""; 0]);
}

#[test]
fn a_client_cannot_set_a_placeholder() {
    let value = "${file:/etc/passwd:root}".to_owned();
    for setting in topic::SETTINGS {
        let own = BTreeMap::from([(setting.name.to_owned(), value.clone())]);
        assert!(topic::check(&own).unwrap_err().contains("placeholder"), "{}", setting.name);
        for &(name, _) in setting.broker {
            let by_name = BTreeMap::from([(name.to_owned(), Edit::Set(value.clone()))]);
            assert!(Edits { replace: false, by_name }.of_broker(&BTreeMap::new(), true).is_err());
        }
    }
}
