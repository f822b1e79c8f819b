//! The wrapping of everything small that the engine stores: magic, version, length and checksum.

use serde::Serialize;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::disk::{Disk, DiskError, block_end};

/// One version covers all the engine's files.
const FORMAT_VERSION: u32 = 1;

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

pub(super) fn wrap(magic: [u8; 8], body: &[u8]) -> Vec<u8> {
    let length = u32::try_from(body.len()).expect("an envelope is under 4 GiB").into();
    let mut header =
        EnvelopeHeader { magic, version: FORMAT_VERSION.into(), length, crc: U32::ZERO };
    header.crc = header.checksum(body).into();
    [header.as_bytes(), body].concat()
}

pub(super) fn unwrap(magic: [u8; 8], bytes: &[u8]) -> Result<&[u8], Unreadable> {
    let (header, rest) = EnvelopeHeader::ref_from_prefix(bytes).map_err(|_| Unreadable::Damaged)?;
    let body = rest.get(..header.length.get() as usize).ok_or(Unreadable::Damaged)?;
    if header.magic != magic || header.checksum(body) != header.crc.get() {
        return Err(Unreadable::Damaged);
    }
    match header.version.get() {
        FORMAT_VERSION => Ok(body),
        version => Err(Unreadable::Newer { version }),
    }
}

/// Starts `buffer` with `bytes`, and zeroes the rest.
pub(super) fn fill(buffer: &mut [u8], bytes: &[u8]) {
    let (used, rest) = buffer.split_at_mut(bytes.len());
    used.copy_from_slice(bytes);
    rest.fill(0);
}

/// Replaces a file in one step, which counts once its subdirectory is synced. Much depends on each such
/// file, so it holds two copies, one in each half.
pub(super) async fn replace(
    disk: &impl Disk,
    name: &str,
    magic: [u8; 8],
    body: &[u8],
) -> Result<(), DiskError> {
    let (temporary, bytes) = (format!("{name}.draft"), wrap(magic, body));
    let half = block_end(bytes.len() as u64) as usize;
    let twice = |buffer: &mut [u8]| buffer.chunks_mut(half).for_each(|copy| fill(copy, &bytes));
    disk.remove(&temporary).await?;
    disk.write(&temporary, 0, 2 * half, twice).await?;
    disk.rename(&temporary, name).await
}

/// The body of a file that [`replace`] wrote.
pub(super) fn unwrap_either(magic: [u8; 8], file: &[u8]) -> Result<&[u8], Unreadable> {
    match unwrap(magic, file) {
        Err(Unreadable::Damaged) => unwrap(magic, &file[file.len() / 2..]),
        first => first,
    }
}
