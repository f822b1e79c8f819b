//! A broker really asks the kernel for durability, which no kill of a process can show.
//!
//! What goes through io_uring is judged by the flags of its descriptors. Blocking calls are
//! recorded by `trace.c`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use stave_bench::{DataDirectory, Port};

use crate::harness::client::Client;
use crate::harness::command::{Job, brokers_under, run, scratch, stave};

/// A single broker that has just acknowledged the first record of a new segment.
struct Traced {
    job: Job,
    home: DataDirectory,
    _port: Port,
}

#[derive(Debug)]
struct Call {
    thread: String,
    name: String,
    path: PathBuf,
}

impl Traced {
    fn start() -> Self {
        let (home, port) = (scratch(), Port::reserve(None).unwrap());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/end_to_end/durability/trace.c");
        let library = home.path().join("trace.so");
        let built =
            run(Command::new("cc").args(["-shared", "-fPIC", source, "-ldl", "-o"]).arg(&library));
        assert_eq!(built.code, Some(0), "{built:#?}");

        let address = port.address().to_string();
        let mut command = stave(&format!(
            "serve --override listeners=PLAINTEXT://{address} --override log.dirs=data \
             --override num.shards=1 --override journal.bytes=4194304"
        ));
        command.current_dir(home.path()).env("LD_PRELOAD", "./trace.so").env("TRACE_FILE", "trace");
        let mut job = Job::start(&mut command);
        job.await_word("Active");
        let client = Client::new(&address);
        // So large that it goes straight to a segment.
        client.write(&client.topic_on(&[&[1]], &[]), 0, &[vec![1; 300_000]], &[]);
        Self { job, home, _port: port }
    }
}

fn calls(home: &Path) -> Vec<Call> {
    let call = |line: &str| {
        let [thread, name, path] = line.splitn(3, '\t').collect::<Vec<_>>().try_into().unwrap();
        let path = if name == "keep" { path.into() } else { home.join(path) };
        Call { thread: thread.to_owned(), name: name.to_owned(), path }
    };
    fs::read_to_string(home.join("trace")).unwrap().lines().map(call).collect()
}

#[test]
fn journals_and_segments_are_open_for_direct_and_synchronous_writes() {
    let broker = Traced::start();
    let [pid] = brokers_under(broker.home.path())[..] else { panic!("there is one broker") };
    let process = PathBuf::from(format!("/proc/{}", pid.as_raw_nonzero()));
    let flags = |entry: fs::DirEntry| {
        let path = fs::read_link(entry.path()).ok()?;
        let info = fs::read_to_string(process.join("fdinfo").join(entry.file_name())).ok()?;
        let octal = info.lines().find_map(|line| line.strip_prefix("flags:"))?.trim();
        Some((path, u32::from_str_radix(octal, 8).unwrap()))
    };
    let open: Vec<_> =
        fs::read_dir(process.join("fd")).unwrap().flatten().filter_map(flags).collect();
    for (directory, extension) in [("data/journals", "journal"), ("data/segments", "log")] {
        let directory = broker.home.path().join(directory);
        let files: Vec<_> =
            open.iter().filter(|(path, _)| path.parent() == Some(&directory)).collect();
        assert!(files.iter().any(|(path, _)| path.extension() == Some(extension.as_ref())));
        for (path, flags) in files {
            assert_ne!(flags & libc::O_DIRECT as u32, 0, "{path:?} lacks O_DIRECT");
            assert_ne!(flags & libc::O_DSYNC as u32, 0, "{path:?} lacks O_DSYNC");
        }
    }
}

#[test]
fn every_name_that_a_record_depends_on_is_synced_by_its_acknowledgement() {
    let broker = Traced::start();
    let calls = calls(broker.home.path());
    let is_kept = |path: &Path| {
        let mut keeps = calls.iter().enumerate().filter(|(_, call)| call.name == "keep");
        keeps.any(|(index, keep)| {
            let is_its_sync = |call: &&Call| call.thread == keep.thread && call.name == "sync";
            calls[..index].iter().rfind(is_its_sync).unwrap().path.join(&keep.path) == path
        })
    };
    let data = broker.home.path().join("data");
    let mut paths = vec![data.join("identity"), data.clone()];
    for directory in ["metadata", "journals", "segments"].map(|name| data.join(name)) {
        let files = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
        let files: Vec<_> = files.collect();
        assert!(!files.is_empty(), "{directory:?} is empty");
        paths.extend(files.into_iter().chain([directory]));
    }
    paths.retain(|path| !is_kept(path));
    assert!(paths.is_empty(), "no sync of their directory covers {paths:#?}");
}

#[test]
fn the_identity_the_raft_log_and_new_directories_are_synced_at_once() {
    let Traced { job, home, .. } = Traced::start();
    assert_eq!(job.end_with(Signal::TERM).code, Some(0));
    let mut calls = calls(home.path());
    calls.retain(|call| call.name != "keep");
    // The sort is stable, so each thread's calls stay in order.
    calls.sort_by(|one, other| one.thread.cmp(&other.thread));
    // A temporary file counts only once it is renamed, and may take several writes before its sync.
    calls.retain(|call| call.name != "write" || call.path.extension() != Some("tmp".as_ref()));
    let syncs = |index: Option<usize>, path: &Path| {
        let call = index.and_then(|index| calls.get(index));
        call.is_some_and(|call| call.name == "sync" && call.path == path)
    };
    for (index, call @ Call { name, path, .. }) in calls.iter().enumerate() {
        let (before, after, parent) =
            (index.checked_sub(1), Some(index + 1), path.parent().unwrap());
        let is_durable = match name.as_str() {
            "write" => syncs(after, path),
            "mkdir" => syncs(after, parent),
            // The engine's temporary files are written with O_DSYNC instead, and share a
            // directory's sync.
            "rename" if path.extension() != Some("draft".as_ref()) => {
                syncs(before, path) && syncs(after, parent)
            }
            _ => true,
        };
        assert!(is_durable, "a sync is missing around {call:?}");
    }
    for (name, path) in
        [("rename", "identity.tmp"), ("write", "metadata/log"), ("mkdir", "segments")]
    {
        let was_seen = calls.iter().any(|call| call.name == name && call.path.ends_with(path));
        assert!(was_seen, "the trace has no {name} of {path}");
    }
}
