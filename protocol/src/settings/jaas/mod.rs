//! JAAS, read as Java reads it: a `sasl.jaas.config` line, `MODULE FLAG NAME=VALUE ... ;`, and a file
//! with sections of such entries.
//!
//! The text holds passwords, so an error says where it is and quotes nothing.

mod file;
#[cfg(test)]
mod tests;
mod tokens;

pub use file::{Entry, File, Sections, sections};
use tokens::Token::{Sign, Text, UnclosedQuote};
use tokens::tokens;

use crate::scram::Mechanism;

/// Neither login module checks a password itself, so Kafka accepts either for any mechanism.
pub const MODULES: [&str; 2] = [
    "org.apache.kafka.common.security.plain.PlainLoginModule",
    "org.apache.kafka.common.security.scram.ScramLoginModule",
];
const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// The login module that is meant for a mechanism.
pub fn module(mechanism: Mechanism) -> &'static str {
    MODULES[usize::from(mechanism != Mechanism::Plain)]
}

/// The line's options in their order, as names and values, or what is wrong with it.
pub fn options(line: &str) -> Result<Vec<(String, String)>, String> {
    let is_letter = |at| matches!(at, 'a'..='z' | 'A'..='Z' | '_' | '$' | '\u{a0}'..);
    let tokens = tokens(line, is_letter);
    if tokens.iter().any(|(token, _)| *token == UnclosedQuote) {
        return Err("a quote in it is not closed".into());
    }
    let mut tokens = tokens.into_iter().map(|(token, _)| token);
    if !matches!(tokens.next(), Some(Text(module)) if MODULES.contains(&module.as_str())) {
        return Err("its login module is not Kafka's PlainLoginModule or ScramLoginModule".into());
    }
    if !matches!(tokens.next(), Some(Text(flag)) if is_flag(&flag)) {
        return Err("the word `required` does not follow its login module".into());
    }
    let mut options = Vec::new();
    loop {
        match (tokens.next(), tokens.next(), tokens.next()) {
            (Some(Sign(';')), None, _) => return Ok(options),
            (Some(Sign(';')), ..) => return Err("it goes on after its semicolon".into()),
            (None, ..) => return Err("it does not end with a semicolon".into()),
            (Some(Text(name)), Some(Sign('=')), Some(Text(value))) => options.push((name, value)),
            _ => {
                return Err(format!(
                    "its option number {} is not NAME=\"VALUE\"",
                    options.len() + 1
                ));
            }
        }
    }
}

/// A line from which [`options`] gives these options.
pub fn line(mechanism: Mechanism, options: impl IntoIterator<Item = (String, String)>) -> String {
    let escape = |text: String| {
        text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('\r', "\\r")
    };
    let option = |(name, value)| format!(" \"{}\"=\"{}\"", escape(name), escape(value));
    format!("{} required{};", module(mechanism), String::from_iter(options.into_iter().map(option)))
}

fn is_flag(text: &str) -> bool {
    FLAGS.iter().any(|flag| flag.eq_ignore_ascii_case(text))
}
