//! The end that answers. It bounds its connections, their frames and how long they may be silent.

use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use stave_protocol::Problem;

use super::{
    DIALER_MAGIC, GREETING_MAX_BYTES, GREETING_TIMEOUT, LISTENER_MAGIC, greeting, resolve,
};
use crate::net::echo::{self, send_frame, within};
use crate::net::{self, Acceptor};
use crate::node::executor::block_on;

/// A connection beyond this limit is closed at once.
pub(super) const CONNECTIONS_MAX: usize = 16;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A port on which other machines' probes are answered.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    /// Listens on `host:port`. Port 0 takes any that is free.
    pub fn bind(address: &str) -> Result<Self, Problem> {
        let bound = resolve(address).and_then(TcpListener::bind);
        bound.and_then(|socket| Ok(Self { address: socket.local_addr()?, socket })).map_err(|why| {
            Problem::new(
                format!("cannot listen on {address:?}: {why}"),
                "give --listen one of this machine's addresses and a free port, as HOST:PORT",
            )
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers on this thread until the process ends.
    pub fn serve(self) -> Result<Infallible, Problem> {
        block_on(self.accept_for_ever())
    }

    pub(super) async fn accept_for_ever(self) -> Infallible {
        let mut acceptor = Acceptor::new(self.socket).expect("the kernel can watch a listener");
        let permits = Rc::new(());
        loop {
            match acceptor.next().await {
                Ok(socket) if Rc::strong_count(&permits) <= CONNECTIONS_MAX => {
                    let permit = permits.clone();
                    let visit = async move {
                        // Whatever went wrong is the dialer's to report.
                        let _ = answer(socket).await;
                        drop(permit);
                    };
                    net::spawn(visit).detach();
                }
                Ok(_) => {}
                Err(_) => net::sleep(ACCEPT_RETRY_DELAY).await,
            }
        }
    }
}

/// Answers one connection until it closes or breaks a rule.
pub(super) async fn answer(socket: TcpStream) -> io::Result<()> {
    let (mut reader, mut writer) = net::adopt(socket)?;
    let theirs = within(GREETING_TIMEOUT, reader.next(GREETING_MAX_BYTES)).await?;
    if !theirs.is_some_and(|theirs| theirs.starts_with(DIALER_MAGIC)) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    // The dialer compares the versions, since it has a user to tell.
    within(GREETING_TIMEOUT, send_frame(&mut writer, greeting(LISTENER_MAGIC))).await?;
    echo::answer(reader, writer).await
}
