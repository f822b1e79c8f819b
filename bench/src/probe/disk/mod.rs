//! The disk probe: durable writes by method, size and depth, then throughput and reads.

mod workspace;

use std::path::PathBuf;
use std::time::Duration;

use stave_client::Error;
pub(super) use workspace::Workspace;

use super::meter::interruptible;
use super::{Meter, Profile, Size, Step, Test, Trial, share};
use crate::cluster::DataDirectory;
use crate::report::Environment;

/// The unit of a broker's writes.
pub(super) const BLOCK: Size = Size(4096);
const BULK: Size = Size(1 << 20);
const BULK_DEPTH: usize = 4;
const TESTS: [Test; 7] = [
    Test::Overwrite,
    Test::OverwriteSync,
    Test::AllocatedSync,
    Test::AppendSync,
    Test::SequentialWrite,
    Test::SequentialRead,
    Test::RandomRead,
];

/// What the disk probe measures.
#[derive(Clone, Debug)]
pub struct DiskPlan {
    /// Where to make its own directory: see [`DataDirectory::create`].
    pub parent: Option<PathBuf>,
    /// The tests to run. Empty means every disk test.
    pub tests: Vec<Test>,
    /// The sizes of a write or read, except in the sequential tests.
    pub sizes: Vec<Size>,
    /// How many writes or reads are in flight.
    pub depths: Vec<usize>,
    /// The size of each of the probe's two files.
    pub file_size: Size,
    /// The time for all rows together.
    pub duration: Duration,
}

/// Measures a disk, in a new directory that it removes.
///
/// Takes over SIGINT, SIGTERM and SIGHUP, each of which ends it and cleans up.
pub fn disk(plan: &DiskPlan, show: &(dyn Fn(Step<'_>) + Sync)) -> Result<Profile, Error> {
    let trials = plan.trials();
    let duration = share(plan.duration, &trials)?;
    trials.iter().try_for_each(|trial| plan.check(trial))?;
    interruptible(|stop| {
        let directory = DataDirectory::create(plan.parent.as_deref()).map_err(|cause| {
            Error::with_fix(cause, "name a directory on a disk, that you may write to")
        })?;
        let environment = Environment::at(directory.path());
        Workspace::run(directory.path(), plan.file_size, 1, stop, async |workspace| {
            show(Step::Began(format!("In {}: {}", directory.path().display(), environment.drive)));
            let mut rows = Vec::new();
            for trial in trials {
                let row = workspace.measure(trial, Meter::new(duration, stop)).await?;
                show(Step::Measured(&row));
                rows.push(row);
            }
            Ok(Profile::new(environment, None, rows))
        })
    })
}

impl DiskPlan {
    fn trials(&self) -> Vec<Trial> {
        let mut trials = Vec::new();
        for &test in if self.tests.is_empty() { &TESTS[..] } else { &self.tests } {
            let (sizes, depths) = match test {
                Test::SequentialWrite | Test::SequentialRead => (&[BULK][..], &[BULK_DEPTH][..]),
                _ => (&self.sizes[..], &self.depths[..]),
            };
            for &size_bytes in sizes {
                trials.extend(depths.iter().map(|&depth| Trial { test, size_bytes, depth }));
            }
        }
        trials
    }

    fn check(&self, &Trial { test, size_bytes, depth }: &Trial) -> Result<(), Error> {
        if !TESTS.contains(&test) {
            let known = TESTS.map(|test| test.to_string()).join(", ");
            let fix = format!("give --tests some of {known}");
            return Err(Error::with_fix(format!("{test} is not a test of a disk"), fix));
        }
        for (flag, size) in [("--sizes", size_bytes), ("--file-size", self.file_size)] {
            if !size.0.is_multiple_of(BLOCK.0) {
                let fix = format!("give {flag} a multiple of {BLOCK}");
                return Err(Error::with_fix(
                    format!("{size} is not a whole number of blocks"),
                    fix,
                ));
            }
        }
        if size_bytes.0 * depth as u64 > self.file_size.0 {
            return Err(Error::with_fix(
                format!("{depth} times {size_bytes} do not fit in a file of {}", self.file_size),
                "raise --file-size",
            ));
        }
        Ok(())
    }
}
