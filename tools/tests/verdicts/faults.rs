//! Ways to make a real process's disk slow, or its CPU scarce. Each ends when it is dropped.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io, thread};

use rustix::process::{Pid, setpriority_process};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use stave_protocol::machine::Drive;

/// A cgroup that caps one process's writes a second, as a cloud volume does.
pub(crate) struct DiskLimit {
    pid: u32,
    group: PathBuf,
    /// The cgroup that the process came from.
    home: PathBuf,
    /// The device's numbers, as `major:minor`.
    device: String,
    is_version_1: bool,
}

impl DiskLimit {
    pub(crate) fn on(pid: u32, directory: &Path) -> io::Result<Self> {
        let name = Drive::under(directory)
            .device
            .ok_or(io::Error::other("the data is on no block device"))?;
        let device = fs::read_to_string(format!("/sys/block/{name}/dev"))?.trim().to_owned();
        let is_version_1 = Path::new("/sys/fs/cgroup/blkio").exists();
        let (root, controller) = if is_version_1 {
            ("/sys/fs/cgroup/blkio", ":blkio:")
        } else {
            ("/sys/fs/cgroup", "0::")
        };
        let groups = fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
        let home = groups
            .lines()
            .find_map(|line| line.split_once(controller))
            .ok_or(io::ErrorKind::NotFound)?
            .1;
        let (group, home) =
            (format!("{root}/stave-test-{pid}").into(), format!("{root}{home}").into());
        fs::create_dir(&group)?;
        let limit = Self { pid, group, home, device, is_version_1 };
        limit.set(1_000_000)?;
        fs::write(limit.group.join("cgroup.procs"), pid.to_string())?;
        Ok(limit)
    }

    pub(crate) fn set(&self, writes_per_s: u32) -> io::Result<()> {
        let (file, key) = if self.is_version_1 {
            ("blkio.throttle.write_iops_device", "")
        } else {
            ("io.max", "wiops=")
        };
        fs::write(self.group.join(file), format!("{} {key}{writes_per_s}", self.device))
    }
}

impl Drop for DiskLimit {
    fn drop(&mut self) {
        _ = fs::write(self.home.join("cgroup.procs"), self.pid.to_string());
        _ = fs::remove_dir(&self.group);
    }
}

/// One CPU, and threads that always want it.
pub(crate) struct BusyCpu {
    pub(crate) number: usize,
    /// Of a CPU that is left free.
    pub(crate) other_number: usize,
    only: CpuSet,
    others: CpuSet,
    /// The threads spin for as long as this lives.
    _alive: Arc<()>,
}

impl BusyCpu {
    /// None if that would leave no other CPU.
    pub(crate) fn with_rivals(count: usize) -> Option<Self> {
        let allowed = sched_getaffinity(None).ok()?;
        let mut numbers = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        let (number, other_number) = (numbers.next()?, numbers.next()?);
        let (mut only, mut others) = (CpuSet::new(), allowed);
        only.set(number);
        others.unset(number);
        let _alive = Arc::new(());
        for alive in Vec::from_iter((0..count).map(|_| Arc::downgrade(&_alive))) {
            thread::spawn(move || {
                sched_setaffinity(None, &only).unwrap();
                while alive.strong_count() > 0 {}
            });
        }
        Some(Self { number, other_number, only, others, _alive })
    }

    /// Moves every thread of a process here, at a lower priority.
    pub(crate) fn confine(&self, pid: u32, niceness: i32) {
        // A thread may have ended.
        for thread in threads(pid) {
            _ = sched_setaffinity(thread, &self.only)
                .and_then(|()| setpriority_process(thread, niceness));
        }
    }

    /// Moves every thread of a process to the other CPUs, so that the fault is not its own too.
    pub(crate) fn keep_off(&self, pid: u32) {
        threads(pid).for_each(|thread| _ = sched_setaffinity(thread, &self.others));
    }
}

fn threads(pid: u32) -> impl Iterator<Item = Option<Pid>> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    tasks.map(|task| Pid::from_raw(task.unwrap().file_name().to_str().unwrap().parse().unwrap()))
}
