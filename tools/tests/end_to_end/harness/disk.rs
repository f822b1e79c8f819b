//! Small file systems that a test can fill.

use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use super::command::scratch;
use super::skip;

/// A file system in a mount namespace of its own. The process that holds the namespace ends with its
/// input, and other processes get in through its working directory.
pub(crate) struct SmallDisk(Child);

impl SmallDisk {
    /// Any user may mount this in a user namespace.
    pub(crate) fn tmpfs(mebibytes: u64) -> Self {
        let script = format!("mount -t tmpfs -o size={mebibytes}m tmpfs point");
        Self::mount(&["--map-root-user"], &script).expect("this test needs user namespaces")
    }

    /// On a loop device, which takes root. The smallest XFS has 300 MiB, so a file takes up the excess.
    pub(crate) fn xfs(free_mebibytes: u64) -> Option<Self> {
        let script = format!(
            "truncate --size=320M image
             PATH=$PATH:/usr/sbin:/sbin mkfs.xfs -q image
             mount -o loop image point
             free_bytes=$(($(stat --file-system --format='%a * %S' point)))
             fallocate --length $((free_bytes - {free_mebibytes} * 1048576)) point/ballast"
        );
        let skip_if_forbidden = |why: &String| {
            let is_forbidden = why.starts_with("unshare:") || why.starts_with("mount:");
            assert!(is_forbidden, "this test needs xfsprogs: {why}");
            skip(&format!("mounting XFS needs root and a loop device: {why}"));
        };
        Self::mount(&[], &script).inspect_err(skip_if_forbidden).ok()
    }

    fn mount(options: &[&str], script: &str) -> Result<Self, String> {
        let directory = scratch();
        let script = format!("mkdir point\n{script}\ncd point\necho mounted\nread _");
        let mut command = Command::new("unshare");
        command.args(options).args(["--mount", "sh", "-ec", &script]).current_dir(directory.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut disk = Self(command.spawn().expect("this test needs util-linux's unshare"));
        if BufReader::new(disk.0.stdout.take().unwrap()).lines().next().is_none() {
            return Err(io::read_to_string(disk.0.stderr.take().unwrap()).unwrap());
        }
        // Removing the mount point only detaches it, and the working directory keeps it alive.
        Ok(disk)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/cwd/{name}", self.0.id()).into()
    }

    pub(crate) fn free_bytes(&self) -> u64 {
        let statistics = rustix::fs::statvfs(self.path("")).unwrap();
        statistics.f_bavail * statistics.f_frsize
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
