//! The settings that one `consumer` group may have for itself (KIP-848).
//!
//! Each replaces the broker setting with the same name after `group.`, within bounds that the broker
//! also sets. Brokers may differ in those bounds, so a coordinator clamps a stored value to its own.

use std::time::Duration;

use super::broker::BrokerSettings;
use super::dynamic::{self, Edits, Values};
use super::kind::{Kind, int};
use super::topic::{self, excerpt};
use super::{GroupConfig, spelling};
use crate::metadata::Image;

const SESSION: &str = "consumer.session.timeout.ms";
const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";
const ASSIGNMENT: &str = "consumer.assignment.interval.ms";
/// The only one of the broker's defaults for groups that can change while running.
pub(super) const BROKERS_ASSIGNMENT: &str = "group.consumer.assignment.interval.ms";
pub(super) const SETTINGS: [(&str, Kind); SETTING_COUNT] =
    [(SESSION, int(1)), (HEARTBEAT, int(1)), (ASSIGNMENT, int(0))];

/// The least and the greatest value of each of [`SETTINGS`].
pub(crate) type Bounds = [(Duration, Duration); SETTING_COUNT];

/// `SETTINGS.len()` in the type of a field would be a cycle for the compiler in a release build.
const SETTING_COUNT: usize = 3;

/// The broker setting that a group's setting replaces.
pub(super) fn broker_name(name: &str) -> String {
    format!("group.{name}")
}

fn bound_names(name: &str) -> [String; 2] {
    ["group.consumer.min.", "group.consumer.max."].map(|start| name.replace("consumer.", start))
}

/// The bounds widen to take in the broker's own value, so a file may set that value alone.
pub(super) fn bounds(settings: &BrokerSettings<'_>) -> Bounds {
    let milliseconds = |name: &str| Duration::from_millis(settings.value(name));
    SETTINGS.map(|(name, _)| {
        let own = milliseconds(&broker_name(name));
        let [least, most] = bound_names(name).map(|bound| milliseconds(&bound));
        (least.min(own), most.max(own))
    })
}

/// The checks that need no broker's settings. The error is the message for INVALID_CONFIG.
pub(super) fn check(settings: &Values) -> Result<(), String> {
    for (name, value) in settings {
        let Some(&(_, kind)) = SETTINGS.iter().find(|row| row.0 == name) else {
            let hint = match name.split_once('.') {
                Some((kind @ ("share" | "streams"), _)) => format!(": there are no {kind} groups"),
                _ => spelling::suggest(name, SETTINGS.iter().map(|row| row.0)),
            };
            return Err(format!("{:?} is not a group setting{hint}", excerpt(name)));
        };
        dynamic::check_length(name, value)?;
        topic::check_from_client(name, kind, value)?;
    }
    Ok(())
}

fn duration(settings: &Values, name: &str) -> Option<Duration> {
    settings.get(name)?.trim().parse().ok().map(Duration::from_millis)
}

/// `name` is a group's setting, or the broker's that it replaces.
fn check_bounds(
    name: &str,
    value: Option<Duration>,
    (least, most): (Duration, Duration),
) -> Result<(), String> {
    let Some(value) = value.filter(|it| !(least..=most).contains(it)) else { return Ok(()) };
    let [value, least, most] = [value, least, most].map(|it| it.as_millis());
    let [lower, upper] = bound_names(name.trim_start_matches("group."));
    Err(format!(
        "{name}={value} is not from {least} to {most}: choose such a value, or change {lower} and \
         {upper} on the brokers"
    ))
}

impl GroupConfig {
    /// These settings, with the broker's dynamic ones and then the group's own.
    pub(crate) fn of_group(mut self, image: &Image, group: &str) -> Self {
        if let Some(interval) = dynamic::duration(image, self.broker, BROKERS_ASSIGNMENT) {
            let [.., (least, most)] = self.consumer_bounds;
            self.consumer_assignment_interval = interval.clamp(least, most);
        }
        let Some(own) = image.group_settings.get(group) else { return self };
        self = self.overlaid(own);
        // Bounds that differ from those of the broker that took the change can bring this about.
        if self.consumer_heartbeat_interval >= self.consumer_session_timeout {
            self.consumer_heartbeat_interval = self.consumer_session_timeout / 2;
        }
        self
    }

    /// Checks a group's settings against this broker's bounds, once they have passed [`check`].
    pub(crate) fn admit(&self, own: &Values) -> Result<(), String> {
        for ((name, _), bounds) in SETTINGS.into_iter().zip(self.consumer_bounds) {
            check_bounds(name, duration(own, name), bounds)?;
        }
        let new = self.overlaid(own);
        let [session, heartbeat] = [new.consumer_session_timeout, new.consumer_heartbeat_interval]
            .map(|it| it.as_millis());
        if session <= heartbeat {
            return Err(format!("{SESSION}={session} must be above {HEARTBEAT}={heartbeat}"));
        }
        Ok(())
    }

    /// Checks the default that `edits` give groups, if they do. `new` is a broker's settings after them.
    pub(crate) fn admit_default(&self, edits: &Edits, new: &Values) -> Result<(), String> {
        let [.., bounds] = self.consumer_bounds;
        let is_edited = edits.by_name.contains_key(BROKERS_ASSIGNMENT);
        let value = duration(new, BROKERS_ASSIGNMENT).filter(|_| is_edited);
        check_bounds(BROKERS_ASSIGNMENT, value, bounds)
    }

    fn overlaid(mut self, own: &Values) -> Self {
        let fields = [
            &mut self.consumer_session_timeout,
            &mut self.consumer_heartbeat_interval,
            &mut self.consumer_assignment_interval,
        ];
        let rows = SETTINGS.into_iter().zip(self.consumer_bounds);
        for (field, ((name, _), (least, most))) in fields.into_iter().zip(rows) {
            *field = duration(own, name).map_or(*field, |value| value.clamp(least, most));
        }
        self
    }
}
