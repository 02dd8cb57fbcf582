// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl top`: the peers, busiest or most stalled first, as they are now.

use crate::{
    load::{Load, Sample},
    output::{Exit, Output},
    peers::Order,
    table::Table,
    units,
};
use anyhow::Result;
use crossterm::{
    cursor,
    event::{self, Event, KeyCode, KeyModifiers},
    execute, queue,
    style::{Print, Stylize},
    terminal::{self, Clear, ClearType},
};
use serde::Serialize;
use std::{
    fmt,
    io::{self, IsTerminal, Write},
    thread,
    time::{Duration, Instant},
};

/// The line of the screen that has the table's heading.
const HEADING: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// The time between two views
    #[arg(short, long, value_name = "SECONDS", default_value = "1")]
    #[arg(value_parser = units::parse_seconds)]
    interval: Duration,

    /// What comes first
    #[arg(long, value_enum, default_value = "load")]
    sort: Order,

    /// Print this many views one after the other [default: 1 if not on a terminal]
    #[arg(short, long, value_name = "N")]
    count: Option<u32>,
}

#[derive(Serialize)]
struct View {
    peers: Vec<Load>,
}

impl View {
    fn sort(&mut self, order: Order) {
        let key = |load: &Load| match order {
            Order::Nid => [0.0; 2],
            Order::Load => [
                load.sent_bytes_per_s + load.received_bytes_per_s,
                load.messages_per_s,
            ],
            Order::Stalls => [load.stalled_percent, load.queued as f64],
        };

        self.peers.sort_by(|a, b| {
            key(b)
                .partial_cmp(&key(a))
                .unwrap_or(std::cmp::Ordering::Equal)
                .then(a.nid.cmp(&b.nid))
        });
    }

    fn summary(&self) -> String {
        let total = |part: fn(&Load) -> f64| {
            self.peers
                .iter()
                .map(part)
                .fold(0.0, |sum, part| sum + part)
        };

        format!(
            "Peers: {}   Out: {}/s   In: {}/s   Messages: {:.0}/s",
            self.peers.len(),
            units::bytes(total(|load| load.sent_bytes_per_s).round()),
            units::bytes(total(|load| load.received_bytes_per_s).round()),
            total(|load| load.messages_per_s),
        )
    }

    fn table(&self) -> Table {
        let mut table = Table::new([
            "PEER", "OUT/S", "IN/S", "MSG/S", "STALL", "QUEUE", "CREDITS",
        ]);

        for load in &self.peers {
            table.push([
                load.peer.clone(),
                units::bytes(load.sent_bytes_per_s.round()),
                units::bytes(load.received_bytes_per_s.round()),
                format!("{:.0}", load.messages_per_s),
                format!("{:.0}%", load.stalled_percent),
                load.queued.to_string(),
                load.credits.to_string(),
            ]);
        }
        table
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n\n{}", self.summary(), self.table())
    }
}

/// Takes the next sample, and compares it with `last`.
fn advance(last: &mut Sample) -> Result<View> {
    let sample = Sample::take()?;
    let peers = sample.since(last);

    *last = sample;
    Ok(View { peers })
}

/// The terminal, until this is dropped.
struct Screen;

impl Screen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;

        execute!(io::stdout(), terminal::EnterAlternateScreen, cursor::Hide)?;
        Ok(screen)
    }

    fn draw(&self, view: &View, order: Order) -> io::Result<()> {
        let (columns, rows) = terminal::size()?;
        let order = format!("{order:?}").to_lowercase();
        let text = format!("ko2iblnd, by {order}.  Keys: l load, s stalls, n nid, q quit\n{view}");
        let mut out = Vec::new();

        for (row, line) in (0..rows).zip(text.lines().chain(std::iter::repeat(""))) {
            let line: String = line.chars().take(columns.into()).collect();

            queue!(out, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            match usize::from(row) {
                HEADING => queue!(out, Print(line.reverse()))?,
                _ => queue!(out, Print(line))?,
            }
        }
        io::stdout().write_all(&out)?;
        io::stdout().flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), cursor::Show, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

fn watch(options: &Options, mut last: Sample) -> Result<()> {
    let interrupt = crate::interrupt::Interrupt::catch()?;
    let screen = Screen::enter()?;
    let (mut view, mut order) = (
        View {
            peers: last.since(&last),
        },
        options.sort,
    );
    let mut due = Instant::now() + options.interval;

    while !interrupt.has_come() {
        if Instant::now() >= due {
            view = advance(&mut last)?;
            due = Instant::now() + options.interval;
        }
        view.sort(order);
        screen.draw(&view, order)?;

        // Any other event, such as a change of size, only redraws.
        if !event::poll(due.saturating_duration_since(Instant::now()))? {
            continue;
        }
        let Event::Key(key) = event::read()? else {
            continue;
        };
        match key.code {
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => break,
            KeyCode::Char('q') | KeyCode::Esc => break,
            KeyCode::Char('l') => order = Order::Load,
            KeyCode::Char('s') => order = Order::Stalls,
            KeyCode::Char('n') => order = Order::Nid,
            _ => {}
        }
    }
    Ok(())
}

pub fn run(options: &Options, output: Output) -> Result<Exit> {
    let mut last = Sample::take()?;

    if options.count.is_none() && !output.json && io::stdout().is_terminal() {
        return watch(options, last).map(|()| Exit::Success);
    }
    for _ in 0..options.count.unwrap_or(1) {
        thread::sleep(options.interval);
        let mut view = advance(&mut last)?;

        view.sort(options.sort);
        output.result(&view)?;
    }
    Ok(Exit::Success)
}
