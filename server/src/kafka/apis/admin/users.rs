//! DescribeUserScramCredentials and AlterUserScramCredentials.
//!
//! A salted password is enough to log in, so it never leaves this broker. The controller gets only
//! the keys that are derived from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{DEFAULT_TIMEOUT, code_and_message, forward, latest_image};
use crate::cluster::control::ApiError;
use crate::cluster::controller::{Admin, USERS_MAX, UserChange};
use crate::kafka::Fault;
use crate::kafka::access::denied;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{BYTES, I8, I32, STRING, Shape, structures};
use crate::kafka::wire::text;
use crate::security::sasl::{self, Credential, Hash, NAME_MAX_BYTES, SaslError, Secret, Users};

pub(crate) const DESCRIBE: Shape = &[structures(&[STRING])];
pub(crate) const ALTER: Shape =
    &[structures(&[STRING, I8]), structures(&[STRING, I8, I32, BYTES, BYTES])];

pub(crate) async fn describe(
    call: &Call,
    request: DescribeUserScramCredentialsRequest,
) -> Result<DescribeUserScramCredentialsResponse, Fault> {
    if let Err(code) = call.check_cluster() {
        return Ok(DescribeUserScramCredentialsResponse::default().with_error_code(code.code()));
    }
    let users = &latest_image(call).users;
    let mut names = once_each(request.users.into_iter().flatten().map(|user| (user.name, ())));
    if names.is_empty() {
        names = users.credentials.keys().map(|name| (text(name), Ok(()))).collect();
    }
    let results = names.into_iter().map(|(name, once)| {
        let found = once.and_then(|()| credentials(users, &name));
        let (code, message) = code_and_message(&found.clone().map(drop));
        DescribeUserScramCredentialsResult::default()
            .with_user(name)
            .with_error_code(code)
            .with_error_message(message)
            .with_credential_infos(found.unwrap_or_default())
    });
    Ok(DescribeUserScramCredentialsResponse::default()
        .with_error_message(None)
        .with_results(results.collect()))
}

fn credentials(users: &Users, name: &str) -> Result<Vec<CredentialInfo>, ApiError> {
    let unknown = || ApiError::new(Code::ResourceNotFound, "the user has no stored credential");
    let own = users.credentials.get(name).ok_or_else(unknown)?;
    let each = own.iter().map(|(&hash, credential)| {
        let iterations = credential.iterations.cast_signed();
        CredentialInfo::default().with_mechanism(hash as i8).with_iterations(iterations)
    });
    Ok(each.collect())
}

pub(crate) async fn alter(
    call: &Call,
    request: AlterUserScramCredentialsRequest,
) -> Result<AlterUserScramCredentialsResponse, Fault> {
    let deletions = request.deletions.iter().map(|one| (one.name.clone(), (one.mechanism, None)));
    let upsertions =
        request.upsertions.iter().map(|one| (one.name.clone(), (one.mechanism, Some(one))));
    let asked = once_each(deletions.chain(upsertions));
    let admitted = call.check_cluster();
    let checked = asked.iter().map(|(name, once)| {
        admitted.map_err(denied)?;
        if asked.len() > USERS_MAX {
            let message = format!("one request may change {USERS_MAX} users");
            return Err(ApiError::new(Code::PolicyViolation, message));
        }
        once.clone().and_then(|(mechanism, upsertion)| change(name, mechanism, upsertion))
    });
    let salt_key = Secret(sasl::random().ok_or(SaslError::Unavailable)?);
    let control = &call.session.shard.control;
    let send =
        |changes| control.administer(Admin::AlterUsers { changes, salt_key }, DEFAULT_TIMEOUT);
    let results = asked.keys().zip(forward(checked, send).await).map(|(name, result)| {
        let (code, message) = code_and_message(&result);
        AlterUserScramCredentialsResult::default()
            .with_user(name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    Ok(AlterUserScramCredentialsResponse::default().with_results(results.collect()))
}

fn change(
    name: &str,
    mechanism: i8,
    upsertion: Option<&ScramCredentialUpsertion>,
) -> Result<UserChange, ApiError> {
    let unacceptable = |why: String| ApiError::new(Code::UnacceptableCredential, why);
    if !(1..=NAME_MAX_BYTES).contains(&name.len()) || name.contains('\0') {
        let why = format!("a user's name must have from 1 to {NAME_MAX_BYTES} bytes, and no NUL");
        return Err(unacceptable(why));
    }
    let hash = Hash::ALL.into_iter().find(|&hash| hash as i8 == mechanism).ok_or_else(|| {
        let why = "the mechanism must be SCRAM-SHA-256 or SCRAM-SHA-512";
        ApiError::new(Code::UnsupportedSaslMechanism, why)
    })?;
    let credential = upsertion
        .map(|new| Credential::checked(hash, &new.salted_password, &new.salt, new.iterations))
        .transpose()
        .map_err(unacceptable)?;
    Ok(UserChange { name: name.to_owned(), hash, credential: credential.map(Arc::new) })
}

/// Each user has one result, so as in Kafka a request may name it once, whatever the mechanisms.
fn once_each<T>(
    items: impl Iterator<Item = (StrBytes, T)>,
) -> BTreeMap<StrBytes, Result<T, ApiError>> {
    let twice = || ApiError::new(Code::DuplicateResource, "the request names this user twice");
    let mut by_name = BTreeMap::new();
    for (name, item) in items {
        by_name.entry(name).and_modify(|known| *known = Err(twice())).or_insert(Ok(item));
    }
    by_name
}
