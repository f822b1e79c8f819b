//! A port's TLS settings, and what rustls needs made of them.
//!
//! Loading checks all that can be known without a peer, so that a fault shows here, with its cause.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::client::Resumption;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};
use stave_protocol::Problem;
use stave_protocol::settings::store::{Source, Usage};
use stave_protocol::settings::trust::{TrustStore, Verifier};
use x509_cert::time::Validity;

use super::reload::Stamps;
use super::{Rules, reason, subject};
use crate::net::Address;
use crate::security::Principal;

const AGREE: &str = "the settings leave a cipher suite for some version";

pub(crate) struct Profile {
    pub(crate) listener: String,
    pub(crate) key: Source,
    pub(crate) chain: Source,
    pub(crate) password: Option<String>,
    pub(crate) client_auth: ClientAuth,
    /// At least one of `suites` works with one of these versions.
    pub(crate) versions: Vec<&'static SupportedProtocolVersion>,
    /// The most preferred first.
    pub(crate) suites: Vec<SupportedCipherSuite>,
    pub(crate) rules: Rules,
    /// Only on the internal port, which always has a trust store.
    pub(crate) nodes: Option<Nodes>,
}

/// Whether a client is asked for a certificate, and the trust store that judges it.
pub(crate) enum ClientAuth {
    None,
    Requested(Source),
    Required(Source),
}

/// What makes a certificate a node's.
pub(crate) struct Nodes {
    /// Any principal will do if this is empty.
    pub(crate) principals: BTreeSet<String>,
    /// SASL says who a node is. A caller then shows a certificate only if the port requires one, and
    /// `principals` do not count.
    pub(crate) logs_in: bool,
    /// Whether the certificate of a node that is dialled must have the host's name.
    pub(crate) checks_host: bool,
    /// The name by which others dial this node.
    pub(crate) own_host: String,
    /// A lone voter dials itself on loopback, which its certificate need not name.
    pub(crate) local_address: Option<Address>,
}

pub(super) struct Loaded {
    pub(super) server: Arc<ServerConfig>,
    pub(super) client: Option<Arc<ClientConfig>>,
    /// The state of the files from before they were read.
    pub(super) stamps: Stamps,
    /// The alias of the key in use, if the store has others.
    pub(super) chosen: Option<String>,
    validity: Validity,
}

impl Loaded {
    pub(super) fn date_warning(&self, listener: &str) -> Option<String> {
        let (Validity { not_before, not_after }, now) = (self.validity, SystemTime::now());
        let valid = not_before.to_system_time()..=not_after.to_system_time();
        (!valid.contains(&now)).then(|| {
            format!(
                "clients will refuse the certificate of the listener {listener}: it is valid only \
                 from {not_before} to {not_after}"
            )
        })
    }
}

impl Profile {
    pub(crate) fn trust(&self) -> Option<&Source> {
        match &self.client_auth {
            ClientAuth::None => None,
            ClientAuth::Requested(trust) | ClientAuth::Required(trust) => Some(trust),
        }
    }

    pub(super) fn principal(
        &self,
        shown: Option<&CertificateDer<'_>>,
    ) -> Result<Principal, String> {
        if self.nodes.as_ref().is_some_and(|nodes| nodes.logs_in) {
            return Ok(Principal::default());
        }
        let principal = match shown {
            Some(certificate) => Principal::user(&self.rules.apply(&subject::of(certificate)?)?),
            None if self.nodes.is_none() => return Ok(Principal::default()),
            None => return Err(reason(&rustls::Error::NoCertificatesPresented)),
        };
        match &self.nodes {
            Some(Nodes { principals, .. })
                if !principals.is_empty() && !principals.contains(principal.as_str()) =>
            {
                Err(format!("{principal} is not in super.users, so it is not a node"))
            }
            _ => Ok(principal),
        }
    }

    pub(super) fn load(&self) -> Result<Loaded, Problem> {
        let stamps = Stamps::of(self);
        let cipher_suites = self.suites.clone();
        #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
        let provider = Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() });
        let mut all = self.key.identities(&self.chain, self.password.as_deref(), Usage::Server)?;
        let chosen = (all.len() > 1).then(|| all[0].alias.clone());
        let (own, validity) = all.swap_remove(0).certified(&self.key, &self.chain, &provider)?;
        let own = Arc::new(own);
        let verifier = self.trust().map(trust_store).transpose()?.map(|store| {
            let mut verifier = store.verifier(&provider);
            verifier.requires_client_certificate =
                matches!(self.client_auth, ClientAuth::Required(_));
            verifier.checks_host = self.nodes.as_ref().is_none_or(|nodes| nodes.checks_host);
            Arc::new(verifier)
        });
        let of_clients =
            verifier.clone().map_or_else(WebPkiClientVerifier::no_client_auth, |own| own as _);
        let shown = Arc::new(SingleCertAndKey::from(own.clone()));

        let mut client = None;
        if let Some((nodes, verifier)) = self.nodes.as_ref().zip(verifier) {
            self.check_as_a_node(nodes, &own.cert, &verifier)?;
            let is_mutual = verifier.requires_client_certificate;
            let builder = ClientConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(&self.versions)
                .expect(AGREE)
                .dangerous()
                .with_custom_certificate_verifier(verifier);
            let mut config = match is_mutual {
                true => builder.with_client_cert_resolver(shown.clone()),
                false => builder.with_no_client_auth(),
            };
            config.resumption = Resumption::disabled();
            client = Some(Arc::new(config));
        }
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .expect(AGREE)
            .with_client_cert_verifier(of_clients)
            .with_cert_resolver(shown);
        server.ignore_client_order = true;
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        Ok(Loaded { server: Arc::new(server), client, stamps, chosen, validity })
    }

    /// Judges this node as the others will, if their settings are the same.
    fn check_as_a_node(
        &self,
        nodes: &Nodes,
        chain: &[CertificateDer<'_>],
        verifier: &Verifier,
    ) -> Result<(), Problem> {
        let (own, issuers) = chain.split_first().expect("a chain is never empty");
        let (host, now) = (&nodes.own_host, UnixTime::now());
        let refuse = |why: String, fix: &str| {
            self.chain.refuse(format!("other nodes would refuse this one: {why}"), fix)
        };
        let issue = format!(
            "use a certificate that is in the trust store or from an authority there, with {host} \
             as a subjectAltName, for both serverAuth and clientAuth"
        );
        let name = ServerName::try_from(&**host)
            .map_err(|_| refuse(format!("no certificate can name {host}"), "use another name"))?;
        (verifier.verify_server_cert(own, issuers, &name, &[], now))
            .and_then(|_| match verifier.requires_client_certificate {
                true => verifier.verify_client_cert(own, issuers, now).map(drop),
                false => Ok(()),
            })
            .map_err(|error| refuse(reason(&error), &issue))?;
        let fix =
            "list every node's principal in super.users, as ssl.principal.mapping.rules has it";
        self.principal(Some(own)).map(drop).map_err(|why| refuse(why, fix))
    }
}

fn trust_store(source: &Source) -> Result<TrustStore, Problem> {
    let mut store = TrustStore::default();
    for (index, certificate) in source.certificates()?.into_iter().enumerate() {
        store.add(certificate).map_err(|_| source.damaged_certificate(index))?;
    }
    Ok(store)
}
