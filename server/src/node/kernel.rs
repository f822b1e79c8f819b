//! What the runtime needs of the kernel: io_uring, locked memory and file descriptors.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stave_protocol::Problem;

/// glommio refuses to start with less.
const MEMLOCK_MIN_BYTES: u64 = 512 << 10;
const RAISE_MEMLOCK: &str = "raise it: `ulimit -l 8192` in a shell, LimitMEMLOCK=8M under \
                             systemd, or `--ulimit memlock=8388608` for Docker";

/// Raises the soft limits to the hard ones, and checks that a shard could start.
pub fn check_kernel() -> Result<(), Problem> {
    raise_limits();
    check_memlock(getrlimit(Resource::Memlock).current)?;
    check_io_uring()
}

pub(crate) fn raise_limits() {
    raise(Resource::Nofile);
    raise(Resource::Memlock);
}

pub(super) fn check_io_uring() -> Result<(), Problem> {
    open_ring().map(drop).map_err(|error| {
        let sysctl = fs::read_to_string("/proc/sys/kernel/io_uring_disabled").unwrap_or_default();
        explain(&error, sysctl.trim())
    })
}

fn raise(resource: Resource) {
    let maximum = getrlimit(resource).maximum;
    if let Err(error) = setrlimit(resource, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the soft limit on {resource:?}: {error}");
    }
}

pub(super) fn check_memlock(limit_bytes: Option<u64>) -> Result<(), Problem> {
    match limit_bytes {
        Some(bytes) if bytes < MEMLOCK_MIN_BYTES => Err(Problem::new(
            format!(
                "the limit on locked memory (memlock) is {} KiB, and io_uring needs {} KiB",
                bytes >> 10,
                MEMLOCK_MIN_BYTES >> 10
            ),
            RAISE_MEMLOCK,
        )),
        _ => Ok(()),
    }
}

fn open_ring() -> io::Result<OwnedFd> {
    let mut parameters = [0u64; 15];
    // SAFETY: the kernel reads and writes one `io_uring_params` at the pointer. That is 120 bytes,
    // as the array is, and all zeroes ask for the defaults.
    match unsafe { libc::syscall(libc::SYS_io_uring_setup, 1u32, parameters.as_mut_ptr()) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and nothing else owns it.
        ring => Ok(unsafe { OwnedFd::from_raw_fd(ring as RawFd) }),
    }
}

/// `sysctl` is the value of `kernel.io_uring_disabled`, which kernels before 6.6 lack.
fn explain(error: &io::Error, sysctl: &str) -> Problem {
    const ALLOW: &str = "allow io_uring_setup, io_uring_enter and io_uring_register in the seccomp \
                         profile (Docker's default one blocks them) or in SystemCallFilter";
    match (error.raw_os_error(), sysctl) {
        (Some(libc::EPERM), "1" | "2") => Problem::new(
            format!("io_uring is turned off by the sysctl kernel.io_uring_disabled={sysctl}"),
            "run `sysctl -w kernel.io_uring_disabled=0` as root, and keep it in /etc/sysctl.d",
        ),
        (Some(libc::EPERM | libc::EACCES), _) => {
            Problem::new("io_uring is blocked by seccomp or by a security module", ALLOW)
        }
        (Some(libc::ENOSYS), _) => Problem::new(
            "the kernel has no io_uring, or seccomp hides it",
            format!("use Linux 5.8 or later, and {ALLOW}"),
        ),
        (Some(libc::ENOMEM), _) => Problem::new(
            "this user's processes have used up the limit on locked memory (memlock)",
            RAISE_MEMLOCK,
        ),
        _ => Problem::new(
            format!("cannot set up io_uring: {error}"),
            "check the process's limits with `ulimit -a`",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_that_runs_the_tests_passes_and_the_soft_limits_rise() {
        assert_eq!(check_kernel(), Ok(()));
        for limit in [Resource::Nofile, Resource::Memlock].map(getrlimit) {
            assert_eq!(limit.current, limit.maximum);
        }
    }

    #[test]
    fn too_little_memlock_is_named_with_its_fix() {
        assert_eq!((check_memlock(None), check_memlock(Some(512 << 10))), (Ok(()), Ok(())));
        let error = check_memlock(Some(64 << 10)).unwrap_err();
        assert!(error.cause.contains("is 64 KiB") && error.fix.contains("ulimit -l"), "{error:?}");
    }

    #[test]
    fn each_way_of_blocking_io_uring_has_its_own_fix() {
        for (code, sysctl, fix) in [
            (libc::EPERM, "2", "sysctl -w"),
            (libc::EPERM, "0", "seccomp"),
            (libc::EPERM, "", "seccomp"),
            (libc::ENOSYS, "", "Linux 5.8"),
            (libc::ENOMEM, "0", "ulimit -l"),
        ] {
            let error = explain(&io::Error::from_raw_os_error(code), sysctl);
            assert!(error.fix.contains(fix), "{error:?}");
        }
    }
}
