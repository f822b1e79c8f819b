//! Answers another replica's requests for batches.

use std::ops::Range;

use stave_protocol::Offset;
use stave_protocol::batch::Batch;

use super::{Context, MAX_QUEUED, PIECE_BYTES, Repairer};
use crate::log::CleanerOffsets;
use crate::replica::LinkId;
use crate::replicas::Wake;
use crate::replicas::replication::frame::{PLACEHOLDER_FORMAT, PullId, Repair};
use crate::store::{Read, ReadError};

/// Another replica's request for batches.
#[derive(PartialEq, Eq)]
pub(super) struct Request {
    link: LinkId,
    pull: PullId,
    offsets: Range<Offset>,
}

/// A request that is being read, and the state of the log when that began.
pub(crate) struct AcceptedRequest {
    request: Request,
    generation: u64,
    compacted: CleanerOffsets,
}

impl Repairer {
    pub(super) fn handle_request(
        &mut self,
        cx: &mut Context<'_>,
        link: LinkId,
        pull: PullId,
        offsets: Range<Offset>,
    ) {
        let is_sound = Offset(0) <= offsets.start && !offsets.is_empty();
        let (request, requests) = (Request { link, pull, offsets }, &mut self.requests);
        if is_sound && requests.len() < MAX_QUEUED && !requests.contains(&request) {
            requests.push_back(request);
            cx.wake(Wake::RepairRequests);
        }
    }

    /// The next request that this shard can meet, and its read.
    pub(crate) fn take_request(&mut self, cx: &mut Context<'_>) -> Option<(AcceptedRequest, Read)> {
        while let Some(request) = self.requests.pop_front() {
            if cx.source(request.link, request.pull).is_none() {
                continue;
            }
            let (partition, Range { start, end }) =
                (request.pull.partition, request.offsets.clone());
            let stored = cx.store.get(partition);
            if start < stored.log.start {
                self.answer_lack(cx, request, end.min(stored.log.start));
            } else if start >= stored.log.end {
                self.answer_lack(cx, request, end);
            } else {
                let read = cx.store.read(partition, start..end.min(stored.log.end), PIECE_BYTES);
                let (generation, cleaning) = (stored.generation, &stored.log.cleaning);
                let compacted = CleanerOffsets { purged: cleaning.target.purged, ..cleaning.done };
                return Some((AcceptedRequest { request, generation, compacted }, read));
            }
        }
        None
    }

    pub(crate) fn answer_request(
        &mut self,
        cx: &mut Context<'_>,
        AcceptedRequest { request, generation, compacted }: AcceptedRequest,
        batches: Result<Vec<Batch>, ReadError>,
    ) {
        let Request { link, pull, .. } = request;
        // A truncation would have ended the pull.
        let is_active = cx.source(link, pull).is_some();
        match batches {
            Ok(batches) if is_active => {
                let (headers, bodies) = batches.into_iter().map(|b| (b.header, b.body)).unzip();
                let offer = match cx.format {
                    ..=1 => Repair::OfferedV1(pull, compacted.cleaned, headers),
                    _ => Repair::Offered(pull, compacted, headers),
                };
                self.send(cx, link, offer, bodies);
            }
            Ok(_) => {}
            Err(error) => {
                self.handle_read_error(cx, pull.partition, generation, &error);
                if let ReadError::Damaged { offsets, .. } = error
                    && is_active
                    && cx.store.unchanged(pull.partition, generation).is_some()
                {
                    let end = offsets.end.min(request.offsets.end);
                    self.answer_lack(cx, request, end);
                }
            }
        }
    }

    /// This replica cannot read what was asked for, up to `end`. A follower says so at once. A
    /// leader's answer is final, so until it has asked every follower it offers the later batches.
    fn answer_lack(&mut self, cx: &mut Context<'_>, request: Request, end: Offset) {
        let (link, pull, lacked) = (request.link, request.pull, request.offsets.start..end);
        let certain = match cx.links.upstream_peer(link) {
            Some(_) => Some(lacked),
            None => self.ranges.lost_prefix(pull.partition, &lacked),
        };
        if let Some(offsets) = certain.filter(|_| cx.format >= PLACEHOLDER_FORMAT) {
            let placeholder = Batch::placeholder(offsets, pull.leader_epoch);
            let offer = Repair::Offered(pull, CleanerOffsets::default(), vec![placeholder.header]);
            self.send(cx, link, offer, Vec::new());
        } else {
            self.handle_request(cx, link, pull, end..request.offsets.end);
        }
    }
}
