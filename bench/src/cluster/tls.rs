//! Throwaway certificates for a local cluster. They lie in its directory, and go with it.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use stave_client::{Authority, Bootstrap, Context, Error};

/// For each broker, which runs in the cluster's directory.
pub(super) const SETTINGS: &str = "\
listener.security.protocol.map=SSL:SSL,CONTROLLER:SSL
listener.name.controller.ssl.client.auth=required
ssl.keystore.type=PEM
ssl.keystore.location=broker.pem
ssl.truststore.type=PEM
ssl.truststore.location=ca.pem
";

/// Writes the files that [`SETTINGS`] name, and returns how a client reaches such brokers.
pub(super) fn prepare(directory: &Path) -> Result<Bootstrap, Error> {
    let save = |name: &str, text: &str| {
        let path = directory.join(name);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
        written.context(format_args!("cannot write {path:?}")).map(|()| path)
    };
    let authority = Authority::new("Throwaway CA");
    let broker = authority.issue("broker", &["127.0.0.1"]);
    save("broker.pem", &(broker.key + &broker.certificate))?;
    save("ca.pem", &authority.certificate())?;
    let trusted = authority.certificate().escape_default().to_string();
    let client = format!("security.protocol=SSL\nssl.truststore.certificates={trusted}\n");
    Bootstrap::from_properties(&save("client.properties", &client)?, None)
}
