//! Certificate authorities, and what they issue, as PEM files.
#![allow(dead_code)]

use std::fs;
use std::path::{Path, PathBuf};

use stave_client::Issued;
use tempfile::TempDir;

/// Its files, and those of what it issues, go when it does.
pub(crate) struct Authority {
    issuer: stave_client::Authority,
    directory: TempDir,
    /// Its own certificate: a trust store.
    pub(crate) file: PathBuf,
}

/// A key and its certificate, which is good for `localhost` and 127.0.0.1 unless it says otherwise.
pub(crate) struct Identity {
    /// Both together: a key store.
    pub(crate) file: PathBuf,
    pub(crate) key_file: PathBuf,
    pub(crate) certificate_file: PathBuf,
}

impl Authority {
    pub(crate) fn new(name: &str) -> Self {
        let issuer = stave_client::Authority::new(name);
        let directory = TempDir::new().unwrap();
        let file = save(directory.path(), "ca.pem", &issuer.certificate());
        Self { issuer, directory, file }
    }

    /// Its principal is `User:CN=name`.
    pub(crate) fn issue(&self, name: &str) -> Identity {
        self.issue_for(name, &["localhost", "127.0.0.1"])
    }

    pub(crate) fn issue_for(&self, name: &str, hosts: &[&str]) -> Identity {
        self.store(self.issuer.issue(name, hosts))
    }

    pub(crate) fn issue_expired(&self, name: &str) -> Identity {
        self.store(self.issuer.issue_expired(name, &["localhost", "127.0.0.1"]))
    }

    fn store(&self, Issued { key, certificate }: Issued) -> Identity {
        let directory = TempDir::new_in(&self.directory).unwrap().keep();
        Identity {
            file: save(&directory, "store.pem", &format!("{key}{certificate}")),
            key_file: save(&directory, "key.pem", &key),
            certificate_file: save(&directory, "certificate.pem", &certificate),
        }
    }

    /// A broker's settings to show `identity`, and to trust this authority.
    pub(crate) fn settings(&self, identity: &Identity) -> [String; 4] {
        [
            "ssl.keystore.type=PEM".to_owned(),
            format!("ssl.keystore.location={}", identity.file.display()),
            "ssl.truststore.type=PEM".to_owned(),
            format!("ssl.truststore.location={}", self.file.display()),
        ]
    }
}

fn save(directory: &Path, name: &str, text: &str) -> PathBuf {
    let path = directory.join(name);
    fs::write(&path, text).unwrap();
    path
}
