//! The JAAS file that Java's options name, with sections like `KafkaServer { ENTRY... };`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::iter::Peekable;
use std::path::{Path, PathBuf};

use super::is_flag;
use super::tokens::Token::{self, Sign, Text, UnclosedQuote};
use super::tokens::tokens;
use crate::Problem;
use crate::settings::properties;

const PROPERTY: &str = "java.security.auth.login.config";
/// The variables from which Java, or Kafka's scripts for it, take options. A later one wins.
const VARIABLES: [&str; 9] = [
    "JAVA_TOOL_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "KAFKA_HEAP_OPTS",
    "KAFKA_JVM_PERFORMANCE_OPTS",
    "KAFKA_JMX_OPTS",
    "KAFKA_LOG4J_OPTS",
    "KAFKA_OPTS",
    "EXTRA_ARGS",
    "_JAVA_OPTIONS",
];

/// The entries of each section, by the section's name.
pub type Sections = BTreeMap<String, Vec<Entry>>;

/// One login module in a section. It holds secrets, so it has no `Debug`.
pub struct Entry {
    /// The name of its class.
    pub module: String,
    /// The last value of each name.
    pub options: BTreeMap<String, String>,
    /// The number of the line on which it starts.
    pub line: usize,
}

/// A JAAS file that has been read.
pub struct File {
    path: PathBuf,
    sections: Sections,
    /// Java's system properties.
    properties: BTreeMap<String, String>,
}

impl File {
    /// Reads the file that `environment` names, or else `default`.
    pub fn read(
        environment: &[(OsString, OsString)],
        default: Option<&Path>,
    ) -> Result<Option<Self>, Problem> {
        let properties = system_properties(environment);
        // A second equals sign tells Java to read no other file, and the value may be a URL.
        let named = properties.get(PROPERTY).map(|value| value.trim_start_matches('='));
        let named = named.map(|value| value.trim_start_matches("file:"));
        let named = named.filter(|path| !path.is_empty()).map(Path::new);
        let Some(path) = named.or(default).map(Path::to_owned) else { return Ok(None) };
        let text = properties::text(&path, &format!("in -D{PROPERTY} a JAAS file"))?;
        let mut file = Self { path, sections: Sections::new(), properties };
        file.sections = sections(&text).map_err(|why| {
            let fix = "write it like KafkaServer { MODULE required NAME=\"VALUE\"; }; with plain \
                       quotes and spaces, and // before a comment";
            file.refuse(why, fix)
        })?;
        Ok(Some(file))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The names of its sections.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.sections.keys().map(String::as_str)
    }

    /// A section's entries. To Java, a section with none does not exist.
    pub fn section(&self, name: &str) -> Option<&[Entry]> {
        self.sections.get(name).map(Vec::as_slice).filter(|entries| !entries.is_empty())
    }

    /// An entry's options, with each `${NAME}` replaced by that system property.
    pub fn options(&self, entry: &Entry) -> Result<BTreeMap<String, String>, Problem> {
        let unknown = || {
            let why = format!("the entry on line {} has a ${{…}} with no value", entry.line);
            self.refuse(why, "for ${NAME}, put -DNAME=VALUE in KAFKA_OPTS")
        };
        let option = |(name, value): (&String, &String)| {
            Ok((name.clone(), self.expand(value).ok_or_else(unknown)?))
        };
        entry.options.iter().map(option).collect()
    }

    /// An error that names this file.
    pub fn refuse(&self, why: impl Display, fix: impl Display) -> Problem {
        Problem::new(format!("cannot use the JAAS file {:?}: {why}", self.path), fix)
    }

    fn expand(&self, mut rest: &str) -> Option<String> {
        let mut done = String::new();
        while let Some((before, after)) = rest.split_once("${")
            && let Some((name, tail)) = after.split_once('}')
        {
            done.extend([before, self.properties.get(name)?.as_str()]);
            rest = tail;
        }
        Some(done + rest)
    }
}

/// Kafka's scripts split these variables at white space. Quotes around all of one, or around a
/// word, are what a Compose file or a systemd unit has left there.
fn system_properties(environment: &[(OsString, OsString)]) -> BTreeMap<String, String> {
    let mut properties = BTreeMap::new();
    for wanted in VARIABLES {
        for (_, options) in environment.iter().filter(|(variable, _)| variable == wanted) {
            for word in unquoted(options.to_string_lossy().trim()).split_whitespace() {
                let option = unquoted(word).trim_start_matches(['"', '\'']).strip_prefix("-D");
                if let Some((name, value)) = option.and_then(|option| option.split_once('=')) {
                    let value = if name == PROPERTY { unquoted(value) } else { value };
                    properties.insert(name.to_owned(), value.to_owned());
                }
            }
        }
    }
    properties
}

fn unquoted(text: &str) -> &str {
    let inside =
        |quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|rest| !rest.contains(quote));
    ['"', '\''].into_iter().find_map(inside).unwrap_or(text)
}

/// The sections of a JAAS file's text, or what is wrong with it.
pub fn sections(text: &str) -> Result<Sections, String> {
    // To Java, a curly quote or a no-break space is a letter, which would silently change a name or
    // a password. Here it is an error.
    let is_letter = |at: char| at.is_alphabetic() || matches!(at, '_' | '$' | '*');
    let mut parser = Parser { tokens: tokens(text, is_letter).into_iter().peekable(), line: 1 };
    let mut sections = Sections::new();
    while parser.tokens.peek().is_some() {
        let (name, line) = (parser.text("a section's name")?, parser.line);
        parser.sign('{')?;
        let mut entries = Vec::new();
        while !parser.skips('}') {
            entries.push(parser.entry()?);
        }
        parser.skips(';');
        if sections.insert(name, entries).is_some() {
            return Err(format!("the section on line {line} has the name of an earlier one"));
        }
    }
    Ok(sections)
}

struct Parser {
    tokens: Peekable<std::vec::IntoIter<(Token, usize)>>,
    /// That of the last token that `next` gave.
    line: usize,
}

impl Parser {
    fn entry(&mut self) -> Result<Entry, String> {
        let (module, line) = (self.text("a login module or a }")?, self.line);
        self.next("the word `required`", |token| matches!(token, Text(word) if is_flag(word)))?;
        let mut options = BTreeMap::new();
        while !self.skips(';') {
            let name = self.text("an option or a semicolon")?;
            self.sign('=')?;
            options.insert(name, self.text("a value in quotes")?);
        }
        Ok(Entry { module, options, line })
    }

    fn text(&mut self, wanted: &str) -> Result<String, String> {
        match self.next(wanted, |token| matches!(token, Text(_)))? {
            Text(text) => Ok(text),
            _ => unreachable!("only text fits"),
        }
    }

    fn sign(&mut self, sign: char) -> Result<(), String> {
        self.next(&format!("`{sign}`"), |token| *token == Sign(sign)).map(drop)
    }

    fn skips(&mut self, sign: char) -> bool {
        self.tokens.next_if(|(token, _)| *token == Sign(sign)).is_some()
    }

    fn next(&mut self, wanted: &str, fits: impl Fn(&Token) -> bool) -> Result<Token, String> {
        match self.tokens.next() {
            Some((token, line)) if fits(&token) => {
                self.line = line;
                Ok(token)
            }
            Some((UnclosedQuote, line)) => Err(format!("a quote on line {line} is not closed")),
            Some((_, line)) => Err(format!("line {line} has something else in place of {wanted}")),
            None => Err(format!("it ends where {wanted} should be")),
        }
    }
}
