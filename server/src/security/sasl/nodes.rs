//! SASL between nodes: the login that opens every connection to the internal port.
//!
//! The exchange is SCRAM-SHA-256 whichever mechanism's JAAS line has the passwords. Both ends know
//! the password, so it need not cross the network, and the callee proves itself too. A frame is a
//! big-endian `u32` size and a token. An empty frame from the callee is a refusal.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, io};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use stave_protocol::scram::Exchange;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use uuid::Uuid;

use super::credential::ITERATIONS;
use super::{
    Authenticator, Hash, Mechanism, Offer, Passwords, Policy, SaslError, Secret, Step, StoredUsers,
    TOKEN_MAX_BYTES, Users, random, stretch,
};
use crate::admission::CloseReason;
use crate::net::{Address, FrameReader, FrameWriter, greeting};

const HASH: Hash = Hash::Sha256;
/// Each process has one salt, so this is reached only after very many restarts of other nodes.
const KNOWN_SALTS_MAX: usize = 4096;
const WHO_IS_A_NODE: &str = "give every node the same username and password for the controller's \
                             listener, or list each node's user both there and in super.users";

/// How this node logs in to others, and whom it takes for a node.
pub(crate) struct NodeLogin {
    user: String,
    password: Secret<String>,
    policy: Arc<Policy>,
    /// Stretched at start-up, so that a node's login never queues behind those of clients.
    nodes: Users,
    /// This node's password as stretched with each salt that it has met. Only the first connection
    /// to a process pays for that, with about a millisecond.
    salted: Mutex<BTreeMap<Vec<u8>, Vec<u8>>>,
}

/// A connection, on the control thread's runtime or on a shard's.
pub(crate) trait Frames {
    fn send(&mut self, bytes: &[u8]) -> impl Future<Output = io::Result<()>>;

    /// The next token, without its size.
    fn receive(&mut self) -> impl Future<Output = io::Result<Vec<u8>>>;
}

impl NodeLogin {
    /// `nodes` has `user` among it. `None` if the system gives no random numbers.
    pub(crate) fn new(user: String, nodes: &Passwords, failure_delay: Duration) -> Option<Self> {
        let mut users = Users::default();
        users.add(HASH, nodes)?;
        let mechanism = Mechanism::Scram(HASH);
        let offers = vec![Offer { mechanism, passwords: Passwords::new(), lifetime: None }];
        Some(Self {
            password: nodes[&user].clone(),
            user,
            policy: Policy { offers, request_max_bytes: TOKEN_MAX_BYTES, failure_delay }.into(),
            nodes: users,
            salted: Mutex::default(),
        })
    }

    /// Logs in to the node at `address`. Callers retry silently, so a failure is logged here.
    pub(crate) async fn call(&self, address: &Address, frames: &mut impl Frames) -> io::Result<()> {
        self.prove(frames).await.map_err(|error| {
            let error = match error.kind() {
                io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
                    refusal("it closed the connection, so it is stopping or has another protocol")
                }
                _ => error,
            };
            if error.kind() == io::ErrorKind::InvalidData {
                let cause = format_args!("in dialling this node, {error}");
                CloseReason::InternalPort.report(address, cause);
            }
            error
        })
    }

    async fn prove(&self, frames: &mut impl Frames) -> io::Result<()> {
        let untrusted = |why| refusal(format!("it has not proved that it is a node: {why}"));
        let exchange = Exchange::new(HASH, &self.user);
        let exchange = exchange.ok_or_else(|| refusal(SaslError::Unavailable))?;
        frames
            .send(&[&greeting::LOGIN[..], &frame(exchange.opening().as_bytes())].concat())
            .await?;
        let challenge = self.unless_refused(frames.receive().await?)?;
        let salted = |salt: &[u8], iterations| self.salt_password(salt, iterations);
        let (proof, expected) =
            exchange.prove(&challenge, *ITERATIONS.start(), salted).map_err(untrusted)?;
        frames.send(&frame(proof.as_bytes())).await?;
        expected.check(&self.unless_refused(frames.receive().await?)?).map_err(untrusted)
    }

    fn unless_refused(&self, token: Vec<u8>) -> io::Result<Vec<u8>> {
        if token.is_empty() {
            return Err(refusal(format!(
                "it refused the user {:?}, which has another password there or is not a node's: \
                 {WHO_IS_A_NODE}",
                self.user
            )));
        }
        Ok(token)
    }

    fn salt_password(&self, salt: &[u8], iterations: u32) -> Vec<u8> {
        let known = || self.salted.lock().expect("no holder panics");
        if let Some(salted) = known().get(salt) {
            return salted.clone();
        }
        let salted = HASH.salt_password(self.password.0.as_bytes(), salt, iterations);
        let mut known = known();
        if known.len() >= KNOWN_SALTS_MAX {
            known.clear();
        }
        known.insert(salt.to_vec(), salted.clone());
        salted
    }

    /// Returns once the caller has proved to be a node. It reads nothing beyond the login.
    pub(crate) async fn answer<S>(&self, stream: &mut S) -> io::Result<()>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let mut opening = [0; greeting::BYTES];
        stream.read_exact(&mut opening).await?;
        if opening != greeting::LOGIN {
            return Err(match greeting::parse(opening) {
                Ok(_) => refusal("the caller did not log in, and this port needs that"),
                Err(error) => refusal(error),
            });
        }
        let mut authenticator = Authenticator::new(self.policy.clone());
        authenticator.handle_handshake(Mechanism::Scram(HASH).name(), true).map_err(refusal)?;
        let stored = StoredUsers { users: &self.nodes, first_founding: Uuid::nil() };
        let nonce = BASE64.encode(random().ok_or_else(|| refusal(SaslError::Unavailable))?);
        let verdict = loop {
            match authenticator.handle_token(&stream.receive().await?, &nonce, stored) {
                Step::Challenge(token) => stream.send(&frame(&token)).await?,
                Step::Decided(verdict) => break verdict,
                Step::Slow(check) => break stretch(check).await,
            }
        };
        let cause = match authenticator.handle_verdict(verdict, Instant::now()) {
            Ok(proof) => return stream.send(&frame(&proof.reply)).await,
            Err(SaslError::UnknownUser) => refusal(format!(
                "the user is not in the sasl.jaas.config of the controller's listener, or counts as \
                 a client, since a listener for clients has it too or there is an authorizer: \
                 {WHO_IS_A_NODE}"
            )),
            Err(other) => refusal(other),
        };
        tokio::time::sleep(self.policy.failure_delay).await;
        _ = stream.send(&frame(&[])).await;
        Err(cause)
    }
}

