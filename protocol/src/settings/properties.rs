//! Java's properties files, as people and their editors save them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{UTF_8, WINDOWS_1252};
use java_properties::{LineContent, PropertiesIter};

use crate::Problem;

const FILE_MAX_BYTES: usize = 1 << 20;

/// Each name's last value, without surrounding white space. `wanted` is the kind of file, for a fix.
pub fn read(path: &Path, wanted: &str) -> Result<BTreeMap<String, String>, Problem> {
    parse(path, &text(path, wanted)?)
}

/// What a file would make of `value`, except that a line break stays unless a backslash is before it.
/// `None` if it has a malformed escape.
pub fn unescape(value: &str) -> Option<String> {
    let mut text = String::from("value=");
    for line in value.replace("\r\n", "\n").split(['\n', '\r']).map(str::trim) {
        let backslashes = line.len() - line.trim_end_matches('\\').len();
        text.extend([line, if backslashes % 2 == 1 { "\n" } else { "\\n" }]);
    }
    parse(Path::new(""), &text).ok()?.remove("value")
}

/// All of a file of up to 1 MiB.
pub fn text(path: &Path, wanted: &str) -> Result<String, Problem> {
    let refuse = |why: &str, fix: &str| Problem::new(format!("cannot read {path:?}: {why}"), fix);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&error.to_string(), &format!("name {wanted} that can be read")))?;
    if bytes.len() > FILE_MAX_BYTES {
        return Err(refuse("it is larger than 1 MiB", &format!("name {wanted}")));
    }
    // Java reads Latin-1, and editors write UTF-8. A byte order mark overrules this guess.
    let encoding = if str::from_utf8(&bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (text, _, is_malformed) = encoding.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(refuse("it is not text in a known encoding", "save it as UTF-8"));
    }
    Ok(text.into_owned())
}

fn parse(path: &Path, text: &str) -> Result<BTreeMap<String, String>, Problem> {
    // A space after a backslash would end a continued line, and a backslash at the very end of the
    // text would lose one. Joined files have byte order marks in the middle.
    let text = text.replace("\r\n", "\n");
    let is_blank = |character: char| character.is_whitespace() || character == '\u{feff}';
    let lines: Vec<_> = text.split(['\n', '\r']).map(|line| line.trim_matches(is_blank)).collect();
    let tidy = lines.join("\n") + "\n";

    let mut given = BTreeMap::new();
    for line in PropertiesIter::new_with_encoding(tidy.as_bytes(), UTF_8) {
        match line.map(LineContent::from).map_err(|error| error.line_number().unwrap_or(1)) {
            Ok(LineContent::KVPair(name, value)) => {
                given.insert(name.trim().to_owned(), value.trim().to_owned());
            }
            Ok(LineContent::Comment(_)) => {}
            // The parser unescapes comments too, which Java does not.
            Err(number) if lines[number - 1].starts_with(['#', '!']) => {}
            Err(number) => {
                return Err(Problem::new(
                    format!("line {number} of {path:?} has a \\u escape that is not a character"),
                    "write the character itself, or \\\\ for a backslash",
                ));
            }
        }
    }
    Ok(given)
}
