//! Runs a shard's tasks on glommio, and lets the shard sleep in a single system call.
//!
//! Each time that glommio sleeps and wakes, it makes about nine system calls and a `membarrier`, and
//! a replicated write wakes its brokers seven or eight times. So one task, the *reactor*, does the
//! sleeping instead. Once no other task can run, it waits in epoll(7) for everything that a write
//! needs: sockets, timers, the journal's ring and other threads.
//!
//! All other file IO goes through glommio's rings, which only glommio's loop serves. While any of that
//! is in flight, the reactor leaves the sleeping to glommio, which then waits for the epoll instance too.
//!
//! For that to work, a task must be started by [`spawn`], and every wait for glommio must be
//! [`on_glommio`]. Otherwise it may be noticed only when glommio's preemption timer fires. What glommio
//! queues when a file or a future is dropped, a close or a cancellation, may also wait for that timer.

mod mailbox;
mod periodic_waker;
mod reactor;
mod task;
#[cfg(test)]
pub(crate) mod tests;
mod watched;

pub(crate) use self::reactor::file_io;
pub use self::reactor::{on_glommio, with_reactor, yield_to_reactor};
pub use self::task::{Task, spawn};
pub use self::watched::Watched;
