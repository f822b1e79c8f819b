//! What Linux tells of a machine: its hardware, and how busy that is. Whatever `/proc` and `/sys`
//! do not have is left unknown.

mod counters;

use std::fs;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

pub use self::counters::{CpuTimes, ThreadClock, ThreadTimes};

/// A machine's kernel and processors.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    /// Its name, release and architecture.
    pub kernel: Option<String>,
    /// The processor's model.
    pub cpu: Option<String>,
    /// How many CPUs the process may use.
    pub cpus: Option<usize>,
}

/// What a directory is stored on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drive {
    /// Such as ext4.
    pub file_system: Option<String>,
    /// The whole block device, such as nvme0n1.
    pub device: Option<String>,
    /// With "write through" the kernel sends the device no flush, and with "write back" it does.
    pub write_cache: Option<String>,
}

impl Machine {
    /// Call this from a thread that is not pinned to a CPU.
    pub fn observe() -> Self {
        let name = rustix::system::uname();
        let kernel = [name.sysname(), name.release(), name.machine()];
        Self {
            kernel: Some(kernel.map(|part| part.to_string_lossy()).join(" ")),
            cpu: read("/proc/cpuinfo").and_then(|cpus| cpu_model(&cpus)),
            cpus: std::thread::available_parallelism().ok().map(usize::from),
        }
    }

    /// The kernel, in words.
    pub fn kernel(&self) -> String {
        self.kernel.as_deref().unwrap_or("unknown").to_owned()
    }

    /// Such as "16 × AMD EPYC 7313".
    pub fn processors(&self) -> String {
        let count = self.cpus.map_or("-".to_owned(), |count| count.to_string());
        format!("{count} × {}", self.cpu.as_deref().unwrap_or("unknown"))
    }
}

impl Drive {
    /// The drive that holds `directory`.
    pub fn under(directory: &Path) -> Self {
        let status = statx(CWD, directory, AtFlags::empty(), StatxFlags::MNT_ID).ok();
        let disk = status.and_then(|status| {
            let link = format!("/sys/dev/block/{}:{}", status.stx_dev_major, status.stx_dev_minor);
            // A partition has no queue of its own, and lies inside its disk's directory.
            let device = fs::canonicalize(link).ok()?;
            device.ancestors().find(|parent| parent.join("queue").is_dir()).map(Path::to_owned)
        });
        let disk = disk.as_deref();
        Self {
            file_system: status
                .and_then(|status| file_system(&read("/proc/self/mountinfo")?, status.stx_mnt_id)),
            device: disk.and_then(Path::file_name).map(|name| name.to_string_lossy().into_owned()),
            write_cache: disk.and_then(|disk| read(disk.join("queue/write_cache"))),
        }
    }
}

impl std::fmt::Display for Drive {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [file_system, device, cache] = [&self.file_system, &self.device, &self.write_cache]
            .map(|fact| fact.as_deref().unwrap_or("unknown"));
        write!(out, "{file_system} on device {device}, cache mode: {cache}")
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

mod format_2 {
    use super::*;

    crate::schema! {
        // The names are those of the JSON reports.
        struct Machine {
            kernel: Option<String>,
            cpu: Option<String>,
            cpus: Option<usize>,
        }

        struct Drive {
            file_system: Option<String>,
            device: Option<String>,
            write_cache: Option<String>,
        }
    }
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
