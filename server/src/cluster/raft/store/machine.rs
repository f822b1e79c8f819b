//! Raft's state machine: the image in memory, and its latest snapshot in a file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, SnapshotMeta, StoredMembership};
use tokio::sync::{Mutex, watch};

use super::space::Space;
use crate::cluster::raft::{Host, Types};
use crate::format::{self, Contents, Format, FormatError};
use crate::metadata::{Image, InFormat};

type Snapshot = SnapshotOf<Types, Arc<Image>>;

/// An image, and the log position that it reflects.
#[derive(Clone, Default)]
struct State {
    meta: SnapshotMetaOf<Types>,
    image: Arc<Image>,
}

impl Contents for State {
    const MAGIC: [u8; 8] = *b"STAVMSNP";

    fn encode(&self) -> postcard::Result<(Format, Vec<u8>)> {
        let (meta, image) = (&self.meta, self.image.clone());
        let body = match image.format {
            Format::V1 => postcard::to_stdvec(&(meta, InFormat::<1>(image))),
            _ => postcard::to_stdvec(&(meta, InFormat::<2>(image))),
        };
        Ok((self.image.format, body?))
    }

    fn decode(format: Format, body: &[u8]) -> postcard::Result<(Self, &[u8])> {
        let (meta, body) = postcard::take_from_bytes(body)?;
        let state = |image, rest| (Self { meta, image }, rest);
        match format {
            Format::V1 => postcard::take_from_bytes(body)
                .map(|(InFormat::<1>(image), rest)| state(image, rest)),
            _ => postcard::take_from_bytes(body)
                .map(|(InFormat::<2>(image), rest)| state(image, rest)),
        }
    }
}

impl From<State> for Snapshot {
    fn from(state: State) -> Self {
        Self { meta: state.meta, snapshot: state.image }
    }
}

impl State {
    fn save(&self, path: &Path, space: &Space) -> io::Result<()> {
        format::save_with(path, self, |temporary, bytes| space.create(temporary, bytes))
    }
}

/// Reads the snapshot of a stopped node.
pub(super) fn read(path: &Path) -> Result<(SnapshotMetaOf<Types>, Image), FormatError> {
    let State { meta, image } = format::load(path)?.unwrap_or_default();
    Ok((meta, Arc::unwrap_or_clone(image)))
}

/// Writes a snapshot that ends at the entry of `membership`.
pub(super) fn create(
    path: &Path,
    space: &Space,
    membership: StoredMembershipOf<Types>,
    image: Image,
) -> io::Result<()> {
    let meta = SnapshotMeta { last_log_id: *membership.log_id(), last_membership: membership };
    State { meta, image: Arc::new(image) }.save(path, space)
}

struct SnapshotFile {
    path: PathBuf,
    host: Arc<dyn Host>,
    /// What the file holds. Locked while it is written.
    saved: Mutex<Option<State>>,
}

impl SnapshotFile {
    async fn save(&self, state: State) -> io::Result<()> {
        let mut saved = self.saved.lock().await;
        // A snapshot from the leader can overtake one that was being built here.
        if saved.as_ref().is_some_and(|saved| saved.meta.last_log_id > state.meta.last_log_id) {
            return Ok(());
        }
        super::require(&self.host, state.image.format).await?;
        let (path, space) = (self.path.clone(), Space::of(&*self.host));
        let write = move || state.save(&path, &space).map(|()| state);
        *saved = Some(self.host.blocking(write).await?);
        Ok(())
    }
}

pub(crate) struct StateMachine {
    state: State,
    file: Arc<SnapshotFile>,
    images: watch::Sender<Arc<Image>>,
}

impl StateMachine {
    pub(super) fn open(path: PathBuf, host: Arc<dyn Host>) -> Result<Self, FormatError> {
        let saved: Option<State> = format::load(&path)?;
        let state = saved.clone().unwrap_or_default();
        let images = watch::Sender::new(state.image.clone());
        let file = Arc::new(SnapshotFile { path, host, saved: Mutex::new(saved) });
        Ok(Self { state, file, images })
    }

    pub(crate) fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.images.subscribe()
    }

    pub(super) fn applied(&self) -> Option<LogIdOf<Types>> {
        self.state.meta.last_log_id
    }

    fn publish(&self) {
        if self.images.borrow().version != self.state.image.version {
            self.images.send_replace(self.state.image.clone());
        }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Arc<Image>;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied(), self.state.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut responses = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            let State { meta, image } = &mut self.state;
            meta.last_log_id = Some(entry.log_id);
            let accepted = match entry.payload {
                EntryPayload::Blank => true,
                EntryPayload::Normal(change) => Arc::make_mut(image).apply(&change),
                EntryPayload::Membership(members) => {
                    meta.last_membership = StoredMembership::new(meta.last_log_id, members);
                    true
                }
            };
            responses.extend(responder.map(|responder| (responder, accepted)));
        }
        // Publish once for all the entries, so that a node that is catching up skips old images.
        self.publish();
        responses.into_iter().for_each(|(responder, accepted)| responder.send(accepted));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder { state: self.state.clone(), file: self.file.clone() }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        image: Arc<Image>,
    ) -> io::Result<()> {
        self.state = State { meta: meta.clone(), image };
        self.file.save(self.state.clone()).await?;
        self.publish();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.file.saved.lock().await.clone().map(Snapshot::from))
    }
}

pub(crate) struct SnapshotBuilder {
    state: State,
    file: Arc<SnapshotFile>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Arc<Image>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.file.save(self.state.clone()).await?;
        Ok(self.state.clone().into())
    }
}
