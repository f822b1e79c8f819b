//! A listener with SASL, and the APIs for its users, on the wire.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::broker::Broker;
use super::client::{Client, batch, produce, versions};
use crate::kafka::apis::APIS;
use crate::kafka::wire::text;
use crate::security::sasl::tests::{attribute, final_token};
use crate::security::sasl::{Hash, Mechanism};

const ANN: &str = "\0ann\0ann's";

/// Starts a broker whose JAAS line has the users `ann` and `bob`.
fn start(more: &[&str]) -> Broker {
    let settings = [
        "listeners=INSIDE://127.0.0.1:9092",
        "listener.security.protocol.map=INSIDE:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512,PLAIN",
        "connection.failed.authentication.delay.ms=0",
        "listener.name.inside.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
         required user_ann=\"ann's\" user_bob=\"bob's\";",
    ];
    Broker::start_with(&[&settings, more].concat())
}

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

fn token(token: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into())
}

fn upsertion(name: &str, hash: Hash, password: &str) -> ScramCredentialUpsertion {
    ScramCredentialUpsertion::default()
        .with_name(text(name))
        .with_mechanism(hash as i8)
        .with_iterations(4097)
        .with_salt("pepper".into())
        .with_salted_password(hash.salt_password(password.as_bytes(), b"pepper", 4097).into())
}

impl Client {
    fn plain(&mut self, plain_token: &str) -> SaslAuthenticateResponse {
        assert_eq!(self.call(1, &handshake("PLAIN")).error_code, 0);
        self.call(2, &token(plain_token))
    }

    /// Runs a SCRAM exchange, and returns the response to the client's proof.
    fn scram(
        &mut self,
        version: i16,
        hash: Hash,
        user: &str,
        password: &str,
    ) -> SaslAuthenticateResponse {
        assert_eq!(self.call(1, &handshake(Mechanism::Scram(hash).name())).error_code, 0);
        let challenge = self.call(version, &token(&first(user))).auth_bytes;
        self.call(version, &token(&proof(hash, user, password, &challenge)))
    }

    fn raw(&mut self, token: &str) -> Vec<u8> {
        self.send_frame(token.as_bytes());
        let mut size = [0; 4];
        self.socket.read_exact(&mut size).unwrap();
        let mut reply = vec![0; u32::from_be_bytes(size) as usize];
        self.socket.read_exact(&mut reply).unwrap();
        reply
    }

    fn alter_users(
        &mut self,
        delete: &[(&str, i8)],
        upsert: Vec<ScramCredentialUpsertion>,
    ) -> Vec<i16> {
        let deletions = delete.iter().map(|&(name, mechanism)| {
            ScramCredentialDeletion::default().with_name(text(name)).with_mechanism(mechanism)
        });
        let request =
            AlterUserScramCredentialsRequest::default().with_deletions(deletions.collect());
        let results = self.call(0, &request.with_upsertions(upsert)).results;
        results.iter().map(|result| result.error_code).collect()
    }

    /// Each as its name, its error code, and its mechanisms with their iterations.
    fn describe_users(&mut self, names: &[&str]) -> Vec<String> {
        let names = names.iter().map(|name| UserName::default().with_name(text(name)));
        let request =
            DescribeUserScramCredentialsRequest::default().with_users(Some(names.collect()));
        let results = self.call(0, &request).results.into_iter().map(|result| {
            let each = result.credential_infos.iter().map(|info| (info.mechanism, info.iterations));
            format!("{} {} {:?}", result.user, result.error_code, Vec::from_iter(each))
        });
        results.collect()
    }
}

fn first(user: &str) -> String {
    format!("n,,n={user},r=abc")
}

fn proof(hash: Hash, user: &str, password: &str, challenge: &[u8]) -> String {
    let challenge = str::from_utf8(challenge).unwrap();
    let covered = format!("c=biws,r={}", attribute(challenge, "r="));
    final_token(hash, password, [&first(user)[3..], challenge], &covered)
}

fn logged_in(broker: &Broker) -> Client {
    let mut client = broker.client();
    assert_eq!(client.plain(ANN).error_code, 0);
    client
}

