//! A wake that is lost shows here as a test that never ends.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::task::Poll;
use std::thread;
use std::time::Duration;

use futures::channel::{mpsc, oneshot};
use futures::{SinkExt, StreamExt};

use super::*;

/// glommio's preemption timer never fires here, so it cannot hide a wake that was lost.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    block_on_spinning(Duration::ZERO, work)
}

fn block_on_spinning<T>(spin: Duration, work: impl Future<Output = T>) -> T {
    let builder = glommio::LocalExecutorBuilder::default().io_memory(0);
    let executor = builder.preempt_timer(Duration::from_secs(3600)).make().unwrap();
    executor.run(with_reactor(spin, work)).unwrap()
}

/// Runs `test` while the reactor sleeps, while it spins first, and while glommio sleeps for it.
fn in_every_mode(test: impl AsyncFn()) {
    block_on(test());
    block_on_spinning(Duration::from_micros(50), test());
    block_on(on_glommio(test()));
}

fn socket_pair() -> (Watched<UnixStream>, UnixStream) {
    let (near, far) = UnixStream::pair().unwrap();
    near.set_nonblocking(true).unwrap();
    (Watched::socket(near).unwrap(), far)
}

async fn read(socket: &mut Watched<UnixStream>) -> Vec<u8> {
    let mut bytes = [0; 16];
    let read = poll_fn(|context| socket.poll_read(context, |socket| socket.read(&mut bytes)));
    let length = read.await.unwrap();
    bytes[..length].to_vec()
}

#[test]
fn two_shards_wake_each_other_however_the_wakes_fall() {
    in_every_mode(async || {
        let ((mut ask, questions), (answer, mut answers)) = (mpsc::channel(0), mpsc::channel(0));
        let other = thread::spawn(|| block_on(questions.map(Ok).forward(answer)));
        for number in 0..3000 {
            ask.send(number).await.unwrap();
            assert_eq!(answers.next().await, Some(number));
        }
        drop(ask);
        other.join().unwrap().unwrap();
    });
}

#[test]
fn a_socket_wakes_its_reader_and_a_full_one_its_writer() {
    const BYTES: usize = 4 << 20;
    in_every_mode(async || {
        let (mut near, mut far) = socket_pair();
        let peer = thread::spawn(move || {
            far.read_exact(&mut vec![0; BYTES]).and_then(|()| far.write_all(b"done"))
        });
        let mut unsent = &vec![0; BYTES][..];
        while !unsent.is_empty() {
            let write = poll_fn(|context| near.poll_write(context, |near| near.write(unsent)));
            let written = write.await.unwrap();
            unsent = &unsent[written..];
        }
        assert_eq!(read(&mut near).await, b"done");
        peer.join().unwrap().unwrap();
    });
}

#[test]
fn the_end_of_a_stream_is_seen_after_a_short_read_whenever_it_came() {
    for is_noted_before_the_read in [false, true] {
        in_every_mode(async || {
            let (mut near, mut far) = socket_pair();
            far.write_all(b"last").unwrap();
            drop(far);
            if is_noted_before_the_read {
                yield_to_reactor().await;
            }
            assert_eq!(read(&mut near).await, b"last");
            near.note_drained();
            assert_eq!(read(&mut near).await, b"");
        });
    }
}

#[test]
fn a_drained_socket_is_not_read_again_until_more_arrives() {
    block_on(async {
        let (mut near, mut far) = socket_pair();
        yield_to_reactor().await;
        near.note_drained();
        let unwanted = |_: &mut _| -> io::Result<()> { panic!("there was no edge") };
        assert!(
            poll_fn(|context| Poll::Ready(near.poll_read(context, unwanted))).await.is_pending()
        );
        far.write_all(b"more").unwrap();
        assert_eq!(read(&mut near).await, b"more");
    });
}

#[test]
fn a_socket_that_was_let_go_can_be_watched_again_through_a_duplicate() {
    block_on(async {
        let (mut first, mut far) = socket_pair();
        let duplicate = first.source().try_clone().unwrap();
        drop(first);
        let mut second = Watched::socket(duplicate).unwrap();
        let reader = spawn(async move { read(&mut second).await });
        far.write_all(b"moved").unwrap();
        assert_eq!(reader.await, b"moved");
    });
}

#[test]
fn what_a_cancelled_task_wakes_as_it_is_dropped_runs_before_the_shard_sleeps() {
    in_every_mode(async || {
        let (held, dropped) = oneshot::channel::<()>();
        let task = spawn(async move {
            let _held = held;
            pending::<()>().await;
        });
        yield_to_reactor().await;
        drop(task);
        assert!(dropped.await.is_err());
    });
}

#[test]
fn a_task_that_only_yields_lets_glommio_and_the_sockets_be_served() {
    block_on(async {
        let ((mut near, mut far), is_done) = (socket_pair(), Rc::new(Cell::new(false)));
        let done = is_done.clone();
        let _waiter = spawn(async move {
            read(&mut near).await;
            on_glommio(glommio::executor().spawn_blocking(|| ())).await;
            on_glommio(glommio::timer::sleep(Duration::from_millis(1))).await;
            done.set(true);
        });
        far.write_all(b"go").unwrap();
        while !is_done.get() {
            yield_to_reactor().await;
        }
    });
}

#[test]
fn tasks_that_never_rest_do_not_keep_a_socket_waiting() {
    in_every_mode(async || {
        let (mut near, mut far) = socket_pair();
        let _restless = spawn(poll_fn(|context| {
            context.waker().wake_by_ref();
            Poll::<()>::Pending
        }));
        let reader = spawn(async move { read(&mut near).await });
        far.write_all(b"heard").unwrap();
        assert_eq!(reader.await, b"heard");
    });
}

/// A sleep that only a waker on another thread can end stands in for one that glommio began wrongly.
#[test]
fn the_periodic_waker_ends_a_sleep_of_glommio() {
    let executor = glommio::LocalExecutorBuilder::default().io_memory(0).make().unwrap();
    executor.run(async {
        let _periodic_waker =
            periodic_waker::PeriodicWaker::start(task::own_waker().await).unwrap();
        futures::pending!();
    });
}
