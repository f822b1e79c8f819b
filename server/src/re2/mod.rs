//! The patterns that clients send, in [RE2's syntax](https://github.com/google/re2/wiki/Syntax).
//!
//! The regex crate has another syntax: it lacks `\Q…\E` and octal escapes, refuses `[\w-.]` and a
//! lone `{`, and gives `[a&&b]`, `[a[b]]` and `\<` other meanings. So a pattern is parsed here into
//! that crate's syntax tree, which it compiles to a lazy DFA.
//!
//! The pattern's length, depth, classes and compiled size are all bounded. Even so, one pattern can
//! take ten thousand times as long as another, and there are many names. So matching counts its
//! work, and stops at the end of each [`Slice`].

mod classes;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod parser;
#[cfg(test)]
mod tests;

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::{Anchored, Input};
use regex_syntax::hir::{Hir, Look};

pub(crate) use self::classes::Alphabet;

const PATTERN_MAX_BYTES: usize = 4096;
pub(crate) const COMPILED_MAX_BYTES: usize = 256 << 10;
/// For the DFA's states. When they outgrow this, they are dropped and found again.
const CACHE_BYTES: usize = 1 << 20;
const NEVER_FAILS: &str = "the DFA has no byte to quit on, and no limit on clearing its cache";

/// Work is counted in transitions that the DFA already knows, which take a few nanoseconds each.
const SLICE_WORK: usize = 1 << 18;
/// To start on a name, with what the caller does to find it and to keep it.
const NAME_WORK: usize = 32;
/// To add a state to the DFA, apart from visiting the NFA's states.
const NEW_STATE_WORK: usize = 128;
/// To compile a byte of a pattern, or a state of its NFA.
const COMPILE_WORK: usize = 32;

/// As much matching as a shard may do without turning to anything else: about a millisecond's.
#[derive(Default)]
pub(crate) struct Slice {
    work_done: usize,
}

impl Slice {
    pub(crate) fn is_over(&self) -> bool {
        self.work_done >= SLICE_WORK
    }

    /// [`Pattern::new`], as a part of this slice.
    pub(crate) fn compile(&mut self, text: &str, alphabet: Alphabet) -> Result<Pattern, String> {
        let compiled = Pattern::new(text, alphabet);
        let states = compiled.as_ref().map_or(0, Pattern::nfa_states);
        self.work_done += COMPILE_WORK * (text.len() + states);
        compiled
    }
}

/// A compiled pattern, which must match a whole name.
pub(crate) struct Pattern {
    dfa: DFA,
    cache: Cache,
    /// The name in which the last slice ended, how many of its bytes were read, and the state then.
    paused: Option<(String, usize, LazyStateID)>,
}

impl Pattern {
    /// An error is a message for the client.
    pub(crate) fn new(text: &str, alphabet: Alphabet) -> Result<Self, String> {
        if text.len() > PATTERN_MAX_BYTES {
            return Err(format!("a pattern has at most {PATTERN_MAX_BYTES} bytes"));
        }
        let tree = parser::parse(text, alphabet)?;
        let whole = Hir::concat(vec![Hir::look(Look::Start), tree, Hir::look(Look::End)]);
        let config = thompson::Config::new()
            .nfa_size_limit(Some(COMPILED_MAX_BYTES))
            .which_captures(WhichCaptures::None);
        let nfa =
            thompson::Compiler::new().configure(config).build_from_hir(&whole).map_err(|_| {
                let limit = COMPILED_MAX_BYTES >> 10;
                format!("the pattern compiles to over {limit} KiB: use fewer repetitions")
            })?;
        let config = DFA::config().cache_capacity(CACHE_BYTES).skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa);
        let dfa = dfa.expect("the pattern has only ASCII word boundaries");
        Ok(Self { cache: dfa.create_cache(), dfa, paused: None })
    }

    /// `None` if the slice ends first. The next call goes on from there, if it has the same name.
    pub(crate) fn matches(&mut self, name: &str, slice: &mut Slice) -> Option<bool> {
        if slice.is_over() {
            return None;
        }
        slice.work_done += NAME_WORK;
        let (read_bytes, mut state) = match self.paused.take() {
            Some((same, read_bytes, state)) if same == name => (read_bytes, state),
            _ => {
                let input = Input::new(name).anchored(Anchored::Yes);
                (0, self.dfa.start_state_forward(&mut self.cache, &input).expect(NEVER_FAILS))
            }
        };
        for (position, byte) in name.bytes().enumerate().skip(read_bytes) {
            // No other state is tagged before the name ends, since nothing can match until then.
            if state.is_dead() {
                return Some(false);
            }
            if slice.is_over() {
                self.paused = Some((name.to_owned(), position, state));
                return None;
            }
            let known = self.dfa.next_state_untagged(&self.cache, state, byte);
            state = if known.is_unknown() {
                slice.work_done += NEW_STATE_WORK + self.nfa_states();
                self.dfa.next_state(&mut self.cache, state, byte).expect(NEVER_FAILS)
            } else {
                slice.work_done += 1;
                known
            };
        }
        // This transition is found once for each state, so counting the states has covered it.
        Some(self.dfa.next_eoi_state(&mut self.cache, state).expect(NEVER_FAILS).is_match())
    }

    /// [`Self::matches`], in as many slices as that takes.
    #[cfg(any(test, feature = "fuzzing"))]
    fn matches_at_once(&mut self, name: &str) -> bool {
        loop {
            if let Some(is_match) = self.matches(name, &mut Slice::default()) {
                return is_match;
            }
        }
    }

    fn nfa_states(&self) -> usize {
        self.dfa.get_nfa().states().len()
    }
}
