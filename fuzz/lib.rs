//! Makes a libFuzzer program of a target. `docs/internals/testing.md` says how to run one.

use std::fs;
use std::path::Path;

use stave_engine::fuzzing::Target;

/// Puts the target's seeds where `cargo fuzz run` keeps its corpus.
pub fn sow(target: &Target) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target.name);
    fs::create_dir_all(&corpus).expect("the corpus can be written");
    for (number, seed) in (target.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus can be written");
    }
}

#[macro_export]
macro_rules! fuzz {
    ($target:path) => {
        libfuzzer_sys::fuzz_target!(init: $crate::sow(&$target), |input: &[u8]| {
            ($target.run)(input);
        });
    };
}
