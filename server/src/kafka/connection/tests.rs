//! Connections over loopback, with requests that are bare numbers.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use bytes::Buf;
use futures::channel::oneshot;
use futures::future::{pending, ready, select};

use super::*;
use crate::net::Address;
use crate::security::tls::tests::Site;

const PATIENT: Duration = Duration::MAX;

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

fn limits(idle: Duration) -> Limits {
    let (requests, responses) = (Pool::unlimited(), Pool::unlimited());
    let (silence, muted_until) = Default::default();
    Limits { request_bytes: Rc::new(4.into()), idle, silence, muted_until, requests, responses }
}

async fn run(
    socket: impl Into<Connection>,
    idle: Duration,
    mut start: impl FnMut(i32) -> Answer,
) -> Result<(), Fault> {
    let (reader, writer) = net::adopt(socket).unwrap();
    let start = async |mut frame: Bytes, _| Ok(start(frame.get_i32()));

    serve(reader, writer, limits(idle), &SetOnce::new(), || false, start).await.map(drop)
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
    net::block_on(run(socket, PATIENT, start)).unwrap();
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
    net::block_on(run(socket, PATIENT, start)).unwrap();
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
    let end = net::block_on(run(socket, PATIENT, start));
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
    let end = net::block_on(run(socket, PATIENT, start));
    assert!(matches!(end, Err(Fault::UnansweredWrite(6))));
    assert_eq!(received(client), frames([0]));
}

#[test]
fn an_oversized_request_closes_the_connection_after_the_earlier_answers() {
    let (client, socket) = sent(&[&frames([7])[..], b"\0\0\0\x05"].concat());
    let end = net::block_on(run(socket, PATIENT, |number| ready(echo(number)).boxed_local()));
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
    net::block_on(run_past(run(socket, PATIENT, start), reached));
    assert_eq!(started.get(), MAX_IN_FLIGHT_REQUESTS);
}

#[test]
fn no_response_is_built_while_the_client_leaves_too_much_unread() {
    let (_client, socket) = sent(&frames(0..3));
    rustix::net::sockopt::set_socket_send_buffer_size(&socket, 4096).unwrap();
    let built = std::rc::Rc::new(Cell::new(0));
    let start = |number| {
        let built = built.clone();
        let answer = async move {
            built.update(|count| count + 1);
            let mut response = Response::new(number, false);
            response.fields.resize(16 * MAX_UNSENT_BYTES, 0);
            Ok(Some(response))
        };
        answer.boxed_local()
    };
    net::block_on(run_past(run(socket, PATIENT, start), || built.get() > 0));
    assert_eq!(built.get(), 1);
}

