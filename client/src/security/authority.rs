//! A certificate authority for throwaway clusters. Its key never leaves memory.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};

/// For the bench and the tests. It is no part of the stable interface.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A key and its certificate, in PEM.
pub struct Issued {
    /// Unencrypted PKCS #8.
    pub key: String,
    /// It is valid for a server and for a client.
    pub certificate: String,
}

impl Authority {
    /// Makes a self-signed CA with a new key.
    pub fn new(name: &str) -> Self {
        let mut params = subject(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, new_key()).expect("a new key can sign"))
    }

    /// The CA's own certificate, in PEM.
    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    /// Issues a certificate to `CN=name`. Panics unless `hosts` are ASCII.
    pub fn issue(&self, name: &str, hosts: &[&str]) -> Issued {
        self.sign(&subject(name, hosts))
    }

    /// Like [`Self::issue`], but the certificate expired in 2001.
    pub fn issue_expired(&self, name: &str, hosts: &[&str]) -> Issued {
        let mut params = subject(name, hosts);
        params.not_after = date_time_ymd(2001, 1, 1);
        self.sign(&params)
    }

    fn sign(&self, params: &CertificateParams) -> Issued {
        let key = new_key();
        let certificate = params.signed_by(&key, &self.0).expect("a new key can sign").pem();
        Issued { key: key.serialize_pem(), certificate }
    }
}

fn subject(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts = Vec::from_iter(hosts.iter().map(|&host| host.to_owned()));
    let mut params = CertificateParams::new(hosts).expect("the hosts are ASCII");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn new_key() -> KeyPair {
    KeyPair::generate().expect("the system gives random numbers")
}
