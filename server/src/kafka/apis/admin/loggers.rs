//! A broker's loggers as a config resource. They belong to its process, so no controller is asked.

use kafka_protocol::ResponseError as Code;

use crate::cluster::control::ApiError;
use crate::config::describe::Described;
use crate::config::dynamic::{Edit, Edits};
use crate::kafka::access::denied;
use crate::kafka::call::Call;
use crate::logging::{self, LevelChange, ROOT};

pub(super) fn describe(call: &Call, broker: &str) -> Result<Vec<Described>, ApiError> {
    admit(call, broker)?;
    let levels = logging::loggers().levels().into_iter();
    Ok(levels.map(|(name, level)| Described::logger(name, level)).collect())
}

/// Makes all of the changes, or none.
pub(super) fn alter(
    call: &Call,
    broker: &str,
    edits: Result<Edits, ApiError>,
    validate_only: bool,
) -> Result<(), ApiError> {
    admit(call, broker)?;
    let edits = edits?.by_name;
    let check = |(name, edit): (&String, &Edit)| {
        let level = match edit {
            Edit::Set(level) => Some(level.as_str()),
            Edit::Delete if name != ROOT => None,
            Edit::Delete => return Err(invalid("the root logger's level can only be set")),
            _ => return Err(invalid("a logger's level can only be set or deleted")),
        };
        LevelChange::new(name, level).map_err(|why| ApiError::new(Code::InvalidConfig, why))
    };
    let changes = edits.iter().map(check).collect::<Result<Vec<_>, _>>()?;
    if !validate_only {
        // This comes first, since the change may silence it.
        tracing::warn!(principal = %call.session.principal(), "changing log levels: {edits:?}");
        logging::loggers().change(changes);
    }
    Ok(())
}

fn admit(call: &Call, broker: &str) -> Result<(), ApiError> {
    call.check_cluster().map_err(denied)?;
    let here = call.session.shard.config.node_id;
    if broker.parse() != Ok(here.0) {
        let message =
            format!("this is broker {here}: ask each broker for its own loggers, by its id");
        return Err(invalid(&message));
    }
    Ok(())
}

fn invalid(message: &str) -> ApiError {
    ApiError::new(Code::InvalidRequest, message)
}
