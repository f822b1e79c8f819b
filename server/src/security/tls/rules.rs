//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name.
//!
//! The first rule that matches the whole subject gives the name. `DEFAULT` keeps the subject, and
//! `RULE:pattern/replacement/` rewrites it, in lower or upper case if `L` or `U` follows.

use regex::bytes::{Regex, RegexBuilder};

pub(crate) struct Rules(Vec<Rule>);

enum Rule {
    Keep,
    Rewrite { whole: Regex, pattern: Regex, replacement: String, case: fn(&str) -> String },
}

impl Rules {
    pub(crate) fn parse(mut text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        loop {
            text = text.trim_start_matches(|one: char| one == ',' || one.is_whitespace());
            if text.is_empty() {
                return if rules.is_empty() {
                    Err("it has no rule".into())
                } else {
                    Ok(Self(rules))
                };
            }
            let number = rules.len() + 1;
            let (rule, rest) = Rule::parse(text).map_err(|why| format!("rule {number} {why}"))?;
            rules.push(rule);
            text = rest;
        }
    }

    /// The error says why the subject has no name.
    pub(super) fn apply(&self, subject: &str) -> Result<String, String> {
        let name = self.0.iter().find_map(|rule| rule.apply(subject));
        // As in Kafka, a certificate with only alternative names is that of `User:`.
        name.filter(|name| !name.is_empty() || subject.is_empty())
            .ok_or_else(|| format!("ssl.principal.mapping.rules gives no name to {subject:?}"))
    }
}

impl Rule {
    /// The first rule of `text`, and the text after it.
    fn parse(text: &str) -> Result<(Self, &str), String> {
        const MALFORMED: &str =
            "is neither DEFAULT nor RULE:pattern/replacement/ with L, U or nothing";
        fn up_to_comma(text: &str) -> (&str, &str) {
            let (before, rest) = text.split_once(',').unwrap_or((text, ""));
            (before.trim(), rest)
        }
        if let ("DEFAULT", rest) = up_to_comma(text) {
            return Ok((Self::Keep, rest));
        }
        let (pattern, rest) = text.strip_prefix("RULE:").and_then(up_to_slash).ok_or(MALFORMED)?;
        let (replacement, rest) = up_to_slash(rest).ok_or(MALFORMED)?;
        let (flag, rest) = up_to_comma(rest);
        let case = match flag {
            "" => str::to_owned,
            "L" => str::to_lowercase,
            "U" => str::to_uppercase,
            _ => return Err(MALFORMED.to_owned()),
        };
        // Java's classes, such as \w, are ASCII too.
        let compile = |pattern: &str| {
            RegexBuilder::new(pattern).unicode(false).build().map_err(|error| {
                let why =
                    error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                format!("has a pattern that cannot be used: {why}")
            })
        };
        let (pattern, whole) = (compile(pattern)?, compile(&format!(r"\A(?:{pattern})\z"))?);
        let replacement = from_java(replacement, pattern.captures_len() - 1);
        Ok((Self::Rewrite { whole, pattern, replacement, case }, rest))
    }

    fn apply(&self, subject: &str) -> Option<String> {
        let Self::Rewrite { whole, pattern, replacement, case } = self else {
            return Some(subject.to_owned());
        };
        whole.is_match(subject.as_bytes()).then(|| {
            let name = pattern.replace_all(subject.as_bytes(), replacement.as_bytes());
            // A rule that cuts a character in two gives no name, and no later rule is tried.
            str::from_utf8(&name).map(case).unwrap_or_default()
        })
    }
}

/// Splits at the first slash that no backslash escapes.
fn up_to_slash(text: &str) -> Option<(&str, &str)> {
    let mut characters = text.char_indices();
    loop {
        match characters.next()? {
            (at, '/') => return Some((&text[..at], &text[at + 1..])),
            (_, '\\') => _ = characters.next(),
            _ => {}
        }
    }
}

/// In Java a backslash escapes, and `$` takes as many digits as still name a group. Kafka leaves a
/// number that names none as it is.
fn from_java(replacement: &str, groups: usize) -> String {
    let (mut written, mut characters) = (String::new(), replacement.chars().peekable());
    while let Some(character) = characters.next() {
        let mut group = None;
        while character == '$'
            && let Some(digit) = characters.peek().and_then(|next| next.to_digit(10))
            && let longer = 10 * group.unwrap_or(0) + digit as usize
            && longer <= groups
        {
            group = Some(longer);
            characters.next();
        }
        let literal = match (character, group) {
            (_, Some(group)) => {
                written += &format!("${{{group}}}");
                continue;
            }
            ('$', None) if characters.peek() == Some(&'{') => {
                written.push('$');
                continue;
            }
            ('\\', None) => characters.next().unwrap_or(character),
            _ => character,
        };
        written += &literal.to_string().replace('$', "$$");
    }
    written
}
