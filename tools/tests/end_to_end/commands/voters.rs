//! An operator changes the voters of a running cluster.

use serde_json::{Value, json};
use stave_bench::ClusterOptions;

use super::{Operator, column};
use crate::harness::{Cluster, until};

const CONTROLLER: [&str; 1] = ["process.roles=broker,controller"];

fn await_voters(operator: &Operator, ids: Value) {
    operator.await_json("cluster describe", |cluster| {
        column(&cluster["quorum"]["voters"], "id") == ids
    });
}

#[test]
fn a_voter_is_replaced_and_the_settings_do_not_bring_it_back() {
    let shape = ClusterOptions { brokers: 4, non_voters: 1, ..ClusterOptions::default() };
    let mut cluster = Cluster::shaped(shape, &[]);
    let operator = Operator::of(&cluster);
    until("a node that is only a broker is refused", || {
        operator.run("cluster add-voter --id 4").stderr.contains("is only a broker")
    });
    operator.run("cluster add-voter --id 9").assert_refused("not an observer that answers");
    operator.run("cluster add-voter --id 1").assert_refused("is a voter already");
    operator.run("cluster remove-voter --id 4").assert_refused("is not a voter");

    cluster.terminate(4).unwrap();
    cluster.restart(4, &CONTROLLER).unwrap();
    cluster.wait_until_ready().unwrap();
    await_voters(&operator, json!([1, 2, 3]));
    assert_eq!(operator.json("cluster add-voter --id 4"), json!({ "added_voter": 4 }));
    assert_eq!(operator.json("cluster remove-voter --id 3"), json!({ "removed_voter": 3 }));
    await_voters(&operator, json!([1, 2, 4]));

    // Every file still lists 1, 2 and 3, of which only one returns.
    cluster.kill(&[1, 2, 3, 4]).unwrap();
    cluster.restart(2, &[]).unwrap();
    cluster.restart(4, &CONTROLLER).unwrap();
    await_voters(&operator, json!([1, 2, 4]));
    operator.run("cluster remove-voter --id 2").assert_refused("leaves no majority");
    operator.run("cluster remove-voter --id 1").assert_refused("would found a second cluster");
}
