//! Whether this machine and these settings can run a node, and what to do if not.
//!
//! It makes the checks of a start, and some that only warn. It leaves no file behind, takes no lock
//! or port, and needs no io_uring, so it is safe beside a running broker.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access, major, minor, statvfs};
use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use stave_protocol::Problem;

use super::{kernel, lockout};
use crate::admission::descriptors;
use crate::cluster::raft::read_metadata;
use crate::config::{Config, Risk};
use crate::data_dir::identity::{DirectorySet, failed};
use crate::data_dir::{self, file_system};
use crate::security::sasl::Users;

const KERNEL_MIN: [u32; 2] = [5, 8];
const DESCRIPTORS_LOW: usize = 4096;
/// The least that a reserve takes, and what must be free beside it.
const HEADROOM_BYTES: u64 = 32 << 20;
const SPACE_LOW_BYTES: u64 = 1 << 30;

/// One finding of [`doctor`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was checked, such as `io_uring`. A name may repeat.
    pub name: &'static str,
    /// How it went.
    pub status: CheckStatus,
    /// What was found.
    pub detail: String,
    /// What to do about it, unless it is fine.
    pub fix: Option<String>,
}

/// How a [`Check`] went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    /// Nothing to do.
    Ok,
    /// A node would run.
    Warning,
    /// A node would not start, or could not keep its promises.
    Failure,
}

impl Check {
    fn of(name: &'static str, outcome: Result<String, Problem>) -> Self {
        match outcome {
            Ok(detail) => Self { name, status: CheckStatus::Ok, detail, fix: None },
            Err(Problem { cause, fix }) => {
                Self { name, status: CheckStatus::Failure, detail: cause, fix: Some(fix) }
            }
        }
    }

    fn warning(name: &'static str, detail: impl Display, fix: &str) -> Self {
        let (detail, fix) = (detail.to_string(), Some(fix.to_owned()));
        Self { name, status: CheckStatus::Warning, detail, fix }
    }
}

/// Checks this machine for the node that [`Config::read`] would make of the same arguments.
pub fn doctor(
    file: Option<&Path>,
    environment: &[(OsString, OsString)],
    overrides: &[String],
) -> Vec<Check> {
    let mut checks = Vec::new();
    let warn = |text| checks.push(Check::warning("settings", text, "correct or remove it"));
    let config = Config::read_and_warn(file, environment, overrides, warn);
    checks.insert(0, Check::of("settings", config.as_ref().map(summary).map_err(Clone::clone)));

    kernel::raise_limits();
    if !config.as_ref().is_ok_and(|config| !config.is_broker) {
        checks.push(check_release(&rustix::system::uname().release().to_string_lossy()));
        checks.push(Check::of("io_uring", kernel::check_io_uring().map(|()| "allowed".into())));
        let limit = getrlimit(Resource::Memlock).current;
        let shown = limit.map_or("unlimited".into(), |bytes| format!("{} KiB", bytes >> 10));
        checks.push(Check::of("memlock", kernel::check_memlock(limit).map(|()| shown)));
    }
    checks.push(check_descriptors(descriptors::limit()));

    let Ok(config) = config else { return checks };
    let risks = config.risks();
    if risks.is_empty() {
        checks.push(Check::of("security", Ok("no port is open without protection".into())));
    }
    checks.extend(risks.iter().map(|risk| Check::warning("security", &risk.cause, &risk.fix)));
    for path in config.directories() {
        let existing = path.ancestors().find(|at| at.exists()).unwrap_or(&path);
        checks.push(check_file_system(&config, &path, existing));
        checks.push(check_write_cache(&path, existing));
        checks.push(check_space(&config, &path, existing));
    }
    let contents = data_dir::check_contents(&config, read_metadata);
    checks.extend(check_logins(&config, contents.as_ref().ok()));
    let contents = contents
        .map(|set| format!("directories in use: {}, new: {}", set.members.len(), set.new.len()));
    checks.push(Check::of("data", contents));
    checks
}

fn summary(config: &Config) -> String {
    let roles = match (config.is_broker, config.is_controller) {
        (false, _) => "a controller".to_owned(),
        (true, is_controller) => {
            format!(
                "a broker{}, shards: {}",
                if is_controller { " and controller" } else { "" },
                config.shards
            )
        }
    };
    let clients = config.listeners.iter().map(|one| format!(", {}://{}", one.name, one.advertised));
    let internal = Some(&config.internal_advertised).filter(|address| address.port != 0);
    let internal = internal.map(|address| format!(", other nodes dial {address}"));
    let addresses = String::from_iter(clients.chain(internal));
    format!("node {}, {roles}, voters: {}{addresses}", config.node_id, config.voter_count())
}

