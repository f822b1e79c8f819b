//! Walks a request against a description of its layout, before anything decodes it.
//!
//! The decoder allocates for an array from the count that the request claims, and a failed
//! allocation aborts the process. After this walk, every count is backed by real elements, and the
//! request has a bounded number of them. That holds only while both read the same bytes as counts,
//! so a shape must name every tagged field that the decoder knows: it ignores their stated sizes.

mod text;

use self::text::Rewrites;
use super::put_varint;

/// Array elements and tagged fields in one request, at all depths together.
pub(crate) const MAX_ELEMENTS: usize = 200_000;
const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// A structure's fields, in their order on the wire.
pub(crate) type Shape = &'static [Field];

/// A field, and the versions that have it.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    kind: Kind,
    first: i16,
    last: i16,
    tag: Option<usize>,
}

#[derive(Clone, Copy)]
enum Kind {
    Bool,
    Fixed(usize),
    String,
    Bytes,
    Array(&'static Field),
    Structure(Shape),
    Structures(Shape),
    Optional(Shape),
}

pub(crate) const BOOL: Field = Field::of(Kind::Bool);
pub(crate) const I8: Field = Field::of(Kind::Fixed(1));
pub(crate) const I16: Field = Field::of(Kind::Fixed(2));
pub(crate) const I32: Field = Field::of(Kind::Fixed(4));
pub(crate) const I64: Field = Field::of(Kind::Fixed(8));
pub(crate) const UUID: Field = Field::of(Kind::Fixed(16));
pub(crate) const STRING: Field = Field::of(Kind::String);
pub(crate) const BYTES: Field = Field::of(Kind::Bytes);

/// An array of plain values.
pub(crate) const fn array(element: &'static Field) -> Field {
    Field::of(Kind::Array(element))
}

pub(crate) const fn structure(shape: Shape) -> Field {
    Field::of(Kind::Structure(shape))
}

/// A structure that may be null.
pub(crate) const fn optional(shape: Shape) -> Field {
    Field::of(Kind::Optional(shape))
}

pub(crate) const fn structures(shape: Shape) -> Field {
    Field::of(Kind::Structures(shape))
}

impl Field {
    const fn of(kind: Kind) -> Self {
        Self { kind, first: 0, last: i16::MAX, tag: None }
    }

    pub(crate) const fn since(self, first: i16) -> Self {
        Self { first, ..self }
    }

    pub(crate) const fn until(self, last: i16) -> Self {
        Self { last, ..self }
    }

    pub(crate) const fn tagged(self, tag: usize) -> Self {
        Self { tag: Some(tag), ..self }
    }

    fn is_in(&self, version: i16) -> bool {
        (self.first..=self.last).contains(&version)
    }
}

/// Why a request does not fit its shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("it ends inside a field")]
    CutShort,
    #[error("a length in it is impossible")]
    Length,
    #[error("it has more than {MAX_ELEMENTS} elements")]
    TooManyElements,
    #[error("too much of its text is not UTF-8")]
    Text,
}

/// A position in one request.
pub(crate) struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    /// Lengths are varints, and each structure ends with tagged fields.
    flexible: bool,
    elements_left: usize,
    rewrites: Rewrites,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(bytes: &'a [u8], version: i16, flexible: bool) -> Self {
        Self {
            rest: bytes,
            version,
            flexible,
            elements_left: MAX_ELEMENTS,
            rewrites: Rewrites::default(),
        }
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// How many array elements and tagged fields it has passed.
    pub(crate) fn elements_passed(&self) -> usize {
        MAX_ELEMENTS - self.elements_left
    }

    /// What must change in the bytes that it has passed before they can be decoded.
    pub(crate) fn into_rewrites(self) -> Rewrites {
        self.rewrites
    }

    /// Passes the end of a request's header: the client id, which is never compact, and any tags.
    pub(crate) fn header_end(&mut self) -> Result<(), Malformed> {
        let length = i16::from_be_bytes(self.fixed()?);
        self.take(nullable(length.into())?)?;
        self.structure(&[])
    }

    pub(crate) fn structure(&mut self, shape: Shape) -> Result<(), Malformed> {
        let version = self.version;
        let fields = || shape.iter().filter(|field| field.is_in(version));
        fields()
            .filter(|field| field.tag.is_none())
            .try_for_each(|field| self.value(field.kind))?;
        if !self.flexible {
            return Ok(());
        }
        let tags = self.varint()?;
        self.repeat(tags, |walk| {
            let (tag, before_size, size) = (walk.varint()?, walk.rest.len(), walk.varint()?);
            let Some(field) = fields().find(|field| field.tag == Some(tag)) else {
                return walk.take(size).map(drop);
            };
            let (before, totals) = (walk.rest.len(), walk.rewrites.totals());
            walk.value(field.kind)?;
            if before - walk.rest.len() != size {
                return Err(Malformed::Length);
            }
            let (removed, added) = walk.rewrites.totals();
            if (removed, added) == totals {
                return Ok(());
            }
            let mut new_size = Vec::new();
            put_varint(&mut new_size, size - (removed - totals.0) + (added - totals.1));
            walk.rewrites.replace(before_size, before, new_size)
        })
    }

    fn value(&mut self, kind: Kind) -> Result<(), Malformed> {
        let size = match kind {
            Kind::Bool => 1,
            Kind::Fixed(size) => size,
            Kind::String => return self.string(),
            Kind::Bytes => self.length()?,
            Kind::Structure(shape) => return self.structure(shape),
            Kind::Optional(shape) => match self.fixed()? {
                [0xff] => 0,
                [1] => return self.structure(shape),
                _ => return Err(Malformed::Length),
            },
            Kind::Array(element) => return self.elements(element.kind),
            Kind::Structures(shape) => return self.elements(Kind::Structure(shape)),
        };
        self.take(size).map(drop)
    }

    fn elements(&mut self, kind: Kind) -> Result<(), Malformed> {
        let count = self.length()?;
        self.repeat(count, |walk| walk.value(kind))
    }

    fn repeat(
        &mut self,
        count: usize,
        step: impl Fn(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.elements_left =
            self.elements_left.checked_sub(count).ok_or(Malformed::TooManyElements)?;
        (0..count).try_for_each(|_| step(self))
    }

    fn string_length(&mut self) -> Result<usize, Malformed> {
        if !self.flexible {
            return nullable(i16::from_be_bytes(self.fixed()?).into());
        }
        Some(self.length()?).filter(|&length| length <= MAX_STRING_BYTES).ok_or(Malformed::Length)
    }

    /// The length of an array or of bytes. A null has none.
    fn length(&mut self) -> Result<usize, Malformed> {
        if self.flexible {
            Ok(self.varint()?.saturating_sub(1))
        } else {
            nullable(i32::from_be_bytes(self.fixed()?))
        }
    }

    fn varint(&mut self) -> Result<usize, Malformed> {
        let mut value = 0_u64;
        for shift in (0..35).step_by(7) {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                let value = u32::try_from(value).map_err(|_| Malformed::Length)?;
                return Ok(value as usize);
            }
        }
        Err(Malformed::Length)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Malformed::CutShort)?;
        self.rest = rest;
        Ok(*bytes)
    }

    fn take(&mut self, size: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..size).ok_or(Malformed::CutShort)
    }
}

fn nullable(length: i32) -> Result<usize, Malformed> {
    if length == -1 { Ok(0) } else { length.try_into().map_err(|_| Malformed::Length) }
}

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
#[cfg(any(test, feature = "fuzzing"))]
mod sample;
#[cfg(test)]
mod tests;
