// SPDX-License-Identifier: GPL-2.0

//! The module's parameters.

use std::{
    fs,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

pub const DIRECTORY: &str = "/sys/module/ko2iblnd/parameters";

/// They are listed here because `doctor` needs them when the module is not loaded.
const SIGNED: &str = "service cksum timeout nscheds ntx credits peer_credits peer_credits_hiw \
    peer_buffer_credits peer_timeout retry_count rnr_retry_count keepalive ib_mtu \
    concurrent_sends use_fastreg_gaps map_on_demand fmr_pool_size fmr_flush_trigger fmr_cache \
    dev_failover require_privileged_port use_privileged_port tos use_srq bundle";
const UNSIGNED: &str = "conns_per_peer wrq_sge net_number queue_depth max_conns \
    max_conns_per_peer max_handshakes max_pool_mb pool_idle";
const TEXT: &str = "ipif_name";

fn names() -> impl Iterator<Item = &'static str> {
    [SIGNED, UNSIGNED, TEXT]
        .into_iter()
        .flat_map(str::split_whitespace)
}

pub fn is_known(name: &str) -> bool {
    names().any(|known| known == name)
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
    let is_in = |list: &str| list.split_whitespace().any(|known| known == name);

    match name {
        "service" => Some(1..=u16::MAX.into()),
        "net_number" => Some(0..=u16::MAX.into()),
        "credits" => Some(1..=i32::MAX.into()),
        "tos" => Some(-1..=u8::MAX.into()),
        _ if is_in(SIGNED) => Some(i32::MIN.into()..=i32::MAX.into()),
        _ if is_in(UNSIGNED) => Some(0..=u32::MAX.into()),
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

pub fn path(name: &str) -> PathBuf {
    Path::new(DIRECTORY).join(name)
}

/// The value in the loaded module.
pub fn current(name: &str) -> Option<String> {
    Some(fs::read_to_string(path(name)).ok()?.trim_end().into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn the_lists_are_the_modules() {
        let source = include_str!("../../../bindings/params.c");
        let declared: BTreeSet<_> = source
            .lines()
            .filter_map(|line| line.strip_prefix("PARAM(")?.split_once(", "))
            .filter(|(name, _)| !name.starts_with("fail_") && !name.starts_with("test_"))
            .map(|(name, rest)| (name, rest.starts_with("uint"), rest.starts_with("charp")))
            .collect();
        let is_unsigned = |name| UNSIGNED.split_whitespace().any(|known| known == name);
        let listed = names().map(|name| (name, is_unsigned(name), range(name).is_none()));
        let differing = &listed.collect::<BTreeSet<_>>() ^ &declared;

        assert!(differing.is_empty(), "params.c disagrees on {differing:?}");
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
