//! SASL between nodes, on the controller's listener.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::certificates::Authority;
use crate::harness::client::numbered;
use crate::harness::{Cluster, WAIT_TIMEOUT, listeners, until};

fn line(mechanism: &str, password: &str) -> String {
    format!(
        "listener.name.controller.{mechanism}.sasl.jaas.config=\
         org.apache.kafka.common.security.scram.ScramLoginModule required \
         username=\"node\" password=\"{password}\";"
    )
}

/// Each node leads a partition that the others follow, so every link carries records.
fn assert_replicates(cluster: &Cluster) {
    let client = cluster.client();
    let topic =
        client.topic_on(&[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[("min.insync.replicas", "3")]);
    for partition in 0..3 {
        client.write(&topic, partition, &numbered("", 3), &[]);
        client.assert_holds(&topic, partition, &numbered("", 3));
    }
}

#[test]
fn with_sasl_plaintext_nodes_replicate_and_nobody_else_gets_a_link() {
    let mut cluster = Cluster::new(&[
        "listener.security.protocol.map=CONTROLLER:SASL_PLAINTEXT",
        "sasl.mechanism.controller.protocol=PLAIN",
        &line("plain", "sesame"),
    ]);
    assert_replicates(&cluster);

    let internal = listeners(&cluster, 1).rsplit_once("://").unwrap().1.to_owned();
    for (count, greeting) in (1..).zip([b"STAVPEER\0\x01\0\0", b"STAVPEER\0\x01\xff\xff"]) {
        let mut stream = TcpStream::connect(&internal).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        stream.write_all(greeting).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        until("it says why", || cluster.log(1).matches("did not log in").count() == count);
    }

    cluster.restart(3, &[&line("plain", "other")]).unwrap();
    until("the caller says why", || cluster.log(3).contains("it refused the user \"node\""));
    until("the callee says why", || cluster.log(1).contains("the user \"node\" is wrong"));
    assert!((1..=3).all(|node| !cluster.log(node).contains("sesame")));
}

#[test]
fn with_sasl_ssl_nodes_replicate_whether_or_not_they_ask_for_certificates() {
    let authority = Authority::new("authority");
    let stores = authority.settings(&authority.issue("not-a-super-user"));
    for client_auth in ["none", "required"] {
        let settings = [
            "listener.security.protocol.map=CONTROLLER:SASL_SSL",
            "sasl.mechanism.controller.protocol=SCRAM-SHA-512",
            "super.users=User:node",
            &line("scram-sha-512", "sesame"),
            &format!("listener.name.controller.ssl.client.auth={client_auth}"),
        ];
        let settings = stores.iter().map(String::as_str).chain(settings);
        assert_replicates(&Cluster::new(&Vec::from_iter(settings)));
    }
}
