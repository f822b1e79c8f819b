//! Takes up certificates and trust stores when their files change, on a thread of its own.
//!
//! A port's files are read only once they have all been unchanged for an interval, so a file that
//! is being written is not taken for a shorter one. Files that cannot be used change nothing.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use stave_protocol::Problem;

use super::{Profile, Tls};

const INTERVAL: Duration = Duration::from_millis(500);

/// Changes whenever a file does, or a link on the way to it, as in a Kubernetes secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stamps(Vec<Option<(u64, u64, i64, i64)>>);

impl Stamps {
    pub(super) fn of(profile: &Profile) -> Self {
        let sources = [&profile.key, &profile.chain].into_iter().chain(profile.trust());
        let files = sources.filter_map(|source| source.path()).map(|path| fs::metadata(path).ok());
        let stamp = |file: fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        Self(files.map(|file| file.map(stamp)).collect())
    }
}

pub(super) struct Watch {
    tls: Arc<Tls>,
    /// The state of the files at the last poll.
    seen: Stamps,
    /// The files as they were when they were last refused.
    refused: Option<Stamps>,
}

impl Watch {
    pub(super) fn new(tls: Arc<Tls>) -> Self {
        let seen = tls.current().stamps.clone();
        Self { tls, seen, refused: None }
    }

    /// Reloads the files if they have changed. Returns the outcome unless it was already reported.
    pub(super) fn poll(&mut self) -> Option<Result<(), Problem>> {
        let profile = &self.tls.profile;
        let before = std::mem::replace(&mut self.seen, Stamps::of(profile));
        if self.seen != before || self.seen == self.tls.current().stamps {
            return None;
        }
        // Refused files are tried again, since a certificate may become valid a moment later.
        match profile.load() {
            _ if Stamps::of(profile) != self.seen => None,
            Ok(loaded) => {
                *self.tls.current.write().expect("no holder panics") = loaded;
                Some(Ok(()))
            }
            Err(error) => {
                let is_new = self.refused.replace(before).as_ref() != Some(&self.seen);
                is_new.then_some(Err(error))
            }
        }
    }

    fn poll_and_log(&mut self) {
        let outcome = self.poll();
        let listener = &self.tls.profile.listener;
        match outcome {
            None => {}
            Some(Ok(())) => {
                tracing::info!("the listener {listener} has reloaded its certificates");
                for warning in self.tls.date_warning().into_iter().chain(self.tls.choice_warning())
                {
                    tracing::warn!("{warning}");
                }
            }
            Some(Err(error)) => tracing::warn!(
                "the listener {listener} keeps its old certificates: {error}; {}",
                error.fix
            ),
        }
    }
}

/// Starts a thread, unless no port has a file.
pub(crate) fn keep_fresh(ports: impl Iterator<Item = Arc<Tls>>) {
    let mut watches = Vec::from_iter(ports.map(Watch::new).filter(|one| !one.seen.0.is_empty()));
    if !watches.is_empty() {
        thread::spawn(move || {
            loop {
                thread::sleep(INTERVAL);
                watches.iter_mut().for_each(Watch::poll_and_log);
            }
        });
    }
}
