//! Members of either protocol that run one request at a time, so that a test chooses the order.

use super::classic_consumer::ClassicConsumer;
use super::requests::Consumer;
use super::*;

/// The partitions of the topic `t`.
const PARTITIONS: i32 = 4;

pub(super) enum Member {
    Classic(ClassicConsumer, Stage),
    Consumer(Consumer),
}

pub(super) enum Stage {
    MustJoin,
    Joining(Receiver<JoinGroupResponse>),
    Syncing(Receiver<SyncGroupResponse>),
    Stable,
}

impl Member {
    pub(super) fn classic(is_cooperative: bool, instance: Option<&'static str>) -> Self {
        let client = ClassicConsumer { instance, ..ClassicConsumer::new("t", is_cooperative) };
        Self::Classic(client, Stage::MustJoin)
    }

    pub(super) fn consumer(id: impl ToString, instance: Option<&'static str>) -> Self {
        Self::Consumer(Consumer { instance, ..Consumer::new(id, "t") })
    }

    pub(super) fn owned(&self) -> Vec<i32> {
        match self {
            Self::Classic(client, _) => client.owned.iter().copied().collect(),
            Self::Consumer(client) => client.owned.iter().map(|id| id.index).collect(),
        }
    }

    /// The member id, and the generation or the epoch.
    pub(super) fn identity(&self) -> (&str, i32) {
        match self {
            Self::Classic(client, _) => (&client.id, client.generation),
            Self::Consumer(client) => (&client.id, client.epoch),
        }
    }

    /// Handles an answer if one has come, and sends the next request. An error has been handled as
    /// a client would, and means that the member has lost its partitions.
    pub(super) fn advance(&mut self, rig: &mut Rig) -> Result<(), Code> {
        let (client, stage) = match self {
            Self::Classic(client, stage) => (client, stage),
            Self::Consumer(client) => {
                let heard = rig.consumer_heartbeat(&client.request(G));
                return heard.map(|heard| client.apply(heard)).inspect_err(|_| client.start_over());
            }
        };
        let outcome = |code| Code::try_from_code(code).map_or(Ok(()), Err);
        let next = match stage {
            Stage::MustJoin => Ok(Stage::Joining(rig.join(5, &client.join(G)))),
            Stage::Joining(answer) => match answer.try_recv() {
                Ok(None) => return Ok(()),
                Ok(Some(joined)) if joined.error_code == Code::MemberIdRequired.code() => {
                    client.id = joined.member_id.to_string();
                    Ok(Stage::MustJoin)
                }
                Ok(Some(joined)) => outcome(joined.error_code)
                    .map(|()| Stage::Syncing(rig.sync(&client.sync(G, &joined, PARTITIONS)))),
                Err(_) => Ok(Stage::MustJoin),
            },
            Stage::Syncing(answer) => match answer.try_recv() {
                Ok(None) => return Ok(()),
                Ok(Some(synced)) => outcome(synced.error_code).map(|()| {
                    if client.apply(synced.assignment) { Stage::MustJoin } else { Stage::Stable }
                }),
                Err(_) => Ok(Stage::MustJoin),
            },
            Stage::Stable => (rig
                .step(|all, context| all.heartbeat(context, &client.heartbeat(G))))
            .map(|()| Stage::Stable),
        };
        *stage = Stage::MustJoin;
        match next {
            Ok(next) => *stage = next,
            Err(Code::RebalanceInProgress) => {}
            Err(code) => {
                let id = std::mem::take(&mut client.id);
                client.start_over();
                client.id = if code == Code::IllegalGeneration { id } else { String::new() };
                return Err(code);
            }
        }
        Ok(())
    }

    /// Closes the client. A static member keeps its place in the group.
    pub(super) fn close(self, rig: &mut Rig) {
        match self {
            Self::Classic(ClassicConsumer { instance: Some(_), .. }, _) => {}
            Self::Classic(client, _) => {
                rig.step(|all, context| all.leave(context, G, [(&*client.id, None)].into_iter()));
            }
            Self::Consumer(client) => {
                let epoch = if client.instance.is_some() { -2 } else { -1 };
                _ = rig.consumer_heartbeat(&Consumer { epoch, ..client }.request(G));
            }
        }
    }
}

#[track_caller]
pub(super) fn assert_one_owner(members: &[Member]) {
    let owned = Vec::from_iter(members.iter().map(Member::owned));
    let mut seen = BTreeSet::new();
    assert!(owned.iter().flatten().all(|index| seen.insert(index)), "two owners: {owned:?}");
}

impl Rig {
    /// Runs the members until the group is stable, with no errors. Returns their shares' sizes.
    #[track_caller]
    pub(super) fn run(&mut self, members: &mut [Member]) -> Vec<usize> {
        for turn in 0..25 * members.len() {
            members[turn % members.len()].advance(self).unwrap();
            assert_one_owner(members);
        }
        assert_eq!(self.state().unwrap(), "Stable");
        members.iter().map(|member| member.owned().len()).collect()
    }

    pub(super) fn group_type(&self) -> String {
        self.groups.list().first().map(|group| group.group_type.to_string()).unwrap_or_default()
    }
}
