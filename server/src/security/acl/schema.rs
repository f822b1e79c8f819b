//! ACLs as they are stored in Raft's files and sent between nodes. See `docs/internals/formats.md`.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use stave_protocol::schema;

use super::{Acl, Acls, Filter, Operation, PatternType, Permission, ResourceType};

// Format 1.
schema! {
    struct Acl {
        resource_type: ResourceType,
        pattern_type: PatternType,
        name: Arc<str>,
        principal: Arc<str>,
        host: Arc<str>,
        operation: Operation,
        permission: Permission,
    }
}

#[derive(Serialize, Deserialize)]
struct AclsV1 {
    version: u64,
    acls: Vec<Acl>,
}

impl Serialize for Acls {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let acls = self.find(&Filter::default()).cloned().collect();
        AclsV1 { version: self.version(), acls }.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Acls {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        AclsV1::deserialize(from).map(|AclsV1 { version, acls }| Self::restore(version, &acls))
    }
}
