//! Strings that are not UTF-8.
//!
//! Kafka reads each bad sequence as U+FFFD, and then answers as it would for any other name. The
//! decoder refuses such a string, so the walk notes how to rewrite the request without it.

use bytes::Bytes;

use super::{MAX_STRING_BYTES, Malformed, Walk};
use crate::kafka::wire::put_varint;

/// What all the rewritten strings of one request may take.
const REWRITTEN_MAX_BYTES: usize = 64 << 10;

/// The changes that make a request's strings UTF-8.
#[derive(Default)]
pub(crate) struct Rewrites {
    /// Each has the bytes that were left before and after the old field, and the new field.
    fields: Vec<(usize, usize, Vec<u8>)>,
    removed_bytes: usize,
    added_bytes: usize,
}

impl Rewrites {
    pub(crate) fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// At least as much as the request grows by.
    pub(crate) fn added_bytes(&self) -> usize {
        self.added_bytes
    }

    /// A copy of the bytes that were walked, with the changes.
    pub(crate) fn apply(mut self, walked: &[u8]) -> Bytes {
        // A tagged field's size is noted after its value, and comes before it.
        self.fields.sort_unstable_by_key(|&(left, ..)| std::cmp::Reverse(left));
        let (mut bytes, mut copied) = (Vec::with_capacity(walked.len() + self.added_bytes), 0);
        for (left_before, left_after, field) in self.fields {
            bytes.extend_from_slice(&walked[copied..walked.len() - left_before]);
            bytes.extend(field);
            copied = walked.len() - left_after;
        }
        bytes.extend_from_slice(&walked[copied..]);
        bytes.into()
    }

    /// The bytes that have been removed and added so far.
    pub(super) fn totals(&self) -> (usize, usize) {
        (self.removed_bytes, self.added_bytes)
    }

    pub(super) fn replace(
        &mut self,
        left_before: usize,
        left_after: usize,
        field: Vec<u8>,
    ) -> Result<(), Malformed> {
        self.removed_bytes += left_before - left_after;
        self.added_bytes += field.len();
        self.fields.push((left_before, left_after, field));
        if self.added_bytes > REWRITTEN_MAX_BYTES { Err(Malformed::Text) } else { Ok(()) }
    }
}

impl Walk<'_> {
    pub(super) fn string(&mut self) -> Result<(), Malformed> {
        let left_before = self.rest.len();
        let length = self.string_length()?;
        let bytes = self.take(length)?;
        if bytes.is_ascii() || str::from_utf8(bytes).is_ok() {
            return Ok(());
        }
        self.rewrite(left_before, bytes)
    }

    #[cold]
    fn rewrite(&mut self, left_before: usize, bytes: &[u8]) -> Result<(), Malformed> {
        let (text, mut field) = (String::from_utf8_lossy(bytes), Vec::new());
        if text.len() > MAX_STRING_BYTES {
            return Err(Malformed::Text);
        }
        if self.flexible {
            put_varint(&mut field, text.len() + 1);
        } else {
            field.extend((text.len() as i16).to_be_bytes());
        }
        field.extend(text.as_bytes());
        self.rewrites.replace(left_before, self.rest.len(), field)
    }
}
