//! The users in Kafka's `bootstrap.checkpoint`, where `kafka-storage.sh format --add-scram` puts them.
//!
//! The file has ordinary record batches. A record's value is a frame version, a type and a version,
//! and then a message in Kafka's flexible encoding (KIP-631).

use bytes::Bytes;
use stave_protocol::batch::Batch;

use crate::security::sasl::{Credential, Hash, NAME_MAX_BYTES, Users};

/// Frame version 1, and the type of UserScramCredentialRecord (KIP-900).
const USER_RECORD: [u8; 2] = [1, 11];

/// `None` if the file is damaged, or has a user that cannot be read.
pub(super) fn users(mut file: Bytes) -> Option<Users> {
    let (mut users, mut is_whole) = (Users::default(), true);
    while !file.is_empty() {
        let batch = Batch::split_from(&mut file).ok()?.filter(Batch::is_intact)?;
        // The values of the snapshot's header and footer begin with a zero.
        let visit = batch.for_each_record(|record| {
            if let Some(message) = record.value.and_then(|it| it.strip_prefix(&USER_RECORD)) {
                is_whole &= add_user(&mut users, message).is_some();
            }
        });
        visit.ok()?;
    }
    is_whole.then_some(users)
}

fn add_user(users: &mut Users, message: &[u8]) -> Option<()> {
    let rest = &mut message.strip_prefix(&[0])?;
    let name = str::from_utf8(compact(rest)?).ok();
    let name = name.filter(|name| (1..=NAME_MAX_BYTES).contains(&name.len()))?;
    let mechanism = *rest.split_off_first()?;
    let hash = Hash::ALL.into_iter().find(|&hash| hash as u8 == mechanism)?;
    let (salt, stored_key, server_key) = (compact(rest)?, compact(rest)?, compact(rest)?);
    let iterations = u32::from_be_bytes(*rest.first_chunk()?);
    let credential = Credential::from_keys(hash, salt, stored_key, server_key, iterations)?;
    users.set(name, hash, Some(credential.into()));
    Some(())
}

/// Bytes that follow their length plus one. Kafka's unsigned varint is the same as postcard's.
fn compact<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, after) = postcard::take_from_bytes::<u32>(rest).ok()?;
    *rest = after;
    rest.split_off(..(length as usize).checked_sub(1)?)
}
