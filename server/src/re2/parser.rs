//! Parses RE2's syntax by recursive descent.
//!
//! Only whether a name matches is ever asked, so groups capture nothing and greed is ignored.

use std::collections::BTreeSet;

use regex_syntax::hir::{Class, ClassUnicode, Hir, Look, Repetition};

use super::classes::{self, Alphabet};

/// Of groups within groups, and of repetitions of repetitions. The parser and the compiler recurse.
const DEPTH_MAX: usize = 50;
/// RE2's own limit on `{n,m}`.
const COUNT_MAX: u32 = 1000;
/// In all of a pattern's classes together. `\pL` alone has several hundred.
const RANGES_MAX: usize = 16 << 10;
/// The ranges that are built and the characters that are folded, even if few of them are kept.
const WORK_MAX: usize = 64 << 10;

type Parsed<T> = Result<T, &'static str>;

#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    is_multi_line: bool,
    dot_matches_newline: bool,
}

struct Parser<'a> {
    rest: &'a str,
    alphabet: Alphabet,
    flags: Flags,
    group_names: BTreeSet<&'a str>,
    depth: usize,
    stacked_repetitions: usize,
    ranges: usize,
    work: usize,
}

pub(super) fn parse(text: &str, alphabet: Alphabet) -> Result<Hir, String> {
    let (flags, group_names, depth, stacked_repetitions, ranges, work) = Default::default();
    let mut parser = Parser {
        rest: text,
        alphabet,
        flags,
        group_names,
        depth,
        stacked_repetitions,
        ranges,
        work,
    };
    let tree = parser.alternation().and_then(|tree| match parser.take(")") {
        true => Err("this ) closes no group"),
        false => Ok(tree),
    });
    tree.map_err(|why| {
        format!("cannot use the RE2 pattern, at byte {}: {why}", text.len() - parser.rest.len())
    })
}

