//! A record from a line of JSON, as `stave consume --json` prints it.
//!
//! A field that is misspelt or a value that is missing is an error, since the record would
//! otherwise lose its key or become a tombstone.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;
use stave_client::Error;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// What Kafka's clients read as no timestamp.
const NO_TIMESTAMP: i64 = -1;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct JsonRecord {
    #[serde(default, rename = "topic")]
    _topic: IgnoredAny,
    pub(super) partition: Option<usize>,
    #[serde(default, rename = "offset")]
    _offset: IgnoredAny,
    pub(super) timestamp_ms: Option<i64>,
    pub(super) key: Option<Field>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub(super) value: Option<Field>,
    pub(super) headers: Option<Vec<Header>>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a header with a key and a value")]
pub(super) struct Header {
    pub(super) key: Field,
    #[serde(deserialize_with = "Option::deserialize")]
    pub(super) value: Option<Field>,
}

/// The bytes of a key or a value.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub(super) struct Field(Vec<u8>);

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a string, or an object with base64")]
enum Written {
    Text(String),
    Binary { base64: String },
}

impl TryFrom<Written> for Field {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        match written {
            Written::Text(text) => Ok(Self(text.into_bytes())),
            Written::Binary { base64 } => {
                BASE64_STANDARD.decode(base64).map(Self).map_err(|_| "invalid base64")
            }
        }
    }
}

impl Field {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl JsonRecord {
    /// The record on the line with this number, unless the line is blank.
    pub(super) fn parse(line: &[u8], number: u64) -> Result<Option<Self>, Error> {
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        let refuse = |why: &str| {
            Error::with_fix(
                format_args!("line {number} is not a record: {why}"),
                "give one JSON object on each line, in UTF-8, as `stave consume --json` prints them",
            )
        };
        let Ok(text) = str::from_utf8(line) else { return Err(refuse("it is not UTF-8")) };
        match line.trim_ascii().first() {
            None => return Ok(None),
            Some(b'{') => {}
            Some(_) => return Err(refuse("it does not begin with {")),
        }
        let record: Self = serde_json::from_str(text)
            .map_err(|error| refuse(&error.to_string().replace(" at line 1 ", " at ")))?;
        // The distance between two timestamps of a batch must fit in an `i64`.
        match record.timestamp_ms {
            Some(time) if !(NO_TIMESTAMP..i64::MAX).contains(&time) => {
                Err(refuse(&format!("timestamp_ms cannot be {time}")))
            }
            _ => Ok(Some(record)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Option<JsonRecord> {
        JsonRecord::parse(line.as_bytes(), 7).unwrap()
    }

    #[test]
    fn only_the_value_is_needed_and_an_editors_marks_change_nothing() {
        let plain = parse(r#"{"value":"é"}"#).unwrap();
        assert_eq!((&plain.key, plain.timestamp_ms), (&None, None));
        assert_eq!(plain.value, Some(Field("é".into())));
        assert_eq!(parse("\u{feff} { \"value\": \"\\u00e9\", \"key\": null }\r"), Some(plain));
        assert_eq!(parse(" \r"), None);
    }

    #[test]
    fn a_line_that_could_be_misread_is_refused_with_its_number() {
        for (line, why) in [
            (&br#"{"key":"k"}"#[..], "missing field `value`"),
            (br#"{"value":"v","timestamp":1}"#, "unknown field `timestamp`"),
            (br#"{"value":"v","value":"w"}"#, "duplicate field `value`"),
            (br#"{"value":{"price":1}}"#, "expected a string"),
            (br#"{"value":{"base64":"","more":1}}"#, "expected a string"),
            (br#"{"value":["YQ=="]}"#, "expected a string"),
            (br#"{"value":"v","key":1}"#, "expected a string"),
            (br#"{"value":{"base64":"?"}}"#, "invalid base64"),
            (br#"{"value":"v","headers":[{"key":"h"}]}"#, "missing field `value`"),
            (br#"{"value":"v","timestamp_ms":-2}"#, "cannot be -2"),
            (br#"{"value":"v","timestamp_ms":1.5}"#, "floating point"),
            (br#"{"value":"v"} {"value":"w"}"#, "trailing characters at column 15"),
            (br#"["t",0,0,0,"k","v",[]]"#, "does not begin with {"),
            (b"{\"value\":\"\xe9\"}", "not UTF-8"),
        ] {
            let error = JsonRecord::parse(line, 7).unwrap_err().to_string();
            assert!(error.starts_with("line 7 ") && error.contains(why), "{error}");
        }
    }
}
