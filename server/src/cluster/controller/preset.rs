//! A new cluster's id and first users.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use uuid::Uuid;

use super::draft::Draft;
use crate::metadata::{Format, MetadataRecord, Preset};

pub(super) fn apply(draft: &mut Draft, Preset { cluster_id, users }: &Preset) {
    assert_eq!(draft.image().version, 0, "a cluster's id never changes");
    if draft.image().format >= Format::V2 {
        let id = cluster_id.clone().unwrap_or_else(|| in_base64(draft.image().first_founding));
        draft.push(MetadataRecord::ClusterId(id));
    }
    users.salt_key.iter().for_each(|key| draft.push(MetadataRecord::SaltKey(key.clone())));
    for (name, credentials) in &users.credentials {
        for (&hash, credential) in credentials {
            draft.push(MetadataRecord::Credential(
                name.to_string(),
                hash,
                Some(credential.clone()),
            ));
        }
    }
}

/// An id in Kafka's form. With its first bit clear it cannot begin with a dash, which a command
/// would take for an option.
fn in_base64(random: Uuid) -> String {
    BASE64_URL_SAFE_NO_PAD.encode((random.as_u128() & (u128::MAX >> 1)).to_be_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_random_id_is_url_safe_and_never_begins_with_a_dash() {
        assert_eq!(in_base64(Uuid::max()), "f____________________w");
        assert_eq!(in_base64(Uuid::from_u128(0x00fb_efbe << 104)), "e---AAAAAAAAAAAAAAAAAA");
    }
}
