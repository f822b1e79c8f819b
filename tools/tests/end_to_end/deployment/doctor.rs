//! `stave doctor`, and settings in the environment.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use super::Site;
use crate::harness::command::{Job, run, stave_with_little_memlock};

/// Each check that failed, with its finding and its fix. Neither a full disk nor a careless mount
/// on the test's own machine is the test's business.
#[track_caller]
fn failures(doctor: &mut Command) -> Vec<String> {
    let exit = run(doctor.arg("--json"));
    let report: Value = serde_json::from_str(&exit.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let failed = Vec::from_iter(checks.iter().filter(|check| check["status"] == "failure"));
    assert_eq!(report["ok"], failed.is_empty());
    assert_eq!(exit.code, Some((!failed.is_empty()).into()), "{exit:#?}");
    let failed = failed.into_iter().filter(|check| check["name"] != "write_cache");
    failed.map(|check| format!("{}: {} {}", check["name"], check["detail"], check["fix"])).collect()
}

#[track_caller]
fn assert_fails(doctor: &mut Command, words: &[&str]) {
    let failures = failures(doctor);
    let [only] = &failures[..] else { panic!("{failures:#?}") };
    assert!(words.iter().all(|word| only.contains(word)), "{only}");
}

#[test]
fn a_suitable_machine_passes_every_check_and_nothing_is_created() {
    let site = Site::new();
    fs::write(site.path("file"), "log.dirs=a,b/c\nnum.shards=1\nnum.partition=3").unwrap();
    assert_eq!(failures(&mut site.command("doctor file")), [""; 0]);
    let table = site.run("doctor file").stdout;
    let names =
        "settings kernel io_uring memlock descriptors file_system write_cache free_space data";
    assert!(names.split(' ').all(|name| table.contains(name)), "{table}");
    assert!(table.contains("did you mean num.partitions?"), "{table}");
    assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 1);
}

#[test]
fn each_fault_is_named_with_its_fix() {
    let site = Site::new();
    let mut little = stave_with_little_memlock("doctor --override num.shards=0");
    let found = failures(&mut little).join("\n");
    assert!(found.contains("from 1 to 1024") && found.contains("ulimit -l"), "{found}");
    assert_fails(site.command("doctor").env("KAFKA_NODE_ID", "one"), &["settings", "node.id"]);
    let doctor =
        |setting| site.command(&format!("doctor --override num.shards=1 --override {setting}"));
    let found = failures(&mut doctor("log.dirs=/dev/shm/stave-doctor")).join("\n");
    assert!(found.contains("on tmpfs"), "{found}");
    fs::write(site.path("file"), "").unwrap();
    assert_fails(&mut doctor("log.dirs=file/data"), &["file_system", "in the way"]);
    assert_fails(&mut doctor("log.dirs=a,a"), &["data", "listed twice"]);
}

/// As a container's default profile does.
fn forbid_io_uring() -> std::io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_io_uring_setup as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only copies the program, which outlives the call.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

#[test]
fn the_offline_tools_run_where_io_uring_is_blocked() {
    let site = super::fixtures::unpack(1);
    let blocked = |line| {
        let mut command = site.command(line);
        // SAFETY: it makes two system calls, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(forbid_io_uring) };
        command
    };
    assert_fails(&mut blocked("doctor --override num.shards=1"), &["io_uring", "seccomp profile"]);
    assert_eq!(run(&mut blocked("log verify stopped")).code, Some(0));
}

#[test]
fn a_local_cluster_ignores_the_settings_in_its_users_environment() {
    let site = Site::new();
    let mut dev = site.command("dev --brokers 1 --override num.shards=1");
    let mut job =
        Job::start(dev.env("STAVE_LOG_DIRS", site.path("mine")).env("KAFKA_NODE_ID", "x"));
    job.await_word("bootstrap.servers=");
    job.signal(Signal::INT);
    assert_eq!((job.finish().code, site.path("mine").exists()), (Some(0), false));
}
