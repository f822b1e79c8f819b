//! Finds the known setting that a misspelt name is nearest to.

/// The end of a message about an unknown `name`: the nearest known one, if any is near.
pub(super) fn suggest(name: &str, known: impl Iterator<Item = &'static str>) -> String {
    nearest(name, known, |length| length / 3)
        .map_or_else(String::new, |nearest| format!("; did you mean {nearest}?"))
}

/// `edits_max` gives the greatest distance from a name of some length.
pub(super) fn nearest(
    name: &str,
    known: impl Iterator<Item = &'static str>,
    edits_max: fn(usize) -> usize,
) -> Option<&'static str> {
    let name = name.to_lowercase().replace(['_', '-'], ".");
    known
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= edits_max(candidate.len()))
        .map(|candidate| (strsim::osa_distance(&name, candidate), candidate))
        .filter(|(distance, candidate)| *distance <= edits_max(candidate.len()))
        .min()
        .map(|(_, nearest)| nearest)
}
