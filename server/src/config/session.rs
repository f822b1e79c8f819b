//! How often a broker sends heartbeats, and how long a silence fences it.

use std::time::Duration;

use stave_protocol::Problem;

use super::broker::BrokerSettings;

/// The least time by which a heartbeat may be late.
const LATENESS_MIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SessionConfig {
    /// `broker.heartbeat.interval.ms`.
    pub(crate) heartbeat_interval: Duration,
    /// `broker.session.timeout.ms`, if it is set.
    pub(crate) fixed_timeout: Option<Duration>,
}

impl SessionConfig {
    pub(super) fn new(settings: &BrokerSettings<'_>) -> Result<Self, Problem> {
        let interval_ms = settings.value("broker.heartbeat.interval.ms");
        let timeout_ms = settings.optional("broker.session.timeout.ms");
        if let Some(timeout_ms) = timeout_ms.filter(|&timeout_ms| timeout_ms <= interval_ms) {
            return Err(Problem::new(
                format!(
                    "broker.heartbeat.interval.ms={interval_ms} is not below \
                     broker.session.timeout.ms={timeout_ms}"
                ),
                "make the session several heartbeats long",
            ));
        }
        Ok(Self {
            heartbeat_interval: Duration::from_millis(interval_ms),
            fixed_timeout: timeout_ms.map(Duration::from_millis),
        })
    }

    /// The session timeout of a broker that is `round_trip` away from the controller. On a LAN it is
    /// 1.2 s by default, and Kafka's 9 s with Kafka's interval of 2 s.
    pub(crate) fn timeout(&self, round_trip: Duration) -> Duration {
        let lateness = LATENESS_MIN.max(self.heartbeat_interval * 7 / 2);
        self.fixed_timeout.unwrap_or(self.heartbeat_interval + lateness + 4 * round_trip)
    }
}
