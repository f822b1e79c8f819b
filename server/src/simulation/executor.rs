//! Runs tasks in a seeded order, and jumps to the next timer when all are waiting.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use futures::future::{Either, LocalBoxFuture, select};

/// The process that a task belongs to. The task is killed or paused with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Process {
    /// The test itself, its clients and the metadata log.
    Outside,
    Controller,
    Broker(usize),
}

struct Task {
    process: Process,
    waker: Waker,
    /// `None` while the task is being polled.
    future: Option<LocalBoxFuture<'static, ()>>,
}

struct Runnable {
    task: u64,
    queue: Arc<Mutex<Vec<u64>>>,
}

impl Wake for Runnable {
    fn wake(self: Arc<Self>) {
        let mut queue = self.queue.lock().unwrap();
        // Sorted, so that the order of wake-ups, which libraries may shuffle, has no effect.
        if let Err(place) = queue.binary_search(&self.task) {
            queue.insert(place, self.task);
        }
    }
}

#[derive(Default)]
pub(super) struct Executor {
    now: Cell<Duration>,
    tickets: Cell<u64>,
    tasks: RefCell<BTreeMap<u64, Task>>,
    runnable: Arc<Mutex<Vec<u64>>>,
    timers: RefCell<BTreeMap<(Duration, u64), Waker>>,
    paused: RefCell<BTreeSet<Process>>,
}

/// A timer, which is cancelled when it is dropped.
struct Timer(Rc<Executor>, (Duration, u64));

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.timers.borrow_mut().remove(&self.1);
    }
}

impl Executor {
    pub(super) fn now(&self) -> Duration {
        self.now.get()
    }

    /// How many tasks and timers there have been: a fingerprint of the run so far.
    pub(super) fn tickets(&self) -> u64 {
        self.tickets.get()
    }

    fn ticket(&self) -> u64 {
        self.tickets.replace(self.tickets.get() + 1)
    }

    pub(super) fn spawn(&self, process: Process, future: impl Future<Output = ()> + 'static) {
        let id = self.ticket();
        let waker = Waker::from(Arc::new(Runnable { task: id, queue: self.runnable.clone() }));
        waker.wake_by_ref();
        let task = Task { process, waker, future: Some(future.boxed_local()) };
        self.tasks.borrow_mut().insert(id, task);
    }

    pub(super) fn kill(&self, process: Process) {
        self.paused.borrow_mut().remove(&process);
        self.drop_tasks(|task| task.process == process);
    }

    fn drop_tasks(&self, doomed: impl Fn(&Task) -> bool) {
        let tasks = Vec::from_iter(self.tasks.borrow_mut().extract_if(.., |_, task| doomed(task)));
        drop(tasks);
    }

    pub(super) fn pause(&self, process: Process) {
        self.paused.borrow_mut().insert(process);
    }

    pub(super) fn resume(&self, process: Process) {
        self.paused.borrow_mut().remove(&process);
        let tasks = self.tasks.borrow();
        tasks.values().filter(|task| task.process == process).for_each(|t| t.waker.wake_by_ref());
    }

    pub(super) fn sleep(
        self: &Rc<Self>,
        wait: Duration,
    ) -> impl Future<Output = ()> + Unpin + use<> {
        let timer = Timer(self.clone(), (self.now() + wait, self.ticket()));
        poll_fn(move |context| {
            let Timer(executor, key) = &timer;
            if executor.now() >= key.0 {
                return Poll::Ready(());
            }
            executor.timers.borrow_mut().insert(*key, context.waker().clone());
            Poll::Pending
        })
    }

    pub(super) async fn timeout<T>(
        self: &Rc<Self>,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        match select(std::pin::pin!(work), self.sleep(limit)).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    /// Runs until `main` ends, and then drops every other task.
    pub(super) fn run(&self, mut rng: Rng, main: impl Future<Output = ()> + 'static) {
        let main_task = self.tickets();
        self.spawn(Process::Outside, main);
        let mut polls_at_this_instant = 0;
        while self.tasks.borrow().contains_key(&main_task) {
            let next = {
                let mut runnable = self.runnable.lock().unwrap();
                rng.choice(0..runnable.len()).map(|index| runnable.remove(index))
            };
            if let Some(task) = next {
                polls_at_this_instant += 1;
                assert!(polls_at_this_instant < 100_000, "tasks wake each other for ever");
                self.poll(task);
            } else {
                let ((at, _), waker) = self.timers.borrow_mut().pop_first().expect("deadlock");
                self.now.set(at);
                polls_at_this_instant = 0;
                waker.wake();
            }
        }
        self.drop_tasks(|_| true);
    }

    fn poll(&self, id: u64) {
        let mut tasks = self.tasks.borrow_mut();
        let awake = |task: &&mut Task| !self.paused.borrow().contains(&task.process);
        let Some(task) = tasks.get_mut(&id).filter(awake) else { return };
        let (mut future, waker) = (task.future.take().unwrap(), task.waker.clone());
        let span = tracing::info_span!("at", now = ?self.now(), process = ?task.process);
        let _entered = span.entered();
        drop(tasks);
        let finished = future.poll_unpin(&mut Context::from_waker(&waker)).is_ready();
        let mut tasks = self.tasks.borrow_mut();
        match tasks.get_mut(&id) {
            Some(task) if !finished => task.future = Some(future),
            _ => drop(tasks.remove(&id)),
        }
    }
}
