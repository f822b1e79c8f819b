//! The topics that a member wants: by name, by pattern, or both.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use regex::bytes::RegexBuilder;
use stave_protocol::TopicId;

use super::patterns::Patterns;
use super::{Partitions, by_topic};
use crate::cluster::controller::ApiError;
use crate::metadata::{Format, Image, Topic};
use crate::re2::{Alphabet, COMPILED_MAX_BYTES, Pattern};
use crate::security::acl::{Operation, ResourceType, Subject};

/// The most distinct subscriptions with a pattern in one group. Each pattern is matched against
/// every topic.
pub(super) const PATTERNS_MAX: usize = 16;

/// Topics, each with its number of partitions.
pub(super) type Topics = BTreeMap<TopicId, i32>;

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Subscription {
    /// The approximate size in memory. As the first field, it also ends most comparisons early.
    pub(super) bytes: usize,
    pub(super) names: BTreeSet<String>,
    pub(super) pattern: Option<String>,
    /// The pattern matches only topics that this subject may describe. `names` are already checked.
    pub(super) subject: Option<Subject>,
}

impl Subscription {
    /// An empty pattern is how a client says that it has none.
    pub(super) fn new(
        names: BTreeSet<String>,
        pattern: Option<&str>,
        subject: Option<Subject>,
    ) -> Self {
        let pattern = pattern.filter(|pattern| !pattern.is_empty()).map(str::to_owned);
        let bytes = names.iter().chain(&pattern).map(|text| size_of::<String>() + text.len()).sum();
        Self { bytes, names, subject: pattern.as_ref().and(subject), pattern }
    }

    /// The subscription after `request`, or `None` if it is unchanged.
    pub(super) fn revise(
        &self,
        request: &ConsumerGroupHeartbeatRequest,
        subject: &Option<Subject>,
        format: Format,
    ) -> Result<Option<Self>, ApiError> {
        let pattern = request.subscribed_topic_regex.as_deref();
        let has_new_subject = self.pattern.is_some() && self.subject != *subject;
        let names = match &request.subscribed_topic_names {
            Some(names) => names.iter().map(|name| name.to_string()).collect(),
            None if pattern.is_some() || has_new_subject => self.names.clone(),
            None => return Ok(None),
        };
        let revised = Self::new(names, pattern.or(self.pattern.as_deref()), subject.clone());
        if let Some(pattern) = revised.pattern.as_ref().filter(|_| revised.pattern != self.pattern)
        {
            check_pattern(pattern, format)
                .map_err(|why| ApiError::new(Code::InvalidRegularExpression, why))?;
        }
        Ok((revised != *self).then_some(revised))
    }

    /// A pattern gives no topics until it has been tried on all of them.
    pub(super) fn resolve(&self, image: &Image, patterns: &Patterns) -> Topics {
        let matched = self.pattern.iter().filter_map(|text| patterns.matched(text)).flatten();
        let matched = matched.map(|name| &**name).filter(|name| self.may_describe(image, name));
        let names = self.names.iter().map(String::as_str).chain(matched);
        let ids = names.filter_map(|name| image.topic_ids.get(name));
        ids.map(|id| sized(&image.topics[id])).collect()
    }

    /// The topics in a member's `target` that are not `resolved`, but that its unfinished pattern
    /// may yet give it, as after a change of coordinator or of that pattern.
    pub(super) fn unconfirmed(
        &self,
        image: &Image,
        patterns: &Patterns,
        resolved: &Topics,
        target: &Partitions,
    ) -> Topics {
        let Some(text) = self.pattern.as_ref().filter(|text| !patterns.is_finished(text)) else {
            return Topics::new();
        };
        let ids = by_topic(target).into_iter().map(|(id, _)| id);
        ids.filter(|id| !resolved.contains_key(id))
            .filter_map(|id| image.topics.get(&id))
            .filter(|it| patterns.may_match(text, &it.name) && self.may_describe(image, &it.name))
            .map(|topic| sized(topic))
            .collect()
    }

    fn may_describe(&self, image: &Image, name: &str) -> bool {
        let may =
            |subject| image.acls.allow(subject, Operation::Describe, ResourceType::Topic, name);
        self.subject.as_ref().is_none_or(may)
    }
}

fn sized(topic: &Topic) -> (TopicId, i32) {
    (topic.id, topic.partitions.len() as i32)
}

fn check_pattern(pattern: &str, format: Format) -> Result<(), String> {
    Pattern::new(pattern, Alphabet::Ascii)?;
    // A release of format 1 may yet become the coordinator. It has the syntax of the regex crate,
    // and would take a member's partitions away if it could not compile the member's pattern.
    if format < Format::V2
        && RegexBuilder::new(pattern).unicode(false).size_limit(COMPILED_MAX_BYTES).build().is_err()
    {
        return Err("this pattern needs format 2: finish upgrading the cluster's nodes".into());
    }
    Ok(())
}
