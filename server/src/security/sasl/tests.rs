//! The state machine against the RFCs' examples, and against clients that get things wrong.

use std::time::Instant;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use proptest::prelude::*;

use super::{StoredUsers, Users, *};

/// Of the example in RFC 7677, where the user is `user` and the password `pencil`.
const CLIENT_NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
const BROKER_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";

const SCRAM_256: &str = "SCRAM-SHA-256";
const LIFETIME: Duration = Duration::from_secs(60);

/// A client's final token. `covered` is all of it but the proof.
pub(crate) fn final_token(hash: Hash, password: &str, so_far: [&str; 2], covered: &str) -> String {
    let [bare, challenge] = so_far;
    let salt = BASE64.decode(attribute(challenge, "s=")).unwrap();
    let iterations = attribute(challenge, "i=").parse().unwrap();
    let key = hash.hmac(&hash.salt_password(password.as_bytes(), &salt, iterations), b"Client Key");
    let signature =
        hash.hmac(&hash.digest(&key), format!("{bare},{challenge},{covered}").as_bytes());
    let proof = Vec::from_iter(key.iter().zip(signature).map(|(a, b)| a ^ b));
    format!("{covered},p={}", BASE64.encode(proof))
}

pub(crate) fn attribute<'a>(token: &'a str, prefix: &str) -> &'a str {
    token.split(',').find_map(|one| one.strip_prefix(prefix)).unwrap()
}

/// One connection, to a listener with every mechanism.
struct Rig {
    authenticator: Authenticator,
    users: Users,
    now: Instant,
    slow_checks: usize,
}

impl Rig {
    /// The line of PLAIN has `tim` and `both`. `user`, `both` and `a,b=c` are stored.
    fn new(lifetime: Option<Duration>) -> Self {
        let offers = Mechanism::ALL.map(|mechanism| {
            let line = [("tim", "tanstaaftanstaaf"), ("both", "from the line")];
            let line = line.into_iter().filter(|_| mechanism == Mechanism::Plain);
            let passwords = line.map(|(name, password)| (name.into(), Secret(password.into())));
            Offer { mechanism, passwords: passwords.collect(), lifetime }
        });
        let policy =
            Policy { offers: offers.into(), request_max_bytes: 1, failure_delay: Duration::ZERO };
        let authenticator = Authenticator::new(policy.into());
        let mut rig =
            Self { authenticator, users: Users::default(), now: Instant::now(), slow_checks: 0 };
        ["user", "both", "a,b=c"].iter().for_each(|name| rig.store(name, Hash::Sha256, "pencil"));
        rig
    }

    fn store(&mut self, name: &str, hash: Hash, password: &str) {
        let salt = BASE64.decode(SALT).unwrap();
        let credential = Credential::from_password(hash, password.as_bytes(), &salt, 4096);
        self.users.set(name, hash, Some(credential.into()));
    }

    /// Starts on a new connection.
    fn begin(&mut self, mechanism: &str) -> &mut Self {
        self.authenticator = Authenticator::new(self.authenticator.policy().clone());
        self.authenticator.handle_handshake(mechanism, false).unwrap();
        self.slow_checks = 0;
        self
    }

    fn send(&mut self, token: impl AsRef<[u8]>) -> Result<String, SaslError> {
        let verdict = match self.authenticator.handle_token(
            token.as_ref(),
            BROKER_NONCE,
            StoredUsers { users: &self.users, first_founding: Default::default() },
        ) {
            Step::Challenge(reply) => return Ok(String::from_utf8(reply).unwrap()),
            Step::Decided(verdict) => verdict,
            Step::Slow(check) => {
                self.slow_checks += 1;
                check()
            }
        };
        let proof = self.authenticator.handle_verdict(verdict, self.now)?;
        Ok(String::from_utf8(proof.reply).unwrap())
    }

    fn plain(&mut self, token: &str) -> Result<(), SaslError> {
        self.begin("PLAIN").send(token).map(drop)
    }

    fn challenge(&mut self, user: &str) -> String {
        self.begin(SCRAM_256).send(format!("n,,n={user},r={CLIENT_NONCE}")).unwrap()
    }

    fn prove(
        &mut self,
        user: &str,
        password: &str,
        challenge: &str,
        covered: &str,
    ) -> Result<(), SaslError> {
        let bare = format!("n={user},r={CLIENT_NONCE}");
        self.send(final_token(Hash::Sha256, password, [&bare, challenge], covered)).map(drop)
    }

    fn scram(&mut self, user: &str, password: &str) -> Result<(), SaslError> {
        let challenge = self.challenge(user);
        self.prove(user, password, &challenge, &usual_final())
    }

