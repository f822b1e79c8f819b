//! `stave top`.

mod frame;
mod poll;
mod screen;
mod tables;

use std::io::{self, IsTerminal};
use std::time::Duration;

use stave_client::Error;
use stave_client::runtime::block_on;

use self::poll::Monitor;
use crate::output;
use crate::remote::Remote;

const INTERVAL_MIN: Duration = Duration::from_millis(100);
const INTERVAL_MAX: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The time that each frame covers
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Print one frame and exit. Without this, --json prints a line for each frame
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    remote: Remote,
}

pub(crate) fn run(Arguments { interval, once, remote }: &Arguments) -> Result<(), Error> {
    if !(INTERVAL_MIN..=INTERVAL_MAX).contains(interval) {
        return Err(Error::with_fix(
            "--interval must be from 100ms to 1h",
            "give a time such as --interval 2s",
        ));
    }
    let bootstrap = remote.bootstrap()?;
    block_on(async {
        let mut monitor = Monitor::start(&bootstrap, *interval).await?;
        if !once && !remote.json && io::stdout().is_terminal() {
            return screen::run(monitor).await;
        }
        loop {
            let frame = monitor.next_frame().await;
            remote.show(&frame, || tables::text(&frame));
            if *once || !remote.json || !output::is_open() {
                return frame.check();
            }
        }
    })
}
