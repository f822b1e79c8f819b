//! The fuzzer's target. A record of Kafka's `bootstrap.checkpoint` gives at most one user.

use bytes::Bytes;
use stave_engine::fuzzing::Target;
use stave_protocol::batch::Builder;

use super::bootstrap_records;
use crate::security::sasl::Hash;

/// The value of one record.
pub const BOOTSTRAP_RECORDS: Target = Target { name: "bootstrap_records", run, seeds };

fn run(value: &[u8]) -> bool {
    let Some(users) = bootstrap_records::users(file_of(&[value])) else { return false };
    assert!(users.credentials.len() <= 1);
    true
}

fn seeds() -> Vec<Vec<u8>> {
    Hash::ALL.map(|hash| user_record("admin", hash)).into()
}

pub(super) fn file_of(values: &[&[u8]]) -> Bytes {
    let mut batch = Builder::default();
    values.iter().for_each(|value| batch.push(0, None, Some(value)));
    batch.finish(None)
}

/// A user with 8192 iterations, whose name is short.
pub(super) fn user_record(name: &str, hash: Hash) -> Vec<u8> {
    let compact = |bytes: &[u8]| [&[bytes.len() as u8 + 1], bytes].concat();
    let key = compact(&vec![7; hash.output_bytes()]);
    let (name, salt) = (compact(name.as_bytes()), compact(b"salt"));
    [&[1, 11, 0], &name[..], &[hash as u8], &salt, &key, &key, &[0, 0, 0x20, 0, 0]].concat()
}

#[test]
fn the_target_takes_its_seeds_and_survives_damage() {
    BOOTSTRAP_RECORDS.rehearse(1000);
}
