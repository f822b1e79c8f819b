//! Connections over loopback, with requests that are bare numbers.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::rc::Rc;

use bytes::Buf;
use futures::channel::oneshot;
use futures::future::{pending, ready, select};

use super::*;
use crate::admission::memory::{STALL_TIMEOUT, ShardMemory};
use crate::net::Address;
use crate::security::tls::tests::Site;

const NEVER: Duration = Duration::MAX;
const POOL_BYTES: usize = 1 << 20;
/// From this number on, a request's first two bytes are not the key of a Produce.
const NOT_PRODUCE: i32 = 1 << 16;

fn frames(numbers: impl IntoIterator<Item = i32>) -> Vec<u8> {
    numbers.into_iter().flat_map(|number| [4, number]).flat_map(i32::to_be_bytes).collect()
}

fn echo(number: i32) -> Result<Option<Response>, Fault> {
    Ok(Some(Response::new(number, false)))
}

/// A client that has sent `bytes`, and the broker's end of its connection.
fn sent(bytes: &[u8]) -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.write_all(bytes).unwrap();
    (client, listener.accept().unwrap().0)
}

fn received(mut client: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    client.read_to_end(&mut bytes).unwrap();
    bytes
}

fn flow(idle: Duration) -> FlowControl {
    FlowControl::new(Rc::new(4.into()), idle, ShardMemory::new(POOL_BYTES).into())
}

async fn run(
    socket: impl Into<Connection>,
    idle: Duration,
    mut start: impl FnMut(i32) -> Answer,
) -> Result<(), Fault> {
    let (reader, writer) = net::adopt(socket).unwrap();
    let start = async |mut frame: Frame| Ok(start(frame.bytes.get_i32()));
    serve(reader, writer, &flow(idle), || false, start).await.map(drop)
}

/// Runs a connection until `reached` holds, and for many turns of the reactor after that.
async fn run_past(connection: impl Future, reached: impl Fn() -> bool) {
    let turns = async {
        while !reached() {
            net::yield_to_reactor().await;
        }
        for _ in 0..200 {
            net::yield_to_reactor().await;
        }
    };
    select(pin!(connection), pin!(turns)).await;
}

#[test]
fn a_later_request_starts_at_once_and_is_answered_in_its_turn() {
    let (client, socket) = sent(&frames(0..2));
    client.shutdown(Shutdown::Write).unwrap();
    let (release, released) = oneshot::channel();
    let (mut release, mut released) = (Some(release), Some(released));
    let start = |number| match released.take() {
        Some(released) => released.map(move |_| echo(number)).boxed_local(),
        None => {
            release.take().unwrap().send(()).unwrap();
            ready(echo(number)).boxed_local()
        }
    };
    net::block_on(run(socket, NEVER, start)).unwrap();
    assert_eq!(received(client), frames(0..2));
}

#[test]
fn a_client_that_half_closes_gets_every_answer() {
    let (client, socket) = sent(&frames(0..3000));
    client.shutdown(Shutdown::Write).unwrap();
    let start = |number| {
        let wait = Duration::from_millis(if number % 2000 == 0 { 20 } else { 0 });
        net::sleep(wait).map(move |()| echo(number)).boxed_local()
    };
    net::block_on(run(socket, NEVER, start)).unwrap();
    assert_eq!(received(client), frames(0..3000));
}

#[test]
fn every_request_from_a_client_that_has_gone_is_started() {
    let (client, socket) = sent(&frames(0..3000));
    drop(client);
    let mut started = Vec::new();
    let start = |number| {
        started.push(number);
        ready(echo(number)).boxed_local()
    };
    let end = net::block_on(run(socket, NEVER, start));
    assert!(matches!(end, Ok(()) | Err(Fault::Io(_))));
    assert!(started.into_iter().eq(0..3000));
}

#[test]
fn a_failed_answer_closes_the_connection_after_the_earlier_ones() {
    let (client, socket) = sent(&frames(0..4));
    let start = |number| match number {
        1 => ready(Ok(None)).boxed_local(),
        2 => ready(Err(Fault::UnansweredWrite(6))).boxed_local(),
        _ => ready(echo(number)).boxed_local(),
    };
    let end = net::block_on(run(socket, NEVER, start));
    assert!(matches!(end, Err(Fault::UnansweredWrite(6))));
    assert_eq!(received(client), frames([0]));
}

