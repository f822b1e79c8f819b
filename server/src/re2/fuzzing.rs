//! The fuzzer's target. On an ASCII name, a pattern gives the same answer in both alphabets.

use stave_engine::fuzzing::Target;

use super::{Alphabet, Pattern};

/// A pattern, then 0xff and a name.
pub const PATTERNS: Target = Target { name: "patterns", run, seeds };

fn run(input: &[u8]) -> bool {
    let mut parts = input.split(|&byte| byte == 0xff).map(String::from_utf8_lossy);
    let (text, name) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let Ok(mut ascii) = Pattern::new(&text, Alphabet::Ascii) else { return false };
    if let Ok(mut unicode) = Pattern::new(&text, Alphabet::Unicode) {
        assert!(ascii.matches_at_once(&name) == unicode.matches_at_once(&name) || !name.is_ascii());
    }
    true
}

fn seeds() -> Vec<Vec<u8>> {
    let patterns = [
        r"(?i)\QOrders.\E[\w-.]{1,9}",
        r"^(?P<kind>[[:alpha:]]+?|\p{^Greek})\b\056[^]\x{41}-\x5a]*$",
    ];
    patterns.map(|pattern| [pattern.as_bytes(), b"\xff", b"orders.eu-1"].concat()).into()
}
