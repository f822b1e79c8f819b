//! The patterns that clients send, in [RE2's syntax](https://github.com/google/re2/wiki/Syntax).
//!
//! The regex crate has another syntax: it lacks `\Q…\E` and octal escapes, refuses `[\w-.]` and a
//! lone `{`, and gives `[a&&b]`, `[a[b]]` and `\<` other meanings. So a pattern is parsed here into
//! that crate's syntax tree, which its engine compiles and runs.
//!
//! The pattern's length, depth, classes and compiled size are all bounded. A match never
//! backtracks, so its time is at most the compiled size times the length of the name.

mod classes;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod parser;
#[cfg(test)]
mod tests;

use regex_automata::meta::Regex;
use regex_syntax::hir::{Hir, Look};

pub(crate) use self::classes::Alphabet;

const PATTERN_MAX_BYTES: usize = 4096;
pub(crate) const COMPILED_MAX_BYTES: usize = 256 << 10;

/// A compiled pattern, which must match a whole name.
#[derive(Clone)]
pub(crate) struct Pattern(Regex);

impl Pattern {
    /// An error is a message for the client.
    pub(crate) fn new(text: &str, alphabet: Alphabet) -> Result<Self, String> {
        if text.len() > PATTERN_MAX_BYTES {
            return Err(format!("a pattern has at most {PATTERN_MAX_BYTES} bytes"));
        }
        let tree = parser::parse(text, alphabet)?;
        let whole = Hir::concat(vec![Hir::look(Look::Start), tree, Hir::look(Look::End)]);
        let config = Regex::config().nfa_size_limit(Some(COMPILED_MAX_BYTES));
        Regex::builder().configure(config).build_from_hir(&whole).map(Self).map_err(|_| {
            let limit = COMPILED_MAX_BYTES >> 10;
            format!("the pattern compiles to over {limit} KiB: use fewer repetitions")
        })
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}
