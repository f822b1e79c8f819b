//! Users as they are stored in Raft's files and sent between nodes.
//! See `docs/internals/formats.md`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use stave_protocol::schema;

use super::{Credential, Hash, Secret, Users};

// Format 1.
schema! {
    struct Users {
        credentials: BTreeMap<Arc<str>, BTreeMap<Hash, Arc<Credential>>>,
        salt_key: Option<Secret<[u8; 32]>>,
    }

    struct Credential {
        iterations: u32,
        salt: Secret<Vec<u8>>,
        stored_key: Secret<Vec<u8>>,
        server_key: Secret<Vec<u8>>,
    }
}

/// A secret has the bytes of its value.
impl<T: Serialize> Serialize for Secret<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(to)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Secret<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        T::deserialize(from).map(Self)
    }
}
