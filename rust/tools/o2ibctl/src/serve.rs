// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl serve`: reads the statistics for those who may not enter debugfs.
//!
//! debugfs can be opened only as a whole. So systemd listens on a socket that one group may use,
//! and runs this for each connection. The client sends a file's name, and gets its text or the
//! error, as JSON.

use crate::{
    debugfs,
    output::{self, Exit},
};
use anyhow::{Context, Result};
use std::{
    io::{self, BufRead, Read, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

pub const SOCKET: &str = "/run/o2ibctl.sock";
const LONGEST_NAME: u64 = 64;
const PATIENCE: Duration = Duration::from_secs(30);

/// `None` stands for a file that the loaded module is too old to have.
type Answer = Result<Option<String>, String>;

pub fn run() -> Result<Exit> {
    let mut name = String::new();

    io::stdin().lock().take(LONGEST_NAME).read_line(&mut name)?;
    let answer: Answer = debugfs::read_directly(name.trim_end()).map_err(|it| format!("{it:#}"));
    output::print(serde_json::to_string(&answer)?)?;
    Ok(Exit::of(answer.is_ok()))
}

/// The client's side.
pub fn ask(mut server: UnixStream, name: &str) -> Result<Option<String>> {
    let mut exchange = || -> Result<Answer> {
        server.set_read_timeout(Some(PATIENCE))?;
        server.write_all(format!("{name}\n").as_bytes())?;
        Ok(serde_json::from_str(&io::read_to_string(&server)?)?)
    };

    exchange()
        .with_context(|| format!("{SOCKET} gave no answer"))?
        .map_err(anyhow::Error::msg)
}
