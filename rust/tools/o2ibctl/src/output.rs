// SPDX-License-Identifier: GPL-2.0

//! Results, for people or as JSON.

use anyhow::{ensure, Context, Error, Result};
use serde::Serialize;
use serde_json::json;
use std::{
    fmt::{self, Display},
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    Usage = 2,
    Interrupted = 130,
}

impl Exit {
    pub fn of(ok: bool) -> Self {
        if ok {
            Self::Success
        } else {
            Self::Failure
        }
    }
}

/// An error in the command line that the parser can't see.
#[derive(Debug)]
pub struct Usage(pub String);

impl Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Usage {}

/// Writes to standard output. A reader that has had enough is no error.
pub fn print(text: impl Display) -> Result<()> {
    match write!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

/// A file that takes the place of another in one step, or is removed.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    pub fn new(path: &Path, mode: u32) -> Result<Self> {
        let name = path.display();
        // A link, such as /dev/stdout, stays a link.
        let path = path.canonicalize().unwrap_or(path.into());

        ensure!(
            path.is_file() || !path.exists(),
            "cannot write {name}: it is no regular file"
        );
        let file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(path.parent().unwrap_or(&path))
            .with_context(|| format!("cannot write {name}"))?;
        Ok(Self { file, path })
    }

    pub fn commit(self, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        write(self.file.as_file())
            .and_then(|()| Ok(self.file.persist(&self.path).map(drop)?))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a command's result.
    pub fn result(self, result: &(impl Serialize + Display)) -> Result<()> {
        match self.json {
            true => print(serde_json::to_string(result)? + "\n"),
            false => print(result),
        }
    }

    /// Prints a line that the JSON result covers.
    pub fn line(self, line: impl Display) -> Result<()> {
        match self.json {
            true => Ok(()),
            false => print(format_args!("{line}\n")),
        }
    }

    /// Reports that the command could not run.
    pub fn error(self, error: &Error) -> Exit {
        let message = format!("{error:#}");

        eprintln!("o2ibctl: {message}");
        if self.json {
            let result = json!({"ok": false, "error": {"message": message}});
            let _ = print(format_args!("{result}\n"));
        }
        match error.is::<Usage>() {
            true => Exit::Usage,
            false => Exit::Failure,
        }
    }
}
