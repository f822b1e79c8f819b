//! The fuzzer's target. Nothing logs in but the password, or a proof of it.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use stave_engine::fuzzing::Target;

use super::{
    Authenticator, Credential, Hash, Mechanism, Offer, Passwords, Policy, Secret, Step,
    StoredUsers, Users,
};

/// A login: a byte for its mechanism, and then its tokens with 0xff between them.
pub const LOGINS: Target = Target { name: "logins", run, seeds };

/// The exchange of RFC 7677, in which the user is `user` and the password `pencil`.
const FIRST: &str = "n=user,r=rOprNGfwEbeRWgbNEkqO";
const NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";
const FINAL: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
                     p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
const PLAIN: &str = "\0user\0pencil";

/// The user is stored for SCRAM-SHA-256, and is in the line of PLAIN.
static BROKER: LazyLock<(Arc<Policy>, Users)> = LazyLock::new(|| {
    let mut offers = Mechanism::ALL.map(|mechanism| Offer {
        mechanism,
        passwords: Passwords::new(),
        lifetime: None,
    });
    offers[2].passwords.insert("user".into(), Secret("pencil".into()));
    let salt = BASE64.decode(SALT).expect("it is base64");
    let credential = Credential::from_password(Hash::Sha256, b"pencil", &salt, 4096);
    let mut users = Users::default();
    users.set("user", Hash::Sha256, Some(credential.into()));
    let policy =
        Policy { offers: offers.into(), request_max_bytes: 1, failure_delay: Duration::ZERO };
    (policy.into(), users)
});

fn run(input: &[u8]) -> bool {
    let Some((&choice, tokens)) = input.split_first() else { return false };
    let mechanism = Mechanism::ALL[usize::from(choice) % Mechanism::ALL.len()];
    let (policy, users) = &*BROKER;
    let mut authenticator = Authenticator::new(policy.clone());
    authenticator.handle_handshake(mechanism.name(), false).expect("it is offered");
    let mut previous: &[u8] = b"";
    for token in tokens.split(|&byte| byte == 0xff) {
        match authenticator.handle_token(
            token,
            NONCE,
            StoredUsers { users, first_founding: Default::default() },
        ) {
            Step::Challenge(_) => previous = token,
            Step::Decided(Ok(proof)) => {
                let is_genuine = match mechanism {
                    Mechanism::Plain => token.ends_with(PLAIN.as_bytes()),
                    Mechanism::Scram(_) => {
                        previous.ends_with(FIRST.as_bytes()) && token == FINAL.as_bytes()
                    }
                };
                assert!(is_genuine && proof.user == "user");
                return true;
            }
            // A slow check parses nothing more, and would take a thousand times as long.
            Step::Decided(Err(_)) | Step::Slow(_) => break,
        }
    }
    false
}

fn seeds() -> Vec<Vec<u8>> {
    let scram = |header: &str| {
        [b"\0", header.as_bytes(), FIRST.as_bytes(), b"\xff", FINAL.as_bytes()].concat()
    };
    let plain = |identity: &str| format!("\x02{identity}{PLAIN}").into_bytes();
    vec![scram("n,,"), scram("n,a=user,"), plain(""), plain("user")]
}

#[test]
fn the_target_takes_its_seeds_and_survives_damage() {
    LOGINS.rehearse(1000);
}
