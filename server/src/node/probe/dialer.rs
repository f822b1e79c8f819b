//! The end that sends messages and waits for their answers. Its caller keeps the time.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Instant;
use std::{io, thread};

use stave_protocol::Problem;

use super::listener::answer;
use super::{
    DIALER_MAGIC, GREETING_MAX_BYTES, GREETING_TIMEOUT, LISTENER_MAGIC, VERSION, greeting, resolve,
};
use crate::net::echo::{self, send_frame, within};
use crate::net::{self, FrameReader, FrameWriter};
use crate::node::executor::block_on;

const START_LISTENER: &str = "run `stave profile net --listen HOST:PORT` on the other machine, \
                              and give --peer that address";

/// Sends messages of up to 4 MiB to the [`Listener`](super::Listener) at `peer`, or else to another
/// thread on loopback, with at most `depth` of them unanswered.
///
/// Before each message it asks `begin`, which may block, and it stops when that gives nothing.
/// When the message is answered, `end` gets what `begin` gave.
pub fn exchange(
    peer: Option<&str>,
    message_bytes: usize,
    depth: usize,
    begin: impl Fn() -> Option<Instant>,
    end: impl Fn(Instant),
) -> Result<(), Problem> {
    let name = peer.unwrap_or("loopback");
    let talk = |socket| {
        block_on(async {
            let Link { mut reader, mut writer } = Link::greet(socket, name).await?;
            let sent =
                echo::send(&mut reader, &mut writer, message_bytes, depth, async || begin(), end);
            sent.await.map_err(|why| {
                Problem::new(
                    format!("lost the probe at {name:?}: {why}"),
                    "check the network and that the listener still runs, and try again",
                )
            })
        })?
    };
    let unreachable = |why| Problem::new(format!("cannot reach {name:?}: {why}"), START_LISTENER);
    if let Some(peer) = peer {
        let dial = |address| TcpStream::connect_timeout(&address, GREETING_TIMEOUT);
        return talk(resolve(peer).and_then(dial).map_err(unreachable)?);
    }
    let (near, far) = loopback_pair().map_err(unreachable)?;
    thread::scope(|scope| {
        let listener = scope.spawn(|| block_on(answer(far)).map(drop));
        let outcome = talk(near);
        // A listener that could not start explains more than the silence that followed.
        listener.join().expect("the listener does not panic").and(outcome)
    })
}

fn loopback_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    Ok((TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0))
}

/// A connection to something that has shown itself to be a listener.
struct Link {
    reader: FrameReader,
    writer: FrameWriter,
}

impl Link {
    async fn greet(socket: TcpStream, name: &str) -> Result<Self, Problem> {
        let not_a_probe = |why: &str| {
            Problem::new(format!("{name:?} does not answer as a probe: {why}"), START_LISTENER)
        };
        let greet = async {
            let (mut reader, mut writer) = net::adopt(socket)?;
            send_frame(&mut writer, greeting(DIALER_MAGIC)).await?;
            Ok((reader.next(GREETING_MAX_BYTES).await?, Self { reader, writer }))
        };
        const CLOSED: &str = "it closed the connection, as a broker or a busy probe would";
        const FOREIGN: &str = "it speaks another protocol";
        let (theirs, link) = within(GREETING_TIMEOUT, greet).await.map_err(|why| {
            not_a_probe(match why.kind() {
                io::ErrorKind::TimedOut => "it says nothing",
                io::ErrorKind::InvalidData => FOREIGN,
                _ => CLOSED,
            })
        })?;
        match theirs.ok_or_else(|| not_a_probe(CLOSED))?.strip_prefix(LISTENER_MAGIC) {
            Some(VERSION) => Ok(link),
            Some(_) => Err(Problem::new(
                format!("the probe at {name:?} is of another version"),
                "run the same release of Stave on both machines",
            )),
            None => Err(not_a_probe(FOREIGN)),
        }
    }
}
