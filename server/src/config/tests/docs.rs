//! Keeps `docs/reference/configuration.md` true to the tables.

use std::collections::BTreeSet;

use super::*;

#[test]
fn the_docs_have_a_row_with_the_default_for_every_setting_and_no_other() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/configuration.md");
    let page = std::fs::read_to_string(path).unwrap();
    let rows: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("| `")).collect();
    let mut unclaimed: BTreeSet<_> = rows.iter().copied().collect();
    let mut row = |name: &str, default: &str| {
        let default = if default.is_empty() { String::new() } else { format!(" `{default}`") };
        let start = format!("{name}` |{default}");
        let row = *rows.iter().find(|row| row.starts_with(&start)).expect(&start);
        unclaimed.remove(row);
        row
    };
    for &(name, _, default) in broker::SETTINGS {
        row(name, default.unwrap_or_default());
    }
    for &(name, ..) in foreign::UNSAFE {
        row(name, "");
    }
    for setting in topic::SETTINGS {
        let row = row(setting.name, setting.default);
        assert!(setting.broker.iter().all(|(name, _)| row.contains(&format!("`{name}`"))), "{row}");
    }
    assert_eq!(unclaimed, BTreeSet::new());
}
