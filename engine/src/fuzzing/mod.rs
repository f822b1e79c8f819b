//! What the fuzzer runs. No part of the stable interface.
//!
//! Each target puts a good checksum on its input, or the fuzzer would never get past that. It
//! panics if the code does, or if the code gives a wrong result where it should refuse.

mod batches;
mod frames;

pub use frames::PEER_FRAMES;

pub use self::batches::BATCHES;
pub use crate::store::fuzzing::{INDEXES, JOURNAL, SEGMENTS};

/// One parser under test.
pub struct Target {
    /// Its name on the command line.
    pub name: &'static str,
    /// Takes any bytes, and says whether they were accepted.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that are accepted, for the fuzzer to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Runs the seeds, and some damaged copies of each, so that `cargo test` keeps a target working.
    pub fn rehearse(&self, copies: usize) {
        let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
        for seed in (self.seeds)() {
            assert!((self.run)(&seed), "{} refuses the seed {seed:?}", self.name);
            for _ in 0..copies {
                let mut damaged = seed.clone();
                for _ in 0..random.usize(1..4) {
                    let values = [0, 1, 0x7f, 0x80, 0xff, random.u8(..)];
                    damaged[random.usize(..seed.len())] = values[random.usize(..values.len())];
                }
                refused += usize::from(!(self.run)(&damaged));
            }
        }
        assert!(refused > 0, "{} refuses nothing", self.name);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const TARGETS: [Target; 5] = [BATCHES, PEER_FRAMES, JOURNAL, SEGMENTS, INDEXES];

    #[test]
    fn every_target_takes_its_seeds_and_survives_damage() {
        TARGETS.iter().for_each(|target| target.rehearse(100));
    }

    /// Each file once caused a panic, and is named after its target.
    #[test]
    fn what_the_fuzzer_has_found_stays_harmless() {
        let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/src/fuzzing/findings");
        for file in fs::read_dir(directory).unwrap().map(Result::unwrap) {
            let name = file.file_name().into_string().unwrap();
            let target = TARGETS.iter().find(|target| name.starts_with(target.name)).unwrap();
            let input = fs::read(file.path()).unwrap();
            assert!(std::panic::catch_unwind(|| (target.run)(&input)).is_ok(), "{name}");
        }
    }
}
