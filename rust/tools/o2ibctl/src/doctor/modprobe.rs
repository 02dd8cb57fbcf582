// SPDX-License-Identifier: GPL-2.0

//! Reads the module's options from modprobe.d, as their writer meant them.
//!
//! modprobe is less forgiving. Where it would read a line differently, that is noted as a trap.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

/// Where modprobe looks. A file hides those of the same name in later directories.
pub const DIRECTORIES: [&str; 5] = [
    "/etc/modprobe.d",
    "/run/modprobe.d",
    "/usr/local/lib/modprobe.d",
    "/usr/lib/modprobe.d",
    "/lib/modprobe.d",
];

const MODULE: &str = "ko2iblnd";

#[derive(Debug, PartialEq)]
pub struct Setting {
    /// `file:line`.
    pub place: String,
    pub name: String,
    pub value: Option<String>,
}

impl Setting {
    fn new(place: &str, option: &str) -> Self {
        let (name, value) = option.split_once('=').unzip();

        Self {
            place: place.into(),
            name: name.unwrap_or(option).replace('-', "_"),
            value: value.map(Into::into),
        }
    }
}

/// Something that modprobe reads otherwise than it is meant.
#[derive(Debug, PartialEq)]
pub struct Trap {
    pub place: String,
    pub cause: &'static str,
    pub remedy: &'static str,
}

#[derive(Debug, Default)]
pub struct Config {
    /// In modprobe's order: the last of a name wins.
    pub settings: Vec<Setting>,
    pub traps: Vec<Trap>,
    /// LNet's parameter of that name.
    pub networks: Option<Setting>,
    /// The program that modprobe runs instead of loading the module. The first one wins.
    pub install: Option<Setting>,
    /// Those that mention the driver or LNet.
    pub files: Vec<PathBuf>,
}

/// A line, with those that continue it.
#[derive(Default)]
struct Line {
    number: usize,
    text: String,
    /// It has a backslash that something invisible keeps from continuing it.
    is_broken: bool,
    /// modprobe takes it for the rest of a comment.
    is_swallowed: bool,
}

fn lines(text: &str) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    let (mut continued, mut is_swallowed) = (false, false);

    for (number, raw) in (1..).zip(text.split('\n')) {
        if !continued {
            lines.push(Line {
                number,
                is_swallowed,
                ..Line::default()
            });
        }

        let Some(line) = lines.last_mut() else { break };
        let head = raw.trim_end().strip_suffix('\\');
        let is_comment = !continued && raw.trim_start().starts_with('#');

        line.text += head.unwrap_or(raw);
        line.is_broken |= head.is_some() && !raw.ends_with('\\');
        continued = head.is_some() && !is_comment;
        is_swallowed = is_comment && raw.ends_with('\\');
    }
    lines
}

/// Splits at white space outside double quotes, and drops those, as the kernel does.
fn words(text: &str) -> Vec<String> {
    let mut quoted = false;
    let is_break = |c: char| {
        quoted ^= c == '"';
        c.is_whitespace() && !quoted
    };

    text.split(is_break)
        .filter(|word| !word.is_empty())
        .map(|word| word.replace('"', ""))
        .collect()
}

/// The text, and whether it is in an encoding that modprobe can't read.
pub fn decode(bytes: &[u8]) -> (String, bool) {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes
            .chunks_exact(2)
            .map(|pair| unit([pair[0], pair[1]]))
            .collect();

        (String::from_utf16_lossy(&units), true)
    };

    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => (String::from_utf8_lossy(bytes).into(), false),
    }
}

impl Config {
    fn trap(&mut self, place: &str, cause: &'static str, remedy: &'static str) {
        self.traps.push(Trap {
            place: place.into(),
            cause,
            remedy,
        });
    }

    fn add_file(&mut self, name: &str, bytes: &[u8]) {
        let (mut text, mut is_foreign) = decode(bytes);

        if !text.contains('\n') && text.trim_end().contains('\r') {
            (text, is_foreign) = (text.replace('\r', "\n"), true);
        }
        if is_foreign && text.contains(MODULE) {
            self.trap(
                name,
                "modprobe reads neither UTF-16 nor lines that end in CR alone",
                "save the file as ASCII with Unix line ends",
            );
        }
        if text.contains(MODULE) || text.contains("lnet") {
            self.files.push(name.into());
        }
        for line in lines(&text) {
            self.add_line(&format!("{name}:{}", line.number), &line);
        }
    }

