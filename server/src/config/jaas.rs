//! The users of a listener's `sasl.jaas.config` line.
//!
//! The line holds passwords, so an error says where it is and quotes nothing.

use stave_protocol::settings::jaas;

use crate::security::sasl::{NAME_MAX_BYTES, Passwords, Secret};

pub(super) const USER_PREFIX: &str = "user_";
const PASSWORD_MAX_BYTES: usize = 4096;

/// The line's `user_NAME="password"` entries, or what is wrong with it. Its other options, such as
/// `username` and `password`, are for Kafka's logins between brokers, and make no user.
pub(super) fn passwords(line: &str) -> Result<Passwords, String> {
    let mut passwords = Passwords::new();
    for ((name, password), number) in jaas::options(line)?.into_iter().zip(1..) {
        let refuse = |why: &str| Err(format!("its option number {number} {why}"));
        let Some(user) = name.strip_prefix(USER_PREFIX) else { continue };
        if !(1..=NAME_MAX_BYTES).contains(&user.len()) {
            return refuse(&format!("needs a user's name of 1 to {NAME_MAX_BYTES} bytes"));
        }
        if !(1..=PASSWORD_MAX_BYTES).contains(&password.len()) {
            return refuse(&format!("needs a password of 1 to {PASSWORD_MAX_BYTES} bytes"));
        }
        passwords.insert(user.to_owned(), Secret(password));
    }
    Ok(passwords)
}
