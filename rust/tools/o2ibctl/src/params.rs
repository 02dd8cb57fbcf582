// SPDX-License-Identifier: GPL-2.0

//! The module's parameters.

use crate::net::sysfs;
use std::{ops::RangeInclusive, path::PathBuf};

/// The module's own declarations, since `doctor` needs them when the module is not loaded.
const DECLARATIONS: &str = include_str!("../../../bindings/params_list.h");

struct Declaration {
    name: &'static str,
    /// As `module_param()` names it.
    kind: &'static str,
    default: &'static str,
}

fn declarations() -> impl Iterator<Item = Declaration> {
    DECLARATIONS.lines().filter_map(|line| {
        let mut fields = line.strip_prefix("PARAM(")?.split(", ");

        Some(Declaration {
            name: fields.next()?,
            kind: fields.next()?,
            default: fields.next()?,
        })
    })
}

fn declaration(name: &str) -> Option<Declaration> {
    declarations().find(|declared| declared.name == name)
}

fn names() -> impl Iterator<Item = &'static str> {
    declarations().map(|declared| declared.name)
}

/// The number that a parameter has unless it is given, if that is the same in every build.
pub fn default(name: &str) -> Option<i64> {
    parse_number(declaration(name)?.default)
}

pub fn is_known(name: &str) -> bool {
    declaration(name).is_some()
}

/// The known name that `name` may be a slip for.
pub fn nearest(name: &str) -> Option<&'static str> {
    names()
        .map(|known| {
            (
                strsim::damerau_levenshtein(known, &name.to_lowercase()),
                known,
            )
        })
        .min()
        .filter(|&(distance, _)| distance <= 2)
        .map(|(_, known)| known)
}

/// The numbers that the module loads with, or `None` if the parameter is no number.
pub fn range(name: &str) -> Option<RangeInclusive<i64>> {
    match (name, declaration(name)?.kind) {
        ("service", _) => Some(1..=u16::MAX.into()),
        ("net_number", _) => Some(0..=u16::MAX.into()),
        ("credits", _) => Some(1..=i32::MAX.into()),
        (_, "tos") => Some(-1..=u8::MAX.into()),
        (_, "int") => Some(i32::MIN.into()..=i32::MAX.into()),
        (_, "uint") => Some(0..=u32::MAX.into()),
        _ => None,
    }
}

/// Parses a number as the kernel does: `0x` starts a hexadecimal one, and `0` an octal one.
pub fn parse_number(text: &str) -> Option<i64> {
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
        [b'0', ..] => (digits, 8),
        _ => (digits, 10),
    };

    Some(digits)
        .filter(|digits| !digits.starts_with(['+', '-']))
        .and_then(|digits| i64::from_str_radix(digits, radix).ok())
        .map(|number| sign * number)
}

/// Parses `value`, or says what is wrong with it.
pub fn check_number(name: &str, value: &str, range: &RangeInclusive<i64>) -> Result<i64, String> {
    match parse_number(value) {
        Some(number) if range.contains(&number) => Ok(number),
        Some(_) => Err(format!(
            "{name}={value} is not in {}..{}",
            range.start(),
            range.end()
        )),
        None => Err(format!(
            "{name}={} is not a whole number",
            value.escape_default()
        )),
    }
}

/// The parameters of the loaded module. In Lustre 2.16, the name of C's has a prefix.
pub fn directory() -> Option<PathBuf> {
    let is_driver = |module: &PathBuf| sysfs::name_of(module).ends_with("ko2iblnd");

    Some(
        sysfs::entries("/sys/module")
            .find(is_driver)?
            .join("parameters"),
    )
}

/// The value in the loaded module.
pub fn current(name: &str) -> Option<String> {
    sysfs::read(directory()?.join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_declarations_are_understood() {
        let numbers = names().filter(|name| range(name).is_some());

        assert_eq!(numbers.count() + 1, names().count(), "only one is a text");
        assert_eq!((is_known("ipif_name"), range("ipif_name")), (true, None));
        assert_eq!(range("wrq_sge"), Some(0..=u32::MAX.into()));
        assert_eq!((default("ntx"), default("tos")), (Some(512), Some(-1)));
        assert!(!is_known("fail_count"));
    }

    #[test]
    fn the_module_has_the_tools_version() {
        let definition = format!("#define O2IB_VERSION \"{}\"", env!("CARGO_PKG_VERSION"));

        assert!(include_str!("../../../bindings/params.h").contains(&definition));
    }

    #[test]
    fn numbers_parse_as_in_the_kernel() {
        for (text, number) in [("0", 0), ("-1", -1), ("+8", 8), ("0x20", 32), ("010", 8)] {
            assert_eq!(parse_number(text), Some(number));
        }
        for text in ["", "08", "0x", "--1", "0x-1", "1,024", "1.0", "1k", " 1"] {
            assert_eq!(parse_number(text), None, "{text}");
        }
    }

    #[test]
    fn slips_get_a_suggestion() {
        assert_eq!(nearest("peer_credit"), Some("peer_credits"));
        assert_eq!(nearest("NTX"), Some("ntx"));
        assert_eq!(nearest("networks"), None);
    }
}
