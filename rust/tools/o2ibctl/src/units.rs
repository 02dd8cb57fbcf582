// SPDX-License-Identifier: GPL-2.0

//! Sizes and times, from and for people.

use std::time::Duration;

/// Parses bytes, with an optional `K` or `M` for a power of 1024.
pub fn parse_size(text: &str) -> Result<u32, String> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[digits.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        _ => None,
    };

    unit.zip(digits.parse::<u32>().ok())
        .and_then(|(unit, number)| number.checked_mul(unit))
        .ok_or_else(|| "a size is a whole number of bytes, K or M, up to 1M".into())
}

/// Parses seconds, which may have a fraction, up to a month.
pub fn parse_pause(text: &str) -> Result<Duration, String> {
    text.parse()
        .ok()
        .filter(|seconds| (0.0..=2_592_000.0).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "a time is a number of seconds, up to 2592000".into())
}

/// Like [`parse_pause`], but at least a millisecond.
pub fn parse_seconds(text: &str) -> Result<Duration, String> {
    Some(parse_pause(text)?)
        .filter(|time| time.as_millis() > 0)
        .ok_or_else(|| "the time must be at least 0.001 seconds".into())
}

/// About three digits of `value`, in the largest of `units` that keeps it above 1.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;

    while value >= step && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = match value {
        _ if value.fract() == 0.0 => 0,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}{}", units[unit])
}

pub fn bytes(bytes: f64) -> String {
    scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

pub fn micros(micros: f64) -> String {
    scaled(micros, 1000.0, &[" us", " ms", " s"])
}

pub fn age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_parse() {
        for (text, size) in [("0", 0), ("3977", 3977), ("4k", 4096), ("1MiB", 1 << 20)] {
            assert_eq!(parse_size(text), Ok(size));
        }
        for text in ["", "M", "-1", "1.5M", "1G", "4096M", "1é"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_parse() {
        assert_eq!(parse_seconds("0.25"), Ok(Duration::from_millis(250)));
        assert_eq!(parse_pause("0"), Ok(Duration::ZERO));
        for text in ["0", "-1", "nan", "inf", "1e99", "5s"] {
            assert!(parse_seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn figures_are_short() {
        assert_eq!(bytes(1048576.0), "1 MiB");
        assert_eq!(bytes(3977.0), "3.88 KiB");
        assert_eq!(micros(123_456.0), "123 ms");
        assert_eq!(micros(5e9), "5000 s");
    }
}
