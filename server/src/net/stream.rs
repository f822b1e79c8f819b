//! A socket on this shard, and its TLS state if it has any.
//!
//! TLS adds no system call: records are read into the shard's one buffer and decrypted from there, and
//! those of one flush leave in one write. A connection keeps at most one unfinished record that has
//! arrived, and [`UNSENT_RECORD_BYTES`] to send. An idle one keeps rustls's 4 KiB.

use std::io::{self, BufRead, IoSlice, Read, Write};
use std::net::TcpStream;
use std::os::fd::BorrowedFd;
use std::task::{Context, Poll, ready};

use rustix::buffer::Buffer;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags};
use rustls::pki_types::CertificateDer;
use stave_engine::runtime::Watched;

use super::Socket;

/// How much is encrypted ahead of the socket.
const UNSENT_RECORD_BYTES: usize = 64 << 10;
/// What a peer may send during a handshake. Java allows this much for one of its messages.
const HANDSHAKE_MAX_BYTES: usize = 32 << 10;

const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

/// A connection that belongs to no shard, so that any may adopt it.
pub(crate) struct Connection {
    pub(crate) tcp: TcpStream,
    /// Past its handshake, and with whatever it has read and not handed on.
    pub(crate) tls: Option<Box<rustls::Connection>>,
}

impl From<TcpStream> for Connection {
    fn from(tcp: TcpStream) -> Self {
        Self { tcp, tls: None }
    }
}

/// A connection that is about to leave its shard, and may still be written to here.
pub(crate) struct Leaving {
    tcp: TcpStream,
    socket: Socket,
}

impl Leaving {
    pub(super) fn new(socket: &Socket) -> io::Result<Self> {
        let tcp = socket.borrow().descriptor().try_clone_to_owned()?.into();
        Ok(Self { tcp, socket: socket.clone() })
    }

    /// Everything must have been flushed, and neither half may be used again.
    pub(crate) fn depart(self) -> Connection {
        let mut stream = self.socket.borrow_mut();
        stream.has_left = true;
        Connection { tcp: self.tcp, tls: stream.tls.take() }
    }
}

pub(super) struct Stream {
    tcp: Watched<TcpStream>,
    tls: Option<Box<rustls::Connection>>,
    /// Plaintext bytes that are encrypted, and whose records the kernel has not accepted in full.
    encrypted_bytes: usize,
    /// All that has been read from the socket on this shard.
    pub(super) received_bytes: usize,
    /// The peer has said, through TLS, that it will send no more.
    has_ended: bool,
    has_left: bool,
}

