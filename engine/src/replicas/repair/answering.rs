//! Answers another replica's requests for batches.

use std::ops::Range;

use stave_protocol::Offset;
use stave_protocol::batch::Batch;

use super::{MAX_QUEUED, PIECE_BYTES, PLACEHOLDER_FORMAT};
use crate::replica::LinkId;
use crate::replicas::replication::frame::{PullId, Repair};
use crate::replicas::{Moment, ReplicaManager, Wake};
use crate::store::{Read, ReadError};

/// Another replica's wish for some batches.
#[derive(PartialEq, Eq)]
pub(super) struct Request {
    link: LinkId,
    pull: PullId,
    offsets: Range<Offset>,
}

/// A request that is being read, and the state of the log when that began.
pub(crate) struct Granted {
    request: Request,
    generation: u64,
    cleaned: Offset,
}

impl ReplicaManager {
    pub(super) fn hear_request(&mut self, link: LinkId, pull: PullId, offsets: Range<Offset>) {
        let is_sound = Offset(0) <= offsets.start && !offsets.is_empty();
        let (request, requests) = (Request { link, pull, offsets }, &mut self.repairer.requests);
        if is_sound && requests.len() < MAX_QUEUED && !requests.contains(&request) {
            requests.push_back(request);
            self.wakes.push(Wake::RepairRequests);
        }
    }

    /// The next request that this shard can meet, and its read.
    pub(crate) fn take_repair_request(&mut self) -> Option<(Granted, Read)> {
        while let Some(request) = self.repairer.requests.pop_front() {
            if self.source(request.link, request.pull).is_none() {
                continue;
            }
            let (partition, Range { start, end }) =
                (request.pull.partition, request.offsets.clone());
            let stored = self.store.get(partition);
            if start < stored.log.start {
                self.answer_lack(request, end.min(stored.log.start));
            } else if start >= stored.log.end {
                self.answer_lack(request, end);
            } else {
                let read = self.store.read(partition, start..end.min(stored.log.end), PIECE_BYTES);
                let (generation, cleaned) = (stored.generation, stored.log.cleaning.done.cleaned);
                return Some((Granted { request, generation, cleaned }, read));
            }
        }
        None
    }

    pub(crate) fn answer_repair_request(
        &mut self,
        Granted { request, generation, cleaned }: Granted,
        batches: Result<Vec<Batch>, ReadError>,
        now: Moment,
    ) {
        let Request { link, pull, .. } = request;
        // A truncation would have ended the pull.
        let stands = self.source(link, pull).is_some();
        match batches {
            Ok(batches) if stands => {
                let (headers, bodies) = batches.into_iter().map(|b| (b.header, b.body)).unzip();
                self.queue_repair(link, Repair::Offered(pull, cleaned, headers), bodies);
            }
            Ok(_) => {}
            Err(error) => {
                self.read_failed(pull.partition, generation, &error, now);
                if let ReadError::Damaged { offsets, .. } = error
                    && stands
                    && self.store.unchanged(pull.partition, generation).is_some()
                {
                    let end = offsets.end.min(request.offsets.end);
                    self.answer_lack(request, end);
                }
            }
        }
    }

    /// This replica cannot read what was asked for, up to `end`. A follower says so at once. A
    /// leader's word is final, so until it has asked every follower it offers what comes later.
    fn answer_lack(&mut self, request: Request, end: Offset) {
        let (link, pull, lacked) = (request.link, request.pull, request.offsets.start..end);
        let certain = match self.upstream_peer(link) {
            Some(_) => Some(lacked),
            None => self.lost_prefix(pull.partition, &lacked),
        };
        if let Some(offsets) = certain.filter(|_| self.format >= PLACEHOLDER_FORMAT) {
            let placeholder = Batch::placeholder(offsets, pull.leader_epoch);
            let offer = Repair::Offered(pull, Offset(0), vec![placeholder.header]);
            self.queue_repair(link, offer, Vec::new());
        } else {
            self.hear_request(link, pull, end..request.offsets.end);
        }
    }
}