    fn admit(&mut self, asked: Asked) -> Result<(), SaslError> {
        self.authenticator.admit(asked, self.now)
    }
}

fn usual_final() -> String {
    format!("c=biws,r={CLIENT_NONCE}{BROKER_NONCE}")
}

fn wrong(user: &str) -> Result<(), SaslError> {
    Err(SaslError::WrongPassword(user.into()))
}

#[test]
fn a_first_user_logs_in_until_its_password_is_changed_or_deleted() {
    let mut rig = Rig::new(None);
    rig.users.add(Hash::Sha256, &[("app".into(), Secret("old".into()))].into()).unwrap();
    assert_eq!(rig.scram("app", "old"), Ok(()));
    rig.store("app", Hash::Sha256, "new");
    assert_eq!((rig.scram("app", "old"), rig.scram("app", "new")), (wrong("app"), Ok(())));
    rig.users.set("app", Hash::Sha256, None);
    assert_eq!(rig.scram("app", "old"), Err(SaslError::UnknownUser));
}

#[test]
fn scram_follows_the_example_of_rfc_7677() {
    let sha_256 = (
        "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=",
        "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=",
    );
    // No RFC has this. It is the same exchange, computed with Python's hashlib.
    let sha_512 = (
        "gMGXRcevScNtxZ6/8lQYpGtnsNAc3mGcmNomv+xnoOMw+3R2xNJdMNnzMlTN8PPC6wdp6dybEmDYXYTxwnYPJQ==",
        "ZQnYEgWQMFmmsM8aQMF0nDDCy/AgCzkwk8CmMZYcMg0vSVlKDanekLtifDSeVGT4+5ZxXnJq199RVG2rR7N7Zw==",
    );
    let mut rig = Rig::new(None);
    rig.store("user", Hash::Sha512, "pencil");
    for (mechanism, (proof, signature)) in [(SCRAM_256, sha_256), ("SCRAM-SHA-512", sha_512)] {
        let challenge = rig.begin(mechanism).send(format!("n,,n=user,r={CLIENT_NONCE}"));
        assert_eq!(challenge, Ok(format!("r={CLIENT_NONCE}{BROKER_NONCE},s={SALT},i=4096")));
        assert!(!rig.authenticator.has_succeeded());
        assert_eq!(rig.send(format!("{},p={proof}", usual_final())), Ok(format!("v={signature}")));
        assert_eq!((rig.admit(Asked::Other), rig.slow_checks), (Ok(()), 0));
    }
}

#[test]
fn plain_follows_the_examples_of_rfc_4616() {
    let mut rig = Rig::new(None);
    assert_eq!(rig.plain("\0tim\0tanstaaftanstaaf"), Ok(()));
    assert_eq!(rig.plain("tim\0tim\0tanstaaftanstaaf"), Ok(()));
    rig.store("Kurt", Hash::Sha512, "xipj3plmq");
    assert_eq!(rig.plain("Ursel\0Kurt\0xipj3plmq"), Err(SaslError::OtherIdentity));
    assert_eq!((rig.plain("\0Kurt\0xipj3plmq"), rig.slow_checks), (Ok(()), 1));
    for token in ["", "tim\0tanstaaftanstaaf", "\0tim\0", "\0\0x", "\0tim\0tanstaaftanstaaf\0"] {
        assert!(matches!(rig.plain(token), Err(SaslError::BadToken(_))), "{token:?}");
    }
}

#[test]
fn a_mechanisms_own_line_comes_first_then_what_is_stored_and_then_the_other_lines() {
    let mut rig = Rig::new(None);
    assert_eq!(rig.plain("\0both\0from the line"), Ok(()));
    assert_eq!(rig.plain("\0both\0pencil"), wrong("both"));
    assert_eq!(rig.scram("both", "pencil"), Ok(()));
    assert_eq!(rig.scram("both", "from the line"), wrong("both"));
    assert_eq!((rig.scram("tim", "tanstaaftanstaaf"), rig.slow_checks), (Ok(()), 1));
}

#[test]
fn plain_ignores_the_credentials_of_a_scram_mechanism_that_is_left_out_beside_the_other() {
    let mut rig = Rig::new(None);
    rig.store("user", Hash::Sha512, "newer");
    let mut accepted = |mechanisms: &[Mechanism]| {
        let offer = |&mechanism| Offer { mechanism, passwords: Passwords::new(), lifetime: None };
        let offers = mechanisms.iter().map(offer).collect();
        let policy = Policy { offers, request_max_bytes: 1, failure_delay: Duration::ZERO };
        rig.authenticator = Authenticator::new(policy.into());
        ["pencil", "newer"].map(|password| rig.plain(&format!("\0user\0{password}")).is_ok())
    };
    assert_eq!(accepted(&[Mechanism::Plain, Mechanism::Scram(Hash::Sha512)]), [false, true]);
    assert_eq!(accepted(&[Mechanism::Plain]), [true, true]);
}

