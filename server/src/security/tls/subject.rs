//! A certificate's subject as Java prints it in the form of RFC 2253, so that ACLs and mapping rules
//! that were written for Kafka mean the same here.

use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Any, Decode, Encode, Tag, Tagged};
use x509_cert::name::RelativeDistinguishedName;

/// Any other attribute is written as its number, with its value in hexadecimal.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(super) fn of(certificate: &[u8]) -> Result<String, String> {
    let certificate = Certificate::from_der(certificate)
        .map_err(|error| format!("the certificate cannot be read: {error}"))?;
    let part =
        |part: &RelativeDistinguishedName| Vec::from_iter(part.0.iter().map(attribute)).join("+");
    Ok(Vec::from_iter(certificate.tbs_certificate.subject.0.iter().rev().map(part)).join(","))
}

fn attribute(AttributeTypeAndValue { oid, value }: &AttributeTypeAndValue) -> String {
    let number = oid.to_string();
    let keyword = KEYWORDS.iter().find(|row| row.0 == number).map(|row| row.1);
    if let Some((keyword, text)) = keyword.zip(text(value)) {
        return format!("{keyword}={}", escape(&text));
    }
    let der = value.to_der().expect("what was decoded can be encoded");
    let digits = String::from_iter(der.iter().map(|byte| format!("{byte:02x}")));
    format!("{}=#{digits}", keyword.unwrap_or(&number))
}

/// Never lossy, or two subjects could become one principal.
fn text(value: &Any) -> Option<String> {
    let bytes = value.value();
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => {
            String::from_utf8(bytes.to_vec()).ok()
        }
        Tag::TeletexString => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString if bytes.len().is_multiple_of(2) => {
            let units = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes);
            char::decode_utf16(units).map(Result::ok).collect()
        }
        _ => None,
    }
}

fn escape(text: &str) -> String {
    const BLANKS: [char; 2] = [' ', '\r'];
    let start = text.len() - text.trim_start_matches(BLANKS).len();
    let inside = start..text.trim_end_matches(BLANKS).len();
    let escape = |(at, character): (usize, char)| match character {
        '\0' => "\\00".to_owned(),
        _ if ",=+<>#;\"\\".contains(character) || !inside.contains(&at) => format!("\\{character}"),
        _ => character.to_string(),
    };
    text.char_indices().map(escape).collect()
}