/// The stored users are those in this node's copy of the metadata, or before it has one those that
/// a new cluster would store. `directories` is `None` if they cannot be used.
fn check_logins(config: &Config, directories: Option<&DirectorySet>) -> Vec<Check> {
    const NAME: &str = "logins";
    if config.sasl.is_empty() {
        return Vec::new();
    }
    let image = directories.and_then(|set| read_metadata(&set.raft_directory().ok()??).ok());
    let is_new = directories.is_some_and(|set| !set.is_member());
    let (users, are_all_known) = match image.filter(|image| !image.first_founding.is_nil()) {
        Some(image) => (Users::clone(&image.users), true),
        None if is_new => {
            let preset = data_dir::preset(config, false).unwrap_or_default();
            (preset.users, config.is_only_voter())
        }
        None => (Users::default(), false),
    };
    let risks = lockout::risks(config, &users);
    if risks.is_empty() {
        let detail = match is_new && !lockout::risks(config, &Users::default()).is_empty() {
            true => {
                "every listener with SASL has a user, once a new cluster has stored its first users"
            }
            false => "every listener with SASL has a user",
        };
        return vec![Check::of(NAME, Ok(detail.into()))];
    }
    let doubt = match are_all_known {
        true => "",
        false => "unless the cluster has stored users, which this node cannot read yet, ",
    };
    let warn = |risk: &Risk| Check::warning(NAME, format!("{doubt}{}", risk.cause), &risk.fix);
    risks.iter().map(warn).collect()
}

fn check_release(release: &str) -> Check {
    let numbers = release.split(|letter: char| !letter.is_ascii_digit()).take(2);
    let version = Vec::from_iter(numbers.map(|number| number.parse().unwrap_or(0)));
    let outcome = if version[..] >= KERNEL_MIN[..] {
        Ok(format!("Linux {release}"))
    } else {
        let [major, minor] = KERNEL_MIN;
        let fix = format!("use Linux {major}.{minor} or later");
        Err(Problem::new(format!("Linux {release} is too old for Stave's use of io_uring"), fix))
    };
    Check::of("kernel", outcome)
}

fn check_descriptors(limit: usize) -> Check {
    let detail = format!("{limit}, of which clients may have {}", descriptors::for_clients(limit));
    let fix = "raise the hard limit: `ulimit -n 65536` in a shell, LimitNOFILE=65536 under \
               systemd, or `--ulimit nofile=65536` for Docker";
    match limit {
        ..DESCRIPTORS_LOW => Check::warning("descriptors", detail, fix),
        _ => Check::of("descriptors", Ok(detail)),
    }
}

/// `existing` is `path` itself, or its nearest ancestor that exists.
fn check_file_system(config: &Config, path: &Path, existing: &Path) -> Check {
    const NAME: &str = "file_system";
    let usable = data_dir::check_location(path, config.allow_tmpfs).and_then(|is_volatile| {
        // The dot makes a file in the way an error.
        let writable = access(existing.join("."), Access::WRITE_OK | Access::EXEC_OK);
        writable.map(|()| is_volatile).map_err(|error| failed(path, &error.into()))
    });
    let direct = match usable {
        Err(error) => return Check::of(NAME, Err(error)),
        Ok(true) => {
            let detail = format!("{path:?} is on tmpfs: what it holds will not survive a reboot");
            return Check::warning(NAME, detail, "use it only for a test");
        }
        Ok(false) => file_system::would_have_direct_io(existing)
            .or_else(|_| file_system::has_direct_io(&path.join(data_dir::LOCK))),
    };
    match direct {
        Ok(true) => Check::of(NAME, Ok(format!("{path:?} is writable, with direct IO"))),
        Ok(false) => Check::of(NAME, Err(data_dir::no_direct_io(path))),
        Err(_) => {
            let detail = format!("only a start can tell whether {path:?} has direct IO");
            Check::warning(NAME, detail, data_dir::CHOOSE_A_DISK)
        }
    }
}

fn check_write_cache(path: &Path, existing: &Path) -> Check {
    let number = existing.metadata().map_or(0, |found| found.dev());
    let device = format!("{}:{}", major(number), minor(number));
    // A partition's queue is its disk's.
    let read = |up| fs::read_to_string(format!("/sys/dev/block/{device}/{up}queue/write_cache"));
    let mode = read("").or_else(|_| read("../")).unwrap_or_default();
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&device));
    judge_write_cache(path, mode.trim(), mount.and_then(|line| line.rsplit(' ').next()))
}

fn judge_write_cache(path: &Path, mode: &str, mount_options: Option<&str>) -> Check {
    const NAME: &str = "write_cache";
    let mut options = mount_options.unwrap_or_default().split(',');
    let fine = |what| Check::of(NAME, Ok(format!("the device under {path:?} {what}")));
    match (mode, options.find(|option| ["nobarrier", "barrier=0"].contains(option))) {
        ("write through", _) => fine("says that it has no volatile cache, so it gets no flushes"),
        (_, Some(option)) => {
            let cause =
                format!("{path:?} is mounted with {option}, so no flush reaches its device");
            Check::of(NAME, Err(Problem::new(cause, format!("mount it without {option}"))))
        }
        ("write back", None) => fine("has a volatile cache, which is flushed before each ack"),
        _ => Check::warning(
            NAME,
            format!("no block device shows under {path:?}, so its cache is unknown"),
            "make sure that the storage honours flushes, or use a local disk with ext4 or XFS",
        ),
    }
}

