// SPDX-License-Identifier: GPL-2.0

//! The driver's files in debugfs: one record a line, of `key=value` fields.

use crate::{nid::Nid, node::Driver, serve};
use anyhow::{anyhow, bail, Context, Result};
use serde::{Serialize, Serializer};
use serde_json::{json, Map, Value};
use std::{
    fs, io,
    os::unix::net::UnixStream,
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

const DRIVER: &str = "/sys/kernel/debug/ko2iblnd";
const STANDALONE: &str = "/sys/kernel/debug/ko2iblnd-standalone";

/// The driver's files.
pub const FILES: [&str; 12] = [
    "host",
    "version",
    "interfaces",
    "peers",
    "past_peers",
    "connections",
    "pools",
    "pollers",
    "counters",
    "latency",
    "closes",
    "peer_closes",
];
/// The standalone node's account of its messages.
pub const MESSAGES: &str = "messages";

/// A line of a file. Values that are whole numbers are held as such.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Record(pub Map<String, Value>);

/// A field's value.
#[derive(Serialize)]
#[serde(untagged)]
enum Field<'a> {
    Unsigned(u64),
    Signed(i64),
    Text(&'a str),
}

impl<'a> Field<'a> {
    fn of(word: &'a str) -> Self {
        (word.parse().map(Self::Unsigned))
            .or_else(|_| word.parse().map(Self::Signed))
            .unwrap_or(Self::Text(word))
    }
}

/// Words that are no fields are left out.
///
/// The separators are arrays because a lone `char` is sought with `memchr`, whose set-up costs more
/// than these few bytes do, and a server's `connections` has half a million fields.
fn fields(mut rest: &str) -> impl Iterator<Item = (&str, Field<'_>)> {
    std::iter::from_fn(move || {
        let (key, tail) = rest.split_once(['='])?;
        let value;

        (value, rest) = match tail.strip_prefix('"') {
            Some(quoted) => {
                let (text, rest) = quoted.split_once('"').unwrap_or((quoted, ""));
                (Field::Text(text), rest)
            }
            None => {
                let (word, rest) = tail.split_once([' ']).unwrap_or((tail, ""));
                (Field::of(word), rest)
            }
        };
        Some((key.rsplit([' ']).next().unwrap_or(key), value))
    })
}

/// A file that is serialized as its records would be, without the cost of holding them.
pub struct Unparsed(pub String);

impl Serialize for Unparsed {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        struct Line<'a>(&'a str);

        impl Serialize for Line<'_> {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_map(fields(self.0))
            }
        }
        out.collect_seq(self.0.lines().map(Line))
    }
}

impl Record {
    pub fn parse(line: &str) -> Self {
        Self(
            fields(line)
                .map(|(key, value)| (key.into(), json!(value)))
                .collect(),
        )
    }

    /// The field `key`, or 0.
    pub fn number(&self, key: &str) -> u64 {
        self.0.get(key).and_then(Value::as_u64).unwrap_or(0)
    }

    /// The field `key`, or nothing.
    pub fn text(&self, key: &str) -> String {
        self.0.get(key).map(plain).unwrap_or_default()
    }

    /// The NID in the field `key`.
    pub fn nid(&self, key: &str) -> Option<Nid> {
        crate::nid::parse(self.0.get(key)?.as_str()?).ok()
    }
}

/// A value without JSON's quotes.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// `None` stands for a file that the loaded module is too old to have.
pub fn read_directly(file: &str) -> Result<Option<String>> {
    let directory = match file {
        MESSAGES => Path::new(STANDALONE),
        _ if FILES.contains(&file) => Path::new(DRIVER),
        _ => bail!(
            "'{}' is none of the driver's statistics",
            file.escape_debug()
        ),
    };
    let path = directory.join(file);
    let error = match fs::read_to_string(&path) {
        Ok(text) => return Ok(Some(text)),
        Err(error) => error,
    };
    let path = path.display();

    match (Driver::loaded(), error.kind()) {
        (Driver::Absent, _) => bail!("ko2iblnd is not loaded"),
        (Driver::C, _) => bail!("the loaded ko2iblnd is Lustre's own, which keeps no statistics"),
        (_, io::ErrorKind::NotFound) if directory.exists() => Ok(None),
        (_, io::ErrorKind::NotFound) => bail!(
            "there is no {path}: debugfs is not mounted (mount -t debugfs none /sys/kernel/debug)"
        ),
        (_, io::ErrorKind::PermissionDenied) => Err(error).context(format!(
            "only root may read {path}, or the group of o2ibctl.socket if that is started"
        )),
        _ => Err(anyhow!("cannot read {path}: {error}")),
    }
}

fn read_if_present(file: &str) -> Result<Option<String>> {
    read_directly(file).or_else(|error| match error.is::<io::Error>() {
        true => serve::ask(UnixStream::connect(serve::SOCKET).map_err(|_| error)?, file),
        false => Err(error),
    })
}

pub fn read(file: &str) -> Result<String> {
    read_if_present(file)?
        .with_context(|| format!("the loaded module is older than this tool, and has no {file}"))
}

fn parse(text: &str) -> Vec<Record> {
    text.lines().map(Record::parse).collect()
}

/// `standalone` or `lnet`.
pub fn host() -> Result<String> {
    Ok(read("host")?.trim().into())
}

/// `None` for a module from before there were versions.
pub fn version() -> Result<Option<String>> {
    Ok(read_if_present("version")?.map(|text| text.trim().into()))
}

pub fn records(file: &str) -> Result<Vec<Record>> {
    Ok(parse(&read(file)?))
}

/// Like [`records`], but a file that the module is too old to have is empty.
pub fn records_if_present(file: &str) -> Result<Vec<Record>> {
    Ok(parse(&read_if_present(file)?.unwrap_or_default()))
}

/// The line of `file` about `peer` that comes last and is `wanted`. Only such lines are parsed.
fn last_about(file: &str, peer: Nid, wanted: impl Fn(&Record) -> bool) -> Result<Option<Record>> {
    let (text, field) = (read(file)?, format!(" peer={peer} "));
    let lines = text.lines().filter(|line| line.contains(&field));

    Ok(lines.map(Record::parse).rfind(wanted))
}

/// `None` if the driver doesn't tell.
pub fn is_connected(peer: Nid) -> Option<bool> {
    let connected = last_about("peers", peer, |record| record.number("conns") > 0);

    connected.ok().map(|record| record.is_some())
}

/// The time in the field `key`, since 1970.
pub fn time(record: &Record, key: &str) -> Duration {
    Duration::try_from_secs_f64(record.text(key).parse().unwrap_or(0.0)).unwrap_or_default()
}

/// How long ago a record of `closes` happened.
pub fn age(close: &Record) -> Duration {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();

    now.saturating_sub(time(close, "time"))
}

/// The reason and the words of the latest close of a connection to `peer`, if that is so `recent`.
pub fn last_close(peer: Nid, recent: Duration) -> Option<(String, String)> {
    let close = last_about("closes", peer, |close| close.text("event") == "close").ok()??;

    (age(&close) <= recent).then(|| (close.text("reason"), close.text("detail")))
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert_eq!(
            json!(Unparsed("a=1 b=x\na=2\n".into())),
            json!([{"a": 1, "b": "x"}, {"a": 2}])
        );
    }
}
