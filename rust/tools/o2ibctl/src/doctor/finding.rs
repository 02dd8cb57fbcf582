// SPDX-License-Identifier: GPL-2.0

//! What `doctor` finds.

use anyhow::Result;
use serde::Serialize;
use std::fmt;

const WIDTH: usize = 80;
const INDENT: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// The check could not run.
    Unknown,
    /// Traffic flows, though not as well as it could or as was meant.
    Warning,
    /// Some traffic does not flow, or will not after the next load.
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub level: Level,
    /// A fixed word, for scripts.
    pub check: &'static str,
    pub cause: String,
    pub remedy: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn ok(&mut self, check: &'static str, fact: impl Into<String>) {
        self.0.push(Finding {
            level: Level::Ok,
            check,
            cause: fact.into(),
            remedy: None,
        });
    }

    pub fn add(
        &mut self,
        level: Level,
        check: &'static str,
        cause: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.0.push(Finding {
            level,
            check,
            cause: cause.into(),
            remedy: Some(remedy.into()),
        });
    }

    pub fn warning(
        &mut self,
        check: &'static str,
        cause: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.add(Level::Warning, check, cause, remedy);
    }

    pub fn problem(
        &mut self,
        check: &'static str,
        cause: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.add(Level::Problem, check, cause, remedy);
    }

    pub fn unknown(&mut self, check: &'static str, what: &str, why: impl fmt::Display) {
        self.0.push(Finding {
            level: Level::Unknown,
            check,
            cause: format!("{what} could not be checked: {why:#}"),
            remedy: None,
        });
    }

    /// Runs the check of `what`, and says so if it cannot finish.
    pub fn attempt<T>(
        &mut self,
        check: &'static str,
        what: &str,
        run: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Option<T> {
        run(self)
            .map_err(|error| self.unknown(check, what, error))
            .ok()
    }

    pub fn have(&self, level: Level) -> bool {
        self.0.iter().any(|finding| finding.level == level)
    }
}

/// Writes `text` beside `label`, folded at its spaces.
fn paragraph(f: &mut fmt::Formatter<'_>, label: &str, text: &str) -> fmt::Result {
    let mut column = INDENT - 1;

    write!(f, "{label:column$}")?;
    for word in text.split(' ') {
        if column >= INDENT && column + 1 + word.len() > WIDTH {
            column = INDENT - 1;
            write!(f, "\n{:column$}", "")?;
        }
        write!(f, " {word}")?;
        column += 1 + word.len();
    }
    writeln!(f)
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.level {
            Level::Ok => "ok",
            Level::Unknown => "unknown",
            Level::Warning => "warning",
            Level::Problem => "PROBLEM",
        };

        paragraph(f, label, &self.cause)?;
        self.remedy
            .iter()
            .try_for_each(|remedy| paragraph(f, "  remedy", remedy))
    }
}
