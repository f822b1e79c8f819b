//! The parts of a consumer: fetching from the leaders, reading what they return, and membership of
//! a KIP-848 group.

mod cursor;
mod fetcher;
mod group;
mod session;

pub use cursor::read_answer;
pub use fetcher::Fetcher;
pub use group::{GroupMembership, delete_group, form_group};
