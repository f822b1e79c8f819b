//! The two server-side assignors. Each gives every partition to one of its subscribers.
//!
//! Topics that have the same subscribers form a *pool*. Most groups have a single one, and then the
//! work grows with the partitions plus the members, not with their product.

use std::collections::{BTreeMap, BTreeSet};

use stave_protocol::{PartitionId, TopicId};

use super::Partitions;
use super::subscription::Topics;

/// Balancing one pool can unbalance another, so several pools may need several passes.
const PASSES_MAX: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Assignor {
    /// Balanced assignments, with as few moves as possible.
    Uniform,
    /// A range of each topic, so that topics of the same size are co-partitioned.
    Range,
}

pub(super) struct Subscriber<'a> {
    /// An index into the group's subscriptions.
    pub(super) subscription: usize,
    /// Topics outside that subscription that this member alone also subscribes to.
    pub(super) extra: Topics,
    pub(super) current: &'a Partitions,
}

struct Pool {
    topics: Vec<(TopicId, i32)>,
    /// Indexes into the subscribers, in order.
    members: Vec<usize>,
}

impl Assignor {
    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// An assignment for each of `members`, whose current assignments must not overlap.
    pub(super) fn assign(
        self,
        subscriptions: &[&Topics],
        members: &[Subscriber<'_>],
    ) -> Vec<Partitions> {
        let pools = pools(subscriptions, members);
        match self {
            Self::Uniform => uniform(&pools, members),
            Self::Range => range(&pools, members.len()),
        }
    }
}

/// The pools with the fewest members, and so the least choice, come first.
fn pools(subscriptions: &[&Topics], members: &[Subscriber<'_>]) -> Vec<Pool> {
    let mut wanted_by = BTreeMap::<_, Vec<usize>>::new();
    // Each member's extra topics count as one more subscription, after the group's.
    let extras = members.iter().map(|member| &member.extra);
    for (subscription, topics) in subscriptions.iter().copied().chain(extras).enumerate() {
        for (&topic, &partitions) in topics {
            wanted_by.entry((topic, partitions)).or_default().push(subscription);
        }
    }
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (topic, subscriptions) in wanted_by {
        alike.entry(subscriptions).or_default().push(topic);
    }
    let mut members_of = vec![Vec::new(); subscriptions.len()];
    for (index, member) in members.iter().enumerate() {
        members_of[member.subscription].push(index);
        members_of.push(vec![index]);
    }
    let mut pools = Vec::from_iter(alike.into_iter().map(|(subscriptions, topics)| {
        let mut members =
            Vec::from_iter(subscriptions.iter().flat_map(|&it| &members_of[it]).copied());
        members.sort_unstable();
        Pool { topics, members }
    }));
    pools.retain(|pool| !pool.members.is_empty());
    pools.sort_by_key(|pool| pool.members.len());
    pools
}

fn partitions((topic, count): (TopicId, i32)) -> impl Iterator<Item = PartitionId> {
    (0..count).map(move |index| PartitionId { topic, index })
}

fn range(pools: &[Pool], members: usize) -> Vec<Partitions> {
    let mut shares = vec![Partitions::new(); members];
    for Pool { topics, members } in pools {
        for &topic in topics {
            let (count, mut rest) = (topic.1 as usize, partitions(topic));
            for (rank, &member) in members.iter().enumerate().take(count) {
                let length = count / members.len() + usize::from(rank < count % members.len());
                shares[member].extend(rest.by_ref().take(length));
            }
        }
    }
    shares
}

fn uniform(pools: &[Pool], members: &[Subscriber<'_>]) -> Vec<Partitions> {
    let shares = members.iter().enumerate();
    let owners = BTreeMap::from_iter(
        shares.flat_map(|(index, member)| member.current.iter().map(move |&id| (id, index))),
    );
    let mut loads = vec![0; members.len()];
    let mut assigned =
        Vec::from_iter(pools.iter().map(|pool| PoolAssignment::keep(pool, &owners, &mut loads)));
    for _ in 0..PASSES_MAX {
        if assigned.iter_mut().map(|pool| pool.balance(&mut loads)).sum::<usize>() == 0 {
            break;
        }
    }
    let mut shares = vec![Partitions::new(); members.len()];
    for (&member, partitions) in
        assigned.into_iter().flat_map(|pool| pool.members.iter().zip(pool.owned))
    {
        shares[member].extend(partitions);
    }
    shares
}

/// How one pool is divided. A member's *load* counts its partitions in all pools.
struct PoolAssignment<'a> {
    members: &'a [usize],
    /// The partitions of each of `members`. The latest to be added is the first to move again.
    owned: Vec<Vec<PartitionId>>,
    free: Vec<PartitionId>,
}

impl<'a> PoolAssignment<'a> {
    /// Leaves each partition with its owner, if the owner still subscribes to its topic.
    fn keep(pool: &'a Pool, owners: &BTreeMap<PartitionId, usize>, loads: &mut [usize]) -> Self {
        let Pool { topics, members } = pool;
        let (mut owned, mut free) = (vec![Vec::new(); members.len()], Vec::new());
        for partition in topics.iter().copied().flat_map(partitions) {
            match owners.get(&partition).and_then(|owner| members.binary_search(owner).ok()) {
                Some(slot) => {
                    owned[slot].push(partition);
                    loads[members[slot]] += 1;
                }
                None => free.push(partition),
            }
        }
        // Sorted so that a new member gets part of every topic, and not all of the last one.
        owned.iter_mut().for_each(|partitions| partitions.sort_by_key(|partition| partition.index));
        Self { members, owned, free }
    }

    /// Returns the least loaded member a free partition, or else one from the most loaded, until that
    /// would gain nothing. Returns the number of moves.
    fn balance(&mut self, loads: &mut [usize]) -> usize {
        let slots = self.members.iter().enumerate().map(|(slot, &member)| (loads[member], slot));
        let mut takers = BTreeSet::from_iter(slots.clone());
        let mut givers =
            BTreeSet::from_iter(slots.filter(|&(_, slot)| !self.owned[slot].is_empty()));
        let mut moves = 0;
        loop {
            let &(least, taker) = takers.first().expect("a pool has members");
            let (giver, partition) = match (self.free.pop(), givers.last()) {
                (Some(partition), _) => (None, partition),
                (None, Some(&(most, giver))) if most > least + 1 => {
                    (Some((giver, most - 1)), self.owned[giver].pop().expect("a giver has one"))
                }
                _ => return moves,
            };
            self.owned[taker].push(partition);
            for (slot, load) in giver.into_iter().chain([(taker, least + 1)]) {
                let old = std::mem::replace(&mut loads[self.members[slot]], load);
                takers.remove(&(old, slot));
                givers.remove(&(old, slot));
                takers.insert((load, slot));
                givers.extend((!self.owned[slot].is_empty()).then_some((load, slot)));
            }
            moves += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use uuid::Uuid;

    use super::*;

    fn topics(sizes: impl IntoIterator<Item = (u128, i32)>) -> Topics {
        sizes.into_iter().map(|(id, size)| (TopicId(Uuid::from_u128(id)), size)).collect()
    }

    /// Member `n` has subscription `n % wanted.len()`.
    fn assign(assignor: Assignor, wanted: &[Topics], current: &[Partitions]) -> Vec<Partitions> {
        let members = current.iter().enumerate();
        let members = members.map(|(n, current)| Subscriber {
            subscription: n % wanted.len(),
            extra: Topics::new(),
            current,
        });
        assignor.assign(&Vec::from_iter(wanted), &Vec::from_iter(members))
    }

    #[test]
    fn range_gives_a_member_the_same_range_of_topics_of_the_same_size() {
        let shares = assign(Assignor::Range, &[topics([(1, 5), (2, 5)])], &vec![[].into(); 3]);
        let indexes = shares.iter().map(|share| Vec::from_iter(share.iter().map(|id| id.index)));
        assert_eq!(Vec::from_iter(indexes), [&[0, 1, 0, 1][..], &[2, 3, 2, 3], &[4, 4]]);
    }

    #[test]
    fn uniform_moves_only_what_a_newcomer_needs_or_a_leaver_had() {
        let (wanted, mut shares) = ([topics([(1, 70), (2, 30), (3, 3)])], Vec::new());
        for members in (1..40).chain((1..39).rev()) {
            let is_growing = members > shares.len();
            shares.resize(members, Partitions::new());
            let new = assign(Assignor::Uniform, &wanted, &shares);
            assert!(new.iter().all(|it| it.len().abs_diff(103 / members) <= 1));
            assert_eq!(new.iter().map(Partitions::len).sum::<usize>(), 103);
            let taken = shares.iter().zip(&new).map(|(old, new)| old.difference(new).count());
            let needed = if is_growing && members > 1 { 103 / members } else { 0 };
            assert_eq!(taken.sum::<usize>(), needed);
            shares = new;
        }
    }

    #[test]
    fn with_any_subscriptions_each_partition_has_one_subscriber_and_no_move_would_help() {
        for seed in 0..300 {
            let mut rng = Rng::with_seed(seed);
            let mut shares = Vec::new();
            for _ in 0..4 {
                let all = Vec::from_iter((0..6).map(|id| (id, rng.i32(1..20))));
                let count = rng.usize(1..5);
                let some = |_| topics(all.iter().copied().filter(|_| rng.bool()));
                let wanted = Vec::from_iter((0..count).map(some));
                let wants = |n: usize, id: &PartitionId| wanted[n % count].contains_key(&id.topic);
                shares.resize(rng.usize(count..12), Partitions::new());
                let every = wanted.iter().flatten().flat_map(|(&id, &size)| partitions((id, size)));
                let every = Partitions::from_iter(every);
                for assignor in [Assignor::Range, Assignor::Uniform] {
                    shares = assign(assignor, &wanted, &shares);
                    assert_eq!(shares.iter().map(Partitions::len).sum::<usize>(), every.len());
                    assert_eq!(Partitions::from_iter(shares.iter().flatten().copied()), every);
                    assert!((0..shares.len()).all(|n| shares[n].iter().all(|id| wants(n, id))));
                }
                for (share, n) in
                    shares.iter().flat_map(|it| (0..shares.len()).map(move |n| (it, n)))
                {
                    let could_give = share.iter().any(|id| wants(n, id));
                    assert!(!could_give || share.len() <= shares[n].len() + 1, "seed {seed}");
                }
                assert_eq!(assign(Assignor::Uniform, &wanted, &shares), shares, "seed {seed}");
            }
        }
    }
}
