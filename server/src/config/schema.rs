//! Changes of settings as they are sent to the controller. See `docs/internals/formats.md`.

use std::collections::BTreeMap;

use stave_protocol::schema;

use super::dynamic::{Edit, Edits};

// Format 1.
schema! {
    struct Edits {
        replace: bool,
        by_name: BTreeMap<String, Edit>,
    }

    enum Edit {
        Set(String),
        Delete,
        Append(String),
        Subtract(String),
    }
}
