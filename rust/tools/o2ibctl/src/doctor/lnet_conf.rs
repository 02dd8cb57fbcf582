// SPDX-License-Identifier: GPL-2.0

//! Reads what lnet.conf says of the o2ib nets.
//!
//! `lnetctl import` takes the file as a stream of commands, so a key may come twice. That is no
//! valid YAML, which is why this follows the parser's events and loads no document.
//!
//! Rules of `ip2nets` are left out: a site's file has those of all its nodes.

use super::{finding::Findings, modprobe::decode};
use anyhow::Result;
use std::{fs, path::Path};
use yaml_rust2::parser::{Event, Parser};

const TAB_STOP: usize = 8;
const NBSP: &str = "\u{a0}";

/// A key with a plain value.
#[derive(Debug, PartialEq)]
pub struct Entry {
    /// `file:line`.
    pub place: String,
    pub net: String,
    /// The key that it stands under, such as `tunables` or `interfaces`.
    pub group: String,
    pub name: String,
    pub value: String,
}

#[derive(Debug, Default)]
pub struct LnetConf(pub Vec<Entry>);

/// A mapping or a sequence that is open.
struct Level {
    /// The key that it stands under, directly or through sequences.
    under: String,
    is_mapping: bool,
    /// The key whose value comes next.
    key: Option<String>,
    /// The first entry that is inside it.
    start: usize,
    /// The net that it defines.
    net: Option<String>,
}

fn expand_tabs(text: &str) -> String {
    let expand = |line: &str| {
        line.split('\t').map(String::from).reduce(|head, part| {
            let gap = TAB_STOP - head.chars().count() % TAB_STOP;

            format!("{head}{:gap$}{part}", "")
        })
    };

    text.lines()
        .filter_map(expand)
        .collect::<Vec<_>>()
        .join("\n")
}

impl LnetConf {
    fn parse(file: &str, text: &str) -> Result<Self> {
        let mut parser = Parser::new_from_str(text);
        let (mut levels, mut entries) = (Vec::<Level>::new(), Vec::<Entry>::new());

        loop {
            let (event, mark) = parser.next_token()?;
            let is_mapping = matches!(event, Event::MappingStart(..));

            match (event, levels.last_mut()) {
                (Event::StreamEnd, _) => break,
                (Event::MappingStart(..) | Event::SequenceStart(..), outer) => {
                    let under = outer.map(|it| it.key.take().unwrap_or(it.under.clone()));

                    levels.push(Level {
                        under: under.unwrap_or_default(),
                        is_mapping,
                        key: None,
                        start: entries.len(),
                        net: None,
                    });
                }
                (Event::MappingEnd | Event::SequenceEnd, Some(level)) => {
                    if let Some(net) = &level.net {
                        entries[level.start..]
                            .iter_mut()
                            .for_each(|it| it.net.clone_from(net));
                    }
                    levels.pop();
                }
                (Event::Scalar(key, ..), Some(level))
                    if level.is_mapping && level.key.is_none() =>
                {
                    level.key = Some(key)
                }
                (Event::Scalar(value, ..), Some(level)) => {
                    let name = level.key.take().unwrap_or_default();

                    match (level.under.as_str(), name.as_str()) {
                        ("net", "net type" | "net") => level.net = Some(value),
                        (group, _) => entries.push(Entry {
                            place: format!("{file}:{}", mark.line()),
                            net: String::new(),
                            group: group.into(),
                            name,
                            value,
                        }),
                    }
                }
                (Event::Alias(_), Some(level)) => level.key = None,
                _ => {}
            }
        }
        entries.retain(|entry| entry.net.starts_with("o2ib"));
        Ok(Self(entries))
    }

