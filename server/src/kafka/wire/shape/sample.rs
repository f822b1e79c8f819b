//! Well-formed requests, for the tests and the fuzzer.

use bytes::BufMut;
use fastrand::Rng;

use super::*;
use crate::kafka::call::Api;

/// Writes a random request from a shape alone.
pub(super) struct Sample<'a> {
    bytes: Vec<u8>,
    version: i16,
    flexible: bool,
    random: &'a mut Rng,
}

impl Sample<'_> {
    pub(super) fn of(api: &Api, version: i16, random: &mut Rng) -> Vec<u8> {
        let flexible = api.is_flexible(version);
        let mut sample = Sample { bytes: Vec::new(), version, flexible, random };
        sample.structure(api.shape);
        sample.bytes
    }

    fn structure(&mut self, shape: Shape) {
        let version = self.version;
        for field in shape.iter().filter(|field| field.tag.is_none() && field.is_in(version)) {
            self.value(field.kind);
        }
        if !self.flexible {
            return;
        }
        let count_at = self.bytes.len();
        self.bytes.push(0);
        for tag in 0..6 {
            let known = shape.iter().find(|field| field.tag == Some(tag));
            if self.random.bool() || known.is_some_and(|field| !field.is_in(version)) {
                continue;
            }
            self.bytes[count_at] += 1;
            self.bytes.extend([tag as u8, 0]);
            let start = self.bytes.len();
            // A decoder that knows a tag which the shape does not will misread this filler.
            self.value(known.map_or(Kind::Fixed(3), |field| field.kind));
            self.bytes[start - 1] = u8::try_from(self.bytes.len() - start).unwrap();
        }
    }

    fn value(&mut self, kind: Kind) {
        match kind {
            Kind::Bool => self.bytes.push(self.random.u8(..2)),
            Kind::Fixed(size) => (0..size).for_each(|_| self.bytes.push(self.random.u8(..))),
            Kind::String | Kind::Bytes => {
                for _ in 0..self.length(kind, 9) {
                    self.bytes.push(self.random.alphabetic() as u8);
                }
            }
            Kind::Structure(shape) => self.structure(shape),
            Kind::Optional(_) if self.random.bool() => self.bytes.push(0xff),
            Kind::Optional(shape) => {
                self.bytes.push(1);
                self.structure(shape);
            }
            Kind::Array(element) => {
                (0..self.length(kind, 4)).for_each(|_| self.value(element.kind))
            }
            Kind::Structures(shape) => {
                (0..self.length(kind, 4)).for_each(|_| self.structure(shape))
            }
        }
    }

    fn length(&mut self, kind: Kind, below: u8) -> u8 {
        let length = self.random.u8(..below);
        match kind {
            _ if self.flexible => self.bytes.put_u8(length + 1),
            Kind::String => self.bytes.put_i16(length.into()),
            _ => self.bytes.put_i32(length.into()),
        }
        length
    }
}
