//! The fields of Kafka's coordinator records. The protocol crate has only requests and responses.
//!
//! A *flexible* record has varint lengths, and tagged fields at the end of each structure.

use bytes::{Buf, BufMut};
use uuid::Uuid;

pub(super) struct Writer {
    pub(super) bytes: Vec<u8>,
    flexible: bool,
}

impl Writer {
    /// A key starts with its record's type, and a value with its version.
    pub(super) fn new(first: i16, flexible: bool) -> Self {
        Self { bytes: first.to_be_bytes().into(), flexible }
    }

    pub(super) fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub(super) fn i32(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub(super) fn i64(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub(super) fn string(&mut self, text: &str) -> &mut Self {
        self.nullable(Some(text))
    }

    pub(super) fn nullable(&mut self, text: Option<&str>) -> &mut Self {
        match (self.flexible, text) {
            (true, _) => self.varint(text.map_or(0, |text| text.len() + 1)),
            (false, _) => self.bytes.put_i16(text.map_or(-1, |text| text.len() as i16)),
        }
        self.raw(text.unwrap_or_default().as_bytes())
    }

    pub(super) fn blob(&mut self, bytes: &[u8]) -> &mut Self {
        self.length(bytes.len()).raw(bytes)
    }

    pub(super) fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut put: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let items = items.into_iter();
        self.length(items.len());
        items.for_each(|item| _ = put(self, item));
        self
    }

    /// Ends a flexible structure that has no tagged field.
    pub(super) fn end(&mut self) -> &mut Self {
        self.raw(&[0])
    }

    /// Ends a flexible structure with its tagged field 0.
    pub(super) fn end_with(&mut self, put: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.end_with_tag(0, put)
    }

    pub(super) fn end_with_tag(
        &mut self,
        tag: usize,
        put: impl FnOnce(&mut Self) -> &mut Self,
    ) -> &mut Self {
        let mut field = Self { bytes: Vec::new(), flexible: true };
        put(&mut field);
        [1, tag, field.bytes.len()].into_iter().for_each(|number| self.varint(number));
        self.raw(&field.bytes)
    }

    fn length(&mut self, length: usize) -> &mut Self {
        match self.flexible {
            true => self.varint(length + 1),
            false => self.bytes.put_i32(length as i32),
        }
        self
    }

    fn varint(&mut self, mut rest: usize) {
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
    }
}

/// Each method returns `None` if the bytes are malformed. No method allocates from a count.
#[derive(Clone)]
pub(super) struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

impl<'a> Reader<'a> {
    /// The type or version that `bytes` start with, and a reader of the rest.
    pub(super) fn new(mut bytes: &'a [u8], flexible: bool) -> Option<(i16, Self)> {
        Some((bytes.try_get_i16().ok()?, Self { rest: bytes, flexible }))
    }

    /// A reader of a value, if it has the `version` that this broker writes.
    pub(super) fn value(bytes: &'a [u8], version: i16, flexible: bool) -> Option<Self> {
        Self::new(bytes, flexible).filter(|(found, _)| *found == version).map(|(_, rest)| rest)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub(super) fn raw(&mut self, size: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..size)
    }

    pub(super) fn i32(&mut self) -> Option<i32> {
        self.rest.try_get_i32().ok()
    }

    pub(super) fn i64(&mut self) -> Option<i64> {
        self.rest.try_get_i64().ok()
    }

    pub(super) fn uuid(&mut self) -> Option<Uuid> {
        self.rest.try_get_u128().ok().map(Uuid::from_u128)
    }

    pub(super) fn string(&mut self) -> Option<&'a str> {
        self.nullable()?
    }

    pub(super) fn nullable(&mut self) -> Option<Option<&'a str>> {
        let length = match self.flexible {
            true => self.varint()?.checked_sub(1),
            false => self.rest.try_get_i16().ok()?.try_into().ok(),
        };
        let Some(length) = length else { return Some(None) };
        str::from_utf8(self.raw(length)?).ok().map(Some)
    }

    pub(super) fn blob(&mut self) -> Option<&'a [u8]> {
        let length = self.length()?;
        self.raw(length)
    }

    /// `get` must take at least one byte.
    pub(super) fn array<T, C: Default + Extend<T>>(
        &mut self,
        mut get: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<C> {
        let mut items = C::default();
        for _ in 0..self.length()? {
            items.extend([get(self)?]);
        }
        Some(items)
    }

    /// Ends a flexible structure. Returns its tagged field 0, which is empty if it is absent.
    pub(super) fn end(&mut self) -> Option<Self> {
        self.end_with_tag(0)
    }

    pub(super) fn end_with_tag(&mut self, wanted: usize) -> Option<Self> {
        let mut found = Self { rest: &[], flexible: true };
        for _ in 0..self.varint()? {
            let (tag, size) = (self.varint()?, self.varint()?);
            let field = self.raw(size)?;
            if tag == wanted {
                found.rest = field;
            }
        }
        Some(found)
    }

    fn length(&mut self) -> Option<usize> {
        if self.flexible { self.varint()?.checked_sub(1) } else { self.i32()?.try_into().ok() }
    }

    fn varint(&mut self) -> Option<usize> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte = *self.rest.split_off_first()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }
}
