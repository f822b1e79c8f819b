//! A record's bytes in JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use stave_protocol::batch::Record;

/// A string, or else an object with the bytes in base64.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Data<'a> {
    Text(&'a str),
    Binary { base64: String },
}

impl<'a> Data<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text),
            Err(_) => Self::Binary { base64: BASE64_STANDARD.encode(bytes) },
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Header<'a> {
    key: Data<'a>,
    value: Option<Data<'a>>,
}

impl<'a> Header<'a> {
    pub(crate) fn all(record: Record<'a>) -> Vec<Self> {
        let header = |(key, value): (_, Option<_>)| Self {
            key: Data::new(key),
            value: value.map(Data::new),
        };
        record.headers().map(header).collect()
    }
}
