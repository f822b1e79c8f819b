//! Quotas as they are stored in Raft's files and sent between nodes.
//! See `docs/internals/formats.md`.

use stave_protocol::schema;

use super::{Entity, Flow, Quotas, Rates, Who};

// Format 1.
schema! {
    enum Flow {
        Produce,
        Fetch,
        // From format 2.
        RequestTime,
        Mutations,
    }

    enum Who {
        Named(String),
        Default,
        Unspecified,
    }

    struct Entity {
        user: Who,
        client: Who,
    }

    struct Quotas(Vec<(Entity, Rates)>);
}
