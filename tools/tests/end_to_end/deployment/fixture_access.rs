//! The users, ACLs and quotas in the [fixtures](super::fixtures): one set for each half.

use std::collections::BTreeSet;
use std::fs;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};
use serde_json::Value;
use stave_bench::Port;

use super::Site;
use crate::harness::command::{run_with_input, succeeded};
use crate::harness::wire::Socket;

const MECHANISMS: [&str; 2] = ["SCRAM-SHA-256", "SCRAM-SHA-512"];
const RATES: [&str; 2] = ["producer_byte_rate", "consumer_byte_rate"];
/// These quotas are in the fixtures from format 2.
const WORK: [&str; 2] = ["request_percentage", "controller_mutation_rate"];
/// Each may describe the topics that start with `co`, but for one.
const USERS: [(&str, &str); 2] = [("ann", "compacted"), ("bob", "compressed")];

/// A listener for logins, beside the one on which anybody is a super user.
pub(super) struct Access<'a> {
    site: &'a Site,
    port: Port,
}

impl<'a> Access<'a> {
    pub(super) fn new(site: &'a Site) -> Self {
        Self { site, port: Port::reserve(None).unwrap() }
    }

    pub(super) fn settings(&self) -> String {
        format!(
            "listeners=PLAINTEXT://{},SASL_PLAINTEXT://{} sasl.enabled.mechanisms={} \
             authorizer.class.name=kafka.security.authorizer.AclAuthorizer super.users=User:ANONYMOUS",
            self.site.port.address(),
            self.port.address(),
            MECHANISMS.join(",")
        )
    }

    pub(super) fn write_half(&self, half: usize) {
        let ((user, hidden), address) = (USERS[half], self.site.port.address().to_string());
        for line in [
            format!("user set {user}"),
            format!(
                "acl add --allow-principal User:{user} --topic co --resource-pattern-type prefixed"
            ),
            format!("acl add --deny-principal User:{user} --deny-host 127.0.0.1 --topic {hidden}"),
        ] {
            let mut command = self.site.command(&format!("{line} --bootstrap-server {address}"));
            succeeded(run_with_input(&mut command, format!("{user}'s")));
        }
        let entity = EntityData::default()
            .with_entity_type("user".into())
            .with_entity_name(Some(user.into()));
        let rate = OpData::default().with_key(RATES[half].into()).with_value(1e9);
        let work = OpData::default().with_key(WORK[half].into()).with_value(1e6);
        let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![rate, work]);
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        assert_eq!(Socket::connect(&address).call(&request, 1).entries[0].error_code, 0);
    }

    pub(super) fn assert_whole(&self, format: u8) {
        for (mechanism, (user, seen)) in
            MECHANISMS.iter().zip([("ann", "compressed"), ("bob", "compacted")])
        {
            let login = format!(
                "security.protocol=SASL_PLAINTEXT\nsasl.mechanism={mechanism}\n\
                 sasl.username={user}\nsasl.password={user}'s"
            );
            fs::write(self.site.path("login"), login).unwrap();
            let brokers = self.port.address();
            let exit = self.site.run(&format!(
                "topic list --json --command-config login --bootstrap-server {brokers}"
            ));
            let listed: Value = serde_json::from_str(&exit.stdout).expect(&exit.stderr);
            let names = listed["topics"].as_array().unwrap().iter().map(|topic| &topic["name"]);
            assert_eq!(Vec::from_iter(names), [seen]);
        }
        let mut socket = Socket::connect(&self.site.port.address().to_string());
        let entries = socket.call(&DescribeClientQuotasRequest::default(), 1).entries.unwrap();
        let quotas = entries.iter().flat_map(|entry| {
            let user = entry.entity[0].entity_name.as_deref().unwrap();
            entry.values.iter().map(move |quota| (user, &*quota.key, quota.value as u64))
        });
        let mut expected = BTreeSet::new();
        for (half, (user, _)) in USERS.into_iter().enumerate() {
            expected.insert((user, RATES[half], 1_000_000_000));
            expected.extend((format >= 2).then_some((user, WORK[half], 1_000_000)));
        }
        assert_eq!(BTreeSet::from_iter(quotas), expected);
    }
}
