//! Data directories, as a broker finds them.

use std::fs;
use std::path::Path;

use stave_protocol::Problem;
use uuid::Uuid;

use super::fuzzing::{file_of, user_record};
use super::{DataDir, MemberInfo, file_system};
use crate::config::Config;
use crate::format::Format;
use crate::security::sasl::Hash;

/// tmpfs is allowed, since some systems keep temporary files there.
fn open_with(path: &Path, setting: &str) -> Result<DataDir, Problem> {
    let directory = format!("log.dirs={}", path.display());
    let settings = [directory, "log.dirs.allow.tmpfs=true".to_owned(), setting.to_owned()];
    DataDir::open(&Config::load(None, &settings).unwrap(), |_| Ok(Default::default()))
}

fn open(path: &Path) -> Result<DataDir, Problem> {
    open_with(path, "node.id=1")
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Problem>, cause: &str, fix: &str) {
    let error = outcome.unwrap_err();
    assert!(error.cause.contains(cause) && error.fix.contains(fix), "{error:?}");
}

#[test]
fn a_directory_is_created_and_keeps_its_id_until_it_is_emptied() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("a/новый диск/data");
    let id = open(&path).unwrap().member_info().member;
    assert_eq!(open(&path).unwrap().member_info().member, id);
    fs::remove_dir_all(&path).unwrap();
    assert_ne!(open(&path).unwrap().member_info().member, id);
}

#[test]
fn one_broker_at_a_time_holds_a_directory() {
    let root = tempfile::tempdir().unwrap();
    let first = open(root.path()).unwrap();
    assert_refused(open(root.path()), "in use by another broker", "stop that broker");
    drop(first);
    assert_eq!(open(root.path()).unwrap().metadata().0, root.path());
}

#[test]
fn another_nodes_directory_is_refused() {
    let root = tempfile::tempdir().unwrap();
    open(root.path()).unwrap();
    assert_refused(open_with(root.path(), "node.id=2"), "belongs to node 1", "set node.id=1");
}

#[test]
fn an_identity_stays_in_format_1_until_it_holds_something_that_format_1_cannot() {
    let changes: [&dyn Fn(&mut MemberInfo); 3] =
        [&|own| own.member = Uuid::from_u128(2), &|own| own.recoveries = 1, &|own| {
            own.format = Format::V2
        }];
    for change in changes {
        let root = tempfile::tempdir().unwrap();
        let version = || fs::read(root.path().join("identity")).unwrap()[8];
        let directory = open(root.path()).unwrap();
        directory.amend(&|own| own.founding = Some(Uuid::from_u128(1))).unwrap();
        assert_eq!(version(), 1);
        directory.amend(change).unwrap();
        let amended = MemberInfo { format: Format::V2, ..directory.member_info() };
        drop(directory);
        assert_eq!((version(), open(root.path()).unwrap().member_info()), (2, amended));
    }
}

#[test]
fn kafkas_data_is_refused_and_nothing_is_added_to_it() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("meta.properties"), "version=1").unwrap();
    assert_refused(open(root.path()), "a Kafka broker's data", "an empty directory");
    assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
}

/// A directory as `kafka-storage.sh format --standalone --add-scram` leaves it.
pub(crate) fn formatted() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let meta = "#\ncluster.id=not base64\ndirectory.id=x\nnode.id=1\nversion=1\n";
    add(root.path(), "meta.properties", meta.as_bytes());
    add(root.path(), "__cluster_metadata-0/00000000000000000000-0000000000.checkpoint", b"");
    let feature_level = [1, 12, 0, 1, 0, 1, 0];
    let records = file_of(&[&feature_level, &user_record("admin", Hash::Sha512)]);
    add(root.path(), "bootstrap.checkpoint", &records);
    root
}

fn add(root: &Path, file: &str, bytes: &[u8]) {
    fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
    fs::write(root.join(file), bytes).unwrap();
}

#[test]
fn a_directory_that_kafka_has_only_formatted_presets_the_id_and_the_users() {
    let root = formatted();
    add(root.path(), "lost+found/1", b"");
    for setting in ["node.id=1", "cluster.id=not base64"] {
        let preset = open_with(root.path(), setting).unwrap().preset().clone();
        assert_eq!(preset.cluster_id.as_deref(), Some("not base64"));
        assert_eq!(preset.users.get("admin", Hash::Sha512).unwrap().iterations, 8192);
        assert!(preset.users.salt_key.is_some());
    }
}

