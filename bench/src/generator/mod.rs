//! The load generator: the producers and consumers of one run, each on a thread of its own.

mod budget;
mod consumer;
mod effort;
mod load;
mod producer;
mod reader;
mod timing;

pub(crate) use budget::{Bound, Budget};
pub(crate) use consumer::consume;
pub(crate) use effort::{Generator, ThreadEffort};
pub(crate) use load::Load;
pub(crate) use producer::{Identity, Outcome, produce, transact};
pub(crate) use reader::read_until_closed;
