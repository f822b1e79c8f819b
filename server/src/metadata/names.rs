//! Kafka's rules for the name of a topic.

const NAME_MAX_BYTES: usize = 249;

/// What Kafka's tools call the metadata log. It is not a topic, and no client may create it.
pub(crate) const METADATA_TOPIC: &str = "__cluster_metadata";

/// Says why no topic can have this name.
pub(crate) fn check_topic_name(name: &str) -> Result<(), String> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if name.is_empty() || name.len() > NAME_MAX_BYTES {
        Err(format!("a topic's name has 1 to {NAME_MAX_BYTES} characters"))
    } else if !name.bytes().all(legal) {
        Err(format!("{name:?} has characters other than ASCII letters, digits, '.', '_' and '-'"))
    } else if name == "." || name == ".." {
        Err(format!("a topic cannot be named {name:?}"))
    } else {
        Ok(())
    }
}
