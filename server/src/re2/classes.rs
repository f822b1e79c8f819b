//! The sets of characters that RE2's classes stand for.

use std::sync::LazyLock;

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

/// The characters that the names may have. Classes are cut down to these, so that `\pL{1,200}`
/// compiles to no more than `[A-Za-z]{1,200}` does for a topic's name.
#[derive(Clone, Copy)]
pub(crate) enum Alphabet {
    Ascii,
    Unicode,
}

/// Every character that has another case.
static CASED: LazyLock<ClassUnicode> =
    LazyLock::new(|| from_library(r"\p{Changes_When_Casemapped}").expect("it is a property"));

impl Alphabet {
    pub(super) fn restrict(self, class: &mut ClassUnicode) {
        if let Self::Ascii = self {
            class.intersect(&range(0, 0x7f));
        }
    }

    /// Adds the other cases of the characters in `class`. Returns how many characters it folded.
    pub(super) fn fold(self, class: &mut ClassUnicode) -> usize {
        // The library folds one character at a time, so it is given only those that matter.
        let mut cased = match self {
            // The long s and the Kelvin sign fold to `s` and `k`.
            Self::Ascii => of(&[('A', 'Z'), ('a', 'z'), ('ſ', 'ſ'), ('\u{212a}', '\u{212a}')]),
            Self::Unicode => CASED.clone(),
        };
        cased.intersect(class);
        let folded = cased.iter().map(ClassUnicodeRange::len).sum();
        cased.case_fold_simple();
        class.union(&cased);
        folded
    }
}

fn of(ranges: &[(char, char)]) -> ClassUnicode {
    ClassUnicode::new(ranges.iter().map(|&(first, last)| ClassUnicodeRange::new(first, last)))
}

/// The code points from `first` to `last`, without the surrogates, which no name has.
pub(super) fn range(first: u32, last: u32) -> ClassUnicode {
    let first = char::from_u32(first).unwrap_or('\u{e000}');
    let last = char::from_u32(last).unwrap_or('\u{d7ff}');
    if first <= last { of(&[(first, last)]) } else { ClassUnicode::empty() }
}

/// `\d`, `\s` or `\w`, by its letter in either case. In RE2 these have only ASCII.
pub(super) fn perl(letter: char) -> Option<ClassUnicode> {
    match letter.to_ascii_lowercase() {
        'd' => posix("digit"),
        's' => Some(of(&[('\t', '\n'), ('\x0c', '\r'), (' ', ' ')])),
        'w' => posix("word"),
        _ => None,
    }
}

/// `[:name:]`.
pub(super) fn posix(name: &str) -> Option<ClassUnicode> {
    regex_syntax::ast::ClassAsciiKind::from_name(name)?;
    from_library(&format!("[[:{name}:]]"))
}

/// `\p{name}`: a general category or a script.
pub(super) fn unicode(name: &str) -> Option<ClassUnicode> {
    let is_name = name.starts_with(|first: char| first.is_ascii_uppercase())
        && name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
    match name {
        _ if !is_name => None,
        "Any" => Some(range(0, char::MAX.into())),
        "Cs" => Some(ClassUnicode::empty()),
        // The library's `C` has the unassigned code points too, and it has no table for this script.
        "C" => from_library(r"[\p{gc=Cc}\p{gc=Cf}\p{gc=Co}]"),
        "Unknown" => from_library(r"[\p{gc=Cn}\p{gc=Co}]"),
        _ => {
            let category = (name.len() <= 2).then(|| from_library(&format!(r"\p{{gc={name}}}")));
            category.flatten().or_else(|| from_library(&format!(r"\p{{sc={name}}}")))
        }
    }
}

fn from_library(class: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(class).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(class)) => Some(class),
        // A class of one character, such as `\p{Zl}`.
        HirKind::Literal(literal) => {
            let only = str::from_utf8(&literal.0).ok()?.chars().next()?;
            Some(of(&[(only, only)]))
        }
        _ => None,
    }
}
