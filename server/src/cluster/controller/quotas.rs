//! Changes to clients' quotas.

use std::num::NonZeroU64;

use kafka_protocol::ResponseError;

use super::ApiError;
use super::draft::Draft;
use super::topics::repeats;
use crate::admission::quotas::{ENTITIES_MAX, Entity, Flow, Rates};
use crate::metadata::MetadataRecord;

/// An entity, and the rates to set or remove. Those that it does not name stay.
pub(crate) type QuotaChange = (Entity, Vec<(Flow, Option<NonZeroU64>)>);

pub(super) fn alter(
    draft: &mut Draft,
    changes: &[QuotaChange],
    validate_only: bool,
) -> Vec<Result<(), ApiError>> {
    let repeated = repeats(changes.iter().map(|(entity, _)| entity));
    let alter_one = |(entity, edits): &QuotaChange| {
        if repeated.contains(entity) {
            let message = "the request names this entity more than once";
            return Err(ApiError::new(ResponseError::InvalidRequest, message));
        }
        let quotas = &draft.image().quotas;
        let old = quotas.get(entity);
        let mut new = old;
        edits.iter().for_each(|&(flow, rate)| new[flow as usize] = rate);
        if new != old && old == Rates::default() && quotas.all().len() >= ENTITIES_MAX {
            let message = format!("{ENTITIES_MAX} entities have quotas; use a default for some");
            return Err(ApiError::new(ResponseError::PolicyViolation, message));
        }
        if new != old && !validate_only {
            draft.push(MetadataRecord::Quota(entity.clone(), new));
        }
        Ok(())
    };
    changes.iter().map(alter_one).collect()
}