#[test]
fn a_muted_connection_is_answered_but_not_read_until_its_time_is_over() {
    for (mute, expected) in [(Duration::from_secs(3600), 1), (Duration::from_millis(5), 3)] {
        let (mut client, socket) = sent(&frames(0..3));
        let (limits, hung_up, started) = (limits(PATIENT), SetOnce::new(), Cell::new(0));
        let (muted_until, mut earliest) = (limits.muted_until.clone(), None);
        let start = async |mut frame: Bytes, _| {
            assert!(earliest <= Some(Instant::now()));
            earliest = Some(Instant::now() + mute);
            muted_until.set(earliest);
            started.update(|count| count + 1);
            Ok(ready(echo(frame.get_i32())).boxed_local())
        };
        net::block_on(async {
            let (reader, writer) = net::adopt(socket).unwrap();
            let connection = serve(reader, writer, limits, &hung_up, || true, start);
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
        let start = async |mut frame: Bytes, _| Ok(ready(echo(frame.get_i32())).boxed_local());
        let (limits, hung_up) = (limits(PATIENT), SetOnce::new());
        let socket = serve(reader, writer, limits, &hung_up, || true, start).await.unwrap();
        assert!(!hung_up.initialized());
        client.write_all(&frames(3..5)).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        run(socket.unwrap(), PATIENT, |number| ready(echo(number)).boxed_local()).await.unwrap();
    });
    assert_eq!(received(client), frames(0..5));
}

#[test]
fn a_client_that_does_not_read_loses_its_connection_only_when_memory_is_short() {
    let (_client, socket) = sent(&frames(0..1));
    net::block_on(async {
        let (reader, writer) = net::adopt(socket).unwrap();
        let responses = Pool::new(4);
        let start = async |_, _| {
            let mut response = Response::new(0, false);
            response.fields = vec![0; 64 << 20];
            Ok(ready(Ok(Some(response))).boxed_local())
        };
        let limits = Limits { responses: responses.clone(), ..limits(PATIENT) };
        let hung_up = SetOnce::new();
        let mut connection = pin!(serve(reader, writer, limits, &hung_up, || false, start));
        assert!(net::timeout(UNREAD_PATIENCE * 5 / 4, &mut connection).await.is_none());
        let _others = [responses.charge(1), responses.charge(1)];
        assert!(matches!(connection.await, Err(Fault::NotReading)));
    });
}

#[test]
fn what_is_read_ahead_of_a_wait_costs_the_connection_when_memory_is_spent_twice() {
    let (_client, socket) = sent(&frames(1 << 16..1000 + (1 << 16)));
    net::block_on(async {
        let (reader, writer) = net::adopt(socket).unwrap();
        let (requests, hung_up) = (Pool::new(1 << 20), SetOnce::new());
        let limits = Limits { requests: requests.clone(), ..limits(PATIENT) };
        let mut crowd = Vec::new();
        let start = async |_, _| {
            crowd.extend([1 << 19; 4].map(|bytes| requests.charge(bytes)));
            Ok(pending().boxed_local())
        };
        let connection = serve(reader, writer, limits, &hung_up, || false, start);
        // It has no time for its turn to come.
        let end = net::timeout(outbox::TURN_PATIENCE - net::PATIENCE, connection).await;
        assert!(matches!(end, Some(Err(Fault::HeldUp))));
        assert_eq!(crowd.len(), 4);
    });
}

#[test]
fn an_answer_that_has_begun_goes_on_while_the_client_leaves_another_unread() {
    let (_client, socket) = sent(&frames(0..2));
    rustix::net::sockopt::set_socket_send_buffer_size(&socket, 4096).unwrap();
    let (responses, is_done) = (Pool::new(1 << 30), Rc::new(Cell::new(false)));
    let start = async |mut frame: Bytes, _| {
        if frame.get_i32() == 0 {
            let response = Response::raw(vec![0; MAX_UNSENT_BYTES - 100]);
            return Ok(ready(Ok(Some(response))).boxed_local());
        }
        let (responses, is_done) = (responses.clone(), is_done.clone());
        let answer = async move {
            let _crowd = [1 << 29; 2].map(|bytes| responses.charge(bytes));
            net::yield_to_reactor().await;
            is_done.set(true);
            echo(1)
        };
        Ok(answer.boxed_local())
    };
    net::block_on(async {
        let (reader, writer) = net::adopt(socket).unwrap();
        let limits = Limits { responses: responses.clone(), ..limits(PATIENT) };
        let hung_up = SetOnce::new();
        run_past(serve(reader, writer, limits, &hung_up, || false, start), || is_done.get()).await;
    });
    assert!(is_done.get());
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
        let start = async |mut frame: Bytes, _| Ok(ready(echo(frame.get_i32())).boxed_local());
        let (limits, hung_up) = (limits(PATIENT), SetOnce::new());
        let socket = serve(reader, writer, limits, &hung_up, || true, start).await.unwrap();
        run(socket.unwrap(), PATIENT, |number| ready(echo(number)).boxed_local()).await.unwrap();
    });
    assert_eq!(client.join().unwrap(), frames(0..5));
}
