//! Where a user's password is found.
//!
//! The JAAS line of the mechanism in use comes first, so the settings can always let an operator
//! in. Then come the stored credentials, and last the lines of the listener's other mechanisms.

use std::sync::Arc;

use uuid::Uuid;

use super::{Credential, Hash, Mechanism, Offer, Policy, Secret, Users};

/// Kafka's tools make a salt of this many random bits, written in base 36.
const SALT_BITS: usize = 130;

/// What a login needs of the cluster's metadata.
#[derive(Clone, Copy)]
pub(crate) struct StoredUsers<'a> {
    pub(crate) users: &'a Users,
    pub(crate) first_founding: Uuid,
}

/// The users that one mechanism of one listener knows.
pub(super) struct Directory<'a> {
    pub(super) policy: &'a Policy,
    pub(super) offer: &'a Offer,
    pub(super) stored: StoredUsers<'a>,
}

pub(super) enum Entry {
    Configured(Secret<String>),
    /// At least one, and for SCRAM only one.
    Stored(Vec<(Hash, Arc<Credential>)>),
    Unknown,
}

impl Policy {
    /// Whether anybody can log in, by any of the listener's mechanisms.
    pub(crate) fn has_a_user(&self, stored: &Users) -> bool {
        self.offers.iter().any(|offer| {
            let mut hashes = stored.credentials.values().flat_map(|own| own.keys());
            !offer.passwords.is_empty() || hashes.any(|&hash| self.uses(offer, hash))
        })
    }

    /// If the listener offers SCRAM too, PLAIN uses only the credentials of the offered hashes,
    /// since another may hold a forgotten password.
    fn uses(&self, offer: &Offer, hash: Hash) -> bool {
        let offers = |hash| self.offers.iter().any(|one| one.mechanism == Mechanism::Scram(hash));
        match offer.mechanism {
            Mechanism::Scram(own) => own == hash,
            Mechanism::Plain => offers(hash) || !Hash::ALL.into_iter().any(offers),
        }
    }
}

impl Directory<'_> {
    pub(super) fn find(&self, user: &str) -> Entry {
        let configured = |offer: &Offer| offer.passwords.get(user).cloned().map(Entry::Configured);
        let stored = || {
            let usable = Hash::ALL.into_iter().filter(|&hash| self.policy.uses(self.offer, hash));
            let with_credential = |hash| Some((hash, self.stored.users.get(user, hash)?.clone()));
            let found = Vec::from_iter(usable.filter_map(with_credential));
            (!found.is_empty()).then_some(Entry::Stored(found))
        };
        (configured(self.offer).or_else(stored))
            .or_else(|| self.policy.offers.iter().find_map(configured))
            .unwrap_or(Entry::Unknown)
    }

    /// The salt of a name that has no stored one. It must pass for real, so it has the usual form,
    /// is the same at every broker and after a restart, and cannot be computed by a client.
    pub(super) fn invent_salt(&self, user: &str, hash: Hash) -> Vec<u8> {
        let key = match &self.stored.users.salt_key {
            Some(Secret(key)) => &key[..],
            None => self.stored.first_founding.as_bytes(),
        };
        invent_salt(key, user, hash)
    }
}

pub(super) fn invent_salt(key: &[u8], user: &str, hash: Hash) -> Vec<u8> {
    let mut number = hash.hmac(key, user.as_bytes());
    number.truncate(SALT_BITS.div_ceil(8));
    number[0] %= 1 << (SALT_BITS % 8);
    in_base_36(number)
}

/// `number` is big-endian.
fn in_base_36(mut number: Vec<u8>) -> Vec<u8> {
    let mut digits = Vec::new();
    while number.iter().any(|&byte| byte != 0) {
        let mut remainder = 0;
        for byte in &mut number {
            let dividend = remainder << 8 | usize::from(*byte);
            (*byte, remainder) = ((dividend / 36) as u8, dividend % 36);
        }
        digits.insert(0, b"0123456789abcdefghijklmnopqrstuvwxyz"[remainder]);
    }
    digits
}
