//! What a benchmark learns of the hardware before its load: above all the floor for acks=all.

use std::path::{Path, PathBuf};
use std::time::Duration;

use stave_client::producer::Acks;
use stave_client::runtime::block_on;
use stave_client::{Bootstrap, Error};

use super::cluster::{Plan, Prober};
use super::disk::Workspace;
use super::meter::interruptible;
use super::write::{Write, interval, pace};
use super::{Exchange, Meter, Profile, Size, Test, net};
use crate::cluster::{DataDirectory, Target};
use crate::report::{Floor, Source, Survey};
use crate::sweep::Sweep;
use crate::workload::Rate;

const FILE_SIZE: Size = Size(2 << 20);
const DISK_DURATION: Duration = Duration::from_millis(400);
const NET_DURATION: Duration = Duration::from_millis(200);
/// For each of a running cluster's disks, its links and the client's links.
const REMOTE_DURATION: Duration = Duration::from_millis(200);

impl Source {
    fn new((path, profile): (&PathBuf, Profile)) -> Self {
        let loopback = profile.has(Test::RoundTrip).then(|| "loopback".to_owned());
        let (file, peer) = (path.display().to_string(), profile.peer.or(loopback));
        Self { file, peer, environment: profile.environment }
    }
}

/// Surveys the hardware for `sweep`, in under a second. The floor is measured at the first rate, if a
/// run has acks=all: here for a local cluster, and by its brokers for a running one. `profiles` that
/// were saved on a running cluster's servers take the place of that.
///
/// For a local cluster this takes over SIGINT, SIGTERM and SIGHUP, each of which ends it and cleans up.
pub fn survey(
    target: &Target,
    sweep: &Sweep,
    profiles: &[PathBuf],
    exchange: Exchange,
) -> Result<Survey, Error> {
    // Nothing is measured for a sweep that cannot run.
    sweep.plan_on(target)?;
    match target {
        Target::Local(_) if !sweep.acks.contains(&Acks::All) => Ok(Survey::default()),
        Target::Local(options) => {
            let write = Write::of(&sweep.workload, sweep.workload.replicas(options.brokers)?);
            let floor = write.measure(options.data_parent.as_deref(), sweep.rates[0], exchange)?;
            Ok(Survey { floor: Some(floor), ..Survey::default() })
        }
        Target::Remote(bootstrap) => block_on(survey_remote(bootstrap, sweep, profiles)),
    }
}

async fn survey_remote(
    bootstrap: &Bootstrap,
    sweep: &Sweep,
    profiles: &[PathBuf],
) -> Result<Survey, Error> {
    let saved = profiles.iter().map(|path| Profile::load(path)).collect::<Result<Vec<_>, _>>()?;
    let (mut prober, mut survey) = (Prober::connect(bootstrap).await?, Survey::default());
    let write = Write::of(&sweep.workload, sweep.workload.replicas(prober.profile.brokers.len())?);
    if !saved.is_empty() {
        let floor = write.derive(&saved)?;
        survey.floor = Some(Floor {
            profiles: profiles.iter().zip(saved).map(Source::new).collect(),
            ..floor
        });
    } else if sweep.acks.contains(&Acks::All)
        && let Err(refusal) = prober.take_leases().await
    {
        let fix = refusal.fix().unwrap_or_default();
        survey.gaps.push(format!("there is no floor, since {refusal}; {fix}, or give --profile"));
        prober.stop_probing();
    }
    let (rate, latency_time) = (sweep.rates[0], REMOTE_DURATION);
    prober.measure(&Plan { write, rate, latency_time, bandwidth_time: None }).await;

    let profile = prober.profile;
    survey.floor = survey.floor.or(profile.floor);
    survey.gaps.extend(profile.errors);
    for broker in profile.brokers {
        survey.client_trips_us.extend(broker.client_link.map(|link| (broker.id, link.p50_us)));
        survey.servers.extend(broker.server.map(|server| (broker.id, server)));
    }
    if survey.servers.is_empty() {
        survey.gaps.push(
            "the brokers' hardware, load and stages are unknown: only this release of Stave tells them, to a user who may \
             describe the cluster"
                .into(),
        );
    }
    Ok(survey)
}

impl Write {
    fn measure(
        &self,
        parent: Option<&Path>,
        rate: Rate,
        exchange: Exchange,
    ) -> Result<Floor, Error> {
        let Self { message, blocks, replicas, .. } = *self;
        let (interval, pace) = (interval(rate), pace(rate));
        let (disks, trip) = interruptible(|stop| {
            let meter = |duration| Meter::new(duration, stop).paced(interval);
            let directory = DataDirectory::create(parent)?;
            let write =
                async |files: &Workspace<'_>| files.race(blocks, meter(DISK_DURATION)).await;
            let disks = Workspace::run(directory.path(), FILE_SIZE, replicas, stop, write)?;
            let trip = net::measure(exchange, None, net::round_trip(message), meter(NET_DURATION))?;
            Ok((disks, trip.latency_us.p50))
        })?;
        let trips = if replicas > 1 { "two round trips" } else { "one round trip" };
        let method = format!(
            "Medians measured before the brokers started, {pace}: {trips} on loopback, plus the \
             slowest of {replicas} concurrent durable writes of {blocks} to one disk."
        );
        Ok(Floor { rate: Some(rate), ..self.floor(&disks, &[trip], method) })
    }

