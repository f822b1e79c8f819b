//! Drives the broker's [`BrokerSession`], and publishes what this node knows as a [`View`].

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::Fuse;
use stave_protocol::Problem;
use tokio::sync::watch;

use super::handle::{PendingReports, RecoveredLogs};
use super::watchdog::Watchdog;
use super::{View, now};
use crate::cluster::controller::{Answer, BrokerSession, Deregistered, NodeClock, Registration};
use crate::cluster::raft::{Identity, Quorum, duplicate_node};
use crate::config::Config;
use crate::metadata::{Format, Image};

/// How long a controller that is stopping waits for another to take over.
const HAND_OVER_MAX: Duration = Duration::from_millis(250);

/// What the session learns from the broker's shards.
pub(super) struct Shards<'a> {
    pub(super) recovery: watch::Receiver<Option<RecoveredLogs>>,
    pub(super) reports: &'a PendingReports,
    pub(super) watchdog: &'a Watchdog,
}

/// Runs until the broker has left, or must not go on.
pub(super) async fn run_broker(
    config: &Config,
    quorum: &Quorum,
    Shards { mut recovery, reports, watchdog }: Shards<'_>,
    mut leaving: watch::Receiver<bool>,
    mut clock: watch::Receiver<NodeClock>,
    views: &watch::Sender<View>,
) -> Result<(), Problem> {
    let deregistered = |why| match why {
        Deregistered::Duplicate(holder) => duplicate_node(config.node_id, &holder),
        Deregistered::Unregistered => Problem::new(
            format!("an operator has unregistered broker {}", config.node_id),
            "leave it stopped, or start it again to register it anew",
        ),
    };
    let (mut images, mut leaders) = (quorum.images(), quorum.leaders());
    // A voter with a new disk registers only once it has its vote back. Otherwise an operator who
    // sees it serving could stop the next voter, and lose the majority.
    let mut ready = pin!(async {
        quorum.until_joined().await;
        let recovered = recovery.wait_for(Option::is_some).await.ok().and_then(|one| one.clone());
        match recovered {
            Some(found) => registration(config, quorum.identity(), found),
            None => std::future::pending().await,
        }
    });
    let view = |image, epoch, is_current| {
        let controller = quorum.leaders().borrow().as_ref().map(|leader| leader.id);
        View { image, epoch, controller, is_current }
    };
    let registration = loop {
        publish(views, view(images.borrow_and_update().clone(), None, false));
        tokio::select! {
            registration = &mut ready => break registration,
            Ok(()) = images.changed() => {}
            Ok(()) = leaders.changed() => {}
            Ok(()) = leaving.changed() => return Ok(()),
        }
    };

    let mut session = BrokerSession::new(registration, config.session, now());
    let mut asking = pin!(Fuse::terminated());
    let (mut reporting, mut new_reports) = (pin!(Fuse::terminated()), reports.subscribe());
    // Raft leadership is transferred last, so that no partition waits for a Raft election.
    let mut handing_over = pin!(quorum.hand_over().fuse());
    loop {
        let image = images.borrow_and_update().clone();
        let has_clock = session.epoch().is_some() || clock.borrow_and_update().is_ready_for(&image);
        if has_clock {
            session.handle_image(&image, now()).map_err(deregistered)?;
        }
        let is_current = session.is_current(now());
        publish(views, view(image, session.epoch(), is_current));
        // Send only after publishing, so that a broker is never active before its own view says so.
        if let Some(request) = session.poll_request(now()) {
            // A request that is held back counts as lost, so it is soon tried again.
            let is_held = request.is_heartbeat() && watchdog.is_any_stuck(now());
            let ask = async move {
                if is_held { Answer::NotController } else { quorum.ask(request).await }
            };
            asking.set(ask.fuse());
        }
        if let Some(request) = session.poll_report() {
            reporting.set(quorum.ask(request).fuse());
        }
        if session.has_left() {
            return Ok(());
        }
        tokio::select! {
            Ok(()) = leaving.changed() => session.leave(now()),
            () = &mut handing_over, if session.is_draining() => {}
            Ok(()) = images.changed() => {}
            Ok(()) = clock.changed(), if !has_clock => {}
            Ok(()) = leaders.changed() => session.handle_new_controller(now()),
            Ok(()) = new_reports.changed() => {
                reports.send_if_modified(|pending| {
                    session.handle_reports(std::mem::take(pending).into_values().collect());
                    false
                });
            }
            answer = &mut reporting => session.handle_report_answer(&answer, now()),
            answer = &mut asking => {
                session.handle_answer(answer, now()).map_err(deregistered)?;
            }
            () = tokio::time::sleep_until(session.deadline().into()) => {}
        }
    }
}

/// Replaces [`run_broker`] on a dedicated controller. It publishes views once the node has joined.
pub(super) async fn run_controller(
    quorum: &Quorum,
    mut leaving: watch::Receiver<bool>,
    views: &watch::Sender<View>,
) {
    tokio::select! {
        () = quorum.until_joined() => {}
        Ok(()) = leaving.changed() => return,
    }
    let (mut images, mut leaders) = (quorum.images(), quorum.leaders());
    loop {
        let image = images.borrow_and_update().clone();
        let controller = leaders.borrow_and_update().as_ref().map(|leader| leader.id);
        let old = views.borrow().clone();
        if old.controller.is_some() {
            log_statuses(&old.image, &image);
        }
        publish(views, View { image, epoch: None, controller, is_current: controller.is_some() });
        tokio::select! {
            Ok(()) = images.changed() => {}
            Ok(()) = leaders.changed() => {}
            Ok(()) = leaving.changed() => break,
        }
    }
    let hand_over = async {
        quorum.hand_over().await;
        _ = leaders.wait_for(|leader| leader.as_ref().is_some_and(|one| !one.is_local())).await;
    };
    _ = tokio::time::timeout(HAND_OVER_MAX, hand_over).await;
}

fn publish(views: &watch::Sender<View>, new: View) {
    let key = |view: &View| (view.image.version, view.epoch, view.controller, view.is_current);
    if key(&views.borrow()) != key(&new) {
        let old = views.send_replace(new.clone());
        if old.epoch.is_some() {
            log_statuses(&old.image, &new.image);
        }
    }
}

fn log_statuses(old: &Image, new: &Image) {
    for (id, broker) in &new.brokers {
        let before = old.brokers.get(id).map(|broker| (broker.epoch, broker.status));
        if before != Some((broker.epoch, broker.status)) {
            tracing::info!("broker {id} is {:?}, in epoch {}", broker.status, broker.epoch);
        }
    }
}

fn registration(
    config: &Config,
    identity: &Identity,
    (damage, ends): RecoveredLogs,
) -> Registration {
    let listeners = config.listeners.iter().map(|one| (one.name.clone(), one.advertised.clone()));
    Registration {
        broker: config.node_id,
        incarnation: identity.incarnation,
        directory: identity.directory(),
        version: Format::NEWEST.0,
        listeners: listeners.collect(),
        internal: identity.address.clone(),
        shards: config.shards,
        rack: config.rack.clone(),
        cluster_defaults: config.cluster_defaults,
        damage,
        ends,
    }
}
