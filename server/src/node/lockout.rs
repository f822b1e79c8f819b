//! Finds the SASL listeners to which nobody can log in.
//!
//! Users may be stored in the metadata, so the settings alone cannot tell.

use std::sync::Arc;
use std::thread;

use crate::cluster::control::Control;
use crate::config::{Config, Risk};
use crate::security::sasl::Users;

pub(super) fn risks(config: &Config, stored: &Users) -> Vec<Risk> {
    let locked = config.sasl.iter().filter(|(_, policy)| !policy.has_a_user(stored));
    let risks = locked.map(|(listener, policy)| {
        let line = format!("listener.name.{listener}.{}", policy.offers[0].mechanism.name());
        Risk {
            cause: format!(
                "nobody can log in to the listener {listener}, since it has no user in its settings \
                 and this node knows of no stored user for its mechanisms"
            ),
            fix: format!(
                "put user_NAME=\"PASSWORD\" in {}.sasl.jaas.config or in a JAAS file that KAFKA_OPTS \
                 names, or run `stave user set` through another listener; Bitnami's variables give \
                 users to SCRAM only if the controllers have them when the cluster is founded",
                line.to_lowercase()
            ),
        }
    });
    risks.collect()
}

/// Warns once the broker has current metadata, and again when a listener loses its last user.
pub(super) fn watch(config: Arc<Config>, control: &Control) {
    if risks(&config, &Users::default()).is_empty() {
        return;
    }
    let mut views = control.views();
    let watch = async move {
        let mut reported = Vec::new();
        loop {
            let view = views.borrow_and_update().clone();
            if view.epoch.is_some() {
                let found = risks(&config, &view.image.users);
                for Risk { cause, fix } in found.iter().filter(|risk| !reported.contains(*risk)) {
                    tracing::warn!("{cause}: {fix}");
                }
                reported = found;
            }
            drop(view);
            if views.changed().await.is_err() {
                return;
            }
        }
    };
    thread::spawn(move || futures::executor::block_on(watch));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::security::sasl::{Credential, Hash};

    #[test]
    fn a_stored_user_counts_only_where_its_mechanism_is_offered() {
        let settings = [
            "listeners=A://a:1,B://a:2,C://a:3",
            "listener.security.protocol.map=A:SASL_PLAINTEXT,B:SASL_PLAINTEXT,C:SASL_PLAINTEXT",
            "listener.name.a.sasl.enabled.mechanisms=PLAIN",
            "listener.name.b.sasl.enabled.mechanisms=SCRAM-SHA-256",
            "listener.name.c.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
        ];
        let config = Config::load(None, &settings.map(str::to_owned)).unwrap();
        let mut users = Users::default();
        assert_eq!(risks(&config, &users).len(), 3);
        let credential = Credential::from_password(Hash::Sha256, b"password", b"salt", 1);
        users.set("ann", Hash::Sha256, Some(credential.into()));
        let [Risk { cause, .. }] = &risks(&config, &users)[..] else { panic!() };
        assert!(cause.starts_with("nobody can log in to the listener C,"), "{cause}");
    }
}
