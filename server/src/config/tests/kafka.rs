//! Every setting that Kafka has is acted on, refused or reported.

use super::*;
use crate::config::differences::DIFFERENCES;
use crate::config::dynamic::{self, Edit, Edits, Values};

/// The broker settings of Kafka 4.3.1, each with its default if it has one.
const BROKER: &str = include_str!("kafka_broker.txt");
/// Its public settings for topics, with their defaults.
const TOPIC: &str = include_str!("kafka_topic.txt");

/// The broker settings that it lets change while running, other than those for TLS and SASL, each
/// with what Stave does about that.
const DYNAMIC: &str = include_str!("kafka_dynamic.txt");

#[test]
fn each_dynamic_setting_is_applied_or_said_to_have_no_effect_or_refused_with_the_reason() {
    for (name, expected) in DYNAMIC.lines().map(|line| line.split_once(' ').unwrap()) {
        let by_name = [(name.to_owned(), Edit::Set("1".into()))].into();
        let told = match dynamic::kind_of(name) {
            Some(_) if dynamic::has_no_effect(name) => "no effect".to_owned(),
            Some(_) => "applied".to_owned(),
            None => Edits { replace: false, by_name }.of_broker(&Values::new(), true).unwrap_err(),
        };
        assert!(told.contains(expected), "{name}: {told}");
    }
}

#[test]
fn each_broker_setting_is_known_and_may_have_kafkas_default() {
    for line in BROKER.lines() {
        let (name, default) = line.split_once('=').unwrap_or((line, ""));
        let told = foreign::warnings(&Given::from([(name.into(), default.into())])).join("; ");
        assert!(!told.contains("unknown"), "{told}");
        if line.contains('=') {
            assert_eq!(Config::load(None, &[line.to_owned()]).err(), None, "{line}");
        }
    }
}

#[test]
fn each_topic_setting_may_have_kafkas_default() {
    let pair = |line: &str| line.split_once('=').map(|(name, value)| (name.into(), value.into()));
    let settings = BTreeMap::from_iter(TOPIC.lines().map(|line| pair(line).unwrap()));
    assert_eq!(topic::check(&settings), Ok(()));
}

#[test]
fn a_setting_that_asks_for_other_behaviour_says_what_happens_instead() {
    for &(name, usual, instead) in DIFFERENCES {
        let listed = format!("these Kafka settings have no effect here: {name}");
        assert_eq!(warnings(&format!("{name}={usual}")), [listed.as_str()]);
        let own = format!("{name} would change what Kafka does, but here {instead}");
        assert_eq!(warnings(&format!("{name}=secret")), [listed, own]);
    }
    let told = warnings("listener.name.out.ssl.provider=BCJSSE");
    assert!(told[1].starts_with("listener.name.out.ssl.provider would change"), "{told:?}");
}