    fn add_line(&mut self, place: &str, line: &Line) {
        let words = words(line.text.trim_start_matches('\u{feff}'));
        let [command, module, rest @ ..] = words.as_slice() else {
            return;
        };
        let comment = rest.iter().position(|word| word.starts_with('#'));
        let (options, comment) = rest.split_at(comment.unwrap_or(rest.len()));
        let mut settings = options.iter().map(|option| Setting::new(place, option));

        if command == "options" && module == "lnet" {
            let networks = settings.rfind(|setting| setting.name == "networks");

            self.networks = networks.or(self.networks.take());
            return;
        }
        if command == "install" && module == MODULE && self.install.is_none() {
            self.install = options.first().map(|program| Setting {
                place: place.into(),
                name: program.clone(),
                value: None,
            });
        }
        if !module.eq_ignore_ascii_case(MODULE)
            || !["options", "option"].contains(&command.to_lowercase().as_str())
        {
            return;
        }

        let is_invisible = |c: char| !c.is_ascii() && (c.is_whitespace() || c == '\u{feff}');
        let code = line.text.split('#').next().unwrap_or_default();

        for (applies, cause, remedy) in [
            (
                command != "options" || module != MODULE,
                "modprobe skips this line",
                "start it with 'options ko2iblnd'",
            ),
            (
                code.contains(is_invisible),
                "modprobe trips over a byte order mark or a non-breaking space here",
                "save the file as ASCII",
            ),
            (
                line.is_broken,
                "a space or CR follows a backslash, so modprobe does not continue the line",
                "make the backslash the last character, with Unix line ends",
            ),
            (
                line.is_swallowed,
                "the comment above ends in a backslash, so modprobe skips this line",
                "remove that backslash",
            ),
            (
                comment.iter().any(|word| word.contains('=')),
                "modprobe knows no comments after options, and passes the settings in this one on",
                "move the comment to a line of its own",
            ),
        ] {
            if applies {
                self.trap(place, cause, remedy);
            }
        }
        self.settings.extend(settings);
    }

    /// Reads files, and the `.conf` files of directories. A path that doesn't exist is empty.
    pub fn read(paths: &[PathBuf]) -> Result<Self, (PathBuf, io::Error)> {
        let mut files = BTreeMap::new();
        let mut config = Self::default();

        for path in paths.iter().filter(|path| path.exists()) {
            for file in files_in(path).map_err(|error| (path.clone(), error))? {
                files
                    .entry(file.file_name().map(ToOwned::to_owned))
                    .or_insert(file);
            }
        }
        for file in files.into_values() {
            match fs::read(&file) {
                Ok(bytes) => config.add_file(&file.to_string_lossy(), &bytes),
                Err(error) => return Err((file, error)),
            }
        }
        Ok(config)
    }

    /// The setting of `name` that wins.
    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.settings.iter().rfind(|setting| setting.name == name)
    }
}

fn files_in(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }

    let paths = fs::read_dir(path)?.flatten().map(|entry| entry.path());
    let is_hidden = |path: &Path| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let is_config =
        |path: &PathBuf| path.extension().is_some_and(|end| end == "conf") && !is_hidden(path);

    Ok(paths
        .filter(|path| is_config(path) && path.exists() && !path.is_dir())
        .collect())
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn config(bytes: impl AsRef<[u8]>) -> Config {
        let mut config = Config::default();

        config.add_file("f", bytes.as_ref());
        config
    }

    fn pairs(config: &Config) -> String {
        let pair = |Setting { name, value, .. }: &Setting| {
            format!("{name}={}", value.as_deref().unwrap_or("?"))
        };

        config
            .settings
            .iter()
            .map(pair)
            .collect::<Vec<_>>()
            .join(" ")
    }

    const MEANT: &str = "peer_credits=32 ipif_name=ib1";

    #[test]
    fn the_ways_that_people_write_are_read_alike() {
        for text in [
            "options ko2iblnd peer_credits=32 ipif_name=ib1",
            "\t options\tko2iblnd  peer-credits=32\t\"ipif_name=ib1\" \n",
            "options ko2iblnd peer_credits=\"32\" \\\n\tipif_name=\"ib1\"\n",
            "options ko2iblnd peer_cre\\\ndits=32 ipif_name=ib1 \\",
            "options ko2iblnd peer_credits=32\r\n\r\noptions ko2iblnd ipif_name=ib1\r\n",
            "# options ko2iblnd ntx=1\n  #it's \"odd\noptions ko2iblnd peer_credits=32 \
             ipif_name=ib1 # why",
            "options lnet a=1\noptions ko2iblnd-opa ntx=1\noptions ko2iblnd \
             peer_credits=32 ipif_name=ib1",
        ] {
            let config = config(text);

            assert_eq!(pairs(&config), MEANT, "{text:?}");
            assert_eq!(config.traps, [], "{text:?}");
        }
    }

    #[test]
    fn what_modprobe_misreads_is_read_and_noted() {
        let line = format!("options ko2iblnd {MEANT}");
        let utf16 = [0xfeff]
            .into_iter()
            .chain(line.encode_utf16())
            .flat_map(u16::to_le_bytes);

        for (bytes, cause) in [
            (
                line.replace("32 ", "32 \\\r\n").into_bytes(),
                "follows a backslash",
            ),
            (format!("# old \\\n{line}").into(), "comment above"),
            (
                format!("{line} # was peer_credits=8").into(),
                "knows no comments",
            ),
            (format!("\u{feff}{line}").into(), "byte order mark"),
            (line.replace("32 ", "32\u{a0}").into(), "non-breaking"),
            (line.replace("options", "Option").into(), "skips this line"),
            (format!("# old\r{line}\r").into(), "CR alone"),
            (utf16.collect(), "UTF-16"),
        ] {
            let config = config(bytes);

            assert_eq!(pairs(&config), MEANT, "{cause}");
            assert!(
                matches!(&config.traps[..], [trap] if trap.cause.contains(cause)),
                "{config:?}"
            );
        }
    }

    #[test]
    fn the_last_setting_wins_and_has_its_line() {
        let config = config("options ko2iblnd ntx=1 \\\n cksum\n\noptions ko2iblnd ntx=2");

        assert_eq!(pairs(&config), "ntx=1 cksum=? ntx=2");
        assert_eq!(config.get("ntx").unwrap().place, "f:4");
    }
}
