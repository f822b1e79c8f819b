//! Changes to the ACLs. Adding one that is there, or removing one that is not, changes nothing.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Code;

use super::ApiError;
use super::draft::Draft;
use crate::metadata::MetadataRecord;
use crate::security::acl::{ACLS_MAX, Acl};

/// Adds all the ACLs or none, since an ALLOW may rely on a DENY in the same request.
pub(super) fn create(draft: &mut Draft, acls: &[Acl]) -> Vec<Result<(), ApiError>> {
    let check = |acl: &Acl| acl.check().map_err(|why| ApiError::new(Code::InvalidRequest, why));
    let present = &draft.image().acls;
    let new = acls.iter().filter(|acl| check(acl).is_ok() && !present.contains(acl));
    let new = BTreeSet::from_iter(new);
    if present.len() + new.len() > ACLS_MAX {
        let message = format!("a cluster has at most {ACLS_MAX} ACLs: prefixes need fewer");
        return vec![Err(ApiError::new(Code::PolicyViolation, message)); acls.len()];
    }
    new.into_iter().for_each(|acl| draft.push(MetadataRecord::Acl(acl.clone())));
    acls.iter().map(check).collect()
}

pub(super) fn delete(draft: &mut Draft, acls: &[Acl]) {
    for acl in acls {
        if draft.image().acls.contains(acl) {
            draft.push(MetadataRecord::DeleteAcl(acl.clone()));
        }
    }
}