    fn derive(&self, profiles: &[Profile]) -> Result<Floor, Error> {
        let disks = medians(profiles, Test::Overwrite, self.blocks, "disk")?;
        let trips = medians(profiles, Test::RoundTrip, self.message, "net")?;
        let on_loopback =
            |profile: &Profile| profile.peer.is_none() && profile.has(Test::RoundTrip);
        let method = format!(
            "Medians from saved profiles ({} of disks, {} of the network{}): {}, plus the slowest \
             disk's durable write.",
            disks.len(),
            trips.len(),
            if profiles.iter().any(on_loopback) { ", with loopback among them" } else { "" },
            if self.replicas > 1 {
                "the fastest round trip, plus the slowest"
            } else {
                "the fastest round trip"
            },
        );
        Ok(self.floor(&disks, &trips, method))
    }
}

/// The median of `test` at depth 1 in each profile that ran it, in rising order and never none.
/// It is of the largest size up to `size`, since a larger one might put the floor too high.
fn medians(profiles: &[Profile], test: Test, size: Size, probe: &str) -> Result<Vec<u64>, Error> {
    let missing = || {
        Error::with_fix(
            format!("the floor needs a profile's {test} row at depth 1, of {size} or less"),
            format!("give --profile what `stave profile {probe} --json FILE` saves on a server"),
        )
    };
    let mut medians = Vec::new();
    for profile in profiles {
        let rows = profile.rows.iter().filter(|row| row.trial.test == test);
        if rows.clone().next().is_some() {
            let fitting = rows.filter(|row| row.trial.depth == 1 && row.trial.size_bytes <= size);
            let nearest = fitting.max_by_key(|row| row.trial.size_bytes).ok_or_else(missing)?;
            medians.push(nearest.latency_us.p50);
        }
    }
    medians.sort_unstable();
    if medians.is_empty() { Err(missing()) } else { Ok(medians) }
}

#[cfg(test)]
mod tests {
    use stave_protocol::batch::Codec;

    use super::*;
    use crate::latency::Percentiles;
    use crate::probe::write::FRAMING_BYTES;
    use crate::probe::{Row, Trial};
    use crate::workload::Workload;

    /// Each row is a size, a depth and a median.
    fn profile(test: Test, rows: &[(u64, usize, u64)]) -> Profile {
        let row = |&(size_bytes, depth, p50)| Row {
            trial: Trial { test, size_bytes: Size(size_bytes), depth },
            operations: 1,
            duration_s: 1.0,
            operations_per_s: 1.0,
            mb_per_s: 1.0,
            latency_us: Percentiles { p50, p90: 9999, p99: 9999, p999: 9999, max: 9999 },
        };
        Profile::new(Default::default(), Some("peer:1".into()), rows.iter().map(row).collect())
    }

    fn derive(record_bytes: usize, replicas: usize, profiles: &[Profile]) -> Option<[u64; 3]> {
        let workload = Workload { record_bytes, ..Workload::example("100", 1) };
        let terms = Write::of(&workload, replicas).derive(profiles).ok()?.isr;
        Some([terms.ack_all_us, terms.disk_write_us, terms.round_trip_us])
    }

    #[test]
    fn a_floor_is_the_round_trips_and_the_slowest_disk_at_the_records_size() {
        let profiles = [
            profile(Test::Overwrite, &[(4096, 1, 300), (4096, 8, 900), (8192, 1, 400)]),
            profile(Test::Overwrite, &[(4096, 1, 100)]),
            profile(Test::RoundTrip, &[(64, 1, 60), (1024, 1, 70), (16384, 1, 200)]),
            profile(Test::RoundTrip, &[(64, 1, 30)]),
        ];
        assert_eq!(derive(1024, 3, &profiles), Some([400, 300, 50]));
        assert_eq!(derive(1024, 1, &profiles), Some([330, 300, 30]));
        assert_eq!(derive(4096, 3, &profiles), Some([500, 400, 50]));
        assert_eq!(derive(100, 3, &profiles[1..3]), Some([220, 100, 60]));
    }

    #[test]
    fn a_majority_leaves_out_the_slowest_disks_and_followers_that_it_can_spare() {
        let majority = |replicas, min_insync_replicas: &str| {
            let mut workload = Workload::example("100", 1);
            let setting = ("min.insync.replicas".into(), min_insync_replicas.into());
            workload.tuning.topic_config.extend([setting]);
            let write = Write::of(&workload, replicas);
            let floor = write.floor(&[100, 200, 300, 900], &[10, 20, 70], String::new());
            assert_eq!(floor.isr.ack_all_us, 10 + 70 + 900);
            floor.majority.unwrap().ack_all_us
        };
        assert_eq!(majority(2, "1"), 10 + 70 + 900);
        assert_eq!(majority(3, "2"), 10 + 20 + 300);
        assert_eq!(majority(3, "3"), 10 + 70 + 900);
        assert_eq!(majority(5, "2"), 10 + 20 + 200);
        assert_eq!(majority(9, "2"), 10 + 20 + 100);
    }

    #[test]
    fn only_a_codec_makes_a_compressible_record_smaller() {
        let mut workload = Workload { record_bytes: 100_000, ..Workload::example("100", 1) };
        workload.tuning.compressible_percent = 90;
        assert_eq!(Write::of(&workload, 3).message, Size(100_000 + FRAMING_BYTES));
        workload.tuning.compression = Codec::Zstd;
        assert_eq!(Write::of(&workload, 3).message, Size(10_000 + FRAMING_BYTES));
    }

    #[test]
    fn profiles_that_lack_a_needed_row_give_no_floor() {
        let disk = |size_bytes| profile(Test::Overwrite, &[(size_bytes, 1, 300)]);
        let net = || profile(Test::RoundTrip, &[(64, 1, 30)]);
        assert_eq!(derive(1024, 3, &[disk(4096)]), None);
        assert_eq!(derive(1024, 3, &[net()]), None);
        assert_eq!(derive(1024, 3, &[disk(4096), disk(65536), net()]), None);
    }
}
