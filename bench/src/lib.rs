//! A load generator and verifier that reaches a broker only over the network.
//!
//! [`run`] is one benchmark from start to end. Each module uses only those below it in this table.
//!
//! | module | job |
//! |---|---|
//! | [`probe`] | Measures the disk and the network, and the latency floor that they set |
//! | `run` | Starts a cluster, makes each run, and cleans up |
//! | `sweep` | Chooses the runs, and searches for the highest rate that holds a p99 |
//! | `report` | The results, as text, JSON, an HTML page or histograms |
//! | `verdict` | Says what is to blame for a run's latency |
//! | `fault` | Kills, pauses or isolates a broker during a run |
//! | `watch` | Samples the brokers' replication and stage timings during a run |
//! | `generator` | The producers and consumers |
//! | `verifier` | Compares what was read back with what was acknowledged |
//! | `cluster` | [`LocalCluster`]: real broker processes on loopback |
//! | `latency` | Histograms |
//! | `workload` | The options of a load, and the contents of its records |

mod cluster;
mod fault;
mod generator;
mod latency;
pub mod probe;
mod report;
mod run;
mod sweep;
mod verdict;
mod verifier;
mod watch;
mod workload;

pub use cluster::{
    ClusterOptions, DataDirectory, LinkState, LocalCluster, Port, Site, Target,
    run_until_interrupted,
};
pub use fault::{FaultEvent, FaultRecord};
pub use latency::Percentiles;
pub use report::{Comparison, Floor, Format, Limit, Report, ReportFile, Run, Survey};
pub use run::{Progress, run};
pub use sweep::Sweep;
pub use watch::{ReplicaSample, Sample};
pub use workload::{Fault, FaultTiming, Rate, Tuning, Workload};
