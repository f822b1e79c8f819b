//! Moves the cluster to a newer format, once every node can read it.
//!
//! Until then each node writes and sends only the older one, so any of them may go back to the
//! release before. `docs/internals/formats.md` has the steps.

use super::draft::Draft;
use crate::metadata::{Format, MetadataRecord};

/// `voters` is the newest format that every voter knows. A broker that is down counts with the
/// format that it registered, since it may come back with the same release.
pub(super) fn advance(draft: &mut Draft, voters: Format) {
    let brokers = draft.image().brokers.values().map(|broker| Format(broker.version));
    let common = brokers.fold(voters.min(Format::NEWEST), Format::min);
    if common > draft.image().format {
        draft.push(MetadataRecord::Format(common));
    }
}
