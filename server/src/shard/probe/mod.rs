//! Measures this broker's disks and its links to other brokers, when a command asks.
//!
//! A probe opens no file of the logs, and dials only addresses that brokers have registered.

mod disk;
mod lease;
mod stopwatch;

use std::convert::Infallible;
use std::io;
use std::time::Instant;

use stave_protocol::BrokerId;
use stave_protocol::probe::{Answer, Refusal, Request, STEP_TIMEOUT, Timing, Trial};

pub(crate) use self::lease::{Lease, Leases, StepPermit};
use self::stopwatch::Stopwatch;
use super::Shard;
use super::link::{self, Purpose};
use crate::net::{self, FrameReader, FrameWriter, echo};

impl Shard {
    /// Does one step.
    pub(crate) async fn probe(&self, request: Request, permit: StepPermit) -> Answer {
        let measure = async move {
            match request {
                Request::Begin => Ok(Timing::default()),
                Request::Disk(_, trial) | Request::Link(_, trial) if !trial.is_bounded() => {
                    Err(io::Error::other("the trial is too long or too large"))
                }
                Request::Disk(index, trial) => self.probe_disk(index, trial, permit).await,
                Request::Link(peer, trial) => self.probe_link(peer, trial).await,
            }
        };
        let outcome = net::timeout(STEP_TIMEOUT, measure).await;
        let outcome = outcome.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
        outcome.map_err(|error| Refusal::Failed(error.to_string()))
    }

    async fn probe_disk(
        &self,
        index: usize,
        trial: Trial,
        permit: StepPermit,
    ) -> io::Result<Timing> {
        let directory = self.config.log_dirs.get(index);
        let directory = directory.ok_or(io::Error::other("there is no such directory"))?.clone();
        let (reply, outcome) = futures::channel::oneshot::channel();
        // A disk that hangs keeps this thread, and with it the permit, so there is never a second.
        std::thread::Builder::new().name("probe".into()).spawn(move || {
            net::unpin_thread();
            let timing = disk::measure(&directory, trial);
            drop(permit);
            _ = reply.send(timing);
        })?;
        outcome.await.map_err(io::Error::other)?
    }

    async fn probe_link(&self, peer: BrokerId, trial: Trial) -> io::Result<Timing> {
        let (mut reader, mut writer) = link::dial_broker(self, peer, Purpose::Probe).await?;
        // The first message carries the introduction, and waits for the other end to be set up.
        let mut warm_up = Some(Instant::now());
        echo::send(&mut reader, &mut writer, 1, 1, async || warm_up.take(), |_| ()).await?;
        let stopwatch = Stopwatch::start(trial);
        let begin = async || {
            net::sleep_until(stopwatch.next_due()?).await;
            Some(Instant::now())
        };
        let end = |began: Instant| stopwatch.record(began.elapsed());
        echo::send(&mut reader, &mut writer, trial.bytes, trial.depth, begin, end).await?;
        Ok(stopwatch.finish())
    }
}

/// The other broker's end of a link's probe.
pub(super) async fn answer(reader: FrameReader, writer: FrameWriter) -> io::Result<Infallible> {
    net::timeout(STEP_TIMEOUT, echo::answer(reader, writer)).await.transpose()?;
    Err(io::ErrorKind::UnexpectedEof.into())
}