impl Stream {
    pub(super) fn new(Connection { tcp, tls }: Connection) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        super::keep_alive(&tcp)?;
        let tcp = Watched::socket(tcp)?;
        Ok(Self {
            tcp,
            tls,
            encrypted_bytes: 0,
            received_bytes: 0,
            has_ended: false,
            has_left: false,
        })
    }

    pub(super) fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub(super) fn begin_tls(&mut self, mut session: rustls::Connection) {
        session.set_buffer_limit(Some(UNSENT_RECORD_BYTES));
        assert!(self.tls.replace(Box::new(session)).is_none(), "a connection has one handshake");
    }

    /// Ready with the peer's certificate, if it showed one.
    pub(super) fn poll_handshake(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<Option<CertificateDer<'static>>>> {
        let session = self.tls.as_mut().expect("TLS has begun");
        let mut socket = Polled { tcp: &mut self.tcp, context };
        loop {
            ready!(socket.send_records(session))?;
            if !session.is_handshaking() {
                return Poll::Ready(Ok(session
                    .peer_certificates()
                    .and_then(<[_]>::first)
                    .cloned()));
            }
            match ready!(to_poll(session.read_tls(&mut socket)))? {
                0 => return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
                received => self.received_bytes += received,
            }
            if self.received_bytes > HANDSHAKE_MAX_BYTES {
                let cause = format!("the TLS handshake is over {HANDSHAKE_MAX_BYTES} bytes");
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, cause)));
            }
            session.process_new_packets().map_err(invalid)?;
        }
    }

    /// Bytes as they are on the wire. With TLS, all of them must go to [`Self::decrypt`].
    pub(super) fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if self.has_ended {
            return Poll::Ready(Ok(0));
        }
        let received = ready!(Polled { tcp: &mut self.tcp, context }.receive(into.len(), into))?;
        self.received_bytes += received;
        Poll::Ready(Ok(received))
    }

    /// Reads up to `most_bytes` straight into the spare capacity of `into`. It is not for TLS.
    pub(super) fn poll_append(
        &mut self,
        context: &mut Context<'_>,
        into: &mut Vec<u8>,
        most_bytes: usize,
    ) -> Poll<io::Result<usize>> {
        let spare = &mut into.spare_capacity_mut()[..most_bytes];
        let received = ready!(Polled { tcp: &mut self.tcp, context }.receive(most_bytes, spare))?;
        // SAFETY: recv(2) has written the first `received` bytes of the spare capacity.
        unsafe { into.set_len(into.len() + received) };
        self.received_bytes += received;
        Poll::Ready(Ok(received))
    }

    /// Gives `take` the plaintext: the contents of each whole record, or without TLS the bytes as they are.
    pub(super) fn decrypt(
        &mut self,
        mut records: &[u8],
        mut take: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let Some(session) = &mut self.tls else {
            take(records);
            return Ok(());
        };
        loop {
            let mut reader = session.reader();
            match to_poll(reader.fill_buf())? {
                Poll::Ready([]) => {
                    self.has_ended = true;
                    return Ok(());
                }
                Poll::Ready(contents) => {
                    take(contents);
                    let taken = contents.len();
                    reader.consume(taken);
                }
                Poll::Pending if records.is_empty() => break,
                Poll::Pending => {
                    session.read_tls(&mut records)?;
                    session.process_new_packets().map_err(invalid)?;
                }
            }
        }
        // rustls gives back the room of a large record only when it is next asked to read.
        _ = session.read_tls(&mut NothingYet);
        Ok(())
    }

    /// How much of `slices` the kernel has taken. After `Pending`, the next call's must begin with
    /// the same bytes.
    pub(super) fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        assert!(!self.has_left, "without its TLS state, this would be sent in the clear");
        let mut socket = Polled { tcp: &mut self.tcp, context };
        let Some(session) = &mut self.tls else { return socket.send(slices) };
        if self.encrypted_bytes == 0 {
            self.encrypted_bytes = session.writer().write_vectored(slices)?;
        }
        ready!(socket.send_records(session))?;
        Poll::Ready(Ok(std::mem::take(&mut self.encrypted_bytes)))
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.tcp.descriptor()
    }
}

/// Tells the peer why, or that the end is meant, if the socket has room for that.
impl Drop for Stream {
    fn drop(&mut self) {
        let Some(mut session) = self.tls.take() else { return };
        session.send_close_notify();
        let mut socket = Hurried(self.descriptor());
        while session.write_tls(&mut socket).is_ok_and(|sent| sent > 0) {}
    }
}

/// The socket as rustls wants it, for the length of one poll.
struct Polled<'a, 'b> {
    tcp: &'a mut Watched<TcpStream>,
    context: &'a mut Context<'b>,
}

impl Polled<'_, '_> {
    fn send(&mut self, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.tcp.poll_write(self.context, |tcp| {
            Ok(match slices {
                [only] => rustix::net::send(tcp, only, SEND_FLAGS)?,
                _ => rustix::net::sendmsg(
                    tcp,
                    slices,
                    &mut SendAncillaryBuffer::default(),
                    SEND_FLAGS,
                )?,
            })
        })
    }

    /// `into` has `room` bytes, which need not be initialised.
    fn receive(&mut self, room: usize, into: impl Buffer<u8>) -> Poll<io::Result<usize>> {
        let receive =
            |tcp: &mut TcpStream| Ok(rustix::net::recv(tcp, into, RecvFlags::DONTWAIT)?.1);
        let received = ready!(self.tcp.poll_read(self.context, receive))?;
        if (1..room).contains(&received) {
            self.tcp.note_drained();
        }
        Poll::Ready(Ok(received))
    }

    fn send_records(&mut self, session: &mut rustls::Connection) -> Poll<io::Result<()>> {
        while session.wants_write() {
            if ready!(to_poll(session.write_tls(self)))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Read for Polled<'_, '_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        from_poll(self.receive(into.len(), into))
    }
}

impl Write for Polled<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        from_poll(self.send(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A socket that is never waited for.
struct Hurried<'a>(BorrowedFd<'a>);

impl Write for Hurried<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::net::send(self.0, bytes, SEND_FLAGS)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct NothingYet;

impl Read for NothingYet {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        from_poll(Poll::Pending)
    }
}

fn to_poll<T>(outcome: io::Result<T>) -> Poll<io::Result<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        outcome => Poll::Ready(outcome),
    }
}

fn from_poll<T>(poll: Poll<io::Result<T>>) -> io::Result<T> {
    match poll {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
    }
}

fn invalid(error: rustls::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
