//! The wrapping of everything small that the engine stores: magic, version, length and checksum.

use serde::Serialize;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::disk::{BLOCK, Disk, DiskError, block_end};

/// Only a manifest and its parts, whose magics start with this, have a second version.
const MANIFEST_PREFIX: &[u8] = b"STAVEM";
/// A large file is written this much at a time.
const PIECE_BYTES: usize = 1 << 20;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct EnvelopeHeader {
    magic: [u8; 8],
    version: U32,
    length: U32,
    /// Covers the fields above and the body.
    crc: U32,
}

impl EnvelopeHeader {
    fn checksum(&self, body: &[u8]) -> u32 {
        let fields = &self.as_bytes()[..std::mem::offset_of!(Self, crc)];
        crc32c::crc32c_append(crc32c::crc32c(fields), body)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unreadable {
    Damaged,
    Newer { version: u32 },
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always encodes")
}

pub(super) fn encode_to(bytes: &mut Vec<u8>, value: &impl Serialize) {
    *bytes = postcard::to_extend(value, std::mem::take(bytes)).expect("plain data always encodes");
}

pub(super) fn wrap(magic: [u8; 8], body: &[u8]) -> Vec<u8> {
    wrap_as(magic, 1, &[body])
}

/// An envelope whose body is `pieces`, one after another.
pub(super) fn wrap_as(magic: [u8; 8], version: u32, pieces: &[&[u8]]) -> Vec<u8> {
    let mut bytes = [&[&[0; size_of::<EnvelopeHeader>()][..]], pieces].concat().concat();
    let (header, body) = EnvelopeHeader::mut_from_prefix(&mut bytes).expect("it has room");
    let length = u32::try_from(body.len()).expect("an envelope is under 4 GiB").into();
    *header = EnvelopeHeader { magic, version: version.into(), length, crc: U32::ZERO };
    header.crc = header.checksum(body).into();
    bytes
}

/// The version and the body.
pub(super) fn unwrap(magic: [u8; 8], bytes: &[u8]) -> Result<(u32, &[u8]), Unreadable> {
    let (header, rest) = EnvelopeHeader::ref_from_prefix(bytes).map_err(|_| Unreadable::Damaged)?;
    let body = rest.get(..header.length.get() as usize).ok_or(Unreadable::Damaged)?;
    if header.magic != magic || header.checksum(body) != header.crc.get() {
        return Err(Unreadable::Damaged);
    }
    match header.version.get() {
        1 => Ok((1, body)),
        2 if magic.starts_with(MANIFEST_PREFIX) => Ok((2, body)),
        version => Err(Unreadable::Newer { version }),
    }
}

/// Starts `buffer` with `bytes`, and zeroes the rest.
pub(super) fn fill(buffer: &mut [u8], bytes: &[u8]) {
    let (used, rest) = buffer.split_at_mut(bytes.len());
    used.copy_from_slice(bytes);
    rest.fill(0);
}

/// Writes a new file with a copy of the envelope in each half, for a file on which much depends.
pub(super) async fn write_twice(
    disk: &impl Disk,
    name: &str,
    envelope: &[u8],
) -> Result<(), DiskError> {
    let half = block_end(envelope.len() as u64) as usize;
    for start in (0..2 * half).step_by(PIECE_BYTES) {
        let copy = |buffer: &mut [u8]| {
            for (block, at) in
                buffer.chunks_mut(BLOCK as usize).zip((start..).step_by(BLOCK as usize))
            {
                let rest = &envelope[at % half..];
                fill(block, &rest[..rest.len().min(block.len())]);
            }
        };
        disk.write(name, start as u64, PIECE_BYTES.min(2 * half - start), copy).await?;
    }
    Ok(())
}

/// Replaces a file of two copies in one step, which counts once its subdirectory is synced.
pub(super) async fn replace(
    disk: &impl Disk,
    name: &str,
    envelope: &[u8],
) -> Result<(), DiskError> {
    let temporary = format!("{name}.draft");
    disk.remove(&temporary).await?;
    write_twice(disk, &temporary, envelope).await?;
    disk.rename(&temporary, name).await
}

/// [`unwrap`], for a file of two copies.
pub(super) fn unwrap_either(magic: [u8; 8], file: &[u8]) -> Result<(u32, &[u8]), Unreadable> {
    match unwrap(magic, file) {
        Err(Unreadable::Damaged) => unwrap(magic, &file[file.len() / 2..]),
        first => first,
    }
}
