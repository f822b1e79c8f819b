//! The live view, which fills the terminal until the user quits.

use std::collections::VecDeque;
use std::pin::pin;
use std::{io, thread};

use futures::channel::mpsc;
use futures::future::Either;
use futures::{SinkExt, Stream, StreamExt};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Row, Sparkline, Table};
use ratatui::{DefaultTerminal, Frame as Canvas};
use stave_client::runtime::Interrupts;
use stave_client::{Context, Error};

use super::frame::Frame;
use super::poll::Monitor;
use super::tables::{self, Panel};
use crate::table::printable;

/// More frames than half of any terminal has columns.
const HISTORY_MAX: usize = 512;
const TERMINAL: &str = "cannot use the terminal";

pub(super) async fn run(monitor: Monitor) -> Result<(), Error> {
    let mut interrupts = Interrupts::listen()?;
    let mut terminal = ratatui::try_init().context(TERMINAL)?;
    let outcome = interrupts.guard(show(monitor, &mut terminal)).await;
    // After a hang-up there is no terminal to restore, or to complain to.
    _ = ratatui::try_restore();
    if terminal.show_cursor().is_err() {
        std::mem::forget(terminal);
    }
    outcome
}

async fn show(monitor: Monitor, terminal: &mut DefaultTerminal) -> Result<(), Error> {
    let frames = futures::stream::unfold(monitor, async |mut monitor| {
        Some((monitor.next_frame().await, monitor))
    });
    let mut inputs =
        pin!(futures::stream::select(frames.map(Either::Left), events().map(Either::Right)));
    let mut view = View::default();
    loop {
        terminal.draw(|canvas| view.draw(canvas)).context(TERMINAL)?;
        let key = match inputs.next().await.expect("the frames never end") {
            Either::Left(frame) => {
                view.add(frame);
                continue;
            }
            Either::Right(event) => event.context(TERMINAL)?.as_key_event(),
        };
        match key.map(|key| (key.code, key.modifiers)) {
            Some((KeyCode::Char('q') | KeyCode::Esc, _)) => return Ok(()),
            Some((KeyCode::Char('c'), held)) if held.contains(KeyModifiers::CONTROL) => {
                return Ok(());
            }
            Some((KeyCode::Down | KeyCode::Char('j'), _)) => view.scroll += 1,
            Some((KeyCode::Up | KeyCode::Char('k'), _)) => {
                view.scroll = view.scroll.saturating_sub(1)
            }
            _ => {}
        }
    }
}

/// Keys and changes of size, from a thread of their own. Once the terminal has hung up, crossterm's
/// read never returns, and the command must still be able to end.
fn events() -> impl Stream<Item = io::Result<Event>> {
    let (mut sender, events) = mpsc::channel(0);
    thread::spawn(move || while futures::executor::block_on(sender.send(event::read())).is_ok() {});
    events
}

#[derive(Default)]
struct View {
    frame: Option<Frame>,
    /// The records written a second and the p99 in microseconds, for each frame.
    history: VecDeque<[u64; 2]>,
    /// How many rows are skipped in each table that does not fit.
    scroll: usize,
}

impl View {
    fn add(&mut self, frame: Frame) {
        let records = frame.throughput.as_ref().map_or(0.0, |all| all.records_in_per_s);
        let p99_us = frame.writes.as_ref().map_or(0.0, |writes| writes.p99_us);
        self.history.push_back([records as u64, p99_us as u64]);
        self.history.drain(..self.history.len().saturating_sub(HISTORY_MAX));
        self.frame = Some(frame);
    }