    fn of_bytes(file: &str, bytes: &[u8], found: &mut Findings) -> Self {
        let text = decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        let text = text.trim_start_matches('\u{feff}');
        let is_indented_by_tab = |line: &str| {
            let rest = line.trim_start();

            line[..line.len() - rest.len()].contains('\t')
                && !rest.is_empty()
                && !rest.starts_with('#')
        };
        let has_hard_space = |line: &str| line.split('#').take(1).any(|it| it.contains(NBSP));

        for (index, why) in [
            (
                text.lines().position(is_indented_by_tab),
                "lnetctl cannot import lines that are indented by tabs",
            ),
            (
                text.lines().position(has_hard_space),
                "YAML takes a non-breaking space for a letter",
            ),
        ] {
            if let Some(index) = index {
                let cause = format!("{file}:{}: {why}", index + 1);

                found.problem("option_syntax", cause, "use plain spaces");
            }
        }
        Self::parse(file, &expand_tabs(&text.replace(NBSP, " "))).unwrap_or_else(|error| {
            let cause = format!("{file} is not YAML, so the next import will fail: {error}");

            found.problem("lnet_conf", cause, "correct that line");
            Self::default()
        })
    }

    pub fn read(path: &Path, found: &mut Findings) -> Result<Self> {
        Ok(Self::of_bytes(
            &path.to_string_lossy(),
            &fs::read(path)?,
            found,
        ))
    }

    /// The entries that take the place of the module's `parameter`.
    pub fn settings<'a>(&'a self, parameter: &'a str) -> impl Iterator<Item = &'a Entry> {
        let name = match parameter {
            "peer_credits_hiw" => "peercredits_hiw",
            name => name,
        };

        (self.0.iter()).filter(move |it| it.group.ends_with("tunables") && it.name == name)
    }

    pub fn interfaces(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(|it| it.group == "interfaces")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "\
net:
    - net type: tcp
      local NI(s):
        - interfaces:
              0: eth9
          tunables:
              peer_credits: 4
    - net type: o2ib1
      local NI(s):
        - interfaces:
              0: ib0
          tunables:
              peer_credits: 32
          lnd tunables:
              peercredits_hiw: 16
route:
    - net: o2ib
      gateway: 192.0.2.1@o2ib1
";

    fn read(bytes: impl AsRef<[u8]>) -> (Vec<String>, usize) {
        let mut found = Findings::default();
        let conf = LnetConf::of_bytes("f", bytes.as_ref(), &mut found);
        let settings = conf
            .settings("peer_credits")
            .chain(conf.settings("peer_credits_hiw"));
        let entries = conf.interfaces().chain(settings);

        (
            entries
                .map(|it| format!("{} {}", it.net, it.value))
                .collect(),
            found.0.len(),
        )
    }

    #[test]
    fn the_ways_that_people_save_it_are_read_alike() {
        let meant = ["o2ib1 ib0", "o2ib1 32", "o2ib1 16"]
            .map(String::from)
            .to_vec();

        for text in [
            CLEAN.into(),
            CLEAN.replace('\n', "\r\n"),
            CLEAN.replace('\n', " \t# why\u{a0}\n\n"),
            CLEAN.replace(": ", ":\t"),
            CLEAN.replace("32", "\n                  \"32\""),
            CLEAN.replace("    - net type: o2ib1", "net:\n    - net type: o2ib1"),
            format!("{CLEAN}ip2nets:\n  - net-spec: o2ib2\n    interfaces: {{0: ib9}}\n"),
            format!("\u{feff}---\n{CLEAN}"),
        ] {
            assert_eq!(read(&text), (meant.clone(), 0), "{text}");
        }
        for text in [
            CLEAN.replace("        ", "\t"),
            CLEAN.replace(": ", ":\u{a0}"),
        ] {
            assert_eq!(read(&text), (meant.clone(), 1), "{text}");
        }
    }

    #[test]
    fn an_entry_has_its_line_and_a_broken_file_its_cause() {
        let conf = LnetConf::parse("f", CLEAN).unwrap();
        let error = LnetConf::parse("f", &CLEAN.replace("  lnd tun", " lnd tun")).unwrap_err();

        assert_eq!(conf.settings("peer_credits").next().unwrap().place, "f:13");
        assert!(error.to_string().contains("line 14"), "{error}");
    }
}
