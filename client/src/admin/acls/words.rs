//! The words of an ACL, with Kafka's number for each.

use std::str::FromStr;

/// In any field of a filter.
pub(super) const ANY: i8 = 1;

macro_rules! numbered {
    ($($(#[$attribute:meta])* $visibility:vis $name:ident { $($word:ident = $code:literal),* $(,)? })*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name { $(#[doc = concat!("Kafka's ", stringify!($word), ".")] $word = $code),* }

        impl $name {
            const WORDS: &[Self] = &[$(Self::$word),*];

            pub(super) fn name_of(code: i8) -> String {
                let word = Self::WORDS.iter().find(|&&word| word as i8 == code);
                word.map_or_else(|| code.to_string(), |word| format!("{word:?}"))
            }
        }

        /// Case, hyphens and underscores do not matter.
        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let (names, text) = ([$(stringify!($word)),*], text.replace(['-', '_'], ""));
                let place = names.iter().position(|name| name.eq_ignore_ascii_case(&text));
                let unknown = || format!("expected one of {}", names.join(", "));
                place.map(|place| Self::WORDS[place]).ok_or_else(unknown)
            }
        }
    )*};
}

numbered! {
    /// What an ACL allows or denies.
    #[non_exhaustive]
    pub AclOperation {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8,
        ClusterAction = 9, DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12,
        CreateTokens = 13, DescribeTokens = 14, TwoPhaseCommit = 15,
    }
    /// How a resource's name is taken. `Any` finds patterns of both types that have the name, and
    /// `Match` finds all that cover it.
    #[non_exhaustive]
    pub AclPatternType { Literal = 3, Prefixed = 4, Any = 1, Match = 2 }
    pub(super) ResourceType {
        Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7,
    }
    pub(super) Permission { Deny = 2, Allow = 3 }
}

impl ResourceType {
    /// Those beside `All` that mean anything for it.
    pub(super) fn operations(self) -> &'static [AclOperation] {
        use AclOperation::*;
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
            Self::TransactionalId => &[Write, Describe, TwoPhaseCommit],
            Self::DelegationToken => &[Describe],
            Self::User => &[CreateTokens, DescribeTokens],
        }
    }
}