fn check_space(config: &Config, path: &PathBuf, existing: &Path) -> Check {
    const NAME: &str = "free_space";
    const FIX: &str = "free some space, or choose a larger disk";
    let free_bytes = match statvfs(existing) {
        Ok(stats) => stats.f_bavail.saturating_mul(stats.f_frsize),
        Err(error) => return Check::of(NAME, Err(failed(path, &error.into()))),
    };
    let reserve_bytes = data_dir::unwritten_bytes(config, path);
    let journals = match reserve_bytes == 0 || path.join("journals").exists() {
        true => 0,
        false => u64::from(config.shards).div_ceil(config.log_dirs.len() as u64),
    };
    let held_bytes = path.join("reserve").metadata().map_or(0, |file| file.len());
    let needed_bytes = journals * config.journal_bytes
        + (reserve_bytes + HEADROOM_BYTES).saturating_sub(held_bytes);
    let detail = format!("{path:?} has {} MiB free", free_bytes >> 20);
    if free_bytes < needed_bytes {
        let cause = format!("{detail}, and needs {} MiB to take any record", needed_bytes >> 20);
        Check::of(NAME, Err(Problem::new(cause, FIX)))
    } else if free_bytes < needed_bytes + SPACE_LOW_BYTES {
        Check::warning(NAME, detail, FIX)
    } else {
        Check::of(NAME, Ok(detail))
    }
}

#[cfg(test)]
mod tests {
    use super::CheckStatus::{Failure, Ok, Warning};
    use super::*;

    #[test]
    fn a_kernel_is_judged_by_its_first_two_numbers() {
        let releases = ["5.8.0", "5.15.0-91-generic", "6.1", "5.4.210", "4.18.0-553.el8", "odd"];
        let statuses = releases.map(|release| check_release(release).status);
        assert_eq!(statuses, [Ok, Ok, Ok, Failure, Failure, Failure]);
    }

    #[test]
    fn a_volatile_cache_is_fine_unless_flushes_are_turned_off() {
        let judge = |mode, options| judge_write_cache(Path::new("/d"), mode, Some(options)).status;
        assert_eq!(judge("write back", "rw,discard"), Ok);
        assert_eq!(judge("write back", "rw,nobarrier"), Failure);
        assert_eq!(judge("write through", "rw,nobarrier"), Ok);
        assert_eq!(judge("", "rw"), Warning);
    }

    #[test]
    fn the_users_of_a_formatted_directory_count_and_a_node_that_will_join_others_is_not_sure() {
        let (formatted, empty) = (data_dir::tests::formatted(), tempfile::tempdir().unwrap());
        let check = |directory: &Path, more: &str| {
            let settings = format!(
                "listeners=SASL_PLAINTEXT://127.0.0.1:1,CONTROLLER://127.0.0.1:2 node.id=1 \
                 controller.listener.names=CONTROLLER sasl.enabled.mechanisms=SCRAM-SHA-512 {more}"
            );
            let mut settings = Vec::from_iter(settings.split_whitespace().map(str::to_owned));
            settings.push(format!("log.dirs={}", directory.display()));
            let config = Config::load(None, &settings).unwrap();
            let set = data_dir::check_contents(&config, read_metadata).unwrap();
            check_logins(&config, Some(&set)).remove(0)
        };
        let among_others = "controller.quorum.voters=1@127.0.0.1:2,2@127.0.0.1:3";
        assert_eq!(["", among_others].map(|more| check(formatted.path(), more).status), [Ok, Ok]);
        for (found, start) in [
            (check(formatted.path(), "sasl.enabled.mechanisms=SCRAM-SHA-256"), "nobody can log in"),
            (check(empty.path(), ""), "nobody can log in"),
            (check(empty.path(), among_others), "unless the cluster has stored users"),
        ] {
            assert!(found.status == Warning && found.detail.starts_with(start), "{found:?}");
        }
    }

    #[test]
    fn few_descriptors_earn_a_warning() {
        assert_eq!([1024, 65536].map(|limit| check_descriptors(limit).status), [Warning, Ok]);
    }

    #[test]
    fn journals_that_cannot_fit_are_a_failure() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().to_owned();
        let config = Config::load(None, &[]).unwrap();
        let config = Config { log_dirs: vec![path.clone()], journal_bytes: 1 << 50, ..config };
        assert_eq!(check_space(&config, &path, &path).status, Failure);
    }
}
