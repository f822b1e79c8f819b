use std::cell::Cell;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use futures::future::select;
use stave_protocol::Problem;

use super::listener::CONNECTIONS_MAX;
use super::*;
use crate::net;
use crate::net::echo::MESSAGE_MAX_BYTES;

/// Sends `count` messages, and gives how many were answered and the most that were in flight.
fn send_some(
    peer: Option<&str>,
    message_bytes: usize,
    depth: usize,
    count: usize,
) -> Result<(usize, usize), Problem> {
    let (sent, answered, most) = (Cell::new(0), Cell::new(0), Cell::new(0));
    let begin = || {
        (sent.get() < count).then(|| {
            sent.set(sent.get() + 1);
            most.set(most.get().max(sent.get() - answered.get()));
            Instant::now()
        })
    };
    exchange(peer, message_bytes, depth, begin, |_| answered.set(answered.get() + 1))?;
    Ok((answered.get(), most.get()))
}

fn with_listener(test: impl FnOnce(&str)) {
    let listener = Listener::bind("127.0.0.1:0").unwrap();
    let address = listener.address().to_string();
    let (_running, stopped) = futures::channel::oneshot::channel::<()>();
    thread::spawn(|| drop(net::block_on(select(Box::pin(listener.accept_for_ever()), stopped))));
    test(&address);
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

fn greeted(address: &str) -> io::Result<TcpStream> {
    let mut socket = TcpStream::connect(address)?;
    socket.write_all(&framed(&greeting(DIALER_MAGIC)))?;
    socket.read_exact(&mut framed(&greeting(LISTENER_MAGIC)))?;
    Ok(socket)
}

#[test]
fn every_message_is_answered_and_no_more_than_the_depth_are_in_flight() {
    assert_eq!(send_some(None, 1, 1, 20), Ok((20, 1)));
    with_listener(|address| {
        assert_eq!(send_some(Some(address), MESSAGE_MAX_BYTES, 3, 5), Ok((5, 3)));
    });
}

#[test]
fn a_listener_drops_other_protocols_and_oversized_frames_and_goes_on() {
    with_listener(|address| {
        let mut other = TcpStream::connect(address).unwrap();
        other.write_all(&framed(b"hello")).unwrap();
        assert_eq!(other.read(&mut [0]).unwrap(), 0);
        let error = send_some(Some(address), MESSAGE_MAX_BYTES + 1, 1, 1).unwrap_err();
        assert!(error.to_string().starts_with("lost the probe"), "{error}");
        assert_eq!(send_some(Some(address), 100, 1, 1), Ok((1, 1)));
    });
}

#[test]
fn a_full_listener_closes_the_next_connection() {
    with_listener(|address| {
        let _held: Vec<_> = (0..CONNECTIONS_MAX).map(|_| greeted(address).unwrap()).collect();
        let error = send_some(Some(address), 100, 1, 1).unwrap_err();
        assert!(error.to_string().contains("busy"), "{error}");
    });
}

#[test]
fn a_peer_that_is_not_this_probe_is_named_for_what_it_did() {
    for (reply, cause) in [
        (Vec::new(), "closed the connection"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(), "another protocol"),
        (framed(&greeting(DIALER_MAGIC)), "another protocol"),
        (framed(&[LISTENER_MAGIC, &[9, 0]].concat()), "another version"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let peer = thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            socket.read_exact(&mut framed(&greeting(DIALER_MAGIC))).unwrap();
            socket.write_all(&reply).unwrap();
        });
        let error = send_some(Some(&address), 100, 1, 1).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        peer.join().unwrap();
    }
}
