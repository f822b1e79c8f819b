//! `replica.selector.class`: whether leaders send consumers to followers (KIP-392).

use stave_protocol::Problem;

use super::broker::BrokerSettings;

const CLASS: &str = "replica.selector.class";
const RACK_AWARE: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

pub(super) fn is_rack_aware(settings: &BrokerSettings<'_>) -> Result<bool, Problem> {
    match settings.optional::<String>(CLASS).as_deref() {
        None => Ok(false),
        Some(RACK_AWARE) => Ok(true),
        Some(_) => {
            let why = "Kafka's own rack-aware selector is the only one that is supported";
            let fix = format!("set it to {RACK_AWARE}, or remove it to read from leaders");
            Err(settings.refuse(CLASS, why, fix))
        }
    }
}
