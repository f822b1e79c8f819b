//! Several `log.dirs`.

use std::fs;

use rdkafka::admin::{NewTopic, TopicReplication};

use super::{Site, paths_under, stop};
use crate::harness::client::{ProducerRecord, numbered, values};
use crate::harness::command::run;

const PARTITIONS: i32 = 6;

/// How many files end so in each directory.
fn count(site: &Site, directories: &str, ending: &str) -> Vec<usize> {
    let count = |directory| {
        let paths = paths_under(&site.path(directory));
        paths.iter().filter(|path| path.to_str().unwrap().ends_with(ending)).count()
    };
    directories.split(',').map(count).collect()
}

#[test]
fn records_survive_crashes_while_directories_are_reordered_and_added_and_shards_change() {
    let site = Site::new();
    let mut written = Vec::new();
    fs::create_dir(site.path("c")).unwrap();
    // A start writes the previous incarnation's records to segments, of which each directory has at
    // least so many.
    for (round, (directories, shards, journals, segments)) in [
        ("a,b", 2, [1, 1, 0], [0, 0, 0]),
        ("b,a", 2, [1, 1, 0], [3, 3, 0]),
        ("c,b,a", 3, [1, 1, 1], [5, 5, 2]),
    ]
    .into_iter()
    .enumerate()
    {
        let (_job, client) = site.start(&format!("log.dirs={directories} num.shards={shards}"));
        assert_eq!(count(&site, "a,b,c", ".journal"), journals);
        let found = count(&site, "a,b,c", ".log");
        assert!(found.iter().zip(&segments).all(|(found, least)| found >= least), "{found:?}");
        if round == 0 {
            // Each incarnation's records get a segment of their own.
            let topic = NewTopic::new("spread", PARTITIONS, TopicReplication::Fixed(1));
            client.create(&topic.set("segment.ms", "1")).unwrap();
        }
        let new = numbered(&format!("round {round}, "), 60);
        let records = (0..).zip(&new).map(|(number, value)| {
            ProducerRecord::to("spread").partition(number % PARTITIONS).payload(value)
        });
        assert!(client.send(records, &[("enable.idempotence", "true")]).iter().all(Result::is_ok));
        written.extend(new);
    }

    let (job, client) = site.start("log.dirs=a,b,c num.shards=1");
    let mut found = values(&client.read_to_end("spread", "read_uncommitted"));
    found.sort();
    written.sort();
    assert_eq!(found, written);
    stop(job);

    run(&mut site.serve("log.dirs=a,c")).assert_refused("/b\" is missing or empty");
    run(&mut site.serve("log.dirs=a,b,c,./b")).assert_refused("listed twice");
    site.run("log verify b c").assert_refused("the first directory");
    assert_eq!(site.run("log verify c,a b").code, Some(0));
}

#[test]
fn a_new_directory_gets_its_journal_and_the_metadata_may_have_its_own() {
    let site = Site::new();
    let (job, client) = site.start("log.dirs=a metadata.log.dir=m num.shards=2");
    client.write("kept", 0, &numbered("", 3), &[]);
    drop(job);
    let (_job, client) = site.start("log.dirs=a,b metadata.log.dir=m num.shards=2");
    client.assert_holds("kept", 0, &numbered("", 3));
    assert_eq!(count(&site, "a,b,m", ".journal"), [1, 1, 0]);
    assert_eq!(count(&site, "a,b,m", "metadata/log"), [0, 0, 1]);
}
