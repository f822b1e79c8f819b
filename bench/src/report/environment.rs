//! The machine that a benchmark ran on. What the kernel does not tell is left unknown.

use std::fs;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use serde::{Deserialize, Serialize};

use crate::cluster::Site;

/// The bench's own machine, which is also the brokers' only if the bench started them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Environment {
    pub(super) client_only: bool,
    pub(super) debug_build: bool,
    pub(super) kernel: Option<String>,
    pub(super) cpu: Option<String>,
    /// How many CPUs the bench may use.
    pub(super) cpus: Option<usize>,
    /// Under the local brokers' data, or else under the current directory.
    pub(super) file_system: Option<String>,
    pub(super) device: Option<String>,
    /// With "write through" the kernel sends the device no flush, and with "write back" it does.
    pub(super) write_cache: Option<String>,
}

impl Environment {
    pub(super) fn observe(site: Option<&Site>) -> Self {
        // The brokers' own directory goes with them, and its parent stays.
        let parent = site.and_then(|site| Path::new(&site.directory).parent());
        Self { client_only: site.is_none(), ..Self::at(parent.unwrap_or(Path::new("."))) }
    }

    /// With the disk that holds `directory`.
    pub(crate) fn at(directory: &Path) -> Self {
        let status = statx(CWD, directory, AtFlags::empty(), StatxFlags::MNT_ID).ok();
        let disk = status.and_then(|status| {
            let link = format!("/sys/dev/block/{}:{}", status.stx_dev_major, status.stx_dev_minor);
            // A partition has no queue of its own, and lies inside its disk's directory.
            let device = fs::canonicalize(link).ok()?;
            device.ancestors().find(|parent| parent.join("queue").is_dir()).map(Path::to_owned)
        });
        let (name, disk) = (rustix::system::uname(), disk.as_deref());
        let kernel = [name.sysname(), name.release(), name.machine()];
        Self {
            client_only: false,
            debug_build: cfg!(debug_assertions),
            kernel: Some(kernel.map(|part| part.to_string_lossy()).join(" ")),
            cpu: read("/proc/cpuinfo").and_then(|cpus| cpu_model(&cpus)),
            cpus: std::thread::available_parallelism().ok().map(usize::from),
            file_system: status
                .and_then(|status| file_system(&read("/proc/self/mountinfo")?, status.stx_mnt_id)),
            device: disk.and_then(Path::file_name).map(|name| name.to_string_lossy().into_owned()),
            write_cache: disk.and_then(|disk| read(disk.join("queue/write_cache"))),
        }
    }

    pub(super) fn kernel(&self) -> String {
        self.kernel.as_deref().unwrap_or("unknown").to_owned()
    }

    pub(super) fn processors(&self) -> String {
        let count = self.cpus.map_or("-".to_owned(), |count| count.to_string());
        format!("{count} × {}", self.cpu.as_deref().unwrap_or("unknown"))
    }

    /// Such as "ext4 on device vda, cache mode: write back".
    pub(crate) fn disk(&self) -> String {
        let [file_system, device, cache] = [&self.file_system, &self.device, &self.write_cache]
            .map(|fact| fact.as_deref().unwrap_or("unknown"));
        format!("{file_system} on device {device}, cache mode: {cache}")
    }
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim().to_owned())
}

fn cpu_model(cpus: &str) -> Option<String> {
    let line = cpus.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

fn file_system(mounts: &str, mount_id: u64) -> Option<String> {
    let line = mounts.lines().find(|line| line.starts_with(&format!("{mount_id} ")))?;
    Some(line.split_once(" - ")?.1.split(' ').next()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_found_by_its_whole_id() {
        let mounts = "251 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
                      25 251 8:17 / /data rw - xfs /dev/sdb1 rw";
        let found = [251, 25, 2].map(|id| file_system(mounts, id));
        assert_eq!(found, [Some("ext4".into()), Some("xfs".into()), None]);
    }

    #[test]
    fn a_cpu_that_gives_no_model_stays_unknown() {
        assert_eq!(cpu_model("model\t: 85\nmodel name\t: Some CPU\n").unwrap(), "Some CPU");
        assert_eq!(cpu_model("processor\t: 0\nCPU part\t: 0xd0c\n"), None);
    }
}
