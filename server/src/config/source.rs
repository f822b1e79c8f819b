//! Reads a properties file, the environment and overrides, in that order, into names and values.
//! The last value of a name wins.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{UTF_8, WINDOWS_1252};
use java_properties::{LineContent, PropertiesIter};

use super::environment;
use crate::StartError;

const FILE_MAX_BYTES: usize = 1 << 20;

/// The settings as the operator gave them, without surrounding white space.
pub(super) type Given = BTreeMap<String, String>;

pub(super) fn read(
    file: Option<&Path>,
    variables: &[(OsString, OsString)],
    overrides: &[String],
) -> Result<Given, StartError> {
    let mut given = match file {
        Some(path) => parse(path, &text(path)?)?,
        None => Given::new(),
    };
    given.extend(environment::settings(variables)?);
    if let Some(path) = file.filter(|_| given.is_empty() && overrides.is_empty()) {
        return Err(StartError::new(
            format!("{path:?} has no settings"),
            "check that the file was saved whole, or name no file to run a single node",
        ));
    }
    for pair in overrides {
        let split = pair.split_once('=').filter(|(name, _)| !name.trim().is_empty());
        let (name, value) = split.ok_or_else(|| {
            StartError::new(
                format!("the override {pair:?} is not KEY=VALUE"),
                "write it like --override num.partitions=3",
            )
        })?;
        given.insert(name.trim().to_owned(), value.trim().to_owned());
    }
    Ok(given)
}

fn text(path: &Path) -> Result<String, StartError> {
    let refuse = |why: &str, fix| StartError::new(format!("cannot read {path:?}: {why}"), fix);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            refuse(&error.to_string(), "name a readable server.properties, or none for one node")
        })?;
    if bytes.len() > FILE_MAX_BYTES {
        return Err(refuse("it is larger than 1 MiB", "name a server.properties file"));
    }
    // Java reads Latin-1, and editors write UTF-8. A byte order mark overrules this guess.
    let encoding = if str::from_utf8(&bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (text, _, is_malformed) = encoding.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(refuse("it is not text in a known encoding", "save it as UTF-8"));
    }
    Ok(text.into_owned())
}

fn parse(path: &Path, text: &str) -> Result<Given, StartError> {
    // A space after a backslash would end a continued line, and a backslash at the very end of the
    // text would lose one. Joined files have byte order marks in the middle.
    let text = text.replace("\r\n", "\n");
    let is_blank = |character: char| character.is_whitespace() || character == '\u{feff}';
    let lines: Vec<_> = text.split(['\n', '\r']).map(|line| line.trim_matches(is_blank)).collect();
    let tidy = lines.join("\n") + "\n";

    let mut given = Given::new();
    for line in PropertiesIter::new_with_encoding(tidy.as_bytes(), UTF_8) {
        match line.map(LineContent::from).map_err(|error| error.line_number().unwrap_or(1)) {
            Ok(LineContent::KVPair(name, value)) => {
                given.insert(name.trim().to_owned(), value.trim().to_owned());
            }
            Ok(LineContent::Comment(_)) => {}
            // The parser unescapes comments too, which Java does not.
            Err(number) if lines[number - 1].starts_with(['#', '!']) => {}
            Err(number) => {
                return Err(StartError::new(
                    format!("line {number} of {path:?} has a \\u escape that is not a character"),
                    "write the character itself, or \\\\ for a backslash",
                ));
            }
        }
    }
    Ok(given)
}
