//! The group APIs. These modules take a request to its coordinator and build the response.

pub(super) mod admin;
pub(super) mod members;
pub(super) mod offsets;
pub(super) mod screen;

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;

use crate::kafka::call::Call;
use crate::security::acl::ResourceType;

/// How many of one request's groups are with their coordinators at a time.
const GROUPS_AT_ONCE: usize = 64;

fn error_code<T>(result: &Result<T, Code>) -> i16 {
    result.as_ref().err().map_or(0, Code::code)
}

/// Authorizes a group, and refuses an empty id. Old consumers that only commit offsets have that id,
/// so Kafka still lets them, and lets an operator see and delete their group.
pub(super) fn check_group(call: &Call, group: &str) -> Result<(), Code> {
    use ApiKey::{DeleteGroups, DescribeGroups, OffsetCommit, OffsetFetch};
    call.check(ResourceType::Group, group)?;
    match ApiKey::try_from(call.api.key) {
        Ok(OffsetCommit | OffsetFetch | DescribeGroups | DeleteGroups) => Ok(()),
        _ if group.is_empty() => Err(Code::InvalidGroupId),
        _ => Ok(()),
    }
}

async fn if_allowed<T>(
    call: &Call,
    group: &str,
    work: impl Future<Output = Result<T, Code>>,
) -> Result<T, Code> {
    check_group(call, group)?;
    work.await
}

/// The first of `items` with each key. Otherwise a small request could ask for an enormous response.
fn distinct<T, K: Ord>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}

async fn each<G, T>(groups: Vec<G>, ask: impl AsyncFn(G) -> T) -> Vec<T> {
    stream::iter(groups).map(|group| ask(group)).buffered(GROUPS_AT_ONCE).collect().await
}