#[test]
fn every_version_logs_in_and_a_second_handshake_changes_nothing() {
    let broker = start(&[]);
    for (version, hash) in versions::<SaslAuthenticateRequest>().zip(Hash::ALL.into_iter().cycle())
    {
        let mut client = broker.client();
        assert_eq!(client.call(3, &ApiVersionsRequest::default()).error_code, 0);
        let last = client.scram(version, hash, "ann", "ann's");
        assert_eq!(
            (last.error_code, &last.auth_bytes[..2], last.session_lifetime_ms),
            (0, &b"v="[..], 0)
        );
        assert_eq!(client.call(1, &handshake("PLAIN")).error_code, 34);
        assert_eq!(client.call(version, &token("\0bob\0bob's")).error_code, 34);
        client.write("own", 0, batch(b"x"));
    }
    let plaintext = Broker::start();
    let mut client = plaintext.client();
    assert_eq!(client.call(0, &handshake("PLAIN")).error_code, 34);
    assert_eq!(client.call(2, &token(ANN)).error_code, 34);
    client.write("own", 0, batch(b"x"));
}

#[test]
fn after_the_first_version_of_the_handshake_tokens_are_raw_and_a_failure_only_closes() {
    let broker = start(&[]);
    let begin = |mechanism| {
        let mut client = broker.client();
        assert_eq!(client.call(0, &handshake(mechanism)).error_code, 0);
        client
    };
    let (mut plain, mut scram, mut wrong) =
        (begin("PLAIN"), begin("SCRAM-SHA-512"), begin("PLAIN"));
    assert_eq!(plain.raw(ANN), b"");
    let challenge = scram.raw(&first("ann"));
    assert!(scram.raw(&proof(Hash::Sha512, "ann", "ann's", &challenge)).starts_with(b"v="));
    assert_eq!([plain, scram].map(|mut client| client.write("own", 0, batch(b"x"))), [0, 1]);
    wrong.send_frame(b"\0ann\0guess");
    assert!(wrong.is_closed());
}

#[test]
fn a_failure_is_answered_after_the_delay_and_then_the_connection_closes() {
    let broker = start(&["listener.name.inside.connection.failed.authentication.delay.ms=150"]);
    let [wrong, unknown] = ["ann", "nobody"].map(|user| {
        let (mut client, began_at) = (broker.client(), Instant::now());
        let response = client.scram(2, Hash::Sha256, user, "guess");
        assert!(began_at.elapsed() >= Duration::from_millis(150) && client.is_closed());
        response
    });
    assert_eq!((wrong.error_code, &wrong), (58, &unknown));

    let mut client = broker.client();
    let response = client.call(1, &handshake("GSSAPI"));
    assert_eq!((response.error_code, response.mechanisms.len()), (33, 3));
    assert!(client.is_closed());
}

#[test]
fn nothing_else_is_served_before_or_during_the_exchange() {
    let broker = start(&[]);
    let sasl = [ApiVersionsRequest::KEY, SaslHandshakeRequest::KEY];
    for api in APIS.iter().filter(|api| !sasl.contains(&api.key)) {
        let mut client = broker.client();
        // For most APIs zeroes are a valid request, whose strings and arrays are empty.
        let header = [api.key.to_be_bytes(), api.versions.start().to_be_bytes()].concat();
        client.send_frame(&[&header[..], &[0; 200]].concat());
        assert!(client.is_closed(), "{}", api.key);
    }
    let mut client = broker.client();
    client.call(1, &handshake("SCRAM-SHA-256"));
    client.call(2, &token(&first("ann")));
    client.send(8, &MetadataRequest::default());
    assert!(client.is_closed());
}

#[test]
fn a_pipelined_write_is_stored_only_behind_the_right_password() {
    let broker = start(&[]);
    for (plain_token, is_right) in [("\0ann\0guess", false), (ANN, true)] {
        let mut client = broker.client();
        // TCP_CORK makes the three requests arrive together.
        rustix::net::sockopt::set_tcp_cork(&client.socket, true).unwrap();
        client.send(1, &handshake("PLAIN"));
        client.send(2, &token(plain_token));
        client.send(9, &produce(-1, "own", [(0, batch(b"x"))]));
        rustix::net::sockopt::set_tcp_cork(&client.socket, false).unwrap();
        assert_eq!(client.receive::<SaslHandshakeRequest>(1).error_code, 0);
        assert_eq!(client.receive::<SaslAuthenticateRequest>(2).error_code == 0, is_right);
        if is_right {
            let written = &client.receive::<ProduceRequest>(9).responses[0].partition_responses[0];
            assert_eq!((written.error_code, written.base_offset), (0, 0));
        } else {
            assert!(client.is_closed());
        }
    }
}

