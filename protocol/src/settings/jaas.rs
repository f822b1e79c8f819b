//! A `sasl.jaas.config` line: `MODULE FLAG NAME=VALUE ... ;`, read as Java reads it.
//!
//! The line holds passwords, so an error says where it is and quotes nothing.

use std::iter::Peekable;
use std::str::Chars;

/// Neither login module checks a password itself, so Kafka accepts either for any mechanism.
const MODULES: [&str; 2] = [
    "org.apache.kafka.common.security.plain.PlainLoginModule",
    "org.apache.kafka.common.security.scram.ScramLoginModule",
];
const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// The line's options in their order, as names and values, or what is wrong with it.
pub fn options(line: &str) -> Result<Vec<(String, String)>, String> {
    let mut tokens = tokens(line)?.into_iter();
    if !matches!(tokens.next(), Some(Token::Text(module)) if MODULES.contains(&module.as_str())) {
        return Err("its login module is not Kafka's PlainLoginModule or ScramLoginModule".into());
    }
    let is_flag = |text: &str| FLAGS.iter().any(|flag| flag.eq_ignore_ascii_case(text));
    if !matches!(tokens.next(), Some(Token::Text(flag)) if is_flag(&flag)) {
        return Err("the word `required` does not follow its login module".into());
    }
    let mut options = Vec::new();
    loop {
        match (tokens.next(), tokens.next(), tokens.next()) {
            (Some(Token::Semicolon), None, _) => return Ok(options),
            (Some(Token::Semicolon), ..) => return Err("it goes on after its semicolon".into()),
            (None, ..) => return Err("it does not end with a semicolon".into()),
            (Some(Token::Text(name)), Some(Token::Equals), Some(Token::Text(value))) => {
                options.push((name, value))
            }
            _ => {
                return Err(format!(
                    "its option number {} is not NAME=\"VALUE\"",
                    options.len() + 1
                ));
            }
        }
    }
}

enum Token {
    /// A word, or what was in quotes.
    Text(String),
    Equals,
    Semicolon,
    Other,
}

type Rest<'a> = Peekable<Chars<'a>>;

fn tokens(line: &str) -> Result<Vec<Token>, &'static str> {
    let (mut rest, mut tokens) = (line.chars().peekable(), Vec::new());
    while let Some(first) = rest.next() {
        match first {
            ..=' ' => {}
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::Semicolon),
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut rest, first)?)),
            '/' if rest.next_if_eq(&'*').is_some() => {
                while rest.next().is_some_and(|at| at != '*' || rest.next_if_eq(&'/').is_none()) {}
            }
            '/' if rest.next_if_eq(&'/').is_some() => _ = rest.find(|at| matches!(at, '\n' | '\r')),
            _ if is_letter(first) => {
                let is_in_word = |&at: &char| is_letter(at) || matches!(at, '0'..='9' | '.' | '-');
                let others = std::iter::from_fn(|| rest.next_if(is_in_word));
                tokens.push(Token::Text([first].into_iter().chain(others).collect()));
            }
            _ => tokens.push(Token::Other),
        }
    }
    Ok(tokens)
}

fn is_letter(character: char) -> bool {
    matches!(character, 'a'..='z' | 'A'..='Z' | '_' | '$' | '\u{a0}'..)
}

fn quoted(rest: &mut Rest<'_>, quote: char) -> Result<String, &'static str> {
    const UNCLOSED: &str = "a quote in it is not closed";
    let mut text = String::new();
    loop {
        match rest.next().filter(|at| !matches!(at, '\n' | '\r')).ok_or(UNCLOSED)? {
            '\\' => text.push(escaped(rest).ok_or(UNCLOSED)?),
            last if last == quote => return Ok(text),
            other => text.push(other),
        }
    }
}

/// The character that a backslash escape stands for.
fn escaped(rest: &mut Rest<'_>) -> Option<char> {
    Some(match rest.next()? {
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        first @ '0'..='7' => {
            let others = std::iter::from_fn(|| rest.next_if(|digit| digit.is_digit(8)));
            let octal = [first].into_iter().chain(others.take(if first <= '3' { 2 } else { 1 }));
            char::from(octal.fold(0, |byte, digit| byte * 8 + (digit as u8 - b'0')))
        }
        other => other,
    })
}
