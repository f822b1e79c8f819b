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
        let (image, mut records) = (draft.image(), Vec::new());
        for (is_work, quotas) in [(false, &image.quotas), (true, &image.work_quotas)] {
            let old = quotas.get(entity);
            let mut new = old;
            let own = edits.iter().filter(|(flow, _)| flow.is_work() == is_work);
            own.for_each(|&(flow, rate)| new[flow.index()] = rate);
            if new != old && old == Rates::default() && quotas.all().len() >= ENTITIES_MAX {
                let message =
                    format!("{ENTITIES_MAX} entities have quotas; use a default for some");
                return Err(ApiError::new(ResponseError::PolicyViolation, message));
            }
            let record = if is_work { MetadataRecord::WorkQuota } else { MetadataRecord::Quota };
            records.extend((new != old && !validate_only).then(|| record(entity.clone(), new)));
        }
        records.into_iter().for_each(|record| draft.push(record));
        Ok(())
    };
    changes.iter().map(alter_one).collect()
}
