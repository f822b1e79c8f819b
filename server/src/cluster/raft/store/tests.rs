use std::fs;

use openraft::impls::leader_id_adv::LeaderId;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{EntryOf, LogIdOf};
use openraft::{
    Entry, EntryPayload, LogId, RaftLogReader, RaftSnapshotBuilder, StorageError, Vote,
};
use stave_engine::Reserve;
use stave_protocol::BrokerId;
use tempfile::TempDir;
use uuid::Uuid;

use super::log_file::{BLOCK_BYTES, LogFile};
use super::*;
use crate::cluster::raft::{RaftId, Runtime, System, Types};
use crate::config::Config;
use crate::data_dir::DataDir;
use crate::metadata::{Change, MetadataRecord};

impl From<u64> for RaftId {
    fn from(node: u64) -> Self {
        Self { node: BrokerId(node as i32), directory: Uuid::nil() }
    }
}

fn space(directory: &Path) -> Space {
    Space(Reserve::open(directory, 0).unwrap().into())
}

fn host(directory: &Path) -> Arc<dyn Host> {
    let overrides =
        [format!("log.dirs={}", directory.display()), "log.dirs.allow.tmpfs=true".to_owned()];
    let data_dir =
        DataDir::open(&Config::load(None, &overrides).unwrap(), super::read_metadata).unwrap();
    Arc::new(System { data_dir: data_dir.into(), tls: None, login: None })
}

/// Waits for the log's last write.
async fn close(Store { log, writer, .. }: Store) {
    drop(log);
    writer.await.unwrap();
}

struct Fresh;

impl StoreBuilder<Types, Log, StateMachine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, StateMachine), StorageError<Types>> {
        let directory = tempfile::tempdir().unwrap();
        let Store { log, machine, .. } = Store::open(&host(directory.path())).unwrap();
        Ok((directory, log, machine))
    }
}

fn id(term: u64, index: u64) -> LogIdOf<Types> {
    LogId::new(LeaderId { term, node_id: 1.into() }, index)
}

fn entry(term: u64, index: u64) -> EntryOf<Types> {
    let change =
        Change { based_on: index, records: vec![MetadataRecord::NextProducerId(index as i64)] };
    Entry { log_id: id(term, index), payload: EntryPayload::Normal(change) }
}

/// A store with entries 0 to 4, a snapshot of the first three, and the first two purged.
async fn compacted(host: &Arc<dyn Host>) -> Store {
    let mut store = Store::open(host).unwrap();
    host.amend(&|own| own.founding = Some(Uuid::max())).unwrap();
    store.log.save_vote(&Vote::new(1, 1.into())).await.unwrap();
    store.log.blocking_append((0..5).map(|index| entry(1, index))).await.unwrap();
    let applied = (0..3).map(|index| Ok((entry(1, index), None)));
    store.machine.apply(futures::stream::iter(applied)).await.unwrap();
    store.machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
    store.log.purge(id(1, 1)).await.unwrap();
    store
}

fn refusal(host: &Arc<dyn Host>) -> String {
    Store::open(host).err().expect("the store is refused").to_string()
}

/// A file whose last frame spans two blocks, and the bytes that it holds.
fn three_frames(path: &Path) -> (Vec<Vec<u8>>, Vec<u8>) {
    let bodies = vec![vec![1; 10], vec![2; 20], vec![3; BLOCK_BYTES]];
    let mut file = LogFile::create(path, &space(path.parent().unwrap()), &bodies[0]).unwrap();
    bodies[1..].iter().for_each(|body| file.append(body).unwrap());
    (bodies, fs::read(path).unwrap())
}

#[tokio::test]
async fn the_store_passes_the_suite_of_openraft() {
    Runtime::scope(0, Suite::test_all(Fresh)).await.unwrap();
}

#[tokio::test]
async fn votes_entries_truncations_purges_and_snapshots_survive_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let host = host(directory.path());
    let mut store = compacted(&host).await;
    store.log.truncate_after(Some(id(1, 2))).await.unwrap();
    store.log.blocking_append([entry(2, 3)]).await.unwrap();
    close(store).await;

    let mut store = Store::open(&host).unwrap();
    let mut reader = store.log.get_log_reader().await;
    assert_eq!(reader.read_vote().await.unwrap(), Some(Vote::new(1, 1.into())));
    assert_eq!(reader.try_get_log_entries(..).await.unwrap(), [entry(1, 2), entry(2, 3)]);
    assert_eq!((store.log.purged(), store.machine.applied()), (Some(id(1, 1)), Some(id(1, 2))));
    let image = store.machine.images().borrow().clone();
    assert_eq!((image.version, image.next_producer_id), (3, 2));
}

/// NATS#7556, where a damaged snapshot made live data look orphaned.
#[tokio::test]
async fn a_damaged_or_missing_file_stops_the_start_and_is_named() {
    for name in ["log", "snapshot"] {
        let directory = tempfile::tempdir().unwrap();
        let host = host(directory.path());
        close(compacted(&host).await).await;
        let path = directory.path().join("metadata").join(name);
        let mut bytes = fs::read(&path).unwrap();
        bytes[12] ^= 1;
        fs::write(&path, &bytes).unwrap();
        assert!(refusal(&host).contains(&format!("{name}\" is damaged")));
        assert_eq!(fs::read(&path).unwrap(), bytes);
        fs::remove_file(&path).unwrap();
        assert!(refusal(&host).contains(&format!("{name}\" is missing")));
    }
}

#[test]
fn a_torn_last_frame_is_dropped_and_the_log_goes_on() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log");
    let (bodies, bytes) = three_frames(&path);
    let (start, unsealed) = (3 * BLOCK_BYTES, &bytes[..5 * BLOCK_BYTES]);
    let cuts = [0, 1, 11, 12, 13, 512, BLOCK_BYTES, BLOCK_BYTES + 11];
    let mut torn: Vec<_> = cuts.iter().map(|cut| bytes[..start + cut].to_vec()).collect();
    // The disk may keep a write's second block and lose its first.
    torn.push([&bytes[..start], &[0; BLOCK_BYTES], &unsealed[start + BLOCK_BYTES..]].concat());
    for bytes in torn {
        fs::write(&path, bytes).unwrap();
        let (mut file, found) = LogFile::open(&path, &space(directory.path())).unwrap().unwrap();
        assert_eq!(found, bodies[..2]);
        file.append(b"next").unwrap();
        assert_eq!(
            LogFile::open(&path, &space(directory.path())).unwrap().unwrap().1[2..],
            [b"next"]
        );
    }
}

#[test]
fn damage_to_any_synced_frame_is_corruption_even_in_the_last() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log");
    let (_, bytes) = three_frames(&path);
    for at in (0..4).flat_map(|block| block * BLOCK_BYTES..block * BLOCK_BYTES + 22) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x10;
        fs::write(&path, damaged).unwrap();
        assert!(
            matches!(
                LogFile::open(&path, &space(directory.path())),
                Err(FormatError::Damaged { .. })
            ),
            "byte {at}"
        );
    }
}

#[test]
fn a_log_of_a_newer_version_is_refused_as_such() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log");
    let (_, mut bytes) = three_frames(&path);
    bytes[8] = 2;
    let checksum = crc32c::crc32c(&bytes[..18]);
    bytes[18..22].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&path, bytes).unwrap();
    assert!(matches!(
        LogFile::open(&path, &space(directory.path())),
        Err(FormatError::Newer { version: 2, .. })
    ));
}
