//! Divides the CPUs that this process may use among the brokers.

use rustix::thread::{CpuSet, sched_getaffinity};
use stave_client::{Context, Error};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Shares {
    /// For each broker.
    pub(super) shards: usize,
    /// Each broker's own CPUs, if there are enough to go round.
    pub(super) affinities: Option<Vec<Vec<usize>>>,
}

impl Shares {
    pub(super) fn of_this_process(brokers: usize) -> Result<Self, Error> {
        let allowed = sched_getaffinity(None).context("cannot list the CPUs")?;
        let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        let quota = std::thread::available_parallelism().context("cannot count the CPUs")?;
        Ok(Self::divide(&cpus, quota.get(), brokers))
    }

    /// A `quota` below the number of `cpus` is a container's share of a larger machine, where any
    /// particular CPU may be busy with someone else's work.
    fn divide(cpus: &[usize], quota: usize, brokers: usize) -> Self {
        let shards = (quota.min(cpus.len()) / brokers).max(1);
        // From the top, since what is left over should include CPU 0 and its interrupts.
        let affinities = (cpus.len() >= brokers && quota >= cpus.len())
            .then(|| cpus.rchunks(shards).take(brokers).map(<[usize]>::to_vec).collect());
        Self { shards, affinities }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brokers_get_equal_shares_of_their_own_when_there_are_enough() {
        let affinities = Some(vec![vec![9, 11], vec![7, 8], vec![2, 3]]);
        assert_eq!(Shares::divide(&[0, 2, 3, 7, 8, 9, 11], 7, 3), Shares { shards: 2, affinities });
    }

    #[test]
    fn too_few_cpus_are_shared_with_one_shard_each() {
        assert_eq!(Shares::divide(&[0, 1], 2, 3), Shares { shards: 1, affinities: None });
    }

    #[test]
    fn a_quota_limits_the_shards_and_binds_nobody() {
        let cpus: Vec<_> = (0..64).collect();
        assert_eq!(Shares::divide(&cpus, 6, 3), Shares { shards: 2, affinities: None });
    }
}
