//! Quotas: which one applies to a client, and what the client owes under it.
//!
//! [`Quotas`] is part of the metadata. Each broker has a [`Ledger`] of its own. Neither reads a clock.

mod ledger;
mod schema;
#[cfg(test)]
mod tests;

use std::num::NonZeroU64;

pub(crate) use ledger::Ledger;

/// Entities in one table of [`Quotas`], in the whole cluster.
pub(crate) const ENTITIES_MAX: usize = 10_000;
pub(crate) const NAME_MAX_BYTES: usize = 512;

/// What a quota limits: bytes in either direction, or one of two kinds of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Flow {
    Produce,
    Fetch,
    /// The nanoseconds that shards spend on requests. Its rate is a percentage of one shard.
    RequestTime,
    /// Partitions that are created or deleted.
    Mutations,
}

impl Flow {
    pub(crate) const ALL: [Self; 4] =
        [Self::Produce, Self::Fetch, Self::RequestTime, Self::Mutations];

    /// Kafka's name for its quota.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::RequestTime => "request_percentage",
            Self::Mutations => "controller_mutation_rate",
        }
    }

    /// Quotas on work came with format 2, and have a table of their own.
    pub(crate) fn is_work(self) -> bool {
        matches!(self, Self::RequestTime | Self::Mutations)
    }

    /// Its place in the [`Rates`] of its table.
    pub(crate) fn index(self) -> usize {
        self as usize % 2
    }

    /// The stored form of a quota, if the value can be one. Bytes are whole. Work may have a
    /// fraction, and is stored as the bits of the double, so that it reads back as it was given.
    pub(crate) fn rate(self, value: f64) -> Option<NonZeroU64> {
        let is_whole = value.fract() == 0.0 && value <= i64::MAX as f64;
        match self.is_work() {
            true => NonZeroU64::new(value.to_bits()).filter(|_| value > 0.0 && value.is_finite()),
            false => NonZeroU64::new(value as u64).filter(|_| is_whole),
        }
    }

    /// The value that [`Self::rate`] stored.
    pub(crate) fn value(self, rate: NonZeroU64) -> f64 {
        if self.is_work() { f64::from_bits(rate.get()) } else { rate.get() as f64 }
    }
}

/// The [rate](Flow::rate) of each of a table's two flows, if it is limited.
pub(crate) type Rates = [Option<NonZeroU64>; 2];

/// What an entity says of users, or of client ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Who<S = String> {
    Named(S),
    /// Each has a quota of its own.
    Default,
    /// All share the quota.
    Unspecified,
}

impl Who {
    pub(crate) fn borrowed(&self) -> Who<&str> {
        match self {
            Self::Named(name) => Who::Named(name),
            Self::Default => Who::Default,
            Self::Unspecified => Who::Unspecified,
        }
    }
}

/// Whom a quota is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entity {
    pub(crate) user: Who,
    pub(crate) client: Who,
}

/// The clients that draw on one quota together, and its rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Account<'a> {
    user: Option<&'a str>,
    client: Option<&'a str>,
    flow: Flow,
    pub(crate) rate: NonZeroU64,
}

/// The quotas on bytes, or those on work. Sorted by entity, so that borrowed names can find one.
/// Each has at least one rate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Quotas(Vec<(Entity, Rates)>);

impl Quotas {
    pub(crate) fn all(&self) -> &[(Entity, Rates)] {
        &self.0
    }

    pub(crate) fn get(&self, entity: &Entity) -> Rates {
        self.rates(entity.user.borrowed(), entity.client.borrowed())
    }

    pub(crate) fn set(&mut self, entity: &Entity, rates: Rates) {
        let place = self.place(entity.user.borrowed(), entity.client.borrowed());
        match (place, rates == Rates::default()) {
            (Ok(at), true) => drop(self.0.remove(at)),
            (Ok(at), false) => self.0[at].1 = rates,
            (Err(at), false) => self.0.insert(at, (entity.clone(), rates)),
            (Err(_), true) => {}
        }
    }

    /// The most specific quota wins, and the user counts for more than the client id.
    pub(crate) fn account<'a>(
        &self,
        user: &'a str,
        client: &'a str,
        flow: Flow,
    ) -> Option<Account<'a>> {
        let choices = |name| [Who::Named(name), Who::Default, Who::Unspecified].into_iter();
        let mut ranked = choices(user).flat_map(|one| choices(client).map(move |two| (one, two)));
        ranked.find_map(|(by_user, by_client)| {
            Some(Account {
                rate: self.rates(by_user, by_client)[flow.index()]?,
                user: (by_user != Who::Unspecified).then_some(user),
                client: (by_client != Who::Unspecified).then_some(client),
                flow,
            })
        })
    }

    fn rates(&self, user: Who<&str>, client: Who<&str>) -> Rates {
        self.place(user, client).map(|at| self.0[at].1).unwrap_or_default()
    }

    fn place(&self, user: Who<&str>, client: Who<&str>) -> Result<usize, usize> {
        self.0.binary_search_by(|(entity, _)| {
            (entity.user.borrowed(), entity.client.borrowed()).cmp(&(user, client))
        })
    }
}
