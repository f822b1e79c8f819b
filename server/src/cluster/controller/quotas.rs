//! Changes to clients' quotas.

use kafka_protocol::ResponseError;

use super::api::duplicates;
use super::draft::Draft;
use super::{ApiError, QuotaChange};
use crate::admission::quotas::{ENTITIES_MAX, Rates};
use crate::metadata::MetadataRecord;

pub(super) fn alter(
    draft: &mut Draft,
    changes: &[QuotaChange],
    validate_only: bool,
) -> Vec<Result<(), ApiError>> {
    let repeated = duplicates(changes.iter().map(|(entity, _)| entity));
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
