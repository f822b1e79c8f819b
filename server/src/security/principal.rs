//! The name by which a connection is known.

use std::fmt;
use std::sync::Arc;

const USER: &str = "User:";
const ANONYMOUS: &str = "User:ANONYMOUS";

/// Kafka's `User:name`. The default is that of a client that has not said who it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Principal(Option<Arc<str>>);

impl Principal {
    pub(crate) fn user(name: &str) -> Self {
        let whole = format!("{USER}{name}");
        Self((whole != ANONYMOUS).then(|| whole.into()))
    }

    /// The name with `User:` in front, as in ACLs and `super.users`.
    pub(crate) fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or(ANONYMOUS)
    }

    /// The name without `User:`.
    pub(crate) fn name(&self) -> &str {
        &self.as_str()[USER.len()..]
    }
}

/// A client chooses its own name, so control characters are escaped.
impl fmt::Display for Principal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().chars().try_for_each(|character| match character {
            '\\' | '"' | '\'' => write!(formatter, "{character}"),
            _ => write!(formatter, "{}", character.escape_debug()),
        })
    }
}
