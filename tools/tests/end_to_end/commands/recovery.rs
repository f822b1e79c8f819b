//! `stave recover`, and the manual's procedure for backup and restore.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{Operator, column, succeeded};
use crate::harness::client::numbered;
use crate::harness::command::{Exit, run, scratch, stave};
use crate::harness::{Cluster, until};

fn recover(cluster: &Cluster, node: usize, flags: &str) -> Exit {
    let data = cluster.data_directory(node);
    let mut command = stave(&format!("recover {flags} --override journal.bytes=4194304"));
    run(command.arg(data.with_extension("properties")).current_dir(data.parent().unwrap()))
}

fn tar(mode: &str, archive: &Path, data: &Path) {
    fs::create_dir_all(data).unwrap();
    let mut tar = Command::new("tar");
    succeeded(run(tar.args([mode, "--sparse", "-f"]).arg(archive).arg("-C").arg(data).arg(".")));
}

fn start_all(cluster: &mut Cluster) {
    (1..=3).for_each(|node| cluster.restart(node, &[]).unwrap());
    cluster.wait_until_ready().unwrap();
}

#[test]
fn a_cluster_is_rebuilt_around_its_one_surviving_disk_and_an_old_disk_is_fenced() {
    let (mut cluster, aside) = (Cluster::new(&[]), scratch());
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let (topic, values) = (client.topic_on(&[&[1, 2, 3]], &[]), numbered("", 20));
    client.write(&topic, 0, &values[..10], &[]);
    let cluster_id = operator.json("cluster describe")["id"].clone();
    assert!(cluster_id.is_string());
    recover(&cluster, 3, "--execute").assert_refused("in use by another broker");
    cluster.kill(&[3]).unwrap();
    recover(&cluster, 3, "--execute").assert_refused("needs no recovery");

    cluster.kill(&[1, 2]).unwrap();
    fs::rename(cluster.data_directory(1), aside.path().join("old")).unwrap();
    fs::remove_dir_all(cluster.data_directory(2)).unwrap();
    recover(&cluster, 2, "").assert_refused("not a directory that Stave has used");
    recover(&cluster, 3, "--rejoin --execute").assert_refused("no node of a rebuilt quorum");
    let preview: Value = serde_json::from_str(&succeeded(recover(&cluster, 3, "--json"))).unwrap();
    assert_eq!(
        (&preview["executed"], &preview["plan"]["voters"]),
        (&json!(false), &json!([1, 2, 3]))
    );
    assert!(succeeded(recover(&cluster, 3, "--execute")).contains("node 3 becomes the only voter"));
    start_all(&mut cluster);
    client.await_full_isr(&topic);
    assert_eq!(operator.json("cluster describe")["id"], cluster_id);

    // The emptied nodes have their votes back, so they are a majority by themselves.
    cluster.kill(&[3]).unwrap();
    client.write(&topic, 0, &values[10..], &[]);
    cluster.restart(3, &[]).unwrap();
    client.await_full_isr(&topic);

    cluster.kill(&[1]).unwrap();
    fs::remove_dir_all(cluster.data_directory(1)).unwrap();
    fs::rename(aside.path().join("old"), cluster.data_directory(1)).unwrap();
    cluster.restart(1, &[]).unwrap();
    until("the old disk is fenced", || cluster.log(1).contains("before the cluster was recovered"));
    cluster.kill(&[1]).unwrap();
    recover(&cluster, 1, "--execute").assert_refused("already rebuilt");
    assert!(
        succeeded(recover(&cluster, 1, "--rejoin --execute")).contains("another node has rebuilt")
    );
    cluster.restart_and_wait(1);
    client.await_full_isr(&topic);
    client.assert_holds(&topic, 0, &values);
}

#[test]
fn a_cluster_that_has_lost_every_disk_is_restored_from_one_nodes_backup() {
    let (mut cluster, vault) = (Cluster::new(&[]), scratch());
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let (topic, values) = (client.topic_on(&[&[1, 2, 3]], &[]), numbered("", 20));
    client.write(&topic, 0, &values[..10], &[]);
    let archive = vault.path().join("backup.tar");
    cluster.terminate(2).unwrap();
    tar("--create", &archive, &cluster.data_directory(2));
    cluster.restart(2, &[]).unwrap();
    client.write(&topic, 0, &numbered("after the backup ", 5), &[]);

    cluster.kill(&[1, 2, 3]).unwrap();
    (1..=3).for_each(|node| fs::remove_dir_all(cluster.data_directory(node)).unwrap());
    tar("--extract", &archive, &cluster.data_directory(2));
    assert!(succeeded(recover(&cluster, 2, "--execute")).contains(&topic));
    start_all(&mut cluster);
    operator.await_json("cluster elect --unclean", |plan| {
        column(&plan["candidates"], "winner") == json!([2])
    });
    operator.text("cluster elect --unclean --execute");
    client.await_full_isr(&topic);
    client.write(&topic, 0, &values[10..], &[]);
    client.assert_holds(&topic, 0, &values);
    operator.await_json("cluster describe", |cluster| cluster["problems"] == json!([]));
}
