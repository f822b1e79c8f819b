//! Changes to users' credentials.

use std::sync::Arc;

use kafka_protocol::ResponseError as Code;

use super::*;
use crate::security::sasl::{Credential, Hash, Secret};

fn change(name: &str, hash: Hash, is_deletion: bool) -> UserChange {
    let credential = Credential::checked(Hash::Sha256, &[1; 32], b"salt", 4096).unwrap();
    UserChange { name: name.into(), hash, credential: (!is_deletion).then(|| Arc::new(credential)) }
}

impl Cluster {
    /// `number` makes both the request's id and its key for salts.
    fn alter_users(&mut self, number: u8, changes: Vec<UserChange>) -> Vec<Option<Code>> {
        let change = Admin::AlterUsers { changes, salt_key: Secret([number; 32]) };
        let answer = self.ask(Request::Admin { request: Uuid::from_bytes([number; 16]), change });
        let Answer::Administered { results, .. } = answer else { panic!("{answer:?}") };
        results.into_iter().map(|result| Code::try_from_code(result.err()?.code)).collect()
    }
}

#[test]
fn a_late_copy_of_a_request_does_not_bring_a_user_back_and_the_first_key_for_salts_stays() {
    let mut cluster = Cluster::of(1);
    assert_eq!(cluster.alter_users(1, vec![change("ann", Hash::Sha256, false)]), [None]);
    assert_eq!(cluster.alter_users(2, vec![change("ann", Hash::Sha256, true)]), [None]);
    assert_eq!(cluster.alter_users(1, vec![change("ann", Hash::Sha256, false)]), [None]);
    assert!(cluster.image.users.credentials.is_empty());
    assert_eq!(cluster.image.users.salt_key, Some(Secret([1; 32])));
}

#[test]
fn a_full_cluster_takes_new_passwords_but_no_new_users() {
    let mut cluster = Cluster::of(1);
    let all = (0..USERS_MAX).map(|number| change(&number.to_string(), Hash::Sha256, false));
    assert_eq!(cluster.alter_users(1, all.collect()), [None; USERS_MAX]);
    let changes = [("new", false), ("0", false), ("1", true), ("newer", false)];
    let changes = changes.map(|(name, is_deletion)| change(name, Hash::Sha256, is_deletion));
    assert_eq!(
        cluster.alter_users(2, changes.into()),
        [Some(Code::PolicyViolation), None, None, None]
    );
}
