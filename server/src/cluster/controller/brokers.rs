//! Registration, heartbeats, controlled shutdown and fencing.
//!
//! Sessions are kept only in the controller's memory, so a heartbeat writes nothing. They affect
//! only timing: safety rests on broker epochs (KIP-631). Unless `broker.session.timeout.ms` is set,
//! each heartbeat names its sender's timeout, which follows the round trip that the sender measures.
//!
//! After a power cut the brokers return one by one. If each were fenced as it was found to have
//! restarted, the first would leave full ISRs and not be eligible, and partitions would then wait
//! for a broker that may never return. So a new controller that has heard none of the brokers in
//! its image fences them together: once all are known to be gone, or their sessions end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use stave_protocol::{BrokerEpoch, BrokerId};
use uuid::Uuid;

use super::draft::Draft;
use super::probation::Probation;
use super::{Answer, ApiError, Heartbeat, Registration};
use crate::metadata::{Broker, BrokerStatus, Image, MetadataRecord, Partition, PlannedChange};

/// Kafka's default. It suits a broker of format 1, which sends a heartbeat only every 2 s.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(9);
/// How long a controlled shutdown waits for the broker's partitions to reach slack 0.
pub(super) const SLACK_WAIT_MAX: Duration = Duration::from_millis(500);

pub(super) struct Sessions {
    live: BTreeMap<BrokerId, Session>,
    /// The timeout of a broker that has named none, and for following the metadata, which may
    /// have to wait for a slow flush.
    timeout: Duration,
    /// Whether the operator has set `timeout` for all brokers.
    is_fixed: bool,
    probation: Probation,
    checked_at: Instant,
    /// Brokers that were fenced for not following the metadata, and the version that each lacked.
    behind: BTreeMap<BrokerId, u64>,
    /// The brokers that were unfenced at the takeover. Emptied by a heartbeat from any of them.
    unheard: BTreeSet<BrokerId>,
    /// Brokers that are known to be gone, and are fenced once `unheard` is empty.
    gone: BTreeSet<BrokerId>,
}

struct Session {
    heard_at: Instant,
    /// The timeout that the broker has named.
    timeout: Option<Duration>,
    leaving_since: Option<Instant>,
    /// The latest version of the metadata that the broker has reported.
    seen: u64,
    /// A later version that another broker has reported, and since when this one has lacked it.
    lacks: Option<(u64, Instant)>,
    /// An incarnation with another data directory that wants this `node.id`, and since when.
    contender: Option<(Uuid, Instant)>,
}

impl Session {
    fn new(now: Instant) -> Self {
        Self {
            heard_at: now,
            timeout: None,
            leaving_since: None,
            seen: 0,
            lacks: None,
            contender: None,
        }
    }
}

impl Sessions {
    pub(super) fn new(image: &Image, timeout: Option<Duration>, now: Instant) -> Self {
        let unfenced = image.brokers.iter().filter(|(_, one)| one.status != BrokerStatus::Fenced);
        let live = BTreeMap::from_iter(unfenced.map(|(&id, _)| (id, Session::new(now))));
        let (unheard, gone) = (live.keys().copied().collect(), BTreeSet::new());
        let (is_fixed, timeout) = (timeout.is_some(), timeout.unwrap_or(DEFAULT_TIMEOUT));
        let (behind, probation) = Default::default();
        Self { live, timeout, is_fixed, probation, checked_at: now, behind, unheard, gone }
    }

    pub(super) fn set_timeout(&mut self, id: BrokerId, timeout: Option<Duration>) {
        if let Some(session) = self.live.get_mut(&id).filter(|_| !self.is_fixed) {
            session.timeout = timeout;
        }
    }

