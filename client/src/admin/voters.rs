//! Changes who votes in the metadata quorum.

use std::fmt::Display;

use kafka_protocol::messages::{AddRaftVoterRequest, RemoveRaftVoterRequest};
use stave_protocol::BrokerId;

use super::{Admin, CHANGE_TIMEOUT_MS, failed};
use crate::error::{ClientError, Error};

impl Admin {
    /// Gives a vote to an observer that has the controller's role.
    pub fn add_voter(&mut self, id: BrokerId) -> Result<(), Error> {
        let request = AddRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_timeout_ms(CHANGE_TIMEOUT_MS)
            .with_voter_id(id.0);
        let outcome = self.ask(&request, |response| {
            ClientError::check(response.error_code, response.error_message.as_deref())
        });
        outcome.map_err(|error| refused(format_args!("cannot add voter {id}"), &error))
    }

    /// Takes a node's vote. If the node is running, it goes on as an observer.
    pub fn remove_voter(&mut self, id: BrokerId) -> Result<(), Error> {
        let request = RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_id(id.0);
        let outcome = self.ask(&request, |response| {
            ClientError::check(response.error_code, response.error_message.as_deref())
        });
        outcome.map_err(|error| refused(format_args!("cannot remove voter {id}"), &error))
    }
}

fn refused(attempt: impl Display, error: &ClientError) -> Error {
    let failure = failed(attempt, error);
    match failure.fix() {
        Some(_) => failure,
        None => {
            Error::with_fix(failure, "see the voters and observers with `stave cluster describe`")
        }
    }
}