#[test]
fn bitnamis_users_are_preset_beside_those_of_a_formatted_directory() {
    let root = formatted();
    let directory = root.path().display().to_string();
    let variables = [
        ("KAFKA_CFG_LOG_DIRS", directory.as_str()),
        ("KAFKA_CFG_LISTENERS", "SASL_PLAINTEXT://127.0.0.1:1"),
        ("KAFKA_CFG_SASL_ENABLED_MECHANISMS", "SCRAM-SHA-512"),
        ("KAFKA_CLIENT_USERS", "admin,app"),
        ("KAFKA_CLIENT_PASSWORDS", "one,two"),
    ];
    let variables = variables.map(|(name, value)| (name.into(), value.into()));
    let config = Config::read(None, &variables, &[]).unwrap();
    for is_member in [false, true] {
        let users = super::preset(&config, is_member).unwrap().users;
        let iterations = |name, hash| users.get(name, hash).map(|found| found.iterations);
        assert_eq!(iterations("admin", Hash::Sha512), Some(8192));
        assert_eq!(iterations("app", Hash::Sha512), Some(4096));
        assert_eq!(iterations("app", Hash::Sha256), None);
    }
}

#[test]
fn a_formatted_directory_must_agree_with_the_settings_until_the_node_has_joined() {
    let root = formatted();
    assert_refused(open_with(root.path(), "node.id=2"), "formatted for node 1", "node.id=1");
    assert_refused(open_with(root.path(), "cluster.id=b"), "and this is b", "one cluster id");
    assert_eq!(fs::read_dir(&root).unwrap().count(), 3);
    open(root.path()).unwrap().amend(&|own| own.founding = Some(Uuid::max())).unwrap();
    open_with(root.path(), "cluster.id=b").unwrap();
}

#[test]
fn a_formatted_directory_in_which_kafka_has_run_is_refused() {
    for file in [
        "__cluster_metadata-0/00000000000000000000.log",
        "__cluster_metadata-0/quorum-state",
        "orders-12/00000000000000000000.log",
        "orders-0.5f2c-delete/partition.metadata",
        "recovery-point-offset-checkpoint",
    ] {
        let root = formatted();
        add(root.path(), file, b"");
        assert_refused(open(root.path()), file.split('/').next().unwrap(), "an empty directory");
        assert!(!root.path().join("lock").exists());
    }
    let root = formatted();
    add(root.path(), "meta.properties", b"version=0\nbroker.id=1\ncluster.id=a");
    assert_refused(open(root.path()), "a Kafka broker's data", "an empty directory");
}

#[test]
fn no_formatted_user_is_lost_in_silence() {
    let user = user_record("admin", Hash::Sha256);
    let whole = file_of(&[&user]);
    let newer = file_of(&[&[&[1, 11, 1], &user[3..]].concat()]);
    for bytes in [&whole[..whole.len() - 1], &file_of(&[&user[..20]]), &newer] {
        let root = formatted();
        add(root.path(), "bootstrap.checkpoint", bytes);
        assert_refused(open(root.path()), "bootstrap.checkpoint is damaged", "--add-scram");
    }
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
    assert_eq!(open(root.path()).unwrap().member_info().founding, None);
}

#[test]
fn a_newer_or_damaged_identity_is_refused_and_left_alone() {
    let root = tempfile::tempdir().unwrap();
    let file = root.path().join("identity");
    let mut newer = b"STAVIDEN\x03\0whatever comes later".to_vec();
    newer.extend(crc32c::crc32c(&newer).to_le_bytes());
    for (bytes, cause, fix) in
        [(&newer[..], "format version 3", "newer release"), (&newer[..20], "damaged", "restore")]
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
    assert_eq!(open(&path).unwrap().metadata().0, path);
}

#[test]
fn a_file_without_direct_io_is_told_from_one_that_cannot_be_opened() {
    assert!(!file_system::has_direct_io(Path::new("/dev/null")).unwrap());
    let root = tempfile::tempdir().unwrap();
    assert!(file_system::has_direct_io(&root.path().join("absent")).is_err());
}

/// Opens directories that are named by single letters, under `root`.
fn open_several(root: &Path, letters: &str, setting: &str) -> Result<DataDir, Problem> {
    let paths = letters.chars().map(|letter| format!("{}/{letter}", root.display()));
    open_with(Path::new(&Vec::from_iter(paths).join(",")), setting)
}