    fn draw(&mut self, canvas: &mut Canvas<'_>) {
        let Some(frame) = &self.frame else {
            return canvas.render_widget("Measuring the first interval…", canvas.area());
        };
        let height = canvas.area().height;
        let broker_rows = (frame.brokers.len() as u16).saturating_add(3).min(height / 3);
        let chart_rows = if height < 32 { 3 } else { 6 };
        let [charts, brokers, rest, footer] =
            Layout::vertical([Length(chart_rows), Length(broker_rows), Fill(1), Length(1)])
                .areas(canvas.area());
        let halves = |area| Layout::horizontal([Fill(1); 2]).areas::<2>(area);
        let [left, right] = Layout::horizontal([Fill(4), Fill(3)]).areas(rest);
        let [path, isrs] = Layout::vertical([Fill(2), Fill(1)]).areas(left);
        let [shards, lags] = Layout::vertical([Fill(1); 2]).areas(right);

        let titles =
            [(tables::throughput(frame), Color::Cyan), (tables::latency(frame), Color::Yellow)];
        for (at, ((title, colour), area)) in titles.into_iter().zip(halves(charts)).enumerate() {
            let shown =
                self.history.len().saturating_sub(usize::from(area.width.saturating_sub(2)));
            let figures = self.history.range(shown..).map(|figures| figures[at]);
            canvas.render_widget(
                Sparkline::default().block(frame_of(title)).data(figures).fg(colour),
                area,
            );
        }
        let panels = [
            (tables::brokers(frame), brokers),
            (tables::path(frame), path),
            (tables::isrs(frame), isrs),
            (tables::shards(frame), shards),
            (tables::lags(frame), lags),
        ];
        let overflow =
            |(panel, area): &(Panel, Rect)| panel.rows.len().saturating_sub(rows_in(*area));
        self.scroll = self.scroll.min(panels.iter().map(overflow).max().unwrap_or(0));
        for placed in panels {
            let hidden = overflow(&placed);
            canvas.render_widget(table(placed.0, self.scroll.min(hidden), hidden), placed.1);
        }
        let status = match frame.warnings.is_empty() {
            true => Line::from(" q quits · ↑ ↓ scroll").dim(),
            false => Line::from(format!(" {}", printable(&frame.warnings.join("; ")))).red().bold(),
        };
        canvas.render_widget(status, footer);
    }
}

/// A table has a border and a header.
fn rows_in(area: Rect) -> usize {
    area.height.saturating_sub(3).into()
}

fn frame_of(title: String) -> Block<'static> {
    Block::bordered()
        .border_style(Style::new().dark_gray())
        .title(format!(" {title} ").reset().bold())
}

fn table(
    Panel { title, headers, names, rows }: Panel,
    skipped: usize,
    hidden: usize,
) -> Table<'static> {
    let row = |cells: Vec<String>| {
        Row::new(cells.iter().enumerate().map(|(at, cell)| {
            let line = Line::from(printable(cell));
            if at < names { line } else { line.right_aligned() }
        }))
    };
    let widths = Vec::from_iter(headers.iter().enumerate().map(|(at, header)| {
        let cells = rows.iter().map(|row| row[at].as_str()).chain([*header]);
        let width = cells.map(|cell| cell.chars().count()).max().unwrap_or(0) as u16;
        // Names give way to figures on a narrow screen, and take what is left on a wide one.
        if at < names && width > 4 { Fill(1) } else { Length(width) }
    }));
    let mut block = frame_of(title);
    if hidden > 0 {
        block = block.title_bottom(Line::from(format!(" {hidden} more ")).right_aligned());
    }
    let header = row(headers.iter().map(|&header| header.to_owned()).collect()).dim();
    Table::new(rows.into_iter().skip(skipped).map(row), widths)
        .header(header)
        .column_spacing(2)
        .block(block)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use stave_protocol::BrokerId;
    use stave_protocol::usage::GroupLag;

    use super::*;
    use crate::top::frame::Reading;

    #[test]
    fn any_size_of_screen_is_drawn_and_a_groups_name_stays_text() {
        let lag = |records| GroupLag { group: "\u{1b}[2J".into(), topic: "orders".into(), records };
        let reading =
            Reading { lags: Some((0..50).map(Some).map(lag).collect()), ..Reading::default() };
        let mut view = View { scroll: 1000, ..View::default() };
        view.add(Frame::new(None, false, &BTreeMap::new(), &[(BrokerId(1), reading)].into()));
        let screens = [(1, 0), (1, 1), (20, 5), (80, 24), (140, 40)].map(|(columns, rows)| {
            let mut terminal = Terminal::new(TestBackend::new(columns, rows)).unwrap();
            terminal.draw(|canvas| view.draw(canvas)).unwrap();
            terminal.backend().to_string()
        });
        let widest = &screens[4];
        assert!(widest.contains("u{1b}[2J") && !widest.contains('\u{1b}'), "{widest}");
        assert!(
            widest.contains("no answer from broker 1") && widest.contains(" more "),
            "{widest}"
        );
    }
}
