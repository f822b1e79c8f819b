use std::net::IpAddr;

use super::*;

#[test]
fn connections_are_limited_in_all_by_listener_and_by_address() {
    let settings = "listeners=A://127.0.0.1:1,B://127.0.0.1:2 \
        listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT max.connections=9 \
        max.connection.creation.rate=8 listener.name.a.max.connection.creation.rate=4 \
        listener.name.b.max.connections=3 max.connections.per.ip=0 \
        max.connections.per.ip.overrides=127.0.0.2:5,[::1]:6,::ffff:127.0.0.3:7";
    let limits = load(settings).connections;
    assert_eq!((limits.total, limits.per_address), (9, 0));
    assert_eq!(limits.by_listener, [("B".to_owned(), 3)].into());
    assert_eq!((limits.rate, limits.rate_by_listener), (8, [("A".to_owned(), 4)].into()));
    let ip = |text: &str| text.parse::<IpAddr>().unwrap();
    let overrides = [(ip("127.0.0.2"), 5), (ip("::1"), 6), (ip("127.0.0.3"), 7)];
    assert_eq!(limits.by_address, overrides.into());
    assert_eq!(warnings(settings), [""; 0]);
}

#[test]
fn limits_that_make_no_sense_stop_the_start() {
    assert_refused("max.connections.per.ip=0", "no client could connect", "overrides");
    assert_refused("listener.name.plaintext.max.connections=-1", "not valid", "from 0");
    assert_refused(
        "listener.name.typo.max.connections=1",
        "no known listener",
        "correct the listener's name",
    );
    for item in ["127.0.0.1", "127.0.0.1:-1", ":5"] {
        let setting = format!("max.connections.per.ip.overrides={item}");
        assert_refused(&setting, "HOST:COUNT", "127.0.0.1:200");
    }
    assert_refused("max.connection.creation.rate=-1", "not valid", "from 0");
}
