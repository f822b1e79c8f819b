//! A topic's settings: reading them, and changing them together with its number of partitions.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use stave_protocol::settings::NO_EFFECT;

use super::{Admin, Topic, failed, only};
use crate::error::{ClientError, Error};

pub(super) const TOPIC_RESOURCE: i8 = 2;
/// The source of a value that was set on the topic itself.
const FROM_TOPIC: i8 = 1;
const SET: i8 = 0;
const DELETE: i8 = 1;

/// A topic's settings, by name.
#[derive(Default)]
pub(super) struct TopicSettings {
    /// Those that were set on the topic itself.
    pub(super) own: BTreeMap<String, String>,
    /// With the defaults too.
    pub(super) all: BTreeMap<String, String>,
}

impl Admin {
    /// Sets each of `configs`, or returns it to its default if it has no value, and then grows the
    /// topic to `partitions`. If the cluster finds fault with either, neither is done.
    pub fn alter_topic(
        &mut self,
        topic: &Topic,
        partitions: Option<i32>,
        configs: &BTreeMap<String, Option<String>>,
    ) -> Result<(), Error> {
        let name = &topic.name;
        let partitions = partitions.filter(|&count| count as usize != topic.partitions.len());
        if !configs.is_empty() {
            partitions.map_or(Ok(()), |count| self.grow_topic(name, count, true))?;
            self.alter_settings(TOPIC_RESOURCE, name, configs).map_err(|error| {
                failed(format_args!("cannot change the settings of {name:?}"), &error)
            })?;
        }
        partitions.map_or(Ok(()), |count| self.grow_topic(name, count, false))
    }

    /// Changes the settings of one resource, whose `kind` is Kafka's number for it.
    pub(super) fn alter_settings(
        &mut self,
        kind: i8,
        name: &str,
        changes: &BTreeMap<String, Option<String>>,
    ) -> Result<(), ClientError> {
        let resource = altered_resource(kind, name.to_owned(), changes.clone());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        self.ask(&request, |response| {
            let result = only(response.responses)?;
            ClientError::check(result.error_code, result.error_message.as_deref())
        })
    }

    /// Those of a topic's settings `names` that the cluster says it only stores. None on any error.
    pub fn settings_without_effect(&mut self, topic: &Topic, names: Vec<String>) -> Vec<String> {
        if names.is_empty() {
            return names;
        }
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(topic.name.clone().into())
            .with_configuration_keys(Some(names.into_iter().map(Into::into).collect()));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let response = self.ask_once(&request.with_include_documentation(true));
        let settings = response.into_iter().flat_map(|it| it.results).flat_map(|it| it.configs);
        let stored = settings.filter(|one| one.documentation.as_deref() == Some(NO_EFFECT));
        stored.map(|one| one.name.to_string()).collect()
    }

    /// By topic. A topic is left out on any error.
    pub(super) fn topic_settings<'a>(
        &mut self,
        topics: impl IntoIterator<Item = &'a Topic>,
    ) -> BTreeMap<String, TopicSettings> {
        let resources = topics.into_iter().map(|topic| {
            DescribeConfigsResource::default()
                .with_resource_type(TOPIC_RESOURCE)
                .with_resource_name(topic.name.clone().into())
                .with_configuration_keys(None)
        });
        let request = DescribeConfigsRequest::default().with_resources(resources.collect());
        let results = self.ask_once(&request).into_iter().flat_map(|response| response.results);
        let described = results.filter(|result| result.error_code == 0).map(|result| {
            let mut settings = TopicSettings::default();
            for one in result.configs {
                let Some(value) = one.value else { continue };
                if one.config_source == FROM_TOPIC {
                    settings.own.insert(one.name.to_string(), value.to_string());
                }
                settings.all.insert(one.name.to_string(), value.to_string());
            }
            (result.resource_name.to_string(), settings)
        });
        described.collect()
    }
}

/// A change with no value returns its setting to the default.
pub(super) fn altered_resource(
    kind: i8,
    name: String,
    changes: impl IntoIterator<Item = (String, Option<String>)>,
) -> AlterConfigsResource {
    let configs = changes.into_iter().map(|(name, value)| {
        AlterableConfig::default()
            .with_name(name.into())
            .with_config_operation(if value.is_some() { SET } else { DELETE })
            .with_value(value.map(Into::into))
    });
    AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.into())
        .with_configs(configs.collect())
}
