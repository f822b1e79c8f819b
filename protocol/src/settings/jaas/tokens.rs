//! The tokens of JAAS text, as Java's `StreamTokenizer` finds them.

use std::iter::Peekable;
use std::str::Chars;

#[derive(PartialEq, Eq)]
pub(super) enum Token {
    /// A word, or what was in quotes.
    Text(String),
    /// Any other character.
    Sign(char),
    UnclosedQuote,
}

type Rest<'a> = Peekable<Chars<'a>>;

/// Each token with the number of its line. `is_letter` says which characters start a word.
pub(super) fn tokens(text: &str, is_letter: fn(char) -> bool) -> Vec<(Token, usize)> {
    let (mut rest, mut tokens, mut line) = (text.chars().peekable(), Vec::new(), 1);
    while let Some(first) = rest.next() {
        let token = match first {
            ..=' ' => {
                line += usize::from(ends_line(first, &mut rest));
                continue;
            }
            '/' if rest.next_if_eq(&'*').is_some() => {
                while let Some(at) = rest.next()
                    && (at != '*' || rest.next_if_eq(&'/').is_none())
                {
                    line += usize::from(ends_line(at, &mut rest));
                }
                continue;
            }
            '/' if rest.next_if_eq(&'/').is_some() => {
                while rest.next_if(|at| !matches!(at, '\n' | '\r')).is_some() {}
                continue;
            }
            '"' | '\'' => quoted(&mut rest, first).map_or(Token::UnclosedQuote, Token::Text),
            _ if is_letter(first) => {
                let is_in_word = |&at: &char| is_letter(at) || matches!(at, '0'..='9' | '.' | '-');
                let others = std::iter::from_fn(|| rest.next_if(is_in_word));
                Token::Text([first].into_iter().chain(others).collect())
            }
            _ => Token::Sign(first),
        };
        tokens.push((token, line));
    }
    tokens
}

fn ends_line(character: char, rest: &mut Rest<'_>) -> bool {
    character == '\n' || (character == '\r' && rest.peek() != Some(&'\n'))
}

fn quoted(rest: &mut Rest<'_>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        match rest.next_if(|at| !matches!(at, '\n' | '\r'))? {
            '\\' => text.push(escaped(rest)?),
            last if last == quote => return Some(text),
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
