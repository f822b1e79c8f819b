//! Runs `stave` as a shell would, and looks at what it prints and leaves behind.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use stave_bench::DataDirectory;

use super::{STAVE, eventually};

/// `stave` with the words of `line` as its arguments.
pub(crate) fn stave(line: &str) -> Command {
    let mut command = Command::new(STAVE);
    command.args(line.split_whitespace());
    command
}

/// The same, under a limit on locked memory that is too low for io_uring.
pub(crate) fn stave_with_little_memlock(line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -l 64 && exec "$@""#, "sh", STAVE]).args(line.split_whitespace());
    command
}

pub(crate) fn scratch() -> DataDirectory {
    DataDirectory::create(None).unwrap()
}

/// A foreground job. It is killed if the test ends first.
pub(crate) struct Job {
    child: Child,
    output: DataDirectory,
}

#[derive(Debug)]
pub(crate) struct Exit {
    /// None if a signal killed it.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Job {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self::reading(command, Stdio::null())
    }

    pub(crate) fn reading(command: &mut Command, input: impl Into<Stdio>) -> Self {
        let output = scratch();
        let file = |name| File::create(output.path().join(name)).unwrap();
        command.stdin(input).stdout(file("stdout")).stderr(file("stderr"));
        Self { child: command.process_group(0).spawn().unwrap(), output }
    }

    /// The word that starts with `start`, once the job has printed it on a whole line.
    #[track_caller]
    pub(crate) fn await_word(&mut self, start: &str) -> String {
        eventually(&format!("the command prints {start:?}"), || {
            let has_exited = self.child.try_wait().unwrap().is_some();
            let text = self.printed("stderr") + &self.printed("stdout");
            let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let word = lines.flat_map(str::split_whitespace).find(|word| word.starts_with(start));
            assert!(word.is_some() || !has_exited, "it exited without {start:?}:\n{text}");
            word.map(|word| word.trim_end_matches(':').to_owned())
        })
    }

    /// Signals its whole process group, as a terminal does.
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub(crate) fn finish(mut self) -> Exit {
        let code = eventually("the command exits", || self.child.try_wait().unwrap()).code();
        Exit { code, stdout: self.printed("stdout"), stderr: self.printed("stderr") }
    }

    /// Signals it, and waits for its end.
    #[track_caller]
    pub(crate) fn end_with(self, signal: Signal) -> Exit {
        self.signal(signal);
        self.finish()
    }

    /// So far, on `stdout` or `stderr`.
    pub(crate) fn printed(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(name)).unwrap()).into_owned()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let printed = self.printed("stderr") + &self.printed("stdout");
            eprintln!("--- the command printed\n{printed}");
        }
    }
}

#[track_caller]
pub(crate) fn run(command: &mut Command) -> Exit {
    Job::start(command).finish()
}

#[track_caller]
pub(crate) fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Exit {
    let directory = scratch();
    let path = directory.path().join("input");
    fs::write(&path, input).unwrap();
    Job::reading(command, File::open(path).unwrap()).finish()
}

/// The standard output of a command that must have succeeded.
#[track_caller]
pub(crate) fn succeeded(exit: Exit) -> String {
    assert_eq!(exit.code, Some(0), "{exit:#?}");
    exit.stdout
}

impl Exit {
    /// It failed with a cause that mentions `cause`, and with a fix.
    #[track_caller]
    pub(crate) fn assert_refused(&self, cause: &str) {
        let lines: Vec<_> = self.stderr.lines().collect();
        let [.., error, fix] = lines[..] else { panic!("no cause and fix in {self:#?}") };
        assert_eq!(self.code, Some(1), "{self:#?}");
        assert!(error.starts_with("error: ") && error.contains(cause), "no {cause:?} in {self:#?}");
        assert!(fix.starts_with("  fix: "), "{self:#?}");
    }
}

/// The live brokers of the local clusters under `parent`, which is their working directory's parent.
pub(crate) fn brokers_under(parent: &Path) -> Vec<Pid> {
    let broker = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        fs::read_link(entry.path().join("cwd")).ok()?.starts_with(parent).then_some(pid)
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(broker).collect()
}

#[track_caller]
pub(crate) fn assert_nothing_left(parent: &Path) {
    assert_eq!(brokers_under(parent), []);
    let left: Vec<_> = fs::read_dir(parent).unwrap().collect();
    assert!(left.is_empty(), "{left:?}");
}

/// Every file, at any depth.
pub(crate) fn paths_under(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { paths_under(&path) } else { vec![path] }).collect()
}