fn order(directories: &DataDir) -> String {
    directories.logs().iter().map(|(path, _)| path.file_name().unwrap().to_str().unwrap()).collect()
}

#[test]
fn directories_may_be_reordered_added_and_renamed_under_one_id() {
    let root = tempfile::tempdir().unwrap();
    let open = |letters| open_several(root.path(), letters, "node.id=1").unwrap();
    let id = open("ab").member_info().member;
    for (listed, expected) in [("ba", "ab"), ("cba", "abc"), ("bca", "abc")] {
        let directories = open(listed);
        assert_eq!(
            (order(&directories).as_str(), directories.member_info().member),
            (expected, id)
        );
        assert_eq!(directories.reserves().len(), listed.len());
    }
    fs::rename(root.path().join("a"), root.path().join("z")).unwrap();
    assert_eq!(order(&open("bcz")), "zbc");
}

#[test]
fn a_directory_that_is_unlisted_missing_or_emptied_is_refused_and_not_created() {
    for (lost, kept, cause) in [("a", "b", "the first directory"), ("b", "a", "/b\" is missing")] {
        let root = tempfile::tempdir().unwrap();
        let open = |letters| open_several(root.path(), letters, "node.id=1");
        let id = open("ab").unwrap().member_info().member;
        assert_refused(open(kept), cause, "mount it");
        fs::remove_dir_all(root.path().join(lost)).unwrap();
        assert_refused(open("ab"), cause, "empty all of log.dirs");
        fs::create_dir(root.path().join(lost)).unwrap();
        assert_refused(open("ab"), cause, "mount it");
        assert_eq!(fs::read_dir(root.path().join(lost)).unwrap().count(), 0);
        fs::remove_dir_all(root.path().join(kept)).unwrap();
        assert_ne!(open("ab").unwrap().member_info().member, id);
    }
}

#[test]
fn a_directory_that_is_listed_twice_copied_or_anothers_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let open = |letters| open_several(root.path(), letters, "node.id=1");
    assert_refused(open("aa"), "listed twice", "once");
    let held = open("ab").unwrap();
    assert_refused(open("xb"), "in use", "stop that broker");
    drop(held);
    std::os::unix::fs::symlink("b", root.path().join("l")).unwrap();
    assert_refused(open("abl"), "listed twice", "once");
    fs::create_dir(root.path().join("c")).unwrap();
    fs::copy(root.path().join("b/identity"), root.path().join("c/identity")).unwrap();
    assert_refused(open("abc"), "is a copy of", "only one");
    open("de").unwrap();
    assert_refused(open("ae"), "different nodes or installations", "used together");
    open_several(root.path(), "f", "node.id=2").unwrap();
    assert_refused(open("abf"), "belongs to node 2", "of its own");
}

#[test]
fn adding_a_directory_can_be_repeated_after_a_crash_unless_it_has_data() {
    let root = tempfile::tempdir().unwrap();
    let open = |letters| open_several(root.path(), letters, "node.id=1");
    open("a").unwrap();
    let file = root.path().join("a/identity");
    let before = fs::read(&file).unwrap();
    for _ in 0..2 {
        assert_eq!(order(&open("ab").unwrap()), "ab");
        fs::write(&file, &before).unwrap();
    }
    fs::create_dir(root.path().join("b/segments")).unwrap();
    assert_refused(open("ab"), "holds data (segments)", "restore");
}

#[test]
fn the_metadata_moves_to_a_directory_of_its_own_only_by_hand() {
    let root = tempfile::tempdir().unwrap();
    let (old, new) = (root.path().join("a"), root.path().join("m"));
    assert_eq!(open(&old).unwrap().metadata().0, old);
    fs::create_dir(old.join("metadata")).unwrap();
    let apart = || open_with(&old, &format!("metadata.log.dir={}", new.display()));
    assert_refused(apart(), "but the metadata is in", "move the directory");
    fs::create_dir(&new).unwrap();
    fs::rename(old.join("metadata"), new.join("metadata")).unwrap();
    let directories = apart().unwrap();
    assert_eq!((directories.metadata().0, order(&directories).as_str()), (&*new, "a"));
    drop(directories);
    assert_refused(open(&old), "/m\" is missing", "mount it");
}