    pub(super) fn register(
        &mut self,
        draft: &mut Draft,
        new: Registration,
        replaces: Option<BrokerEpoch>,
        now: Instant,
    ) -> Answer {
        let id = new.broker;
        let old = draft.image().brokers.get(&id);
        if old.is_some_and(|old| old.incarnation == new.incarnation) {
            return Answer::Accepted;
        }
        if old.map(|old| old.epoch) != replaces || new.version < draft.image().format.0 {
            return Answer::Occupied;
        }
        // A data directory is locked, so a new process on the same one proves the old process dead.
        // With another directory, only a session timeout tells a replaced disk from a duplicate id.
        let elsewhere = old.filter(|old| old.directory != new.directory);
        if let (Some(old), Some(session)) = (elsewhere, self.live.get_mut(&id)) {
            session.contender.take_if(|(contender, _)| *contender != new.incarnation);
            let (_, since) = *session.contender.get_or_insert((new.incarnation, now));
            return if session.heard_at >= since + self.timeout {
                Answer::Duplicate(old.internal.clone())
            } else {
                Answer::Occupied
            };
        }

        let new_disk = elsewhere.is_some();
        if self.unheard.contains(&id) || self.gone.contains(&id) {
            self.fence(draft, [id]);
            if !self.unheard.is_empty() {
                return Answer::Occupied;
            }
        }
        let Registration {
            incarnation,
            directory,
            version,
            listeners,
            internal,
            shards,
            rack,
            cluster_defaults,
            damage,
            ends,
            ..
        } = new;
        let epoch = BrokerEpoch(draft.image().last_broker_epoch.0 + 1);
        // Starting fenced ends the last incarnation's leader epochs, even on a sole replica.
        let status = BrokerStatus::Fenced;
        let broker = Broker {
            epoch,
            status,
            listeners,
            internal,
            shards,
            rack,
            cluster_defaults,
            incarnation,
            directory,
            version,
        };
        draft.push(MetadataRecord::Broker(id, broker));
        draft.settle_partitions(|partition, replica| {
            let damaged = |shard| partition.shard(damage.shards_then.max(1)) == shard;
            replica == id && (new_disk || damage.shards.iter().copied().any(damaged))
        });
        draft.note_registration(id, ends);
        self.live.insert(id, Session::new(now));
        self.probation.forget(id);
        Answer::Accepted
    }

    pub(super) fn heartbeat(&mut self, draft: &mut Draft, beat: Heartbeat, now: Instant) -> Answer {
        let Heartbeat { broker: id, epoch, activate, seen } = beat;
        let status = match draft.image().brokers.get(&id) {
            Some(broker) if broker.epoch == epoch => broker.status,
            Some(broker) if broker.epoch > epoch => {
                return Answer::Duplicate(broker.internal.clone());
            }
            None if epoch <= draft.image().last_broker_epoch => return Answer::Unregistered,
            _ => return Answer::NotController,
        };
        if self.unheard.contains(&id) {
            self.unheard.clear();
            self.fence(draft, []);
        }
        let session = self.live.entry(id).or_insert(Session::new(now));
        (session.heard_at, session.seen) = (now, session.seen.max(seen));
        self.behind.retain(|&broker, &mut version| broker != id || seen < version);
        // An unsteady leader is better than none. But a partition with one replica is offline whenever
        // its broker is fenced, and would make every probation void.
        let image = draft.image();
        let is_replicated =
            |id| image.partition(id).is_some_and(|it| it.1.state.replicas.len() > 1);
        let must_wait = self.probation.note_heartbeat(id, now)
            && !draft.reports().offline_on(image, id).any(is_replicated);
        if activate
            && status == BrokerStatus::Fenced
            && !must_wait
            && !self.behind.contains_key(&id)
        {
            draft.push(MetadataRecord::BrokerStatus(id, BrokerStatus::Active));
            draft.settle_partitions(|_, _| false);
        }
        Answer::Accepted
    }

    pub(super) fn shut_down(
        &mut self,
        draft: &mut Draft,
        id: BrokerId,
        epoch: BrokerEpoch,
        moved_in: Option<u64>,
        now: Instant,
    ) -> Answer {
        let answer =
            self.heartbeat(draft, Heartbeat { broker: id, epoch, activate: false, seen: 0 }, now);
        if answer != Answer::Accepted {
            return answer;
        }
        if draft.image().is_active(id) {
            let session = self.live.get_mut(&id).expect("the heartbeat was accepted");
            if now < *session.leaving_since.get_or_insert(now) + SLACK_WAIT_MAX
                && plan_shutdown(draft, id)
            {
                return Answer::Accepted;
            }
            draft.push(MetadataRecord::BrokerStatus(id, BrokerStatus::ShuttingDown));
            draft.settle_partitions(|_, _| false);
        }
        let mut active = self.live.iter().filter(|&(&other, _)| draft.image().is_active(other));
        let spread = moved_in.is_some_and(|version| active.all(|(_, one)| one.seen >= version));
        if spread { Answer::Released } else { Answer::Accepted }
    }