#[test]
fn an_unknown_user_is_told_what_a_wrong_password_is_after_the_same_steps() {
    let (mut rig, message) = (Rig::new(None), SaslError::UnknownUser.public_message());
    for user in ["user", "tim", "nobody"] {
        // Where there is no password to stretch, an empty one is.
        for password in ["guess", ""] {
            assert_eq!(rig.scram(user, password).unwrap_err().public_message(), message);
            assert_eq!((rig.slow_checks, rig.authenticator.has_succeeded()), (1, false));
        }
        assert_eq!(rig.plain(&format!("\0{user}\0guess")).unwrap_err().public_message(), message);
        assert_eq!(rig.slow_checks, 1);
    }
}

#[test]
fn an_invented_salt_has_the_usual_form_and_depends_only_on_the_name_and_the_clusters_key() {
    let mut rig = Rig::new(None);
    let before = rig.challenge("nobody");
    assert_eq!(Rig::new(None).challenge("nobody"), before);
    assert_ne!(rig.challenge("nobody else"), before);
    let salt = BASE64.decode(attribute(&before, "s=")).unwrap();
    assert!((24..=26).contains(&salt.len()) && salt.iter().all(u8::is_ascii_alphanumeric));
    rig.users.salt_key = Some(Secret([7; 32]));
    assert_ne!(rig.challenge("nobody"), before);
}

#[test]
fn the_nonce_and_the_header_must_be_repeated_but_librdkafka_may_double_its_own_nonce() {
    let mut rig = Rig::new(None);
    for (covered, is_accepted) in [
        (format!("c=biws,r={CLIENT_NONCE}{CLIENT_NONCE}{BROKER_NONCE}"), true),
        (format!("c=biws,r={CLIENT_NONCE}{BROKER_NONCE},x=ignored"), true),
        (format!("c=biws,r=other{CLIENT_NONCE}{BROKER_NONCE}"), false),
        (format!("c=biws,r={CLIENT_NONCE}another"), false),
        (format!("c=biws,r={CLIENT_NONCE}"), false),
        (format!("c=eSws,r={CLIENT_NONCE}{BROKER_NONCE}"), false),
        (format!("r={CLIENT_NONCE}{BROKER_NONCE}"), false),
    ] {
        let challenge = rig.challenge("user");
        assert_eq!(
            rig.prove("user", "pencil", &challenge, &covered).is_ok(),
            is_accepted,
            "{covered}"
        );
    }
}

#[test]
fn a_proof_with_bytes_missing_or_added_is_wrong() {
    let mut rig = Rig::new(None);
    let proof = BASE64.decode("dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=").unwrap();
    for proof in [&[][..], &proof[..31], &[&proof[..], &[0]].concat()] {
        rig.challenge("user");
        let token = format!("{},p={}", usual_final(), BASE64.encode(proof));
        assert_eq!(rig.send(token).map(drop), wrong("user"));
    }
}

#[test]
fn names_are_unescaped_and_an_authorization_id_can_only_be_the_user() {
    let mut rig = Rig::new(None);
    assert_eq!(rig.scram("a=2Cb=3Dc", "pencil"), Ok(()));
    assert_eq!(rig.scram("a=2Cb=3Dc", "pen"), wrong("a,b=c"));
    for header in ["n,a=a=2Cb=3Dc,", "y,,"] {
        let first = format!("{header}n=a=2Cb=3Dc,r={CLIENT_NONCE}");
        let challenge = rig.begin(SCRAM_256).send(first).unwrap();
        let covered = usual_final().replace("biws", &BASE64.encode(header));
        assert_eq!(rig.prove("a=2Cb=3Dc", "pencil", &challenge, &covered), Ok(()));
    }
    assert_eq!(rig.begin(SCRAM_256).send("n,a=tim,n=user,r=x"), Err(SaslError::OtherIdentity));
}

