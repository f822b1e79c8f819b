//! The enumerated fields of an ACL, with Kafka's number for each value.

use std::str::FromStr;

use crate::schema;

/// The only name that the cluster has as a resource.
pub const CLUSTER: &str = "kafka-cluster";
/// As a host, every host. As a literal name, every resource of its type.
pub const WILDCARD: &str = "*";
/// The limit for a resource's name, and for a principal.
pub const TEXT_MAX_BYTES: usize = 1024;

macro_rules! numbered {
    ($($(#[$doc:meta])* $name:ident { $($value:ident = $code:literal),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[allow(missing_docs, reason = "these are Kafka's names")]
        pub enum $name { $($value = $code),* }

        impl $name {
            /// The value that has this number in Kafka's protocol.
            pub fn from_code(code: i8) -> Option<Self> {
                [$(Self::$value),*].into_iter().find(|&value| value as i8 == code)
            }
        }

        /// Case, hyphens and underscores do not matter.
        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let (names, text) = ([$(stringify!($value)),*], text.replace(['-', '_'], ""));
                let index = names.iter().position(|name| name.eq_ignore_ascii_case(&text));
                let unknown = || format!("expected one of {}", names.join(", "));
                index.map(|index| [$(Self::$value),*][index]).ok_or_else(unknown)
            }
        }
    )*};
}

numbered! {
    /// The kind of resource that an ACL protects.
    ResourceType {
        Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7,
    }
    /// Whether an ACL has a resource's whole name, or a prefix of it.
    PatternType { Literal = 3, Prefixed = 4 }
    /// The pattern type in a filter. `Any` finds the patterns of both types that have a name, and
    /// `Match` finds every pattern that covers it.
    PatternFilter { Literal = 3, Prefixed = 4, Any = 1, Match = 2 }
    /// Whether an ACL allows or denies.
    Permission { Deny = 2, Allow = 3 }
    /// What an ACL allows or denies.
    Operation {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8,
        ClusterAction = 9, DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12,
        CreateTokens = 13, DescribeTokens = 14, TwoPhaseCommit = 15,
    }
}

impl ResourceType {
    /// The operations that a response can list as authorized (KIP-430).
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            Self::TransactionalId | Self::DelegationToken | Self::User => &[],
        }
    }

    /// The operations, other than `All`, that mean anything in an ACL for this type.
    pub fn valid_operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic | Self::Group | Self::Cluster => self.operations(),
            Self::TransactionalId => &[Write, Describe, TwoPhaseCommit],
            Self::DelegationToken => &[Describe],
            Self::User => &[CreateTokens, DescribeTokens],
        }
    }
}

// Format 1 of Raft's files and of the messages between nodes. See `docs/internals/formats.md`.
schema! {
    enum ResourceType {
        Topic,
        Group,
        Cluster,
        TransactionalId,
        DelegationToken,
        User,
    }

    enum PatternType {
        Literal,
        Prefixed,
    }

    enum Permission {
        Deny,
        Allow,
    }

    enum Operation {
        All,
        Read,
        Write,
        Create,
        Delete,
        Alter,
        Describe,
        ClusterAction,
        DescribeConfigs,
        AlterConfigs,
        IdempotentWrite,
        CreateTokens,
        DescribeTokens,
        TwoPhaseCommit,
    }
}