/// A login is equal only to itself, since its salts are random.
impl PartialEq for NodeLogin {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for NodeLogin {}

impl fmt::Debug for NodeLogin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "NodeLogin({})", self.user)
    }
}

/// It is unbuffered, so that what follows the login is still there for the stream's next owner.
impl<S: AsyncRead + AsyncWrite + Unpin> Frames for S {
    async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes).await?;
        self.flush().await
    }

    async fn receive(&mut self) -> io::Result<Vec<u8>> {
        let size = self.read_u32().await? as usize;
        if size > TOKEN_MAX_BYTES {
            return Err(refusal("a token is too long"));
        }
        let mut token = vec![0; size];
        self.read_exact(&mut token).await?;
        Ok(token)
    }
}

/// A shard's connection.
pub(crate) struct Halves<'a>(pub(crate) &'a mut FrameReader, pub(crate) &'a mut FrameWriter);

impl Frames for Halves<'_> {
    async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.1.push_copy(bytes);
        self.1.flush().await
    }

    async fn receive(&mut self) -> io::Result<Vec<u8>> {
        Ok(self.0.next(TOKEN_MAX_BYTES).await?.ok_or(io::ErrorKind::UnexpectedEof)?.into())
    }
}

fn frame(token: &[u8]) -> Vec<u8> {
    [&(token.len() as u32).to_be_bytes(), token].concat()
}

fn refusal(why: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("SASL failed: {why}"))
}

#[cfg(test)]
mod tests {
    use tokio::io::{DuplexStream, duplex};

    use super::*;

    /// It logs in as the first of the users.
    fn node(users: &[(&str, &str)]) -> NodeLogin {
        let nodes = users.iter().map(|&(name, password)| (name.into(), Secret(password.into())));
        NodeLogin::new(users[0].0.to_owned(), &nodes.collect(), Duration::ZERO).unwrap()
    }

    /// What the caller and the callee make of it. Each closes its end once it is done.
    async fn meet(
        caller: &NodeLogin,
        callee: impl AsyncFnOnce(DuplexStream) -> io::Result<()>,
    ) -> [String; 2] {
        let (mut near, far) = duplex(1024);
        let call = async move { caller.call(&Address::default(), &mut near).await };
        let outcomes: [_; 2] = tokio::join!(call, callee(far)).into();
        outcomes.map(|outcome| outcome.map_or_else(|error| error.to_string(), |()| "ok".into()))
    }

    #[tokio::test]
    async fn only_a_known_user_with_its_password_gets_in() {
        let callee = node(&[("a", "one"), ("b,=", "two")]);
        let answer = async |mut stream| callee.answer(&mut stream).await;
        for caller in [&callee, &node(&[("b,=", "two")]), &callee] {
            assert_eq!(meet(caller, answer).await, ["ok", "ok"]);
        }
        assert_eq!(callee.salted.lock().unwrap().len(), 1);
        for (user, cause) in [("a", "is wrong"), ("c", "is not in the sasl.jaas.config")] {
            let [called, answered] = meet(&node(&[(user, "two")]), answer).await;
            assert!(called.contains("it refused the user"), "{called}");
            assert!(answered.contains(cause), "{answered}");
            assert!(called.ends_with(WHO_IS_A_NODE), "{called}");
        }
    }

    #[tokio::test]
    async fn a_callee_that_lacks_the_password_is_not_believed_and_does_not_learn_it() {
        let lets_anyone_in = async |mut stream: DuplexStream| {
            stream.read_exact(&mut [0; greeting::BYTES]).await?;
            let opening = String::from_utf8(stream.receive().await?).unwrap();
            let nonce = opening.rsplit_once(',').unwrap().1;
            stream.send(&frame(format!("{nonce}x,s=c2FsdA==,i=4096").as_bytes())).await?;
            let proof = String::from_utf8(stream.receive().await?).unwrap();
            assert!(!(opening + &proof).contains("sesame"));
            stream.send(&frame(b"v=c2lnbmF0dXJl")).await
        };
        let [called, _] = meet(&node(&[("a", "sesame")]), lets_anyone_in).await;
        assert!(called.ends_with("its signature is wrong"), "{called}");
    }

    #[tokio::test]
    async fn a_caller_that_skips_the_login_or_sends_too_much_is_refused() {
        let callee = node(&[("a", "one")]);
        let oversized = [&greeting::LOGIN[..], &[0xff; 4]].concat();
        for (bytes, cause) in
            [(&greeting::for_control()[..], "did not log in"), (&oversized, "too long")]
        {
            let (mut near, mut far) = duplex(1024);
            near.send(bytes).await.unwrap();
            let error = callee.answer(&mut far).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