    /// Forgets a fenced broker. Assignments may go on naming it.
    pub(super) fn unregister(&mut self, draft: &mut Draft, id: BrokerId) -> Result<(), ApiError> {
        let Some(broker) = draft.image().brokers.get(&id) else {
            let message = format!("broker {id} is not registered");
            return Err(ApiError::new(ResponseError::BrokerIdNotRegistered, message));
        };
        if broker.status != BrokerStatus::Fenced {
            let message = format!("broker {id} is still running: stop it first");
            return Err(ApiError::new(ResponseError::InvalidRequest, message));
        }
        self.live.remove(&id);
        self.behind.remove(&id);
        self.probation.forget(id);
        draft.push(MetadataRecord::UnregisterBroker(id));
        // The directory id is forgotten, so an empty disk could otherwise pass for the old one.
        draft.settle_partitions(|_, replica| replica == id);
        Ok(())
    }

    /// Fences these brokers, except any that has since registered with a new epoch.
    pub(super) fn end(&mut self, draft: &mut Draft, gone: &[(BrokerId, BrokerEpoch)]) {
        let epoch_of = |id| draft.image().brokers.get(id).map(|broker| broker.epoch);
        let current = gone.iter().filter(|(id, epoch)| epoch_of(id) == Some(*epoch));
        let ended = Vec::from_iter(current.map(|&(id, _)| id));
        self.fence(draft, ended);
    }

    pub(super) fn expire(&mut self, draft: &mut Draft, now: Instant) {
        let gap = now.saturating_duration_since(self.checked_at);
        self.checked_at = now;
        self.allow_for_own_network(now);
        let latest = self.live.values().map(|one| one.seen).max().unwrap_or(0);
        let mut expired = Vec::new();
        for (&id, session) in &mut self.live {
            // If the controller itself was stalled, the missing heartbeats are not the broker's fault.
            let timeout = session.timeout.unwrap_or(self.timeout);
            if gap > timeout / 2 {
                (session.heard_at, session.lacks, session.contender) = (now, None, None);
            }
            // A broker with a stalled disk still sends heartbeats, but would not learn that it leads.
            let lacks = session.lacks.filter(|&(version, _)| session.seen < version);
            let is_owed = session.seen < latest && draft.image().is_active(id);
            session.lacks = is_owed.then(|| lacks.unwrap_or((latest, now)));
            let overdue = session.lacks.filter(|&(_, since)| now >= since + self.timeout);
            self.behind.extend(overdue.map(|(version, _)| (id, version)));
            let is_silent = now >= session.heard_at + timeout;
            if is_silent {
                self.probation.note_silence(id, session.heard_at);
            }
            if overdue.is_some() || is_silent {
                expired.push(id);
            }
        }
        self.fence(draft, expired);
    }

    /// If most brokers fall silent together, the fault is probably in the controller's own network. They
    /// then get the long timeout, until their next heartbeats name a shorter one again.
    fn allow_for_own_network(&mut self, now: Instant) {
        let is_late = |one: &Session| one.timeout.is_some_and(|it| now >= one.heard_at + it / 2);
        let late = self.live.values().filter(|one| is_late(one)).count();
        if late >= 2 && 2 * late > self.live.len() {
            self.live.values_mut().filter(|one| is_late(one)).for_each(|one| one.timeout = None);
        }
    }

    /// Fences the brokers in one step, so that all which leave an ISR together stay in the ELR.
    fn fence(&mut self, draft: &mut Draft, brokers: impl IntoIterator<Item = BrokerId>) {
        let mut due = BTreeSet::new();
        for id in brokers {
            if self.unheard.remove(&id) || self.gone.contains(&id) {
                self.gone.insert(id);
            } else {
                due.insert(id);
            }
        }
        if self.unheard.is_empty() {
            due.append(&mut self.gone);
        }
        let mut fenced_any = false;
        for id in due {
            self.live.remove(&id);
            if draft.image().brokers[&id].status != BrokerStatus::Fenced {
                draft.push(MetadataRecord::BrokerStatus(id, BrokerStatus::Fenced));
                fenced_any = true;
            }
        }
        if fenced_any {
            draft.settle_partitions(|_, _| false);
        }
    }
}

/// Asks a broker to bring the partitions that it leads to slack 0, so that any member of an ISR can
/// take over with no poll. Returns whether any still has slack.
fn plan_shutdown(draft: &mut Draft, broker: BrokerId) -> bool {
    let planned = Some(PlannedChange::LeaderShutdown);
    let (mut has_slack, mut records) = (false, Vec::new());
    for (id, old) in draft.image().partitions() {
        if old.state.leader == Some(broker) && old.state.slack > 0 {
            has_slack = true;
            let new = || MetadataRecord::Partition(id, Partition { planned, ..old.clone() });
            records.extend((old.planned != planned).then(new));
        }
    }
    records.into_iter().for_each(|record| draft.push(record));
    has_slack
}
