//! The words of an ACL. Each has Kafka's number.

macro_rules! numbered {
    ($($name:ident { $($word:ident = $code:literal),* $(,)? })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum $name { $($word = $code),* }

        impl $name {
            pub(crate) fn from_code(code: i8) -> Option<Self> {
                [$(Self::$word),*].into_iter().find(|&word| word as i8 == code)
            }
        }
    )*};
}

numbered! {
    ResourceType {
        Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7,
    }
    PatternType { Literal = 3, Prefixed = 4 }
    Permission { Deny = 2, Allow = 3 }
    Operation {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8,
        ClusterAction = 9, DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12,
        CreateTokens = 13, DescribeTokens = 14, TwoPhaseCommit = 15,
    }
}

impl Operation {
    /// Whether an ACL for this operation speaks of `asked`. Only an allowance implies another.
    pub(super) fn covers(self, asked: Self, permission: Permission) -> bool {
        let is_implied = matches!(
            (self, asked),
            (Self::Read | Self::Write | Self::Delete | Self::Alter, Self::Describe)
                | (Self::AlterConfigs, Self::DescribeConfigs)
        );
        self == Self::All || self == asked || (is_implied && permission == Permission::Allow)
    }
}

impl ResourceType {
    /// Those that a response can list as authorized.
    pub(crate) fn operations(self) -> &'static [Operation] {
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
}
