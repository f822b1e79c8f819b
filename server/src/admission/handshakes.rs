//! Where callers of the internal port wait until they have said who they are.
//!
//! A node says so at once. When the lobby is full, whoever has been there longest makes way, so idle
//! strangers can neither keep a node out nor use up the descriptors.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::descriptors;

/// Nobody makes way sooner, or a burst of nodes would push each other out.
const GRACE: Duration = Duration::from_millis(200);

pub(crate) struct PendingHandshakes {
    places: usize,
    /// Oldest first. Dropping a sender dismisses its caller.
    callers: VecDeque<(Instant, oneshot::Sender<()>)>,
}

/// One caller's place.
pub(crate) struct Place(oneshot::Receiver<()>);

impl PendingHandshakes {
    pub(crate) const PLACES_MAX: usize = 512;

    pub(crate) fn new() -> Self {
        Self::with_places(descriptors::for_pending_handshakes().clamp(1, Self::PLACES_MAX))
    }

    fn with_places(places: usize) -> Self {
        Self { places, callers: VecDeque::new() }
    }

    /// Waits for no longer than the grace.
    pub(crate) async fn enter(&mut self) -> Place {
        self.callers.retain(|(_, caller)| !caller.is_closed());
        if self.callers.len() >= self.places
            && let Some((entered_at, mut oldest)) = self.callers.pop_front()
        {
            _ = timeout_at(entered_at + GRACE, oldest.closed()).await;
        }
        let (dismissal, place) = oneshot::channel();
        self.callers.push_back((Instant::now(), dismissal));
        Place(place)
    }
}

impl Place {
    /// The output of `step`, unless the caller has to make way first.
    pub(crate) async fn hold<T>(&mut self, step: impl Future<Output = T>) -> io::Result<T> {
        tokio::select! {
            biased;
            output = step => Ok(output),
            _ = &mut self.0 => {
                let cause = "it has not greeted the internal port, and others are waiting to";
                Err(io::Error::new(io::ErrorKind::InvalidData, cause))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_the_oldest_caller_makes_way_and_only_when_the_lobby_is_full() {
        let mut lobby = PendingHandshakes::with_places(2);
        let is_dismissed = |place: &mut Place| place.hold(pending::<()>()).now_or_never().is_some();
        let mut first = lobby.enter().await;
        for node in 0..10 {
            assert_eq!(lobby.enter().await.hold(ready(node)).await.unwrap(), node);
        }
        let mut second = lobby.enter().await;
        assert!(!is_dismissed(&mut first));
        let _third = lobby.enter().await;
        assert!(is_dismissed(&mut first) && !is_dismissed(&mut second));
    }
}