impl Parser<'_> {
    fn take(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take_char(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    /// Parses up to a `)` or the end of the pattern.
    fn alternation(&mut self) -> Parsed<Hir> {
        let mut branches = vec![self.sequence()?];
        while self.take("|") {
            branches.push(self.sequence()?);
        }
        Ok(Hir::alternation(branches))
    }

    fn sequence(&mut self) -> Parsed<Hir> {
        // `repeated` is the number of items when the last repetition was parsed.
        let (mut items, mut repeated, mut follows_repetition) = (Vec::new(), None, false);
        while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
            let Some((min, max)) = self.repetition()? else {
                self.atom(&mut items)?;
                follows_repetition = false;
                continue;
            };
            if std::mem::replace(&mut follows_repetition, true) {
                return Err("a repetition can be repeated only within a group");
            }
            // RE2 does allow that after something that adds no item, as in `a+(?i)*`.
            self.stacked_repetitions +=
                usize::from(repeated.replace(items.len()) == Some(items.len()));
            if self.stacked_repetitions > DEPTH_MAX {
                return Err("repetitions are nested too deeply");
            }
            let sub = Box::new(items.pop().ok_or("there is nothing to repeat")?);
            items.push(Hir::repetition(Repetition { min, max, greedy: true, sub }));
            self.take("?");
        }
        Ok(Hir::concat(items))
    }

    /// The bounds of the next repetition. A `{` that begins none is a literal.
    fn repetition(&mut self) -> Parsed<Option<(u32, Option<u32>)>> {
        for (operator, bounds) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.take(operator) {
                return Ok(Some(bounds));
            }
        }
        let Some((min, max, rest)) = counts(self.rest) else { return Ok(None) };
        self.rest = rest;
        if !(min..=COUNT_MAX).contains(&max.unwrap_or(min)) {
            return Err("the counts of a repetition must be in order, and at most 1000");
        }
        Ok(Some((min, max)))
    }

    /// Adds the next item. `\Q…\E` adds one for each character, and a change of flags adds none.
    fn atom(&mut self, items: &mut Vec<Hir>) -> Parsed<()> {
        if self.take("(") {
            items.extend(self.group()?);
        } else if self.take(r"\Q") {
            let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            self.rest = rest;
            for literal in quoted.chars().map(u32::from) {
                let class = self.apply_flags(classes::range(literal, literal), false);
                items.push(self.one_of(class)?);
            }
        } else if let Some(look) = self.assertion() {
            items.push(Hir::look(look));
        } else {
            let class = self.single_character()?;
            items.push(self.one_of(class)?);
        }
        Ok(())
    }

    fn assertion(&mut self) -> Option<Look> {
        let by_line = self.flags.is_multi_line;
        let assertions = [
            ("^", if by_line { Look::StartLF } else { Look::Start }),
            ("$", if by_line { Look::EndLF } else { Look::End }),
            (r"\A", Look::Start),
            (r"\z", Look::End),
            (r"\b", Look::WordAscii),
            (r"\B", Look::WordAsciiNegate),
        ];
        assertions.into_iter().find(|(text, _)| self.take(text)).map(|(_, look)| look)
    }

    /// Parses what follows a `(`. Returns `None` for `(?flags)`, which lasts until the enclosing
    /// group ends.
    fn group(&mut self) -> Parsed<Option<Hir>> {
        let outer = self.flags;
        if ["?=", "?!", "?<=", "?<!"].iter().any(|prefix| self.take(prefix)) {
            return Err("RE2 has no look-around");
        } else if self.take("?P<") || self.take("?<") {
            let (name, rest) = self.rest.split_once('>').ok_or("a group's name lacks its >")?;
            let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if name.is_empty() || !is_word || !self.group_names.insert(name) {
                return Err("a group's name must be unique, and of letters, digits or _");
            }
            self.rest = rest;
        } else if self.take("?") && self.set_flags()? == ')' {
            return Ok(None);
        }
        self.depth += 1;
        if self.depth > DEPTH_MAX {
            return Err("groups are nested too deeply");
        }
        let inner = self.alternation()?;
        (self.flags, self.depth) = (outer, self.depth - 1);
        self.take(")").then_some(Some(inner)).ok_or("a group lacks its )")
    }

    /// Returns the `:` or `)` that ends the flags.
    fn set_flags(&mut self) -> Parsed<char> {
        let (mut is_on, mut previous) = (true, '?');
        loop {
            let next = self.take_char().ok_or("a group lacks its )")?;
            match next {
                'i' => self.flags.ignores_case = is_on,
                'm' => self.flags.is_multi_line = is_on,
                's' => self.flags.dot_matches_newline = is_on,
                'U' => {}
                '-' if is_on => is_on = false,
                ':' | ')' if previous != '-' => return Ok(next),
                _ => return Err("the flags are i, m, s and U"),
            }
            previous = next;
        }
    }

    /// The characters that the next item matches, if it is no group, quotation or assertion.
    fn single_character(&mut self) -> Parsed<ClassUnicode> {
        if self.take(".") {
            let mut class = match self.flags.dot_matches_newline {
                true => ClassUnicode::empty(),
                false => classes::range('\n'.into(), '\n'.into()),
            };
            class.negate();
            Ok(class)
        } else if self.take("[") {
            self.bracketed_class()
        } else if let Some(class) = self.escaped_class()? {
            Ok(class)
        } else {
            let literal = self.code_point()?;
            Ok(self.apply_flags(classes::range(literal, literal), false))
        }
    }

    /// Parses what follows a `[`. A `]` that comes first is a literal, as is a `-` that is in no
    /// range. Classes do not nest, and have no operators.
    fn bracketed_class(&mut self) -> Parsed<ClassUnicode> {
        let (is_negated, mut ranges) = (self.take("^"), Vec::new());
        loop {
            let item = self.class_item()?;
            ranges.extend_from_slice(self.admit(item)?.ranges());
            if self.take("]") {
                break;
            }
        }
        let mut class = ClassUnicode::new(ranges);
        if is_negated {
            class.negate();
        }
        Ok(class)
    }

    fn class_item(&mut self) -> Parsed<ClassUnicode> {
        if let Some((name, rest)) = self.rest.strip_prefix("[:").and_then(|it| it.split_once(":]"))
        {
            self.rest = rest;
            let (name, is_negated) = negation(name);
            let class = classes::posix(name).ok_or("there is no such class")?;
            return Ok(self.apply_flags(class, is_negated));
        }
        if let Some(class) = self.escaped_class()? {
            return Ok(class);
        }
        let first = self.code_point()?;
        let is_range = !self.rest.starts_with("-]") && self.take("-");
        let last = if is_range { self.code_point()? } else { first };
        if last < first {
            return Err("a range ends before it starts");
        }
        Ok(self.apply_flags(classes::range(first, last), false))
    }

    /// Parses a class such as `\d` or `\p{Greek}`, if one is next. A capital letter negates it.
    fn escaped_class(&mut self) -> Parsed<Option<ClassUnicode>> {
        let Some(letter) = self.rest.strip_prefix('\\').and_then(|it| it.chars().next()) else {
            return Ok(None);
        };
        if let Some(class) = classes::perl(letter) {
            self.rest = &self.rest[2..];
            return Ok(Some(self.apply_flags(class, letter.is_ascii_uppercase())));
        }
        if !self.take(r"\p") && !self.take(r"\P") {
            return Ok(None);
        }
        let split = match self.take("{") {
            true => self.rest.split_once('}'),
            false => self.rest.split_at_checked(1),
        };
        let unknown = "there is no such Unicode category or script";
        let (name, rest) = split.ok_or(unknown)?;
        self.rest = rest;
        let (name, is_negated) = negation(name);
        let class = classes::unicode(name).ok_or(unknown)?;
        Ok(Some(self.apply_flags(class, is_negated != (letter == 'P'))))
    }

    /// Parses one character, which may be escaped. Only a class can be open when the pattern ends.
    fn code_point(&mut self) -> Parsed<u32> {
        let next = self.take_char().ok_or("a class lacks its ]")?;
        if next != '\\' {
            return Ok(next.into());
        }
        let octal =
            self.rest.bytes().take(3).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
        // A single digit other than 0 would be a back-reference.
        if octal > 1 || self.rest.starts_with('0') {
            let (digits, rest) = self.rest.split_at(octal);
            self.rest = rest;
            return Ok(u32::from_str_radix(digits, 8).expect("they are octal digits"));
        }
        Ok(match self.take_char().ok_or("the pattern ends in a backslash")? {
            'x' => self.hexadecimal().ok_or(r"a code point is written as \x7F or \x{10FFFF}")?,
            'a' => 0x07,
            't' => 0x09,
            'n' => 0x0a,
            'v' => 0x0b,
            'f' => 0x0c,
            'r' => 0x0d,
            '1'..='9' => return Err("RE2 has no back-references"),
            other if other.is_ascii_alphabetic() => return Err("there is no such escape"),
            other => other.into(),
        })
    }

    fn hexadecimal(&mut self) -> Option<u32> {
        let (digits, rest) = match self.take("{") {
            true => self.rest.split_once('}')?,
            false => self.rest.split_at_checked(2)?,
        };
        self.rest = rest;
        let value = u32::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'));
        value.filter(|&value| value <= char::MAX.into())
    }

    /// Case is folded before negation, so that `(?i)\P{Lu}` matches no letter.
    fn apply_flags(&mut self, mut class: ClassUnicode, is_negated: bool) -> ClassUnicode {
        if self.flags.ignores_case {
            self.work += self.alphabet.fold(&mut class);
        }
        if is_negated {
            class.negate();
        }
        class
    }

    fn one_of(&mut self, class: ClassUnicode) -> Parsed<Hir> {
        self.admit(class).map(|class| Hir::class(Class::Unicode(class)))
    }

    /// Cuts a class down to the alphabet, and counts it towards the pattern's limits.
    fn admit(&mut self, mut class: ClassUnicode) -> Parsed<ClassUnicode> {
        self.work += class.ranges().len();
        self.alphabet.restrict(&mut class);
        self.ranges += class.ranges().len();
        (self.ranges <= RANGES_MAX && self.work <= WORK_MAX)
            .then_some(class)
            .ok_or("the classes are too large")
    }
}

fn negation(name: &str) -> (&str, bool) {
    name.strip_prefix('^').map_or((name, false), |name| (name, true))
}

/// The counts of `{n}`, `{n,}` or `{n,m}` at the start of `text`, and the text after them.
fn counts(text: &str) -> Option<(u32, Option<u32>, &str)> {
    let count = |digits: &str| {
        let is_number = digits.bytes().all(|byte| byte.is_ascii_digit())
            && (digits == "0" || digits.starts_with(|first| first != '0'));
        is_number.then(|| digits.parse().unwrap_or(u32::MAX))
    };
    let (inside, rest) = text.strip_prefix('{')?.split_once('}')?;
    let (min, max) = inside.split_once(',').unwrap_or((inside, inside));
    Some((count(min)?, if max.is_empty() { None } else { Some(count(max)?) }, rest))
}
