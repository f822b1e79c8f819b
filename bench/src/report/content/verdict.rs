//! A run's verdict, and the brokers' loads that it rests on.

use super::{count, or_dash};
use crate::report::block::{Block, row};
use crate::report::{BrokerLoad, Run};
use crate::verdict::{Cause, Verdict};

/// Such as "disk, broker 2".
pub(in crate::report) fn headline(verdict: &Verdict) -> String {
    let cause = match verdict.cause {
        Cause::None => "no cause".to_owned(),
        Cause::Cpu => "CPU".to_owned(),
        cause => cause.to_string(),
    };
    let broker = verdict.broker.map(|broker| format!(", broker {broker}")).unwrap_or_default();
    format!("{cause}{broker}{}", if verdict.mixed { " (mixed evidence)" } else { "" })
}

pub(in crate::report) fn loads(run: &Run) -> Option<Block> {
    let share = |share: Option<f64>| or_dash(share.map(|share| format!("{:.0}%", 100.0 * share)));
    let mut rows = vec![row![
        "load",
        "shard busy",
        "CPU wait",
        "each wait, µs",
        "steal",
        "device busy",
        "flush, µs"
    ]];
    rows.extend(run.loads.iter().map(|BrokerLoad { broker, load }| {
        row![
            format!("broker {broker}"),
            share(Some(load.busy())),
            share(Some(load.cpu_wait())),
            count(load.wake_delay_us),
            share(load.steal),
            share(load.disk_utilisation),
            or_dash(load.flush_us.map(count)),
        ]
    }));
    (!run.loads.is_empty()).then_some(Block::Table(rows))
}
