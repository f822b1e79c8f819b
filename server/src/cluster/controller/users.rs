//! Changes to users' credentials. The broker that was asked has checked each one's form.

use kafka_protocol::ResponseError;

use super::draft::Draft;
use super::{ApiError, UserChange};
use crate::metadata::MetadataRecord;
use crate::security::sasl::Secret;

pub(crate) const USERS_MAX: usize = 10_000;

pub(super) fn alter(
    draft: &mut Draft,
    changes: &[UserChange],
    salt_key: &Secret<[u8; 32]>,
) -> Vec<Result<(), ApiError>> {
    let alter_one = |UserChange { name, hash, credential }: &UserChange| {
        let users = &draft.image().users;
        if credential.is_none() && users.get(name, *hash).is_none() {
            let message = "the user has no stored credential for this mechanism";
            return Err(ApiError::new(ResponseError::ResourceNotFound, message));
        }
        if users.credentials.len() >= USERS_MAX && !users.credentials.contains_key(name.as_str()) {
            let message = format!("a cluster may have {USERS_MAX} users: delete some first");
            return Err(ApiError::new(ResponseError::PolicyViolation, message));
        }
        if users.salt_key.is_none() {
            draft.push(MetadataRecord::SaltKey(salt_key.clone()));
        }
        draft.push(MetadataRecord::Credential(name.clone(), *hash, credential.clone()));
        Ok(())
    };
    changes.iter().map(alter_one).collect()
}
