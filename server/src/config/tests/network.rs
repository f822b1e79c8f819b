//! Listeners, voters and roles.

use super::*;

const VOTER: &str = "process.roles=broker,controller node.id=2 controller.listener.names=CONTROLLER
    controller.quorum.voters=1@127.0.0.1:21,2@127.0.0.1:22,3@[::1]:23
    listeners=PLAINTEXT://127.0.0.1:12,CONTROLLER://127.0.0.1:22
    advertised.listeners=PLAINTEXT://127.0.0.1:12";

#[test]
fn a_voter_binds_its_controller_listener_and_hides_it_from_clients() {
    let config = load(VOTER);
    assert_eq!(config.internal, address("127.0.0.1", 22));
    assert_eq!((config.voters.len(), &config.voters[&BrokerId(3)]), (3, &address("::1", 23)));
    assert_eq!(
        config.listeners.iter().map(|listener| listener.bind.port).collect::<Vec<_>>(),
        [12]
    );
}

#[test]
fn a_broker_has_a_fixed_internal_port_on_the_network_that_brokers_share() {
    let internal = |settings: &str| {
        let config = load(&format!(
            "process.roles=broker node.id=9 controller.quorum.voters=1@c:1 \
             listener.security.protocol.map=IN:PLAINTEXT,OUT:PLAINTEXT {settings}"
        ));
        format!("{} as {}", config.internal, config.internal_advertised)
    };
    let two = "advertised.listeners=OUT://o:7,IN://i:8 inter.broker.listener.name=in listeners";
    assert_eq!(internal("listeners=PLAINTEXT://b:9092"), "b:10092 as b:10092");
    assert_eq!(
        internal("listeners=IN://a:1,PLAINTEXT://[::1]:65000"),
        "[::1]:64000 as [::1]:64000"
    );
    assert_eq!(internal(&format!("{two}=OUT://:1,IN://:2")), ":1002 as i:1002");
    assert_eq!(internal(&format!("{two}=OUT://:1,IN://:2,CONTROLLER://:3")), ":3 as i:3");
    assert_eq!(internal(&format!("{two}=OUT://:1,IN://:2,CONTROLLER://x:3")), "x:3 as x:3");
    let behind_nat = "listeners=IN://:2,CONTROLLER://:3 advertised.listeners=CONTROLLER://nat:33";
    assert_eq!(internal(behind_nat), ":3 as nat:33");
    assert_refused("inter.broker.listener.name=OTHER", "not one of the listeners", "PLAINTEXT");
}

#[test]
fn a_controller_has_no_clients_and_a_broker_may_ask_it_for_the_voters() {
    let quorum = "controller.quorum.bootstrap.servers=localhost:9093";
    let controller =
        load(&format!("process.roles=controller listeners=CONTROLLER://:9093 {quorum}"));
    assert!(!controller.is_broker && controller.listeners.is_empty());
    assert_eq!(controller.voters[&BrokerId(1)], address("127.0.0.1", 9093));
    let broker = load(&format!("process.roles=broker node.id=2 {quorum}"));
    assert!(broker.is_broker && broker.voters.is_empty());
    assert_eq!(broker.bootstrap_servers, [address("localhost", 9093)]);
    assert_refused("process.roles=controller", "only a controller", "broker,controller");
    assert_refused("process.roles=controller listeners=", "needs one", "add CONTROLLER://");
    assert_refused(&format!("process.roles=broker {quorum}"), "node.id is not set", "own number");
    assert_refused(&format!("process.roles=broker node.id=2 {quorum},b"), "not host:port", "list");
}

#[test]
fn a_listener_on_every_interface_advertises_the_machines_full_name() {
    let config = load(
        "listeners=in://:1,out://[::]:2 listener.security.protocol.map=IN:PLAINTEXT,OUT:PLAINTEXT",
    );
    let host = crate::net::full_name();
    let listener = |name: &str, bind, port| Listener {
        name: name.to_owned(),
        protocol: Protocol::Plaintext,
        bind: address(bind, port),
        advertised: address(host, port),
    };
    assert_eq!(config.listeners, [listener("IN", "", 1), listener("OUT", "::", 2)]);
}

#[test]
fn a_secure_listener_is_never_served_as_plaintext() {
    let map = "listener.security.protocol.map";
    assert_refused("listeners=ssl://a:1", "uses TLS, but has no key", "ssl.keystore.location");
    assert_refused(
        &format!("listeners=OUT://a:1 {map}=out:sasl_ssl"),
        "OUT uses TLS",
        "ssl.keystore.location",
    );
    assert_refused(&format!("{map}=PLAINTEXT:SASL_PLAINTEXT"), "uses SASL", "SCRAM-SHA-256");
    assert_refused(&format!("{VOTER} {map}=CONTROLLER:SSL"), "CONTROLLER uses TLS", "PEM");
    assert_refused(&format!("{map}=CONTROLLER:TLS"), "no known protocol", "CONTROLLER:PLAINTEXT");
    assert_refused("listeners=SECURE://a:1", "no known protocol", "SECURE:PLAINTEXT");
}

