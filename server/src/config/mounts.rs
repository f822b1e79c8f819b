//! Looks for the files that may or may not be mounted into a container.

use std::path::Path;

use stave_protocol::Problem;

/// Whether something is at `path`. Not to know is an error, since the file may have the node's TLS
/// or its authorizer.
pub(super) fn is_mounted(path: &Path) -> Result<bool, Problem> {
    let is_there = path.try_exists().map_err(|error| {
        Problem::new(
            format!("cannot tell whether {path:?} is mounted: {error}"),
            "let the node's user enter each directory on that path, or remove the mount",
        )
    })?;
    // The file, and the directory that it would be in.
    match path.ancestors().take(2).find(|at| at.is_symlink() && !at.exists()) {
        Some(link) => Err(Problem::new(
            format!("{link:?} is a link to a file that does not exist"),
            "mount that file too, or remove the link",
        )),
        None => Ok(is_there),
    }
}
