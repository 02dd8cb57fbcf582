// SPDX-License-Identifier: GPL-2.0

//! `top` on a terminal.

use super::{view::View, Source};
use crate::{interrupt::Interrupt, peers::Order};
use anyhow::Result;
use crossterm::{
    cursor,
    event::{self, Event, KeyCode, KeyEvent, KeyModifiers},
    execute, queue,
    style::{Print, Stylize},
    terminal::{self, Clear, ClearType},
};
use std::{
    io::{self, Write},
    ops::ControlFlow,
};

const KEYS: &str = "l load, s stalls, n nid, / filter, arrows scroll, q quit";

/// The terminal and what the user has chosen, until this is dropped.
struct Screen {
    order: Order,
    filter: String,
    /// Whether keys go into the filter.
    is_typing: bool,
    /// The index of the first peer shown, and how many fit.
    first: usize,
    page: usize,
}

impl Screen {
    fn enter(order: Order) -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self {
            order,
            filter: String::new(),
            is_typing: false,
            first: 0,
            page: 0,
        };

        execute!(io::stdout(), terminal::EnterAlternateScreen, cursor::Hide)?;
        Ok(screen)
    }

    fn status(&self, shown: usize, all: usize) -> String {
        let filter = match (self.is_typing, self.filter.as_str()) {
            (true, text) => format!("   Filter: {text}_"),
            (false, "") => String::new(),
            (false, text) => format!("   Filter: {text}   (Esc clears it)"),
        };
        let (first, last) = (self.first + shown.min(1), self.first + shown);

        format!("Rows {first}-{last} of {all}{filter}")
    }

    fn draw(&mut self, view: &View) -> io::Result<()> {
        let (columns, rows) = terminal::size()?;
        let order = format!("{:?}", self.order).to_lowercase();
        let head = format!("ko2iblnd, by {order}.  {KEYS}\n{}", view.head());
        let (heading, peers) = (head.lines().count(), view.matching(&self.filter));

        // The table's heading and the status take a line each.
        self.page = usize::from(rows).saturating_sub(heading + 2).max(1);
        self.first = self.first.min(peers.len().saturating_sub(self.page));
        let shown = &peers[self.first..peers.len().min(self.first + self.page)];
        let text = format!("{head}{}", view.table(shown.iter().copied()));
        let status = self.status(shown.len(), peers.len());
        let mut out = Vec::new();

        for (row, line) in (0..rows).zip(text.lines().chain(std::iter::repeat(""))) {
            let line = if row + 1 == rows { &status } else { line };
            let line: String = line.chars().take(columns.into()).collect();

            queue!(out, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            match usize::from(row) == heading {
                true => queue!(out, Print(line.reverse()))?,
                false => queue!(out, Print(line))?,
            }
        }
        io::stdout().write_all(&out)?;
        io::stdout().flush()
    }

    fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        match key.code {
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => {
                return ControlFlow::Break(())
            }
            KeyCode::Char(c) if self.is_typing => self.filter.push(c),
            KeyCode::Backspace if self.is_typing => drop(self.filter.pop()),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc if self.is_typing || !self.filter.is_empty() => {
                (self.filter, self.is_typing) = (String::new(), false)
            }
            KeyCode::Char('q') | KeyCode::Esc => return ControlFlow::Break(()),
            KeyCode::Char('/') => (self.is_typing, self.first) = (true, 0),
            KeyCode::Char('l') => (self.order, self.first) = (Order::Load, 0),
            KeyCode::Char('s') => (self.order, self.first) = (Order::Stalls, 0),
            KeyCode::Char('n') => (self.order, self.first) = (Order::Nid, 0),
            KeyCode::Up => self.first = self.first.saturating_sub(1),
            KeyCode::Down => self.first += 1,
            KeyCode::PageUp => self.first = self.first.saturating_sub(self.page),
            KeyCode::PageDown => self.first += self.page,
            KeyCode::Home => self.first = 0,
            // Drawing brings it back into range.
            KeyCode::End => self.first = usize::MAX,
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), cursor::Show, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

pub(super) fn watch(mut source: Source, order: Order) -> Result<()> {
    let interrupt = Interrupt::catch()?;
    let mut view = source.view(&source.last)?;
    let mut screen = Screen::enter(order)?;

    while !interrupt.has_come() {
        view.sort(screen.order);
        screen.draw(&view)?;

        if !event::poll(source.time_left())? {
            view = source.advance()?;
        } else if let Event::Key(key) = event::read()? {
            // Any other event, such as a change of size, only redraws.
            if screen.press(key).is_break() {
                break;
            }
        }
    }
    Ok(())
}
