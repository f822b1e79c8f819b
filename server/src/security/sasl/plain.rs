//! PLAIN (RFC 4616): one token, which holds the password itself.

use std::hint::black_box;

use subtle::ConstantTimeEq;

use super::credential::ITERATIONS;
use super::directory::{Directory, Entry};
use super::{Hash, Proof, SaslError, Step};

pub(super) fn check(token: &str, directory: &Directory<'_>) -> Result<Step, SaslError> {
    let [identity, user, password] = Vec::from_iter(token.splitn(4, '\0'))[..] else {
        return Err(SaslError::BadToken("a PLAIN token has three parts"));
    };
    if user.is_empty() || password.is_empty() {
        return Err(SaslError::BadToken("the user's name or password is empty"));
    }
    if !identity.is_empty() && identity != user {
        return Err(SaslError::OtherIdentity);
    }
    let proof = Proof { user: user.to_owned(), reply: Vec::new() };
    let (stored, refusal) = match directory.find(user) {
        Entry::Configured(known) if is_same(&known.0, password) => {
            return Ok(Step::Decided(Ok(proof)));
        }
        Entry::Configured(_) => (Vec::new(), SaslError::WrongPassword(user.to_owned())),
        Entry::Stored(stored) => (stored, SaslError::WrongPassword(user.to_owned())),
        Entry::Unknown => (Vec::new(), SaslError::UnknownUser),
    };
    let password = password.as_bytes().to_vec();
    Ok(Step::Slow(Box::new(move || {
        if stored.iter().any(|(hash, credential)| credential.is_of(*hash, &password)) {
            return Ok(proof);
        }
        // So that a failure takes as long whatever credentials the name has.
        for hash in Hash::ALL.into_iter().filter(|hash| stored.iter().all(|one| one.0 != *hash)) {
            black_box(hash.salt_password(&password, b"salt", *ITERATIONS.start()));
        }
        Err(refusal)
    })))
}

/// Compares digests in constant time, so that not even the password's length leaks.
fn is_same(known: &str, offered: &str) -> bool {
    let digest = |password: &str| Hash::Sha256.digest(password.as_bytes());
    digest(known).ct_eq(&digest(offered)).into()
}
