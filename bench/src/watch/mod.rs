//! Looks at the cluster while the load runs.

mod sample;

pub use sample::{ReplicaSample, Sample};
