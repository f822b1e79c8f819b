//! A cluster's profile for a terminal.

use super::{ClusterProfile, Speed};
use crate::report::block::{self, Block, row};
use crate::report::content::{count, or_dash, setup};
use crate::report::describe_server;
use crate::verdict::capitalized;

/// A wider matrix would not fit a terminal, so it is shown in parts.
const COLUMNS_MAX: usize = 8;

impl ClusterProfile {
    /// The outliers, the floor, and then the figures, in lines of at most 100 columns.
    pub fn summary(&self) -> String {
        let mut findings = Vec::from_iter(
            self.outliers.iter().map(|one| ("outlier", capitalized(&one.text) + ".")),
        );
        if findings.is_empty() {
            findings
                .push(("outlier", "None: no disk or link is much slower than the others.".into()));
        }
        findings
            .extend(self.floor.iter().flat_map(|floor| setup::floor_facts(floor, floor.slack > 0)));
        let mut blocks = vec![Block::Facts(findings), self.disks()];
        blocks.extend(self.matrix("round trip p50, µs", |speed| Some(speed.p50_us)));
        blocks.extend(self.matrix("bandwidth, MB/s", |speed| speed.mb_per_s));
        let servers = self.brokers.iter().filter_map(|broker| {
            let server = describe_server(broker.server.as_ref()?);
            Some(("server", format!("broker {} at {}: {server}", broker.id, broker.address)))
        });
        blocks.push(Block::Facts(servers.collect()));
        blocks.extend(self.errors.iter().cloned().map(Block::Warning));
        block::text(&blocks)
    }

    fn disks(&self) -> Block {
        let mut rows =
            vec![row!["disk", "device", "write p50, µs", "p99, µs", "MB/s", "wait for a CPU, µs"]];
        for broker in &self.brokers {
            for (index, disk) in broker.disks.iter().enumerate() {
                let drive = broker.server.as_ref().and_then(|server| server.drives.get(index));
                let figures = [
                    disk.map(|disk| disk.p50_us),
                    disk.map(|disk| disk.p99_us),
                    disk.and_then(|disk| disk.mb_per_s),
                    broker.wake_delay_us,
                ];
                let names = row![
                    format!("broker {}", broker.id),
                    or_dash(drive.and_then(|one| one.device.as_ref()))
                ];
                rows.push(
                    [names, figures.map(|figure| or_dash(figure.map(count))).into()].concat(),
                );
            }
        }
        Block::Table(rows)
    }

    /// A row for each sender, and a column for each receiver.
    fn matrix(&self, title: &str, figure: fn(Speed) -> Option<f64>) -> Vec<Block> {
        let cell = |speed: Option<Speed>| or_dash(speed.and_then(figure).map(count));
        let part = |receivers: &[super::BrokerProfile]| {
            let line = |name: String, cells: &dyn Fn(&super::BrokerProfile) -> String| {
                [vec![name], receivers.iter().map(cells).collect()].concat()
            };
            let mut rows = vec![line(title.to_owned(), &|to| format!("to {}", to.id))];
            rows.push(line("from here".to_owned(), &|to| cell(to.client_link)));
            for from in &self.brokers {
                rows.push(line(format!("from broker {}", from.id), &|to| {
                    let at = self
                        .links
                        .binary_search_by_key(&(from.id, to.id), |link| (link.from, link.to));
                    cell(at.ok().map(|at| self.links[at].speed))
                }));
            }
            Block::Table(rows)
        };
        self.brokers.chunks(COLUMNS_MAX).map(part).collect()
    }
}
