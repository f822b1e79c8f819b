//! Has the brokers measure their disks and the links between them, and measures the link to each.
//!
//! All brokers work at once, as they do for a replicated write. For the links they pair off in rounds,
//! so that each sends to one and receives from one.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use futures::future::join_all;
use kafka_protocol::messages::DescribeClusterRequest;
use stave_client::{Bootstrap, Client, ClientError, Context, Error, discover};
use stave_protocol::BrokerId;
use stave_protocol::probe::{Answer, Refusal, Request, STEP_TIMEOUT, TRIAL_MAX, Timing, Trial};
use stave_protocol::tags::{PADDING_TAG, PROBE_TAG, USAGE_TAG};
use stave_protocol::usage::Usage;

use super::{BrokerProfile, ClusterProfile, FORMAT_VERSION, Link, Plan, Speed, findings};
use crate::probe::write::interval;
use crate::probe::{Meter, Size, net};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a probe waits for another to end. That is longer than a bench's takes.
const LEASE_WAIT: Duration = Duration::from_secs(2);
const LEASE_RETRY: Duration = Duration::from_millis(50);
/// The size and the depth of the writes and the messages that measure bandwidth.
const DISK_BULK: (usize, usize) = (4 << 20, 1);
const LINK_BULK: (usize, usize) = (256 << 10, 16);
const CLIENT_BULK_BYTES: usize = 1 << 20;

pub(in crate::probe) struct Prober {
    /// In the order of `profile.brokers`. A broker's lease belongs to this connection.
    brokers: Vec<Client>,
    first_usages: Vec<Option<Usage>>,
    has_lease: Vec<bool>,
    pub(in crate::probe) profile: ClusterProfile,
}

impl Prober {
    /// Finds the brokers, and asks what they run on.
    pub(in crate::probe) async fn connect(bootstrap: &Bootstrap) -> Result<Self, Error> {
        let listed = Client::new(bootstrap.at(discover(bootstrap).await?)).brokers().await;
        let listed: BTreeMap<BrokerId, String> = listed.context("cannot list the brokers")?;
        if listed.is_empty() {
            return Err(Error::new("the cluster lists no broker any more"));
        }
        let connect = |address: &String| Client::new(bootstrap.at([address.clone()]));
        let mut brokers = Vec::from_iter(listed.values().map(connect));
        let first_usages = join_all(brokers.iter_mut().map(usage)).await;
        let described = listed.into_iter().zip(&first_usages).map(|((id, address), usage)| {
            let server = usage.as_ref().map(|usage| usage.server.clone());
            BrokerProfile {
                id,
                address,
                server,
                disks: Vec::new(),
                client_link: None,
                wake_delay_us: None,
            }
        });
        let profile = ClusterProfile {
            format_version: FORMAT_VERSION,
            stave_version: env!("CARGO_PKG_VERSION"),
            brokers: described.collect(),
            links: Vec::new(),
            outliers: Vec::new(),
            floor: None,
            errors: fenced(&mut brokers[0]).await,
        };
        Ok(Self { has_lease: vec![false; brokers.len()], brokers, first_usages, profile })
    }

    /// Leases are taken in the order of the brokers' ids, so of two probes one gets them all. A broker
    /// that does not answer is left out.
    pub(in crate::probe) async fn take_leases(&mut self) -> Result<(), Error> {
        let started = Instant::now();
        for (at, client) in self.brokers.iter_mut().enumerate() {
            let id = self.profile.brokers[at].id;
            let refusal = |cause: &dyn std::fmt::Display, fix| {
                Err(Error::with_fix(
                    format!("broker {id} does not measure its hardware: {cause}"),
                    fix,
                ))
            };
            let mut answer = ask(client, Request::Begin).await;
            while matches!(answer, Ok(Some(Err(Refusal::Busy)))) && started.elapsed() < LEASE_WAIT {
                tokio::time::sleep(LEASE_RETRY).await;
                answer = ask(client, Request::Begin).await;
            }
            match answer {
                Ok(Some(Ok(_))) => self.has_lease[at] = true,
                Ok(Some(Err(cause @ Refusal::Denied))) => {
                    return refusal(
                        &cause,
                        "give --command-config a user who has Alter on the cluster",
                    );
                }
                Ok(Some(Err(cause))) => return refusal(&cause, "try again when that has ended"),
                Ok(None) => {
                    let fix = "run `stave profile disk` and `stave profile net` on the servers";
                    return refusal(&"it is not Stave, or is an older release", fix);
                }
                Err(cause) => {
                    self.profile.errors.push(format!("cannot reach broker {id}: {cause}"))
                }
            }
        }
        Ok(())
    }

