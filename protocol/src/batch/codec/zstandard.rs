//! zstd, in one frame or several.
//!
//! A frame is decoded in one call, with the output as its window, and again with more room if it
//! does not fit. A streaming decoder would allocate whatever window the frame claims.

use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall;
use zstd::zstd_safe::{self, DCtx, ErrorCode};

use super::Output;
use crate::batch::BatchError;

const MALFORMED: BatchError = BatchError::Invalid("its zstd data is malformed");
const NO_ROOM: ErrorCode = (ZSTD_error_dstSize_tooSmall as ErrorCode).wrapping_neg();
/// What the highest level asks for, and the most that a consumer's streaming decoder accepts.
const WINDOW_MAX_BYTES: u64 = 128 << 20;
/// A guess at the ratio, which spares most large batches a second try.
const EXPANSION_USUAL: usize = 4;
/// In a frame's descriptor: the window is the content, and no size is given for it.
const SINGLE_SEGMENT: u8 = 0x20;

#[derive(Default)]
pub(super) struct Decoder(DCtx<'static>);

impl Decoder {
    pub(super) fn decompress(
        &mut self,
        mut rest: &[u8],
        output: &mut Output<'_>,
    ) -> Result<(), BatchError> {
        while !rest.is_empty() {
            let length = zstd_safe::find_frame_compressed_size(rest).map_err(|_| MALFORMED)?;
            let frame = rest.split_off(..length).ok_or(MALFORMED)?;
            if window_bytes(frame).is_some_and(|bytes| bytes > WINDOW_MAX_BYTES) {
                return Err(BatchError::Invalid("its zstd window is larger than 128 MiB"));
            }
            self.frame(frame, output)?;
        }
        Ok(())
    }

    fn frame(&mut self, frame: &[u8], output: &mut Output<'_>) -> Result<(), BatchError> {
        let mut wanted = frame.len() * EXPANSION_USUAL;
        loop {
            let room = output.room(wanted.min(output.limit - output.filled));
            let tried = room.len();
            match self.0.decompress(room, frame) {
                Ok(written) => return output.advance(written),
                Err(NO_ROOM) => output.admit(tried + 1)?,
                Err(_) => return Err(MALFORMED),
            }
            wanted = tried * 2;
        }
    }
}

fn window_bytes(frame: &[u8]) -> Option<u64> {
    match *frame.strip_prefix(&zstd_safe::MAGICNUMBER.to_le_bytes())? {
        [descriptor, window, ..] if descriptor & SINGLE_SEGMENT == 0 => {
            let base = 1024 << (window >> 3);
            Some(base + base / 8 * u64::from(window & 7))
        }
        _ => None,
    }
}
