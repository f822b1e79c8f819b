//! Looks for the files that may or may not be mounted into a container.

use std::path::Path;

use stave_protocol::Problem;

/// Whether something is at `path`. Not to know is an error, since the file may have the node's TLS
/// or its authorizer.
pub(super) fn is_mounted(path: &Path) -> Result<bool, Problem> {
    match path.try_exists() {
        Ok(false) if path.is_symlink() => Err(Problem::new(
            format!("{path:?} is a link to a file that does not exist"),
            "mount that file too, or remove the link",
        )),
        found => found.map_err(|error| {
            Problem::new(
                format!("cannot tell whether {path:?} is mounted: {error}"),
                "let the node's user enter each directory on that path, or remove the mount",
            )
        }),
    }
}
