//! The users that a cluster stores for SASL. A password is salted here, and is never sent itself.

use std::num::NonZeroU32;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};
use ring::rand::SystemRandom;
use serde::{Serialize, Serializer};
use stave_protocol::scram::Hash;

use super::{Admin, failed, only};
use crate::error::{ClientError, Context, Error};

/// A user, without its secrets.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct User {
    /// Its name.
    pub name: String,
    /// At most one for each mechanism.
    pub credentials: Vec<Credential>,
}

/// How one of a user's passwords is stored.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Credential {
    /// The mechanism that it is for.
    #[serde(serialize_with = "by_name")]
    pub mechanism: Hash,
    /// How often it was hashed.
    pub iterations: u32,
}

impl Admin {
    /// Every stored user, by name.
    pub fn users(&mut self) -> Result<Vec<User>, Error> {
        let request = DescribeUserScramCredentialsRequest::default().with_users(None);
        let results = self.ask(&request, |response| {
            ClientError::check(response.error_code, response.error_message.as_deref())?;
            Ok(response.results)
        });
        let results = results.map_err(|error| failed("cannot list the users", &error))?;
        let found = results.into_iter().filter(|user| user.error_code == 0).map(|user| {
            let known = user.credential_infos.iter().filter_map(|info| {
                let mechanism = Hash::ALL.into_iter().find(|&one| one as i8 == info.mechanism)?;
                Some(Credential { mechanism, iterations: info.iterations.try_into().ok()? })
            });
            let mut credentials = Vec::from_iter(known);
            credentials.sort_by_key(|credential| credential.mechanism);
            User { name: user.user.to_string(), credentials }
        });
        let mut users = Vec::from_iter(found);
        users.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(users)
    }

    /// Makes the user or changes its password, for one mechanism or else for both. It gives what
    /// was set.
    pub fn set_user(
        &mut self,
        name: &str,
        password: &str,
        mechanism: Option<Hash>,
        iterations: NonZeroU32,
    ) -> Result<User, Error> {
        // PLAIN could carry neither.
        if password.is_empty() || password.contains('\0') {
            return Err(Error::with_fix("the password is empty, or has a NUL", "choose another"));
        }
        let mut credentials = Vec::new();
        // Kafka takes one change to a user in a request.
        for mechanism in chosen(mechanism) {
            let salt = salt()?;
            let salted = mechanism.salt_password(password.as_bytes(), &salt, iterations.get());
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(name.to_owned().into())
                .with_mechanism(mechanism as i8)
                .with_iterations(iterations.get().try_into().context("too many iterations")?)
                .with_salted_password(salted.into())
                .with_salt(salt.into());
            let request =
                AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
            self.alter_user(&request).map_err(|error| {
                failed(format_args!("cannot set the {mechanism} password of {name:?}"), &error)
            })?;
            credentials.push(Credential { mechanism, iterations: iterations.get() });
        }
        Ok(User { name: name.to_owned(), credentials })
    }

    /// Deletes the user's password for one mechanism, or else for both. It says whether there was any.
    pub fn delete_user(&mut self, name: &str, mechanism: Option<Hash>) -> Result<bool, Error> {
        let mut was_found = false;
        for mechanism in chosen(mechanism) {
            let deletion = ScramCredentialDeletion::default()
                .with_name(name.to_owned().into())
                .with_mechanism(mechanism as i8);
            let request =
                AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
            match self.alter_user(&request) {
                Ok(()) => was_found = true,
                Err(error) if error.is(Code::ResourceNotFound) => {}
                Err(error) => {
                    let attempt = format!("cannot delete the {mechanism} password of {name:?}");
                    return Err(failed(attempt, &error));
                }
            }
        }
        Ok(was_found)
    }

    fn alter_user(
        &mut self,
        request: &AlterUserScramCredentialsRequest,
    ) -> Result<(), ClientError> {
        self.ask(request, |response| {
            let result = only(response.results)?;
            ClientError::check(result.error_code, result.error_message.as_deref())
        })
    }
}

/// 25 digits in base 36, as Kafka's tools mostly make. A broker invents such salts for unknown
/// users, so one of another form would show that its user is real.
fn salt() -> Result<Vec<u8>, Error> {
    const DIGITS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";
    let random = ring::rand::generate::<[u8; 64]>(&SystemRandom::new());
    let random = random.context("cannot make a salt")?.expose();
    let numbers = random.as_chunks().0.iter().map(|&pair| usize::from(u16::from_le_bytes(pair)));
    let digits = numbers.map(|number| DIGITS[number % DIGITS.len()]);
    Ok(digits.skip_while(|&digit| digit == b'0').take(25).collect())
}

fn chosen(only: Option<Hash>) -> impl Iterator<Item = Hash> {
    Hash::ALL.into_iter().filter(move |&one| only.is_none_or(|only| only == one))
}

/// `Hash` itself serializes as it is stored, and not by its mechanism's name.
fn by_name<S: Serializer>(mechanism: &Hash, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(mechanism)
}
