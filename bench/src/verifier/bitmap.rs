//! A set of sequence numbers, at one bit each.

#[derive(Clone, Debug, Default)]
pub(crate) struct Bitmap(Vec<u64>);

impl Bitmap {
    /// Returns whether `number` is new to the set.
    pub(crate) fn insert(&mut self, number: u64) -> bool {
        let (index, bit) = ((number / 64) as usize, 1 << (number % 64));
        if index >= self.0.len() {
            self.0.resize(index + 1, 0);
        }
        let is_new = self.0[index] & bit == 0;
        self.0[index] |= bit;
        is_new
    }

    pub(crate) fn count(&self) -> u64 {
        self.count_missing_from(&Self::default())
    }

    /// How many of these numbers `other` lacks.
    pub(crate) fn count_missing_from(&self, other: &Self) -> u64 {
        let theirs = other.0.iter().chain(std::iter::repeat(&0));
        self.0
            .iter()
            .zip(theirs)
            .map(|(ours, theirs)| u64::from((ours & !theirs).count_ones()))
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_bitmap_counts_as_a_set_does(ours in vec(0..400u64, 0..200), theirs in vec(0..400u64, 0..200)) {
            let [(our_bits, our_set), (their_bits, their_set)] = [ours, theirs].map(|numbers| {
                let (mut bits, mut set) = (Bitmap::default(), BTreeSet::new());
                for number in numbers {
                    assert_eq!(bits.insert(number), set.insert(number));
                }
                (bits, set)
            });
            prop_assert_eq!(our_bits.count(), our_set.len() as u64);
            let missing = our_set.difference(&their_set).count() as u64;
            prop_assert_eq!(our_bits.count_missing_from(&their_bits), missing);
        }
    }
}
