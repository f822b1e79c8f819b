//! A consumer's side of a fetch session (KIP-227) with one broker. Does no IO.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};

use crate::error::ClientError;
use crate::topic::Positions;

const PARTITION_FETCH_BYTES: i32 = 1 << 20;

#[derive(Default)]
pub(super) struct FetchSession {
    id: i32,
    /// Zero if the next fetch must name every partition, and so ask for a new session.
    epoch: i32,
    /// Where the last fetch reads from, whether it named the partition or not.
    pub(super) positions: Positions,
}

impl FetchSession {
    /// A request that reads from `positions`, and names only those that the broker does not have.
    pub(super) fn request(&mut self, topic: &TopicName, positions: Positions) -> FetchRequest {
        let mut known = std::mem::replace(&mut self.positions, positions);
        known.retain(|_, _| self.epoch > 0);
        let moved =
            self.positions.iter().filter(|&(index, offset)| known.get(index) != Some(offset));
        let mut partitions = Vec::from_iter(moved.map(|(&index, offset)| {
            FetchPartition::default()
                .with_partition(index as i32)
                .with_fetch_offset(offset.0)
                .with_partition_max_bytes(PARTITION_FETCH_BYTES)
        }));
        // A broker fills its answer in request order, so each must sometimes be first.
        let first = fastrand::usize(..partitions.len().max(1));
        partitions.rotate_left(first);
        let dropped = known.into_keys().filter(|index| !self.positions.contains_key(index));
        let dropped = Vec::from_iter(dropped.map(|index| index as i32));

        let mut request =
            FetchRequest::default().with_session_id(self.id).with_session_epoch(self.epoch);
        if !partitions.is_empty() {
            request
                .topics
                .push(FetchTopic::default().with_topic(topic.clone()).with_partitions(partitions));
        }
        if !dropped.is_empty() {
            let forgotten = ForgottenTopic::default().with_topic(topic.clone());
            request.forgotten_topics_data.push(forgotten.with_partitions(dropped));
        }
        request
    }

    /// A session that the broker has declined or closed is no error: the next fetch is a full one.
    pub(super) fn handle_response(&mut self, response: &FetchResponse) -> Result<(), ClientError> {
        let is_closed = [Code::FetchSessionIdNotFound, Code::InvalidFetchSessionEpoch]
            .iter()
            .any(|code| code.code() == response.error_code && self.epoch > 0);
        self.id = response.session_id;
        self.epoch =
            if self.id == 0 || is_closed { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
        if is_closed { Ok(()) } else { ClientError::check(response.error_code, None) }
    }
}

#[cfg(test)]
mod tests {
    use stave_protocol::Offset;

    use super::*;

    /// The request's id and epoch, and the partitions that it names and forgets.
    fn ask(
        session: &mut FetchSession,
        positions: &[(usize, i64)],
    ) -> (i32, i32, Vec<i32>, Vec<i32>) {
        let positions = positions.iter().map(|&(index, offset)| (index, Offset(offset))).collect();
        let request = session.request(&TopicName("t".into()), positions);
        let named = request.topics.iter().flat_map(|topic| &topic.partitions);
        let mut named = Vec::from_iter(named.map(|one| one.partition));
        named.sort_unstable();
        let forgotten =
            request.forgotten_topics_data.into_iter().flat_map(|topic| topic.partitions);
        (request.session_id, request.session_epoch, named, forgotten.collect())
    }

    #[test]
    fn a_fetch_names_only_what_changed_until_the_session_is_lost() {
        let mut session = FetchSession::default();
        let open = FetchResponse::default().with_session_id(7);
        for lost in [FetchResponse::default(), FetchResponse::default().with_error_code(70)] {
            assert_eq!(ask(&mut session, &[(0, 0), (1, 0), (2, 0)]), (0, 0, vec![0, 1, 2], vec![]));
            session.handle_response(&open).unwrap();
            assert_eq!(ask(&mut session, &[(0, 0), (1, 5), (3, 0)]), (7, 1, vec![1, 3], vec![2]));
            session.handle_response(&open).unwrap();
            assert_eq!(ask(&mut session, &[(0, 0), (1, 5), (3, 0)]), (7, 2, vec![], vec![]));
            session.handle_response(&lost).unwrap();
        }
    }
}
