//! `stave log`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use super::fixtures::{KILLED, plain, unpack};

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn position(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes.windows(wanted.len()).position(|window| window == wanted)
}

#[test]
fn a_dump_shows_what_only_the_journal_has_and_changes_nothing() {
    let site = unpack(1);
    let before = site.files();
    let has_the_last = |(name, bytes): (&String, &Vec<u8>)| {
        (name.starts_with("killed") && position(bytes, b"open1").is_some()).then(|| name.clone())
    };
    let holders = Vec::from_iter(before.iter().filter_map(has_the_last));
    assert!(matches!(&holders[..], [only] if only.ends_with(".journal")), "{holders:?}");

    let dump = |arguments| site.run(&format!("log dump {KILLED} {arguments}"));
    let records = lines(&dump("--topic transactional --json").stdout);
    let said = records.iter().map(|one| one["marker"].as_str().or(one["value"].as_str()).unwrap());
    assert_eq!(
        Vec::from_iter(said).join(" "),
        "committed0 commit aborted0 abort open0 abort committed1 commit aborted1 abort open1"
    );
    let records = lines(&dump("--topic plain --offset 1195 --json").stdout);
    let found = Vec::from_iter(records.iter().map(|one| one["value"].as_str().unwrap().as_bytes()));
    assert_eq!(found, [&plain(0)[1195..], &plain(1)].concat());
    let text = dump("--topic compacted --partition 0").stdout;
    assert!(
        text.starts_with("compacted-0 offset=95 ") && text.contains(r#"key="key0" value="1.45""#)
    );
    assert_eq!((dump("").code, site.run(&format!("log verify {KILLED}")).code), (Some(0), Some(0)));
    dump("--topic absent").assert_refused("no log of that topic");
    site.run("log dump nowhere").assert_refused("not a directory that Stave has used");
    assert!(site.files() == before);
}

#[test]
fn verify_names_the_file_and_the_offsets_of_damage() {
    let site = unpack(1);
    let (files, record) = (site.files(), &plain(0)[600]);
    let segments = files.iter().filter(|(name, _)| name.starts_with("stopped/segments"));
    let mut holders = segments.filter_map(|(name, bytes)| Some((name, position(bytes, record)?)));
    let (name, at) = holders.next().unwrap();
    let mut bytes = files[name].clone();
    bytes[at] ^= 1;
    fs::write(site.path(name), bytes).unwrap();

    let exit = site.run("log verify stopped --json");
    exit.assert_refused("damage in 1 place");
    let damage = &lines(&exit.stdout)[0]["damage"][0];
    assert_eq!((&damage["file"], &damage["topic"]), (&json!(name), &json!("plain")));
    let [first, last] = ["first_offset", "last_offset"].map(|end| damage[end].as_u64().unwrap());
    assert!(first <= 600 && 600 <= last && last - first < 20, "{damage}");
    let dump = site.run("log dump stopped --topic plain");
    assert_eq!((dump.code, dump.stdout.lines().count() as u64), (Some(1), 1209 - (last - first)));

    fs::remove_file(site.path(name)).unwrap();
    let journal = files.keys().rfind(|name| name.ends_with(".journal")).unwrap();
    fs::write(site.path(journal), "").unwrap();
    fs::write(site.path("stopped/metadata/snapshot"), "").unwrap();
    let exit = site.run("log verify stopped");
    exit.assert_refused("damage in 3 places");
    for expected in [&format!("{name}: offsets 0 to "), journal, "metadata/snapshot"] {
        assert!(exit.stdout.contains(expected), "{exit:#?}");
    }
}

#[test]
fn a_dump_ends_quietly_with_its_reader_and_refuses_a_running_broker() {
    let site = unpack(1);
    let mut dump = site.command("log dump stopped");
    let mut child = dump.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));

    let _running = site.start("log.dirs=stopped num.shards=1");
    site.run("log dump stopped").assert_refused("running broker");
}
