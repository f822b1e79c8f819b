//! The types of settings' values, read as Kafka reads them.

use std::fmt;

pub(super) const INT_MAX: i64 = i32::MAX as i64;

/// What a setting's value may be. It displays as the end of "set it to ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Boolean,
    /// Between these two, inclusive.
    Integer(i64, i64),
    Ratio,
    OneOf(&'static [&'static str]),
    /// Separated by commas.
    ListOf(&'static [&'static str]),
    /// `*`, or pairs of `partition:broker`.
    Replicas,
    /// Any text. The code that reads the setting validates it.
    Text,
    /// Text that is never shown.
    Secret,
}

/// Kafka's `int`.
pub(super) const fn int(least: i64) -> Kind {
    Kind::Integer(least, INT_MAX)
}

/// Kafka's `long`.
pub(super) const fn long(least: i64) -> Kind {
    Kind::Integer(least, i64::MAX)
}

impl Kind {
    pub(super) fn admits(self, value: &str) -> bool {
        let value = value.trim();
        match self {
            Self::Boolean => boolean(value).is_some(),
            Self::Integer(least, most) => {
                // `-0` is in range, but does not parse as an unsigned number.
                value.parse::<i64>().is_ok_and(|number| {
                    (least..=most).contains(&number) && (number < 0 || !value.starts_with('-'))
                })
            }
            Self::Ratio => value.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio)),
            Self::OneOf(choices) => choices.contains(&value),
            Self::ListOf(choices) => list(value).all(|item| choices.contains(&item)),
            Self::Replicas => value == "*" || list(value).all(is_replica),
            Self::Text | Self::Secret => true,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Boolean => write!(formatter, "true or false"),
            Self::Integer(i64::MIN, i64::MAX) => write!(formatter, "a whole number"),
            Self::Integer(least, i64::MAX) => write!(formatter, "a whole number from {least} up"),
            Self::Integer(least, most) => {
                write!(formatter, "a whole number from {least} to {most}")
            }
            Self::Ratio => write!(formatter, "a number from 0 to 1"),
            Self::OneOf(choices) => write!(formatter, "one of {}", choices.join(", ")),
            Self::ListOf(choices) => write!(formatter, "a list of {}", choices.join(", ")),
            Self::Replicas => write!(formatter, "* or a list of partition:broker"),
            Self::Text | Self::Secret => write!(formatter, "any text"),
        }
    }
}

pub(super) fn boolean(value: &str) -> Option<bool> {
    value.trim().to_ascii_lowercase().parse().ok()
}

pub(super) fn list(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn is_replica(item: &str) -> bool {
    item.split_once(':').is_some_and(|(partition, broker)| {
        partition.parse::<u32>().is_ok() && broker.parse::<u32>().is_ok()
    })
}