#[test]
fn an_oversized_request_closes_the_connection_after_the_earlier_answers() {
    let (client, socket) = sent(&[&frames([7])[..], b"\0\0\0\x05"].concat());
    let end = net::block_on(run(socket, NEVER, |number| ready(echo(number)).boxed_local()));
    assert!(matches!(end, Err(Fault::Io(_))));
    assert_eq!(received(client), frames([7]));
}

#[test]
fn an_idle_connection_is_closed_even_with_an_answer_owed() {
    let (client, socket) = sent(&frames([0]));
    let end = net::block_on(run(socket, Duration::from_millis(5), |_| pending().boxed_local()));
    assert!(matches!(end, Err(Fault::Idle)));
    drop(client);
}

#[test]
fn reading_stops_while_too_many_requests_are_in_flight() {
    let (_client, socket) = sent(&frames(0..3000));
    let started = Cell::new(0);
    let start = |_| {
        started.update(|count| count + 1);
        pending().boxed_local()
    };
    let reached = || started.get() >= MAX_IN_FLIGHT_REQUESTS;
    net::block_on(run_past(run(socket, NEVER, start), reached));
    assert_eq!(started.get(), MAX_IN_FLIGHT_REQUESTS);
}

#[test]
fn a_muted_connection_is_answered_but_not_read_until_its_time_is_over() {
    for (mute, expected) in [(Duration::from_secs(3600), 1), (Duration::from_millis(5), 3)] {
        let (mut client, socket) = sent(&frames(0..3));
        let (flow, started, mut earliest) = (flow(NEVER), Cell::new(0), None);
        let start = async |mut frame: Frame| {
            assert!(earliest <= Some(Instant::now()));
            earliest = Some(Instant::now() + mute);
            flow.muted_until.set(earliest);
            started.update(|count| count + 1);
            Ok(ready(echo(frame.bytes.get_i32())).boxed_local())
        };
        net::block_on(async {
            let (reader, writer) = net::adopt(socket).unwrap();
            let connection = serve(reader, writer, &flow, || true, start);
            run_past(connection, || started.get() >= expected).await;
        });
        let mut answers = vec![0; 8 * expected as usize];
        client.read_exact(&mut answers).unwrap();
        assert_eq!((started.get(), answers), (expected, frames(0..expected)));
    }
}

#[test]
fn a_connection_that_leaves_has_its_answers_and_goes_on_elsewhere() {
    let (mut client, socket) = sent(&frames(0..3));
    net::block_on(async {
        let (reader, writer) = net::adopt(socket).unwrap();
        let start = async |mut frame: Frame| Ok(ready(echo(frame.bytes.get_i32())).boxed_local());
        let flow = flow(NEVER);
        let socket = serve(reader, writer, &flow, || true, start).await.unwrap();
        assert!(!flow.hung_up.initialized());
        client.write_all(&frames(3..5)).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        run(socket.unwrap(), NEVER, |number| ready(echo(number)).boxed_local()).await.unwrap();
    });
    assert_eq!(received(client), frames(0..5));
}

#[test]
fn a_connection_that_leaves_takes_its_tls_state_and_an_unfinished_record_along() {
    let tls = Site::new().internal(&[]).unwrap();
    let (mut tcp, socket) = sent(&[]);
    let mut session = tls.dialling(&Address { host: "127.0.0.1".into(), port: 9 }).unwrap();
    let client = std::thread::spawn(move || {
        session.complete_io(&mut tcp).unwrap();
        let mut records = Vec::new();
        for numbers in [0..3, 3..5] {
            session.writer().write_all(&frames(numbers)).unwrap();
            session.write_tls(&mut records).unwrap();
        }
        let (early, late) = records.split_at(records.len() - 10);
        tcp.write_all(early).unwrap();
        let rustls::Connection::Client(mut session) = session else { unreachable!() };
        let mut answers = frames(0..3);
        rustls::Stream::new(&mut session, &mut tcp).read_exact(&mut answers).unwrap();
        tcp.write_all(late).unwrap();
        session.send_close_notify();
        session.write_tls(&mut tcp).unwrap();
        // This fails unless the broker ends with its own notice.
        rustls::Stream::new(&mut session, &mut tcp).read_to_end(&mut answers).unwrap();
        answers
    });
    net::block_on(async {
        let (mut reader, writer) = net::adopt(socket).unwrap();
        reader.handshake(tls.accepting().unwrap()).await.unwrap();
        let start = async |mut frame: Frame| Ok(ready(echo(frame.bytes.get_i32())).boxed_local());
        let flow = flow(NEVER);
        let socket = serve(reader, writer, &flow, || true, start).await.unwrap();
        run(socket.unwrap(), NEVER, |number| ready(echo(number)).boxed_local()).await.unwrap();
    });
    assert_eq!(client.join().unwrap(), frames(0..5));
}

