//! A child process that cannot outlive its handle, or the process that holds the handle.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc;

use rustix::process::{
    Pid, Signal, getpid, getppid, kill_process, set_parent_process_death_signal,
};
use rustix::thread::{CpuSet, sched_setaffinity};

pub(super) struct Process {
    child: Child,
    /// The kernel sends the death signal when the *thread* that forked a child ends. So each child
    /// has a thread of its own, which waits for this to be dropped.
    _parent_thread: mpsc::Sender<()>,
}

impl Process {
    pub(super) fn spawn(mut command: Command, cpus: Option<&[usize]>) -> io::Result<Self> {
        let parent = getpid();
        let affinity = cpus.map(|cpus| {
            let mut set = CpuSet::new();
            cpus.iter().for_each(|&cpu| set.set(cpu));
            set
        });
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() != Some(parent) {
                // It died before the signal was asked for.
                return Err(rustix::io::Errno::SRCH.into());
            }
            affinity.as_ref().map_or(Ok(()), |set| Ok(sched_setaffinity(None, set)?))
        };
        // SAFETY: `prepare` makes three system calls, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };
        // A terminal sends Ctrl-C to a whole group, and it is for the parent to act on.
        command.process_group(0);
        let (report, spawned) = mpsc::channel();
        let (parent_thread, dropped) = mpsc::channel();
        std::thread::Builder::new().name("broker-parent".into()).spawn(move || {
            let _ = report.send(command.spawn());
            let _ = dropped.recv();
        })?;
        let child = spawned.recv().map_err(io::Error::other)??;
        Ok(Self { child, _parent_thread: parent_thread })
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(super) fn signal(&mut self, signal: Signal) -> io::Result<()> {
        // The id of a child that has been waited for may be another process's by now.
        if self.exit_status()?.is_none() {
            kill_process(Pid::from_child(&self.child), signal)?;
        }
        Ok(())
    }

    /// None while it runs.
    pub(super) fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::process::Stdio;

    use super::*;

    #[test]
    fn a_child_outlives_the_thread_that_asked_for_it_but_not_its_handle() {
        let mut cat = Command::new("cat");
        cat.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = std::thread::spawn(|| Process::spawn(cat, None)).join().unwrap().unwrap();
        let mut input = process.child.stdin.take().unwrap();
        let mut output = BufReader::new(process.child.stdout.take().unwrap()).lines();
        writeln!(input, "alive").unwrap();
        assert_eq!(output.next().unwrap().unwrap(), "alive");
        drop(process);
        assert!(output.next().is_none());
    }

    #[test]
    fn a_child_runs_on_the_cpus_that_it_was_given() {
        let cpu = rustix::thread::sched_getcpu();
        let mut grep = Command::new("grep");
        grep.args(["Cpus_allowed_list", "/proc/self/status"]).stdout(Stdio::piped());
        let mut process = Process::spawn(grep, Some(&[cpu])).unwrap();
        let line = io::read_to_string(process.child.stdout.take().unwrap()).unwrap();
        assert_eq!(line, format!("Cpus_allowed_list:\t{cpu}\n"));
    }
}
