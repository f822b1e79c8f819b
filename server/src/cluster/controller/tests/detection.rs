//! How soon a silent broker is fenced, and when it may return.

use super::*;

const STEP: Duration = Duration::from_millis(50);
const DEFAULTS: SessionConfig = SessionConfig { heartbeat_interval: ms(200), fixed_timeout: None };

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Broker 1 is always up. Broker 2 has a real session, with answers that take `round_trip`.
struct Scene {
    cluster: Cluster,
    session: BrokerSession,
    round_trip: Duration,
    answer: Option<(Instant, Answer)>,
}

impl Scene {
    fn new(format: Format, controllers_timeout: Option<Duration>, config: SessionConfig) -> Self {
        let mut cluster = Cluster::with(
            1,
            ControllerConfig { session_timeout: controllers_timeout, ..settings() },
        );
        cluster.controller.handle_voters_format(format);
        let session = BrokerSession::new(cluster.registration(2), config, cluster.now);
        Self { cluster, session, round_trip: Duration::ZERO, answer: None }
    }

    fn is_active(&self) -> bool {
        self.cluster.image.is_active(BrokerId(2))
    }

    fn step(&mut self, is_running: bool) {
        let Self { cluster, session, answer, .. } = self;
        cluster.now += STEP;
        cluster.heartbeat(1);
        if is_running {
            session.handle_image(&cluster.image, cluster.now).unwrap();
            if let Some(request) = session.poll_request(cluster.now) {
                *answer = Some((cluster.now + self.round_trip, cluster.ask(request)));
            }
            if let Some((_, answer)) = answer.take_if(|(at, _)| *at <= cluster.now) {
                session.handle_answer(answer, cluster.now).unwrap();
            }
        }
        cluster.controller.tick(cluster.now);
        cluster.commit();
    }

    /// Lets `time` pass, and returns for how much of it broker 2 was active.
    fn pass(&mut self, time: Duration, is_running: bool) -> Duration {
        let steps = 0..time.as_millis() / STEP.as_millis();
        STEP * steps.filter(|_| (self.step(is_running), self.is_active()).1).count() as u32
    }
}

#[test]
fn a_silent_broker_is_fenced_soon_unless_a_setting_or_an_older_format_says_otherwise() {
    let kafkas = SessionConfig { heartbeat_interval: ms(2000), ..DEFAULTS };
    for (format, controllers_timeout, config, expected) in [
        (Format::V2, None, DEFAULTS, ms(950)..ms(1200)),
        (Format::V1, None, DEFAULTS, ms(8750)..ms(9000)),
        (Format::V2, None, kafkas, ms(6950)..ms(9000)),
        (Format::V2, Some(ms(5000)), DEFAULTS, ms(4750)..ms(5000)),
        (
            Format::V2,
            None,
            SessionConfig { fixed_timeout: Some(ms(5000)), ..DEFAULTS },
            ms(4750)..ms(5000),
        ),
    ] {
        let mut scene = Scene::new(format, controllers_timeout, config);
        scene.pass(ms(500), true);
        assert_eq!(scene.pass(ms(20_000), true), ms(20_000));
        let lasted = scene.pass(ms(20_000), false);
        assert!(expected.contains(&lasted), "{lasted:?} with {config:?}");
    }
}

#[test]
fn a_distant_broker_gets_a_longer_session() {
    let mut scene = Scene::new(Format::V2, None, DEFAULTS);
    scene.round_trip = ms(1500);
    scene.pass(ms(500), true);
    assert_eq!(scene.pass(ms(60_000), true), ms(60_000));
    assert!(scene.session.is_current(scene.cluster.now));
}

#[test]
fn a_new_controller_is_quick_to_fence_only_its_predecessor() {
    let mut cluster = Cluster::of(3);
    cluster.controller.handle_voters_format(Format::V2);
    cluster.commit();
    cluster.fail_over(ControllerConfig { session_timeout: None, ..settings() });
    cluster.controller.handle_predecessor(BrokerId(3), ms(900));
    for _ in 0..20 {
        cluster.now += STEP;
        cluster.heartbeat(1);
        cluster.controller.tick(cluster.now);
    }
    cluster.commit();
    assert_eq!([2, 3].map(|id| cluster.image.is_active(BrokerId(id))), [true, false]);
}

#[test]
fn a_broker_that_is_paused_most_of_the_time_stays_fenced_until_it_runs_steadily() {
    let mut scene = Scene::new(Format::V2, None, DEFAULTS);
    scene.pass(ms(500), true);
    scene.pass(ms(5700), false);
    assert!(scene.pass(ms(300), true) >= ms(200), "one silence is forgiven at once");
    assert!(scene.pass(ms(5700), false) < ms(1200));
    for _ in 0..30 {
        assert_eq!(scene.pass(ms(300), true) + scene.pass(ms(5700), false), Duration::ZERO);
    }
    assert!(scene.pass(ms(3000), true) >= ms(1000));
}

#[test]
fn a_probation_gives_way_only_to_an_offline_partition_with_several_replicas() {
    for replicas in [&[2][..], &[2, 3]] {
        let mut scene = Scene::new(Format::V2, None, DEFAULTS);
        scene.cluster.start(3);
        scene.pass(ms(500), true);
        scene.cluster.partition_on(replicas, &[]);
        scene.cluster.end_processes(&[3]);
        let mut returns = || (scene.pass(ms(5700), false), scene.pass(ms(300), true)).1 >= ms(200);
        assert_eq!([returns(), returns()], [true, replicas.len() > 1]);
    }
}

#[test]
fn one_lost_heartbeat_fences_nobody() {
    let mut scene = Scene::new(Format::V2, None, DEFAULTS);
    scene.pass(ms(1000), true);
    while scene.session.poll_request(scene.cluster.now).is_none() {
        scene.step(false);
    }
    assert_eq!(scene.pass(ms(5000), true), ms(5000));
}

#[test]
fn a_controller_that_hears_few_brokers_waits_long_before_it_fences_the_rest() {
    for (silent, is_fenced) in [(&[3][..], true), (&[2, 3], false)] {
        let mut cluster =
            Cluster::with(3, ControllerConfig { session_timeout: None, ..settings() });
        for step in 0..60 {
            cluster.now += STEP;
            for id in (1..=3).filter(|id| step == 0 || !silent.contains(id)) {
                let (broker, epoch) = (BrokerId(id), cluster.epoch(id));
                let beat = Heartbeat { broker, epoch, activate: false, seen: 0 };
                cluster.ask(Request::TimedHeartbeat(beat, ms(1200)));
            }
            cluster.controller.tick(cluster.now);
            cluster.commit();
        }
        assert_eq!(cluster.image.is_active(BrokerId(3)), !is_fenced);
    }
}
