//! A file of frames that are appended durably, one at a time.
//!
//! The header and each frame start on a block of their own, so no write touches synced bytes. A
//! frame is written only once all before it is synced, and is followed after its own sync by an
//! empty one, the seal, which the next overwrites. So a bad frame with a good header anywhere after
//! it was once durable, and is corruption; with none, it is a torn write that nobody relied on.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::space::Space;
use crate::format::{self, FormatError};

pub(super) const BLOCK_BYTES: usize = 4096;
const MAGIC: [u8; 8] = *b"STAVMLOG";
const VERSION: u16 = 1;

type Body = Vec<u8>;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct FileHeader {
    magic: [u8; 8],
    version: U16,
    /// Random, so that a frame is valid only in the file that it was written to.
    salt: U64,
    checksum: U32,
}

impl FileHeader {
    fn expected_checksum(&self) -> u32 {
        crc32c::crc32c(&self.as_bytes()[..size_of::<Self>() - 4])
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct FrameHeader {
    length: U32,
    body_checksum: U32,
    checksum: U32,
}

impl FrameHeader {
    fn expected_checksum(&self, salt: u64, position: usize) -> u32 {
        let place = [U64::new(salt), U64::new(position as u64)];
        crc32c::crc32c_append(crc32c::crc32c(place.as_bytes()), &self.as_bytes()[..8])
    }

    /// The valid header at `position`, if there is one, and the bytes after it.
    fn at(file: &[u8], salt: u64, position: usize) -> Option<(&Self, &[u8])> {
        let (header, rest) = Self::ref_from_prefix(file.get(position..)?).ok()?;
        (header.checksum == header.expected_checksum(salt, position)).then_some((header, rest))
    }
}

/// A file's frames, without a torn write at its end.
pub(super) struct Frames {
    salt: u64,
    pub(super) bodies: Vec<Body>,
    end: usize,
    file_bytes: usize,
}

impl Frames {
    /// Reads the file without changing it. Returns `None` if there is no file.
    pub(super) fn read(path: &Path) -> Result<Option<Self>, FormatError> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| failed(path, &error))?,
        };
        let damaged = |reason| FormatError::Damaged { path: path.to_owned(), reason };
        let header = FileHeader::ref_from_prefix(&bytes).ok().map(|(header, _)| header);
        let header = header
            .filter(|header| header.magic == MAGIC && header.checksum == header.expected_checksum())
            .ok_or_else(|| damaged("its header is wrong"))?;
        if header.version != VERSION {
            return Err(FormatError::Newer {
                path: path.to_owned(),
                version: header.version.get(),
            });
        }

        let (salt, mut end, mut bodies) = (header.salt.get(), BLOCK_BYTES, Vec::new());
        while let Some((header, rest)) = FrameHeader::at(&bytes, salt, end)
            && let Some(body @ [_, ..]) = rest.get(..header.length.get() as usize)
            && header.body_checksum == crc32c::crc32c(body)
        {
            bodies.push(body.to_vec());
            end += frame_bytes(body);
        }
        // The first frame is synced before the file gets its name, so it cannot be torn.
        let mut later = (end + BLOCK_BYTES..bytes.len()).step_by(BLOCK_BYTES);
        if bodies.is_empty() || later.any(|at| FrameHeader::at(&bytes, salt, at).is_some()) {
            return Err(damaged("a frame that had been synced fails its checksum"));
        }

        Ok(Some(Self { salt, bodies, end, file_bytes: bytes.len() }))
    }
}

pub(super) struct LogFile {
    path: PathBuf,
    file: File,
    space: Space,
    salt: u64,
    /// Where the seal is, and the next frame will be.
    end: usize,
}

impl LogFile {
    /// Replaces the file with one that holds only `body`. A crash leaves one or the other.
    pub(super) fn create(path: &Path, space: &Space, body: &[u8]) -> io::Result<Self> {
        let temporary = path.with_added_extension("tmp");
        let file =
            space.create(&temporary, BLOCK_BYTES).map_err(|error| failed(&temporary, &error))?;
        let salt = fastrand::u64(..);
        let mut header = FileHeader {
            magic: MAGIC,
            version: VERSION.into(),
            salt: salt.into(),
            checksum: 0.into(),
        };
        header.checksum.set(header.expected_checksum());
        file.write_all_at(header.as_bytes(), 0).map_err(|error| failed(&temporary, &error))?;
        let mut log =
            Self { path: path.to_owned(), file, space: space.clone(), salt, end: BLOCK_BYTES };
        log.append(body)?;
        fs::rename(&temporary, path).map_err(|error| failed(path, &error))?;
        format::sync_parent(path)?;
        Ok(log)
    }

    /// Returns the file with its frames' bodies, all of them durable, or `None` if there is none.
    pub(super) fn open(
        path: &Path,
        space: &Space,
    ) -> Result<Option<(Self, Vec<Body>)>, FormatError> {
        let Some(Frames { salt, bodies, end, file_bytes }) = Frames::read(path)? else {
            return Ok(None);
        };
        let reopen = || {
            let file = File::options().write(true).open(path)?;
            // The seal keeps its block, which a full disk might not give back.
            file.set_len(file_bytes.min(end + BLOCK_BYTES) as u64)?;
            if file_bytes <= end {
                space.allocate(&file, end, BLOCK_BYTES)?;
            }
            file.sync_all()?;
            let log = Self { path: path.to_owned(), file, space: space.clone(), salt, end };
            log.write_frame(&[]).map(|()| log)
        };
        let log = reopen().map_err(|error| failed(path, &error))?;
        // A crash may have come between a rename and its sync.
        format::sync_parent(path)?;
        Ok(Some((log, bodies)))
    }

    /// [`Self::create`], in this file's place.
    pub(super) fn replace(self, body: &[u8]) -> io::Result<Self> {
        Self::create(&self.path, &self.space, body)
    }

    /// `body` is durable when this returns. After an error the file must not be used again.
    pub(super) fn append(&mut self, body: &[u8]) -> io::Result<()> {
        assert!(!body.is_empty(), "an empty frame is a seal");
        let room = self.space.allocate(&self.file, self.end, frame_bytes(body) + BLOCK_BYTES);
        let synced =
            room.and_then(|()| self.write_frame(body)).and_then(|()| self.file.sync_data());
        self.end += frame_bytes(body);
        synced.and_then(|()| self.write_frame(&[])).map_err(|error| failed(&self.path, &error))
    }

    fn write_frame(&self, body: &[u8]) -> io::Result<()> {
        let mut header = FrameHeader {
            length: u32::try_from(body.len()).map_err(io::Error::other)?.into(),
            body_checksum: crc32c::crc32c(body).into(),
            checksum: 0.into(),
        };
        header.checksum.set(header.expected_checksum(self.salt, self.end));
        let mut frame = [header.as_bytes(), body].concat();
        frame.resize(frame_bytes(body), 0);
        self.file.write_all_at(&frame, self.end as u64)
    }
}

fn frame_bytes(body: &[u8]) -> usize {
    (size_of::<FrameHeader>() + body.len()).next_multiple_of(BLOCK_BYTES)
}

fn failed(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot use {path:?}: {error}"))
}
