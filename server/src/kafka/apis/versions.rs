//! ApiVersions: what this broker serves.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::APIS;
use crate::kafka::call::Call;
use crate::kafka::wire::Response;
use crate::kafka::wire::shape::{STRING, Shape};
use crate::kafka::{Fault, software};

pub(super) const SHAPE: Shape = &[STRING.since(3), STRING.since(3)];

/// The feature levels, the same in every cluster. Java's producer uses transaction version 2
/// (KIP-890) only if it is advertised here.
const FEATURES: [(&str, i16); 3] =
    [("group.version", 1), ("metadata.version", KAFKA_4_0), ("transaction.version", 2)];
/// The level of 4.0-IV3. Dashboards take it for the broker's release, and choose their requests by
/// it. Nothing in Stave depends on it.
const KAFKA_4_0: i16 = 25;

pub(super) async fn answer(
    call: &Call,
    request: ApiVersionsRequest,
) -> Result<ApiVersionsResponse, Fault> {
    let (name, version) = (&request.client_software_name, &request.client_software_version);
    call.session.is_librdkafka.set(software::is_librdkafka(name, version));
    let supported = FEATURES.map(|(name, level)| {
        SupportedFeatureKey::default()
            .with_name(name.into())
            .with_min_version(level)
            .with_max_version(level)
    });
    let finalized = FEATURES.map(|(name, level)| {
        FinalizedFeatureKey::default()
            .with_name(name.into())
            .with_min_version_level(level)
            .with_max_version_level(level)
    });
    Ok(served()
        .with_supported_features(supported.into())
        .with_finalized_features_epoch(0)
        .with_finalized_features(finalized.into()))
}

/// Handles a request for an unsupported API or version. Only ApiVersions gets a response, in v0,
/// which any client can read, so that a newer client can learn which versions to use.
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
