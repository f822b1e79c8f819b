//! The decisions that change the metadata.

mod api;

pub(crate) use api::{ApiError, CreatedTopic, Damage, DeletedTopic, NewTopic, TopicRef};
