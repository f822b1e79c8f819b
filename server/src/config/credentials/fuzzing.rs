//! The fuzzer's target. What a JAAS file's entry says is what the line made of it says.

use stave_engine::fuzzing::Target;
use stave_protocol::settings::jaas;

use crate::security::sasl::Mechanism;

/// The text of a JAAS file, which is also tried as a `sasl.jaas.config` line.
pub const JAAS: Target = Target { name: "jaas", run, seeds };

fn run(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let is_a_line = jaas::options(&text).is_ok();
    let Ok(sections) = jaas::sections(&text) else { return is_a_line };
    for entry in sections.into_values().flatten() {
        let options = Vec::from_iter(entry.options);
        assert_eq!(jaas::options(&jaas::line(Mechanism::Plain, options.clone())), Ok(options));
    }
    true
}

fn seeds() -> Vec<Vec<u8>> {
    let entry = format!(r#"{} required a="b\"\\\n\101" 'c d'=é /* e */;"#, jaas::MODULES[0]);
    let file = format!("// f\r\nKafkaServer {{\n{entry}\n{entry} }};\nssl.KafkaServer {{}};");
    vec![entry.into_bytes(), file.into_bytes()]
}

#[test]
fn the_target_takes_its_seeds_and_survives_damage() {
    JAAS.rehearse(1000);
}
