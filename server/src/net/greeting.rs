//! The twelve bytes that open every connection to the internal port: a magic number, the protocol's
//! version and the thread that the caller wants. Numbers are big-endian.

use stave_protocol::ShardId;

pub(crate) const BYTES: usize = 12;
const MAGIC: [u8; 8] = *b"STAVPEER";
pub(crate) const VERSION: u16 = 1;
const CONTROL: u16 = 0xffff;
/// On a port with SASL, these bytes and a login come before the greeting.
pub(crate) const LOGIN: [u8; BYTES] = *b"STAVSASL\0\x01\0\0";
const TLS_HANDSHAKE: [u8; 2] = [0x16, 0x03];

/// Who is to have the connection.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Control,
    Shard(ShardId),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum GreetingError {
    #[error("the caller is not a Stave broker; clients belong on another listener")]
    NotStave,
    #[error(
        "the caller began a TLS handshake, and this port has no TLS. A node has TLS there if its \
         controller listener has, or if it is a broker and a voter with SSL between brokers: give \
         every node the same protocol, such as CONTROLLER:SSL in listener.security.protocol.map, \
         with a key store and a trust store"
    )]
    Tls,
    #[error(
        "the caller began a SASL login, and this port has no SASL: give the controller's listener \
         the same protocol in every node's listener.security.protocol.map"
    )]
    Sasl,
    #[error("the caller speaks version {0} of the peer protocol, and this broker {VERSION}")]
    Version(u16),
}

pub(crate) fn for_shard(shard: ShardId) -> [u8; BYTES] {
    assert_ne!(shard.0, CONTROL);
    encode(shard.0)
}

pub(crate) fn for_control() -> [u8; BYTES] {
    encode(CONTROL)
}

fn encode(target: u16) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    bytes[..8].copy_from_slice(&MAGIC);
    bytes[8..10].copy_from_slice(&VERSION.to_be_bytes());
    bytes[10..].copy_from_slice(&target.to_be_bytes());
    bytes
}

pub(crate) fn parse(bytes: [u8; BYTES]) -> Result<Target, GreetingError> {
    if bytes.starts_with(&TLS_HANDSHAKE) {
        return Err(GreetingError::Tls);
    }
    if bytes == LOGIN {
        return Err(GreetingError::Sasl);
    }
    if bytes[..8] != MAGIC {
        return Err(GreetingError::NotStave);
    }
    let number = |at: usize| u16::from_be_bytes([bytes[at], bytes[at + 1]]);
    match (number(8), number(10)) {
        (VERSION, CONTROL) => Ok(Target::Control),
        (VERSION, shard) => Ok(Target::Shard(ShardId(shard))),
        (version, _) => Err(GreetingError::Version(version)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greeting_names_its_target() {
        assert_eq!(&for_shard(ShardId(258)), b"STAVPEER\0\x01\x01\x02");
        assert_eq!(parse(for_shard(ShardId(258))), Ok(Target::Shard(ShardId(258))));
        assert_eq!(parse(for_control()), Ok(Target::Control));
    }

    #[test]
    fn other_protocols_and_versions_are_told_apart() {
        assert_eq!(parse(*b"\x16\x03\x01\0\xf0\x01\0\0\xec\x03\x03\0"), Err(GreetingError::Tls));
        assert!(GreetingError::Tls.to_string().contains("CONTROLLER:SSL"));
        assert_eq!(parse(*b"GET / HTTP/1"), Err(GreetingError::NotStave));
        assert_eq!(parse(LOGIN), Err(GreetingError::Sasl));
        assert_eq!(parse(*b"STAVPEER\0\x02\0\0"), Err(GreetingError::Version(2)));
    }
}