#[test]
fn malformed_listeners_are_refused() {
    for listener in ["a:1", "://a:1", "P://a", "P://a:0", "P://a:65536", "P://::1:1", "P://[a]:1"] {
        assert_refused(
            &format!("listeners={listener}"),
            "is not NAME://host:port",
            "write it like",
        );
    }
    assert_refused("listeners=PLAINTEXT://a:1,plaintext://a:2", "PLAINTEXT appears twice", "name");
    assert_refused("listeners=PLAINTEXT://a:1,CONTROLLER://a:1", "port 1 appears twice", "port");
    assert_refused("listeners=CONTROLLER://a:1", "for clients", "add one");
    assert_refused("advertised.listeners=PLAINTEXT://0.0.0.0:1", "nobody can dial", "advertise");
    let other = "listeners=PLAINTEXT://a:1 advertised.listeners=OUT://a:1";
    assert_refused(other, "OUT is not in listeners", "same names");
}

#[test]
fn roles_voters_and_listeners_must_agree() {
    let refused = |change, cause, fix| assert_refused(&format!("{VOTER} {change}"), cause, fix);
    let observer = load(&format!("{VOTER} node.id=9"));
    assert!(observer.is_controller && !observer.voters.contains_key(&observer.node_id));
    refused("node.id=9 listeners=PLAINTEXT://a:1", "node 9 is a controller", "add CONTROLLER://");
    refused("process.roles=broker", "node 2 is in", "process.roles=broker,controller");
    refused("listeners=PLAINTEXT://a:1", "node 2 is a controller", "add CONTROLLER://");
    refused("controller.quorum.voters=a:1", "is not id@host:port", "list the voters");
    refused("controller.quorum.voters=2@a:1,2@b:1", "repeats", "list the voters");
    refused("controller.quorum.voters=1@a:1,2@a:1", "repeats", "list the voters");
    assert_refused("controller.quorum.voters=1@a:1", "node.id is not", "node.id=1");
}

#[test]
fn a_node_that_expects_peers_does_not_found_a_cluster_alone() {
    let own = "listeners=PLAINTEXT://a:1,CONTROLLER://a:2 controller.quorum.bootstrap.servers";
    assert_eq!(load(&format!("{own}=a:2")).voters[&BrokerId(1)], address("a", 2));
    for servers in ["b:2", "a:2,b:2", "localhost:3"] {
        assert_refused(&format!("{own}={servers}"), "node.id is not set", "own number");
        let config = load(&format!("node.id=1 {own}={servers}"));
        assert!(config.is_controller && config.voters.is_empty());
    }
    let one_port = "node.id=1 listeners=PLAINTEXT://127.0.0.2:1,CONTROLLER://127.0.0.2:2 \
                    controller.quorum.bootstrap.servers=localhost:2,127.0.0.2:2,127.0.0.3:2";
    assert!(load(one_port).voters.is_empty());
    let servers = load(&format!("node.id=1 {own}=b:2,a:2,b:2")).bootstrap_servers;
    assert_eq!(servers, [address("a", 2), address("b", 2)]);
    assert_refused("node.id=1 controller.quorum.bootstrap.servers=b:2", "none of", "CONTROLLER://");
    assert_refused("process.roles=broker", "no node is a controller", "list the voters");
}

#[test]
fn metrics_are_off_until_they_have_an_address() {
    assert_eq!((load("").metrics, load("metrics.listener=").metrics), (None, None));
    assert_eq!(load("metrics.listener=[::1]:9404").metrics, Some(address("::1", 9404)));
    assert_eq!(load("metrics.listener=:9404").metrics, Some(address("", 9404)));
    assert_eq!(warnings("metrics.listener=:9404"), [""; 0]);
    assert_refused("metrics.listener=http://a:1", "not host:port", "127.0.0.1:9404");
}

#[test]
fn a_broker_without_a_vote_warns_that_only_the_controller_allows_unclean_elections() {
    let warnings = |role: &str| {
        let (settings, mut all) =
            (format!("{VOTER} unclean.leader.election.enable=false {role}"), Vec::new());
        Config::read_and_warn(None, &[], &words(&settings), |warning| all.push(warning)).unwrap();
        all.join("; ")
    };
    assert_eq!(warnings(""), "");
    assert!(
        warnings("process.roles=broker node.id=9")
            .starts_with("unclean.leader.election.enable takes")
    );
}
