// SPDX-License-Identifier: GPL-2.0

//! The driver's files in debugfs: one record a line, of `key=value` fields.

use crate::nid::Nid;
use anyhow::{anyhow, Error, Result};
use serde::Serialize;
use serde_json::{Map, Value};
use std::{
    fs, io,
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

const DRIVER: &str = "/sys/kernel/debug/ko2iblnd";
const STANDALONE: &str = "/sys/kernel/debug/ko2iblnd-standalone";
const MODULE: &str = "/sys/module/ko2iblnd";

/// A line of a file. Values that are whole numbers are held as such.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Record(pub Map<String, Value>);

impl Record {
    /// Words that are no fields are left out.
    pub fn parse(line: &str) -> Self {
        let mut record = Self::default();
        let mut rest = line;

        while let Some((key, tail)) = rest.split_once('=') {
            let key = key.rsplit(' ').next().unwrap_or(key);
            let value;

            (value, rest) = match tail.strip_prefix('"') {
                Some(quoted) => {
                    let (text, rest) = quoted.split_once('"').unwrap_or((quoted, ""));
                    (text.into(), rest)
                }
                None => {
                    let (word, rest) = tail.split_once(' ').unwrap_or((tail, ""));
                    (number_or_text(word), rest)
                }
            };
            record.0.insert(key.into(), value);
        }
        record
    }

    /// The field `key`, or 0.
    pub fn number(&self, key: &str) -> u64 {
        self.0.get(key).and_then(Value::as_u64).unwrap_or(0)
    }

    /// The field `key`, or nothing.
    pub fn text(&self, key: &str) -> String {
        self.0.get(key).map(plain).unwrap_or_default()
    }

    pub fn is_about(&self, peer: Nid) -> bool {
        self.text("peer") == peer.to_string()
    }
}

pub fn number_or_text(word: &str) -> Value {
    (word.parse::<u64>().map(Value::from))
        .or_else(|_| word.parse::<i64>().map(Value::from))
        .unwrap_or_else(|_| word.into())
}

/// A value without JSON's quotes.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

pub fn is_loaded() -> bool {
    Path::new(MODULE).exists()
}

fn explain(path: &Path, error: io::Error) -> Error {
    let path = path.display();

    match error.kind() {
        _ if !is_loaded() => anyhow!("ko2iblnd is not loaded"),
        io::ErrorKind::PermissionDenied => anyhow!("only root may read {path}: {error}"),
        io::ErrorKind::NotFound => anyhow!(
            "there is no {path}: either debugfs is not mounted \
             (mount -t debugfs none /sys/kernel/debug), or the loaded ko2iblnd is Lustre's own"
        ),
        _ => anyhow!("cannot read {path}: {error}"),
    }
}

fn read(directory: &str, file: &str) -> Result<String> {
    let path = Path::new(directory).join(file);

    fs::read_to_string(&path).map_err(|error| explain(&path, error))
}

fn parse(text: &str) -> Vec<Record> {
    text.lines().map(Record::parse).collect()
}

/// `standalone` or `lnet`.
pub fn host() -> Result<String> {
    Ok(read(DRIVER, "host")?.trim().into())
}

pub fn is_lnet() -> bool {
    host().is_ok_and(|host| host == "lnet")
}

pub fn records(file: &str) -> Result<Vec<Record>> {
    Ok(parse(&read(DRIVER, file)?))
}

/// The standalone node's account of its messages.
pub fn messages() -> Result<Vec<Record>> {
    Ok(parse(&read(STANDALONE, "messages")?))
}

pub fn is_connected(peer: Nid) -> bool {
    let connections = records("connections").unwrap_or_default();

    connections
        .iter()
        .any(|conn| conn.is_about(peer) && conn.text("state") == "established")
}

/// How long ago a record of `closes` happened.
pub fn age(close: &Record) -> Duration {
    let seconds = close.text("time").parse().unwrap_or(0.0);
    let then = Duration::try_from_secs_f64(seconds).unwrap_or_default();

    UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .saturating_sub(then)
}

/// The reason and the words of the latest close of a connection to `peer`, if that is so `recent`.
pub fn last_close(peer: Nid, recent: Duration) -> Option<(String, String)> {
    let closes = records("closes").ok()?;
    let is_ours = |close: &&Record| close.is_about(peer) && close.text("event") == "close";
    let close = closes.iter().rfind(is_ours)?;

    (age(close) <= recent).then(|| (close.text("reason"), close.text("detail")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn records_parse() {
        let record = Record::parse(r#"ni=10.0.0.1@o2ib n=7 stray m=-1 why="a b=c" e= q="12""#);

        assert_eq!(
            json!(record),
            json!({"ni": "10.0.0.1@o2ib", "n": 7, "m": -1, "why": "a b=c", "e": "", "q": "12"})
        );
        assert_eq!(
            json!(Record::parse(r#"why="cut sho"#)),
            json!({"why": "cut sho"})
        );
    }
}