    /// Makes no use of the leases that were taken before a broker refused.
    pub(in crate::probe) fn stop_probing(&mut self) {
        self.has_lease.fill(false);
    }

    /// Without leases, this measures only the client's links.
    pub(in crate::probe) async fn measure(&mut self, plan: &Plan) {
        self.measure_disks(plan).await;
        self.measure_links(plan).await;
        self.measure_client_links(plan).await;
        let last_usages = join_all(self.brokers.iter_mut().map(usage)).await;
        let usages = last_usages.iter().zip(&self.first_usages);
        for (broker, (last, first)) in self.profile.brokers.iter_mut().zip(usages) {
            let load =
                last.as_ref().zip(first.as_ref()).and_then(|(last, first)| last.since(first));
            broker.wake_delay_us = load.map(|load| load.wake_delay_us);
        }
        self.profile.outliers = findings::outliers(&self.profile);
        self.profile.floor = findings::floor(&self.profile, plan);
    }

    async fn measure_disks(&mut self, plan: &Plan) {
        // A user may alter the cluster without being told its drives only by an ACL that denies that.
        let count =
            |one: &BrokerProfile| one.server.as_ref().map_or(1, |server| server.drives.len());
        let counts = Vec::from_iter(self.profile.brokers.iter().map(count));
        let rounds = counts.iter().copied().max().unwrap_or(0);
        for index in 0..rounds {
            let request =
                |at: usize, trial| (index < counts[at]).then_some(Request::Disk(index, trial));
            let speeds = self.round(plan, rounds, plan.write.blocks, DISK_BULK, request).await;
            for (at, speed) in speeds.into_iter().enumerate().filter(|&(at, _)| index < counts[at])
            {
                self.profile.brokers[at].disks.push(speed);
            }
        }
    }

    async fn measure_links(&mut self, plan: &Plan) {
        let ids = Vec::from_iter(self.profile.brokers.iter().map(|broker| broker.id));
        for distance in 1..ids.len() {
            let peer = |at: usize| ids[(at + distance) % ids.len()];
            let request = |at, trial| Some(Request::Link(peer(at), trial));
            let speeds =
                self.round(plan, ids.len() - 1, plan.write.message, LINK_BULK, request).await;
            let link = |(at, speed): (usize, Option<Speed>)| {
                Some(Link { from: ids[at], to: peer(at), speed: speed? })
            };
            self.profile.links.extend(speeds.into_iter().enumerate().filter_map(link));
        }
        self.profile.links.sort_by_key(|link| (link.from, link.to));
    }

    /// One of `rounds`, in which each broker times one record, and then bulk if the plan has that.
    async fn round(
        &mut self,
        plan: &Plan,
        rounds: usize,
        record: Size,
        (bulk_bytes, bulk_depth): (usize, usize),
        request: impl Fn(usize, Trial) -> Option<Request>,
    ) -> Vec<Option<Speed>> {
        let share = |time: Duration| (time / rounds as u32).min(TRIAL_MAX);
        let (interval, duration) = (interval(plan.rate), share(plan.latency_time));
        let paced = Trial { bytes: record.bytes(), depth: 1, interval, duration };
        let timings = self.step(|at| request(at, paced)).await;
        let bulk = plan.bandwidth_time.map(share).map(|duration| Trial {
            bytes: bulk_bytes,
            depth: bulk_depth,
            interval: Duration::ZERO,
            duration,
        });
        let bandwidths = self.step(|at| timings[at].and(request(at, bulk?))).await;
        let speed = |(timing, bulk): (Option<Timing>, Option<Timing>)| {
            let Timing { p50_us, p99_us, .. } = timing?;
            Some(Speed { p50_us, p99_us, mb_per_s: bulk.map(|bulk| bulk.mb_per_s) })
        };
        timings.into_iter().zip(bandwidths).map(speed).collect()
    }

