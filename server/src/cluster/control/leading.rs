//! Drives the [`Controller`] while this node leads the metadata log.

use std::convert::Infallible;
use std::time::Duration;

use futures::FutureExt;
use futures::future::Fuse;
use stave_protocol::BrokerId;
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;

use super::now;
use super::watching::watch_brokers;
use crate::cluster::controller::{Controller, ControllerConfig};
use crate::cluster::raft::{Calls, Leader, Quorum};
use crate::config::Config;
use crate::metadata::{Format, Image, Preset};

const TAKEOVER_RETRY_DELAY: Duration = Duration::from_millis(10);
const ELECTION_GRACE: Duration = Duration::from_secs(1);
/// Brokers that died together should be fenced together, which keeps them all eligible.
const FENCING_BATCH_DELAY: Duration = Duration::from_millis(2);
const UPGRADE_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// Every voter was up just before a founding, so only an older release makes this wait run out.
const FOUNDING_FORMAT_WAIT: Duration = Duration::from_secs(3);
const QUEUED_DEATHS_MAX: usize = 256;

pub(super) async fn serve(
    config: &Config,
    preset: &Preset,
    quorum: &Quorum,
    mut calls: Calls,
) -> Infallible {
    let (mut leaders, mut predecessor) = (quorum.leaders(), None);
    loop {
        let leader = leaders.borrow_and_update().clone();
        let leads = leader.as_ref().is_some_and(Leader::is_local);
        predecessor = leader.filter(|_| !leads).map(|other| other.id).or(predecessor);
        let attempt = async {
            if leads {
                lead(config, preset, quorum, &mut calls, &mut predecessor).await;
                tokio::time::sleep(TAKEOVER_RETRY_DELAY).await;
            } else {
                // Dropping a call tells its sender to look elsewhere.
                drop(calls.next().await);
            }
        };
        tokio::select! {
            biased;
            _ = leaders.changed() => {}
            () = attempt => {}
        }
    }
}

/// Returns when the log does not confirm that this node leads, or the number of voters has changed.
async fn lead(
    config: &Config,
    preset: &Preset,
    quorum: &Quorum,
    calls: &mut Calls,
    predecessor: &mut Option<BrokerId>,
) {
    let Some(image) = quorum.latest().await else {
        return calls.drop_all();
    };
    let founding = quorum.identity().founding().expect("a member knows its founding");
    // Format 1 has no cluster clock, so a new cluster leaves it before any broker registers.
    let voters_know = quorum.until_voters_know(Format::NEWEST);
    let is_new = image.first_founding.is_nil();
    let is_founded_in_newest =
        is_new && tokio::time::timeout(FOUNDING_FORMAT_WAIT, voters_know).await.is_ok();
    let voters = quorum.voter_nodes().len();
    let settings = ControllerConfig { voters, ..settings(config) };
    let mut controller = Controller::new(Image::clone(&image), founding, settings, now());
    if is_founded_in_newest {
        controller.handle_voters_format(Format::NEWEST);
    } else if is_new && preset.cluster_id.is_some() {
        // Every founder reported this id, which takes format 2, so a silent voter cannot lose it.
        controller.handle_voters_format(Format::V2);
    }
    if is_new {
        controller.handle_founding(preset);
    }
    drop(image);
    if let Some(node) = predecessor.take() {
        // The election has already taken about a quarter of a session.
        let rest = config.session.timeout(Duration::ZERO) * 3 / 4;
        controller.handle_predecessor(node, rest + quorum.takeover_delay());
    }
    let mut ticks = tokio::time::interval(controller.tick_interval().max(Duration::from_millis(1)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut commit = std::pin::pin!(Fuse::terminated());
    let (reports, mut deaths) = mpsc::channel(QUEUED_DEATHS_MAX);
    let mut watching = std::pin::pin!(watch_brokers(quorum, reports));
    let mut upgrading = std::pin::pin!(upgradable(quorum, Duration::ZERO));
    let mut gone = Vec::new();
    let mut batch_due = std::pin::pin!(Fuse::terminated());
    loop {
        if let Some(change) = controller.poll_change() {
            commit.set(quorum.commit(change).fuse());
        }
        tokio::select! {
            Some((request, reply)) = calls.next() => {
                controller.handle(reply, request, now());
            }
            _ = ticks.tick() => {
                if quorum.voter_nodes().len() != voters {
                    return;
                }
                controller.tick(now());
            }
            () = &mut upgrading => {
                controller.handle_voters_format(Format::NEWEST);
                upgrading.set(upgradable(quorum, UPGRADE_CHECK_INTERVAL));
            }
            never = &mut watching => match never {},
            Some(broker) = deaths.recv() => {
                if gone.is_empty() {
                    batch_due.set(tokio::time::sleep(FENCING_BATCH_DELAY).fuse());
                }
                gone.push(broker);
            }
            () = &mut batch_due => controller.handle_gone(&std::mem::take(&mut gone)),
            committed = &mut commit => {
                if !committed {
                    return;
                }
                controller.committed().iter().for_each(|warning| tracing::error!("{warning}"));
            }
        }
        while let Some((reply, answer)) = controller.poll_answer() {
            let _ = reply.send(answer);
        }
    }
}

/// Returns when the cluster's format is not the newest, though every voter knows that one.
async fn upgradable(quorum: &Quorum, delay: Duration) {
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    if quorum.images().borrow().format == Format::NEWEST {
        std::future::pending::<()>().await;
    }
    quorum.until_voters_know(Format::NEWEST).await;
}

pub(crate) fn settings(config: &Config) -> ControllerConfig {
    ControllerConfig {
        session_timeout: config.session.fixed_timeout,
        voters: config.voters.len(),
        default_partitions: config.default_partitions,
        cluster_defaults: config.cluster_defaults,
        unclean_leader_election: config.unclean_leader_election,
        commit_quorum: config.topic_defaults.commit_quorum(),
        election_grace: Some(ELECTION_GRACE),
        leader_balance_interval: config.leader_balance_interval,
    }
}
