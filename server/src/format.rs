//! Format versions, and small files that are replaced whole.
//!
//! A file is an 8-byte magic, a little-endian `u16` version, a postcard body, and a little-endian
//! CRC-32C of all that. Only the body may differ between versions, so any release can tell a newer
//! file from a damaged one. A crash leaves the old file or the new one, never a mixture.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// A version of all that nodes store and send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Format(pub(crate) u16);

impl Format {
    pub(crate) const V1: Self = Self(1);
    pub(crate) const V2: Self = Self(2);
    /// The newest that this release knows.
    pub(crate) const NEWEST: Self = Self::V2;
}

impl Default for Format {
    fn default() -> Self {
        Self::V1
    }
}

/// What a file holds, with a schema for each format.
pub(crate) trait Contents: Sized {
    const MAGIC: [u8; 8];

    /// The oldest format that can hold this value, and the value in that format's schema.
    fn encode(&self) -> postcard::Result<(Format, Vec<u8>)>;

    /// The value, and whatever follows it.
    fn decode(format: Format, body: &[u8]) -> postcard::Result<(Self, &[u8])>;
}

/// Why a file that exists cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FormatError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{path:?} is damaged: {reason}")]
    Damaged { path: PathBuf, reason: &'static str },
    #[error("{path:?} has format version {version}, and this release reads up to {}", Format::NEWEST.0)]
    Newer { path: PathBuf, version: u16 },
}

/// Replaces the file. It is durable when this returns. Calls for one path must not overlap.
pub(crate) fn save(path: &Path, value: &impl Contents) -> io::Result<()> {
    save_with(path, value, |temporary, _| File::create(temporary))
}

/// [`save`], into the empty file that `create` makes for so many bytes.
pub(crate) fn save_with<T: Contents>(
    path: &Path,
    value: &T,
    create: impl FnOnce(&Path, usize) -> io::Result<File>,
) -> io::Result<()> {
    let (format, body) = value.encode().map_err(io::Error::other)?;
    let mut bytes = [&T::MAGIC[..], &format.0.to_le_bytes(), &body].concat();
    bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());

    let temporary = path.with_added_extension("tmp");
    create(&temporary, bytes.len())
        .and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_all()))
        .and_then(|()| fs::rename(&temporary, path))
        .map_err(|error| {
            // On a full disk the temporary file holds space that others need.
            let _ = fs::remove_file(&temporary);
            failed("write", path, &error)
        })?;
    sync_parent(path)
}

/// Reads the file, or gives `None` if there is none.
pub(crate) fn load<T: Contents>(path: &Path) -> Result<Option<T>, FormatError> {
    let bytes = match fs::read(path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(failed("read", path, &error).into()),
    };
    let damaged = |reason| FormatError::Damaged { path: path.to_owned(), reason };
    let (covered, checksum) = bytes.split_last_chunk().ok_or_else(|| damaged("it is cut short"))?;
    let rest =
        covered.strip_prefix(&T::MAGIC).ok_or_else(|| damaged("its magic number is wrong"))?;
    let (version, body) = rest.split_first_chunk().ok_or_else(|| damaged("it is cut short"))?;
    if crc32c::crc32c(covered) != u32::from_le_bytes(*checksum) {
        return Err(damaged("its checksum does not match"));
    }
    let format = Format(u16::from_le_bytes(*version));
    if format > Format::NEWEST {
        return Err(FormatError::Newer { path: path.to_owned(), version: format.0 });
    }
    match T::decode(format, body) {
        Ok((value, [])) if format >= Format::V1 => Ok(Some(value)),
        _ => Err(damaged("its contents do not decode")),
    }
}

/// Creates a directory and any missing parents, each of them durably.
pub(crate) fn create_directory(path: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|at| !at.as_os_str().is_empty() && !at.is_dir()).collect();
    fs::create_dir_all(path).map_err(|error| failed("create", path, &error))?;
    missing.into_iter().try_for_each(sync_parent)
}

/// Makes the name of a new or renamed file durable.
pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let parent = parent.unwrap_or(Path::new("."));
    File::open(parent)
        .and_then(|directory| directory.sync_all())
        .map_err(|error| failed("sync", parent, &error))
}

fn failed(operation: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {operation} {path:?}: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    macro_rules! contents {
        ($($type:ty: $magic:literal),*) => {$(
            impl Contents for $type {
                const MAGIC: [u8; 8] = *$magic;

                fn encode(&self) -> postcard::Result<(Format, Vec<u8>)> {
                    Ok((Format::V1, postcard::to_stdvec(self)?))
                }

                fn decode(_: Format, body: &[u8]) -> postcard::Result<(Self, &[u8])> {
                    postcard::take_from_bytes(body)
                }
            }
        )*};
    }

    contents!(String: b"STAVTEST", u8: b"STAVTEST", Box<str>: b"STAVELSE");

    fn saved() -> (tempfile::TempDir, PathBuf) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        save(&path, &"first".to_owned()).unwrap();
        (directory, path)
    }

    fn is_damaged<T: Contents>(path: &Path) -> bool {
        matches!(load::<T>(path), Err(FormatError::Damaged { .. }))
    }

    #[test]
    fn a_save_replaces_the_file_and_any_temporary_file_that_a_crash_left() {
        let (directory, path) = saved();
        fs::write(path.with_added_extension("tmp"), [7; 100]).unwrap();
        assert_eq!(load::<String>(&path).unwrap().unwrap(), "first");
        save(&path, &"second".to_owned()).unwrap();
        assert_eq!(load::<String>(&path).unwrap().unwrap(), "second");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }

    #[test]
    fn a_failed_save_keeps_the_old_file() {
        let (_directory, path) = saved();
        fs::create_dir(path.with_added_extension("tmp")).unwrap();
        assert!(
            save(&path, &"second".to_owned()).unwrap_err().to_string().contains("cannot write")
        );
        assert_eq!(load::<String>(&path).unwrap().unwrap(), "first");
    }

    #[test]
    fn a_missing_file_is_none_and_an_unreadable_one_is_an_error() {
        let directory = tempfile::tempdir().unwrap();
        assert_eq!(load::<u8>(&directory.path().join("absent")).unwrap(), None);
        assert!(matches!(load::<u8>(directory.path()), Err(FormatError::Io(_))));
    }

    #[test]
    fn a_file_that_is_cut_or_changed_at_any_byte_is_damaged() {
        let (_directory, path) = saved();
        let whole = fs::read(&path).unwrap();
        for position in 0..whole.len() {
            let mut changed = whole.clone();
            changed[position] ^= 2;
            for bytes in [&changed, &whole[..position]] {
                fs::write(&path, bytes).unwrap();
                assert!(is_damaged::<String>(&path), "{bytes:?}");
            }
        }
    }

    #[test]
    fn a_file_of_another_kind_is_damaged() {
        let (_directory, path) = saved();
        assert!(is_damaged::<Box<str>>(&path));
        assert!(is_damaged::<u8>(&path));
    }
}