#[test]
fn any_request_but_a_produce_waits_until_the_socket_has_the_earlier_responses() {
    let (_client, socket) = sent(&frames(NOT_PRODUCE..NOT_PRODUCE + 3));
    rustix::net::sockopt::set_socket_send_buffer_size(&socket, 4096).unwrap();
    let started = Cell::new(0);
    let start = |_| {
        started.update(|count| count + 1);
        ready(Ok(Some(Response::raw(vec![0; 16 << 20])))).boxed_local()
    };
    net::block_on(run_past(run(socket, NEVER, start), || started.get() > 0));
    assert_eq!(started.get(), 1);
}

#[test]
fn pipelined_requests_take_only_spare_memory() {
    let (_client, socket) = sent(&frames(0..100));
    let (flow, started) = (flow(NEVER), Cell::new(0));
    let start = async |_| {
        let memory = flow.reserve_request(POOL_BYTES / 8).await;
        started.update(|count| count + 1);
        Ok(pending::<()>().map(move |()| echo(memory.is_some().into())).boxed_local())
    };
    net::block_on(async {
        let (reader, writer) = net::adopt(socket).unwrap();
        run_past(serve(reader, writer, &flow, || false, start), || started.get() >= 4).await;
    });
    assert_eq!(started.get(), 4);
}

/// Serves a client that has stopped, and checks that it is closed only once someone waits for memory.
fn close_of_stalled(sent_bytes: &[u8]) -> Fault {
    let (_client, socket) = sent(sent_bytes);
    let flow = flow(NEVER);
    flow.request_bytes.set(usize::MAX);
    net::block_on(async {
        let (reader, writer) = net::adopt(socket).unwrap();
        let start = async |_| Ok(ready(Ok(Some(Response::raw(vec![0; 64 << 20])))).boxed_local());
        let mut connection = pin!(serve(reader, writer, &flow, || false, start));
        assert!(net::timeout(STALL_TIMEOUT * 5 / 4, &mut connection).await.is_none());
        let pool = &flow.memory.responses;
        let (_first, mut waiter) = (pool.reserve(POOL_BYTES).await, pin!(pool.reserve(POOL_BYTES)));
        assert!(futures::poll!(&mut waiter).is_pending());
        connection.await.err().expect("it is closed")
    })
}

#[test]
fn a_client_that_does_not_read_is_closed_only_when_memory_is_short() {
    assert!(matches!(close_of_stalled(&frames([0])), Fault::NotReading));
}

#[test]
fn a_client_that_stops_sending_is_closed_only_when_memory_is_short() {
    let unfinished = [&100_000_u32.to_be_bytes()[..], &[0; 10_000]].concat();
    assert!(matches!(close_of_stalled(&unfinished), Fault::SlowRequest));
}

#[test]
fn a_request_that_is_whole_in_its_socket_gets_past_those_that_may_never_be() {
    const SIZE: usize = 400_000;
    let (mut client, socket) = sent(&[]);
    let request = [&(SIZE as u32).to_be_bytes()[..], &vec![0; SIZE]].concat();
    let sender = std::thread::spawn(move || client.write_all(&request));
    let (flow, mut sizes) = (flow(NEVER), Vec::new());
    flow.request_bytes.set(usize::MAX);
    net::block_on(async {
        let pool = &flow.memory.frames;
        let _stalled = (pool.reserve_spare(POOL_BYTES / 2).await, pool.reserve_spare(1).await);
        let (reader, writer) = net::adopt(socket).unwrap();
        let start = async |frame: Frame| {
            sizes.push((frame.bytes.len(), frame.memory.map(|memory| memory.bytes())));
            Ok(ready(Ok(None)).boxed_local())
        };
        serve(reader, writer, &flow, || false, start).await.unwrap();
    });
    sender.join().unwrap().unwrap();
    assert_eq!(sizes, [(SIZE, Some(SIZE))]);
}
