//! Data directories, as a broker finds them.

use std::fs;
use std::path::Path;

use uuid::Uuid;

use super::{DataDir, StartError, file_system};
use crate::Config;

/// tmpfs is allowed, since some systems keep temporary files there.
fn open_with(path: &Path, setting: &str) -> Result<DataDir, StartError> {
    let directory = format!("log.dirs={}", path.display());
    let settings = [directory, "log.dirs.allow.tmpfs=true".to_owned(), setting.to_owned()];
    DataDir::open(&Config::load(None, &settings).unwrap())
}

fn open(path: &Path) -> Result<DataDir, StartError> {
    open_with(path, "node.id=1")
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, StartError>, cause: &str, fix: &str) {
    let error = outcome.unwrap_err();
    assert!(error.cause.contains(cause) && error.fix.contains(fix), "{error:?}");
}

#[test]
fn a_directory_is_created_and_keeps_its_id_until_it_is_emptied() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("a/новый диск/data");
    let id = open(&path).unwrap().directory_id();
    assert_eq!(open(&path).unwrap().directory_id(), id);
    fs::remove_dir_all(&path).unwrap();
    assert_ne!(open(&path).unwrap().directory_id(), id);
}

#[test]
fn one_broker_at_a_time_holds_a_directory() {
    let root = tempfile::tempdir().unwrap();
    let first = open(root.path()).unwrap();
    assert_refused(open(root.path()), "in use by another broker", "stop that broker");
    drop(first);
    assert_eq!(open(root.path()).unwrap().path(), root.path());
}

#[test]
fn another_nodes_directory_is_refused() {
    let root = tempfile::tempdir().unwrap();
    open(root.path()).unwrap();
    assert_refused(open_with(root.path(), "node.id=2"), "belongs to node 1", "set node.id=1");
}

#[test]
fn a_directory_stays_with_the_first_cluster_that_it_joins() {
    let root = tempfile::tempdir().unwrap();
    let (own, other) = (Uuid::from_u128(1), Uuid::from_u128(2));
    let directory = open(root.path()).unwrap();
    assert_eq!(directory.cluster_id(), None);
    directory.join_cluster(own).unwrap();
    drop(directory);

    let directory = open(root.path()).unwrap();
    assert_refused(directory.join_cluster(other), &format!("belongs to cluster {own}"), "voters");
    assert_eq!((directory.join_cluster(own), directory.cluster_id()), (Ok(()), Some(own)));
}

#[test]
fn kafkas_data_is_refused_and_nothing_is_added_to_it() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("meta.properties"), "version=1").unwrap();
    assert_refused(open(root.path()), "a Kafka broker's data", "an empty directory");
    assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
}

#[test]
fn data_without_an_identity_is_not_a_first_start() {
    for name in ["metadata", "journals", "segments"] {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join(name)).unwrap();
        assert_refused(open(root.path()), "no identity file", "restore");
        assert!(!root.path().join("identity").exists());
    }
}

#[test]
fn a_first_start_that_crashed_on_a_fresh_mount_can_be_repeated() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("lost+found")).unwrap();
    fs::write(root.path().join("lock"), "").unwrap();
    fs::write(root.path().join("identity.tmp"), "STAV").unwrap();
    assert_eq!(open(root.path()).unwrap().cluster_id(), None);
}

#[test]
fn a_newer_or_damaged_identity_is_refused_and_left_alone() {
    let root = tempfile::tempdir().unwrap();
    let file = root.path().join("identity");
    let mut newer = b"STAVIDEN\x02\0whatever comes later".to_vec();
    newer.extend(crc32c::crc32c(&newer).to_le_bytes());
    for (bytes, cause, fix) in
        [(&newer[..], "format version 2", "newer release"), (&newer[..20], "damaged", "restore")]
    {
        fs::write(&file, bytes).unwrap();
        assert_refused(open(root.path()), cause, fix);
        assert_eq!(fs::read(&file).unwrap(), bytes);
    }
}

#[test]
fn a_file_in_the_way_is_named_as_such() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_refused(open(file.path()), "cannot create", "in the way");
    assert_refused(open(&file.path().join("data")), "cannot create", "in the way");
}

#[test]
fn tmpfs_is_refused_before_anything_is_created_unless_it_is_allowed() {
    let root = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = root.path().join("data");
    let outcome = open_with(&path, "log.dirs.allow.tmpfs=false");
    assert_refused(outcome, "on tmpfs", "log.dirs.allow.tmpfs=true");
    assert!(!path.exists());
    assert_eq!(open(&path).unwrap().path(), path);
}

#[test]
fn a_file_without_direct_io_is_told_from_one_that_cannot_be_opened() {
    assert!(!file_system::has_direct_io(Path::new("/dev/null")).unwrap());
    let root = tempfile::tempdir().unwrap();
    assert!(file_system::has_direct_io(&root.path().join("absent")).is_err());
}
