//! Numbers of bytes, as people write them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// A number of bytes, written as `512`, `4k` or `4KiB`. Units are powers of 1,024, as in `fio`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Size(pub(super) u64);

impl Size {
    pub(super) fn bytes(self) -> usize {
        self.0 as usize
    }
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let unit = text.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let count = text[..text.len() - unit.len()].parse::<u64>().ok();
        let power = UNITS.iter().position(|known| {
            ["", &known[..1], known].iter().any(|form| form.eq_ignore_ascii_case(unit))
        });
        let bytes =
            count.zip(power).and_then(|(count, power)| count.checked_mul(1 << (10 * power)));
        bytes.map(Self).ok_or("expected a size such as 512, 4k or 1MiB")
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2().min(self.0.trailing_zeros()) / 10) as usize;
        let power = power.min(UNITS.len() - 1);
        out.pad(&format!("{} {}", self.0 >> (10 * power), UNITS[power]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_shown_in_the_largest_unit_that_divides_it() {
        let shown = ["0", "1500", "4096", "4k", "1025K", "2048KiB", "1024t"]
            .map(|text| text.parse::<Size>().unwrap().to_string());
        assert_eq!(shown, ["0 B", "1500 B", "4 KiB", "4 KiB", "1025 KiB", "2 MiB", "1024 TiB"]);
    }

    #[test]
    fn what_is_no_size_or_overflows_is_refused() {
        for text in ["", "k", "-1", "1.5k", "4kb", "4é", "99999999999t"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
