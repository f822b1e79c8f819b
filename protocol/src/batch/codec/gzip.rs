//! gzip, in one member or several.

use std::io::Read;
use std::mem;

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use flate2::bufread::GzDecoder;

use super::Output;
use crate::batch::BatchError;

const MALFORMED: BatchError = BatchError::Invalid("its gzip data is malformed");
const STEP_BYTES: usize = 4096;

pub(super) struct Decoder(GzDecoder<Reader<Bytes>>);

impl Default for Decoder {
    fn default() -> Self {
        Self(GzDecoder::new(Bytes::new().reader()))
    }
}

impl Decoder {
    pub(super) fn decompress(
        &mut self,
        body: &Bytes,
        output: &mut Output<'_>,
    ) -> Result<(), BatchError> {
        let mut rest = body.clone();
        while !rest.is_empty() {
            self.0.reset(rest.reader());
            let outcome = self.member(output);
            // Taken back on failure too, or the decoder would keep the request's buffer alive.
            rest = mem::take(self.0.get_mut().get_mut());
            outcome?;
        }
        Ok(())
    }

    fn member(&mut self, output: &mut Output<'_>) -> Result<(), BatchError> {
        loop {
            match self.0.read(output.room(STEP_BYTES)).map_err(|_| MALFORMED)? {
                0 => return Ok(()),
                written => output.advance(written)?,
            }
        }
    }
}
