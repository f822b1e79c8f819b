//! The handshake that opens a connection to a listener with TLS, on the shard that will serve it.

use std::io;

use super::Fault;
use crate::config::Config;
use crate::net::FrameReader;
use crate::security::{Principal, tls};

/// Who the client's certificate says that it is. `None` if there was nothing to do, or if SASL is
/// to name the client.
pub(super) async fn handshake(
    config: &Config,
    listener: &str,
    reader: &mut FrameReader,
) -> Result<Option<Principal>, Fault> {
    let Some(tls) = config.protection.listeners.get(listener).filter(|_| !reader.has_tls()) else {
        return Ok(None);
    };
    let shown =
        reader.handshake(tls.accepting()?).await.map_err(|error| match tls::explain(error) {
            error if error.kind() == io::ErrorKind::InvalidData => Fault::Tls(error),
            error => Fault::Io(error),
        })?;
    let has_sasl =
        config.listeners.iter().any(|one| one.name == listener && one.protocol.has_sasl());
    (!has_sasl).then(|| tls.principal(shown.as_ref())).transpose().map_err(Fault::Tls)
}