    /// Has all the brokers do their requests at once.
    async fn step(&mut self, request: impl Fn(usize) -> Option<Request>) -> Vec<Option<Timing>> {
        let has_lease = &self.has_lease;
        let calls = self.brokers.iter_mut().enumerate().map(async |(at, client)| {
            let request = request(at).filter(|_| has_lease[at])?;
            Some((request, ask(client, request).await))
        });
        let outcomes = join_all(calls).await.into_iter().enumerate().map(|(at, outcome)| {
            let (request, answer) = outcome?;
            let cause = match answer {
                Ok(Some(Ok(timing))) => return Some(timing),
                Ok(Some(Err(refusal))) => refusal.to_string(),
                Ok(None) => "its answer cannot be read".to_owned(),
                Err(error) => {
                    // The lease has gone with the connection.
                    self.has_lease[at] = false;
                    error.to_string()
                }
            };
            let subject = match request {
                Request::Link(peer, _) => format!("its link to broker {peer}"),
                _ => "its disk".to_owned(),
            };
            let id = self.profile.brokers[at].id;
            self.profile.errors.push(format!("broker {id} cannot measure {subject}: {cause}"));
            None
        });
        outcomes.collect()
    }

    /// One broker after another, since they share this machine's interface.
    async fn measure_client_links(&mut self, plan: &Plan) {
        let count = self.brokers.len() as u32;
        for (client, broker) in self.brokers.iter_mut().zip(&mut self.profile.brokers) {
            let measure = async {
                let (bytes, interval) = (plan.write.message.bytes(), interval(plan.rate));
                let timing =
                    round_trips(client, bytes, interval, plan.latency_time / count).await?;
                let mut speed =
                    Speed { p50_us: timing.p50_us, p99_us: timing.p99_us, mb_per_s: None };
                if let Some(time) = plan.bandwidth_time {
                    let bulk = round_trips(client, CLIENT_BULK_BYTES, Duration::ZERO, time / count);
                    speed.mb_per_s = Some(bulk.await?.mb_per_s);
                }
                Ok::<_, Error>(speed)
            };
            match measure.await {
                Ok(speed) => broker.client_link = Some(speed),
                Err(error) => self.profile.errors.push(format!("broker {}: {error}", broker.id)),
            }
        }
    }
}

/// A sentence for each broker that the cluster has fenced, if it tells (KIP-1073).
async fn fenced(client: &mut Client) -> Vec<String> {
    let request = DescribeClusterRequest::default().with_include_fenced_brokers(true);
    let brokers =
        client.call(&request, ANSWER_TIMEOUT).await.into_iter().flat_map(|all| all.brokers);
    let fenced = brokers.filter(|broker| broker.is_fenced);
    fenced
        .map(|broker| format!("broker {} is fenced, so it is left out", *broker.broker_id))
        .collect()
}

async fn usage(client: &mut Client) -> Option<Usage> {
    client.inspect(USAGE_TAG, Default::default(), ANSWER_TIMEOUT).await.ok()?
}

/// `None` if the broker does not know the request.
async fn ask(client: &mut Client, request: Request) -> Result<Option<Answer>, ClientError> {
    let timeout =
        if request == Request::Begin { ANSWER_TIMEOUT } else { STEP_TIMEOUT + ANSWER_TIMEOUT };
    let request = postcard::to_stdvec(&request).expect("plain data always encodes");
    client.inspect(PROBE_TAG, request.into(), timeout).await
}

/// Times requests that any Kafka broker answers at once, and that need no right.
async fn round_trips(
    client: &mut Client,
    bytes: usize,
    interval: Duration,
    duration: Duration,
) -> Result<Timing, Error> {
    let (mut padding, never) = (vec![0; bytes], AtomicBool::new(false));
    fastrand::fill(&mut padding);
    let padding = bytes::Bytes::from(padding);
    let meter =
        Meter::new(duration.clamp(Duration::from_nanos(1), TRIAL_MAX), &never).paced(interval);
    while let Some(began) = meter.begin() {
        let answer = client.inspect::<()>(PADDING_TAG, padding.clone(), STEP_TIMEOUT).await;
        answer.context("cannot measure the link to it")?;
        meter.end(began);
    }
    let row = meter.finish(net::round_trip(Size(bytes as u64)))?;
    let (p50_us, p99_us) = (row.latency_us.p50 as f64, row.latency_us.p99 as f64);
    Ok(Timing { operations: row.operations, p50_us, p99_us, mb_per_s: row.mb_per_s })
}
