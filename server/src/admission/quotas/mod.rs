//! Byte-rate quotas: which one applies to a client, and what the client owes under it.
//!
//! [`Quotas`] is part of the metadata. Each broker has a [`Ledger`] of its own. Neither reads a clock.

mod ledger;
mod schema;
#[cfg(test)]
mod tests;

use std::num::NonZeroU64;

pub(crate) use ledger::Ledger;

/// Entities with a quota, in the whole cluster.
pub(crate) const ENTITIES_MAX: usize = 10_000;
pub(crate) const NAME_MAX_BYTES: usize = 512;

/// Which way the bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Flow {
    Produce,
    Fetch,
}

impl Flow {
    pub(crate) const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    /// Kafka's name for its quota.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

/// Bytes a second for each [`Flow`], if it is limited.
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
    pub(crate) bytes_per_s: NonZeroU64,
}

/// Sorted by entity, so that borrowed names can find one. Each has at least one rate.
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
                bytes_per_s: self.rates(by_user, by_client)[flow as usize]?,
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
