//! A response on its way to a socket: encoded fields, with record batches spliced in uncopied.

use bytes::BufMut;
use kafka_protocol::protocol::Encodable;
use stave_protocol::batch::Batch;

use crate::admission::memory::Reservation;
use crate::kafka::Fault;
use crate::net::FrameWriter;

/// Enough for the answer to a write to a few partitions.
const USUAL_BYTES: usize = 256;

/// Runs once the socket has a response.
pub(crate) type WhenSent = Box<dyn FnOnce()>;

/// One response frame, without its size.
pub(crate) struct Response {
    pub(crate) fields: Vec<u8>,
    /// It is released once the socket has this response.
    pub(crate) memory: Vec<Reservation>,
    pub(crate) when_sent: Option<WhenSent>,
    /// Why the connection ends once this is sent, if it does.
    pub(in crate::kafka) then_close: Option<Box<Fault>>,
    /// Each run of batches, with the length that `fields` had when it was added.
    splices: Vec<(usize, Vec<Batch>)>,
}

impl Response {
    /// A response that holds only its header, which in later versions has tagged fields.
    pub(crate) fn new(correlation_id: i32, tagged: bool) -> Self {
        let mut fields = Vec::with_capacity(USUAL_BYTES);
        fields.put_i32(correlation_id);
        if tagged {
            fields.put_u8(0);
        }
        Self::raw(fields)
    }

    /// A frame of just these bytes.
    pub(crate) fn raw(fields: Vec<u8>) -> Self {
        Self { fields, memory: Vec::new(), when_sent: None, then_close: None, splices: Vec::new() }
    }

    pub(crate) fn encode(&mut self, value: &impl Encodable, version: i16) -> Result<(), Fault> {
        value.encode(&mut self.fields, version).map_err(|error| Fault::Codec(error.to_string()))
    }

    pub(crate) fn splice(&mut self, batches: Vec<Batch>) {
        if !batches.is_empty() {
            self.splices.push((self.fields.len(), batches));
        }
    }

    pub(crate) fn size(&self) -> usize {
        let batches = self.splices.iter().flat_map(|(_, batches)| batches);
        self.fields.len() + batches.map(Batch::size).sum::<usize>()
    }

    pub(crate) fn queue_on(&self, writer: &mut FrameWriter) -> Result<(), Fault> {
        let size = i32::try_from(self.size()).map_err(|_| Fault::ResponseTooLarge)?;
        writer.push_copy(&size.to_be_bytes());
        let mut queued = 0;
        for (position, batches) in &self.splices {
            writer.push_copy(&self.fields[queued..*position]);
            queued = *position;
            for batch in batches {
                writer.push_copy(batch.header_bytes());
                writer.push(batch.body().clone());
            }
        }
        writer.push_copy(&self.fields[queued..]);
        Ok(())
    }
}

pub(crate) fn put_varint(bytes: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}
