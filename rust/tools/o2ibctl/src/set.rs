// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl set`.

use crate::{
    output::{Exit, Output, Usage},
    params,
};
use anyhow::{Context, Result};
use o2ib_proto::handshake::{MAX_DEPTH, MIN_DEPTH};
use serde::Serialize;
use std::{collections::BTreeMap, fmt, fs, path::Path};

#[derive(clap::Args)]
pub struct Options {
    /// Such as timeout=20, keepalive=50 or queue_depth=32; with none, lists what can be set
    #[arg(value_name = "NAME=VALUE")]
    assignments: Vec<String>,
}

/// Parameters with their values, as read back.
#[derive(Serialize)]
struct Values(BTreeMap<String, i64>);

impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|(name, value)| writeln!(f, "{name}={value}"))
    }
}

fn is_writable(directory: &Path, name: &str) -> bool {
    fs::metadata(directory.join(name)).is_ok_and(|file| !file.permissions().readonly())
}

fn parse(assignment: &str, is_writable: impl Fn(&str) -> bool) -> Result<(String, i64), String> {
    let (name, value) = assignment
        .split_once('=')
        .ok_or_else(|| format!("'{assignment}' is not NAME=VALUE"))?;
    let name = name.replace('-', "_");

    if !params::is_known(&name) {
        let hint = params::nearest(&name).map(|near| format!("; did you mean {near}?"));
        return Err(format!(
            "there is no parameter {name}{}",
            hint.unwrap_or_default()
        ));
    }

    // The module clamps what it is given; somebody at a prompt would rather be told.
    let range = match params::range(&name).filter(|_| is_writable(&name)) {
        None if name == "peer_credits" => {
            return Err("peer_credits is fixed at load; queue_depth sets the depth now".into())
        }
        None => {
            return Err(format!(
                "{name} is fixed at load: set it in modprobe.d and reload"
            ))
        }
        Some(_) if name == "queue_depth" && value != "0" => MIN_DEPTH.into()..=MAX_DEPTH.into(),
        Some(_) if name.ends_with("retry_count") => 0..=7,
        Some(range) if name == "timeout" => 0..=*range.end(),
        Some(range) => range,
    };
    params::check_number(&name, value, &range).map(|number| (name, number))
}

fn writable_names(directory: &Path) -> Result<Vec<String>> {
    let files = fs::read_dir(directory)?.flatten();
    let names = files.filter_map(|file| file.file_name().into_string().ok());

    Ok(names
        .filter(|name| params::is_known(name) && is_writable(directory, name))
        .collect())
}

pub fn run(options: &Options, output: Output) -> Result<Exit> {
    let directory = &params::directory().context("ko2iblnd is not loaded")?;

    // Nothing is written unless all are good.
    let assignments = options
        .assignments
        .iter()
        .map(|text| parse(text, |name| is_writable(directory, name)));
    let assignments: Vec<_> = assignments.collect::<Result<_, _>>().map_err(Usage)?;
    for (name, value) in &assignments {
        fs::write(directory.join(name), value.to_string())
            .with_context(|| format!("cannot set {name}"))?;
    }

    let names = match assignments.is_empty() {
        true => writable_names(directory)?,
        false => assignments.into_iter().map(|(name, _)| name).collect(),
    };
    let value = |name: String| Some((name.clone(), params::current(&name)?.parse().ok()?));

    output.result(&Values(names.into_iter().filter_map(value).collect()))?;
    Ok(Exit::Success)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(assignment: &str) -> Result<(String, i64), String> {
        super::parse(assignment, |name| !name.contains("credits"))
    }

    #[test]
    fn good_assignments_parse() {
        assert_eq!(parse("queue-depth=0x20"), Ok(("queue_depth".into(), 32)));
        assert_eq!(parse("queue_depth=0"), Ok(("queue_depth".into(), 0)));
        assert_eq!(parse("keepalive=-1"), Ok(("keepalive".into(), -1)));
    }

    #[test]
    fn bad_ones_are_explained() {
        for (assignment, complaint) in [
            ("timeout", "not NAME=VALUE"),
            ("timeout=5s", "not a whole number"),
            ("timeout=-1", "not in 0.."),
            ("timout=5", "did you mean timeout?"),
            ("../x=5", "no parameter"),
            ("queue_depth=256", "..255"),
            ("peer_credits=32", "queue_depth sets"),
            ("credits=32", "fixed at load"),
        ] {
            assert!(
                parse(assignment).unwrap_err().contains(complaint),
                "{assignment}"
            );
        }
    }
}
