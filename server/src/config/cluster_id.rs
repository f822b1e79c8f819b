//! The id that an operator gives to a new cluster.
//!
//! Kafka's own ids are 16 bytes in base64, but it takes any text, and real files rely on that.

use std::ffi::OsString;

use stave_protocol::Problem;

use super::Given;
use super::broker::BrokerSettings;

const CLUSTER_ID: &str = "cluster.id";
/// Bitnami's older name, then Apache's and Confluent's. `KAFKA_CLUSTER_ID` is the setting itself.
const VARIABLES: [&str; 2] = ["KAFKA_KRAFT_CLUSTER_ID", "CLUSTER_ID"];
const ID_MAX_BYTES: usize = 255;

/// Takes the id from the variables of Kafka's images, unless the setting has it.
pub(super) fn fill(given: &mut Given, variables: &[(OsString, OsString)]) {
    let value = |wanted: &&str| {
        let (_, value) = variables.iter().find(|(name, _)| name == wanted)?;
        Some(value.to_string_lossy().trim().to_owned()).filter(|id| !id.is_empty())
    };
    if given.get(CLUSTER_ID).is_none_or(String::is_empty)
        && let Some(id) = VARIABLES.iter().find_map(value)
    {
        given.insert(CLUSTER_ID.to_owned(), id);
    }
}

pub(super) fn given(settings: &BrokerSettings<'_>) -> Result<Option<String>, Problem> {
    match settings.optional::<String>(CLUSTER_ID) {
        Some(id) if !is_cluster_id(&id) => Err(settings.refuse(
            CLUSTER_ID,
            format!("it is not one line of up to {ID_MAX_BYTES} bytes"),
            "correct the setting or CLUSTER_ID, or remove it to get a random id",
        )),
        id => Ok(id),
    }
}

pub(crate) fn is_cluster_id(text: &str) -> bool {
    (1..=ID_MAX_BYTES).contains(&text.len()) && !text.contains(char::is_control)
}