#[test]
fn a_first_token_that_is_malformed_or_asks_for_more_than_there_is_is_refused() {
    let mut rig = Rig::new(None);
    let long = format!("n,,n=user,r={}", "x".repeat(TOKEN_MAX_BYTES));
    let tokens = "n,, n,,n=,r=x n,,n=user n,,n=user,r= n,,r=x,n=user n,,n=a=2c,r=x n,,n=a=,r=x \
        n,,n=a=€,r=x n,user,n=user,r=x q,,n=user,r=x p=tls-unique,,n=user,r=x n,,m=x,n=user,r=x \
        n,,n=user,r=x, n,,n=user,r=é n,,n=user,r=x,tokenauth=true";
    for token in tokens.split(' ').chain([&long[..]]).map(str::as_bytes).chain([&b"\xff"[..]]) {
        assert!(
            matches!(rig.begin(SCRAM_256).send(token), Err(SaslError::BadToken(_))),
            "{token:?}"
        );
    }
}

#[test]
fn a_challenge_does_not_outlast_its_password() {
    let mut rig = Rig::new(None);
    let challenge = rig.challenge("user");
    rig.store("user", Hash::Sha256, "changed");
    assert_eq!(rig.prove("user", "pencil", &challenge, &usual_final()), wrong("user"));
}

#[test]
fn each_phase_admits_only_its_own_requests_and_a_refusal_is_final() {
    const ALL: [Asked; 4] = [Asked::Versions, Asked::Handshake, Asked::Token, Asked::Other];
    let mut rig = Rig::new(None);
    let mut assert_admits = |reach: fn(&mut Rig), expected: &[Asked]| {
        for asked in ALL {
            rig.authenticator = Authenticator::new(rig.authenticator.policy().clone());
            reach(&mut rig);
            assert_eq!(rig.admit(asked).is_ok(), expected.contains(&asked), "{asked:?}");
            assert!(expected.contains(&asked) || ALL.iter().all(|&next| rig.admit(next).is_err()));
        }
    };
    assert_admits(|_| {}, &[Asked::Versions, Asked::Handshake]);
    assert_admits(|rig| _ = rig.begin("PLAIN"), &[Asked::Token]);
    assert_admits(|rig| _ = rig.challenge("user"), &[Asked::Token]);
    assert_admits(|rig| _ = rig.plain("\0tim\0tanstaaftanstaaf"), &ALL);
    assert_admits(|rig| _ = rig.plain("\0tim\0guess"), &[]);
    assert_admits(|rig| _ = rig.authenticator.handle_handshake("GSSAPI", false), &[]);
}

#[test]
fn a_session_ends_unless_the_same_user_logs_in_again_with_the_same_mechanism() {
    const TIM: &str = "\0tim\0tanstaaftanstaaf";
    let mut rig = Rig::new(Some(LIFETIME));
    rig.plain(TIM).unwrap();
    rig.now += LIFETIME * 2;
    assert_eq!(rig.admit(Asked::Handshake), Ok(()));
    rig.authenticator.handle_handshake("PLAIN", false).unwrap();
    assert!(rig.authenticator.has_succeeded() && !rig.authenticator.is_open());
    rig.send(TIM).unwrap();
    rig.now += LIFETIME;
    assert_eq!(rig.admit(Asked::Other), Ok(()));
    rig.now += Duration::from_millis(1);
    assert_eq!(rig.admit(Asked::Versions), Err(SaslError::Expired));

    rig.plain(TIM).unwrap();
    assert_eq!(rig.authenticator.handle_handshake(SCRAM_256, false), Err(SaslError::Changed));
    rig.plain(TIM).unwrap();
    rig.authenticator.handle_handshake("PLAIN", false).unwrap();
    assert_eq!(rig.send("\0user\0pencil"), Err(SaslError::Changed));
    assert_eq!(rig.admit(Asked::Other), Err(SaslError::OutOfTurn));
}

#[test]
fn debug_output_has_no_password_salt_or_key() {
    let rig = Rig::new(None);
    let shown = format!("{:?} {:?}", rig.authenticator.policy(), rig.users);
    assert!(shown.contains("\"tim\": [hidden]") && !shown.contains("tanstaaf"), "{shown}");
    assert!(shown.contains("salt: [hidden], stored_key: [hidden], server_key: [hidden]"));
}

#[test]
fn no_garbled_token_panics_or_logs_anybody_in() {
    let rig = std::cell::RefCell::new(Rig::new(None));
    let part = "(n|y|p|a=|n=|r=|c=|p=|m=|=2C|=|biws|user|é|\\x00){0,3}";
    let token = || prop::collection::vec(part, 0..6).prop_map(|parts| parts.join(","));
    proptest!(|(first in token(), last in token())| {
        let mut rig = rig.borrow_mut();
        _ = rig.begin(SCRAM_256).send(first);
        prop_assert!(!rig.authenticator.has_succeeded());
        rig.challenge("user");
        prop_assert!(rig.send(last).is_err());
    });
}