#[test]
fn the_size_limit_holds_until_the_login_and_no_longer() {
    let broker = start(&["sasl.server.max.receive.size=200"]);
    for version in [None, Some(0), Some(1)] {
        let mut client = broker.client();
        version.map(|version| client.call(version, &handshake("PLAIN")));
        client.socket.write_all(&201_u32.to_be_bytes()).unwrap();
        assert!(client.is_closed());
    }
    logged_in(&broker).write("own", 0, batch(&[0; 1000]));
}

#[test]
fn a_connection_that_moves_between_shards_keeps_its_user() {
    let broker = start(&[
        "connections.max.reauth.ms=86400000",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ann",
    ]);
    let mut bob = broker.client();
    bob.plain("\0bob\0bob's");
    assert_eq!(bob.produce(9, &produce(-1, "own", [(0, batch(b"x"))]))[0].error_code, 29);
    assert_eq!(bob.alter_users(&[], vec![upsertion("ann", Hash::Sha256, "his")]), [31]);
    let mut client = logged_in(&broker);
    for index in 0..4 {
        (0..40).for_each(|offset| assert_eq!(client.write("own", index, batch(b"x")), offset));
    }
    let again = client.plain(ANN);
    assert_eq!((again.error_code, again.session_lifetime_ms), (0, 86_400_000));
    assert_eq!(client.plain("\0bob\0bob's").error_code, 58);
    assert!(client.is_closed());
}

#[test]
fn a_request_after_the_end_of_the_session_closes_the_connection() {
    let broker = start(&["listener.name.inside.plain.connections.max.reauth.ms=1"]);
    let (mut client, mut other) = (logged_in(&broker), broker.client());
    assert_eq!(other.scram(2, Hash::Sha256, "ann", "ann's").session_lifetime_ms, 0);
    let is_served = |_: &u32| {
        client.send(8, &MetadataRequest::default());
        let is_answered = client.socket.peek(&mut [0]).is_ok_and(|bytes| bytes > 0);
        is_answered && !client.receive::<MetadataRequest>(8).brokers.is_empty()
    };
    assert!((0..100_000).take_while(is_served).count() < 100_000 && client.is_closed());
    other.write("own", 0, batch(b"x"));
}

#[test]
fn a_stored_user_logs_in_by_scram_and_plain_until_it_is_deleted() {
    let broker = start(&[]);
    let mut admin = logged_in(&broker);
    let scram = |hash| broker.client().scram(2, hash, "cy", "cy's").error_code;
    let codes = || (Hash::ALL.map(scram), broker.client().plain("\0cy\0cy's").error_code);
    assert_eq!(admin.alter_users(&[], vec![upsertion("cy", Hash::Sha512, "cy's")]), [0]);
    assert_eq!(codes(), ([58, 0], 0));
    assert_eq!(admin.alter_users(&[], vec![upsertion("cy", Hash::Sha256, "cy's")]), [0]);
    assert_eq!(admin.describe_users(&[]), ["cy 0 [(1, 4097), (2, 4097)]"]);
    assert_eq!(admin.alter_users(&[("cy", 2)], vec![]), [0]);
    assert_eq!(
        admin.describe_users(&["ann", "cy", "x", "x"]),
        ["ann 91 []", "cy 0 [(1, 4097)]", "x 92 []"]
    );
    assert_eq!(admin.alter_users(&[("cy", 1)], vec![]), [0]);
    assert_eq!((codes(), admin.describe_users(&[])), (([58, 58], 58), vec![]));
}

#[test]
fn a_bad_change_to_a_user_gets_kafkas_error_and_changes_nothing() {
    let broker = start(&[]);
    let (mut admin, good) = (logged_in(&broker), upsertion("cy", Hash::Sha256, "cy's"));
    for (bad, code) in [
        (good.clone().with_name(text("")), 93),
        (good.clone().with_name(text(&"x".repeat(256))), 93),
        (good.clone().with_mechanism(0), 33),
        (good.clone().with_mechanism(2), 93),
        (good.clone().with_iterations(4095), 93),
        (good.clone().with_iterations(16385), 93),
        (good.clone().with_iterations(-1), 93),
        (good.clone().with_salt("".into()), 93),
        (good.clone().with_salt(vec![1; 257].into()), 93),
    ] {
        assert_eq!(admin.alter_users(&[], vec![bad]), [code]);
    }
    assert_eq!(admin.alter_users(&[("cy", 2), ("nobody", 1)], vec![good]), [92, 91]);
    assert_eq!(admin.describe_users(&[]), [""; 0]);
}
