//! ApiVersions: what this broker serves.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::APIS;
use crate::kafka::Fault;
use crate::kafka::call::Call;
use crate::kafka::wire::Response;
use crate::kafka::wire::shape::{STRING, Shape};

pub(super) const SHAPE: Shape = &[STRING.since(3), STRING.since(3)];

pub(super) async fn answer(_: &Call, _: ApiVersionsRequest) -> Result<ApiVersionsResponse, Fault> {
    Ok(served())
}

/// Deals with a request that is not in the table. Only ApiVersions has an answer that any client
/// can read, in v0, so that one from the future can learn what to send instead.
pub(crate) fn unsupported(key: i16, version: i16, correlation_id: i32) -> Result<Response, Fault> {
    if key != ApiKey::ApiVersions as i16 {
        return Err(Fault::Unsupported { key, version });
    }
    let mut response = Response::new(correlation_id, false);
    response.encode(&served().with_error_code(Code::UnsupportedVersion.code()), 0)?;
    Ok(response)
}

fn served() -> ApiVersionsResponse {
    let keys = APIS.iter().map(|api| {
        ApiVersion::default()
            .with_api_key(api.key)
            .with_min_version(api.advertised_from)
            .with_max_version(*api.versions.end())
    });
    ApiVersionsResponse::default().with_api_keys(keys.collect())
}
