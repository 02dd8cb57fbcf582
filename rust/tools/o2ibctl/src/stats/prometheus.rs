// SPDX-License-Identifier: GPL-2.0

//! The statistics in Prometheus's text format.

use super::Stats;
use crate::{debugfs::Record, net::port::Kind};
use std::fmt;

/// A key of a record, the name of its metric, and its help. A name that ends in `_total` is a
/// counter's, and a key that ends in `_us` or `_ms` is converted to seconds.
type Metric = (&'static str, &'static str, &'static str);

/// The metrics of one debugfs file.
struct Group {
    file: &'static str,
    prefix: &'static str,
    labels: &'static [&'static str],
    metrics: &'static [&'static [Metric]],
}

#[rustfmt::skip]
const TRAFFIC: &[Metric] = &[
    ("messages_sent", "sent_messages_total", "Messages sent with success"),
    ("messages_received", "received_messages_total", "Messages received"),
    ("messages_failed", "failed_messages_total", "Messages that failed on a connection"),
    ("bytes_sent", "sent_bytes_total", "Payload sent"),
    ("bytes_received", "received_bytes_total", "Payload received"),
    ("stalled_us", "stalled_seconds_total", "Time for which messages waited for credits"),
    ("conns", "connections", "Established connections"),
    ("depth", "depth", "Queue depth: offered by an interface, or agreed with a peer"),
];

#[rustfmt::skip]
const INTERFACE: &[Metric] = &[
    ("stalls", "stalls_total", "Times that messages began to wait for credits"),
    ("noops_sent", "sent_noops_total", "NOOPs sent"),
    ("bounces", "bounces_total", "Sinks whose ends went through a bounce page"),
    ("peers", "peers", "Peers that are connected or connecting"),
    ("handshakes", "handshakes", "Incoming handshakes under way"),
    ("memory", "memory_bytes", "Memory held by pools, buffers and connections"),
];

#[rustfmt::skip]
const PEER: &[Metric] = &[
    ("credits", "credits", "Credits left for sending"),
    ("queued", "queued_messages", "Messages queued on connections"),
    ("waiting", "waiting_messages", "Messages that wait for a connection"),
    ("oldest_ms", "oldest_message_seconds", "How long the oldest message has waited"),
];

#[rustfmt::skip]
const POOL: &[Metric] = &[
    ("size", "entries", "Entries in the pool"),
    ("free", "free_entries", "Entries not in use"),
    ("growths", "growths_total", "Times that the pool grew"),
    ("failed_growths", "failed_growths_total", "Times that the pool could not grow"),
    ("growth_us", "growth_seconds_total", "Time spent growing"),
    ("waits", "waits_total", "Senders that waited for an entry"),
    ("trips", "trips_total", "Times that such senders slept"),
];

#[rustfmt::skip]
const POLLER: &[Metric] = &[
    ("wakeups", "wakeups_total", "Times that the poller was woken"),
    ("completions", "completions_total", "Completions handled"),
    ("pauses", "pauses_total", "Times that the poller paused, for CQ moderation"),
];

const EVENT: &[Metric] = &[(
    "count",
    "events_total",
    "Closes, rejects, limits met and faults of the adapter, by reason",
)];

const GROUPS: [Group; 5] = [
    Group {
        file: "interfaces",
        prefix: "",
        labels: &["ni"],
        metrics: &[TRAFFIC, INTERFACE],
    },
    Group {
        file: "peers",
        prefix: "peer_",
        labels: &["ni", "peer"],
        metrics: &[TRAFFIC, PEER],
    },
    Group {
        file: "pools",
        prefix: "pool_",
        labels: &["ni", "partition", "pool"],
        metrics: &[POOL],
    },
    Group {
        file: "pollers",
        prefix: "poller_",
        labels: &["ni", "partition", "poller"],
        metrics: &[POLLER],
    },
    Group {
        file: "counters",
        prefix: "",
        labels: &["ni", "event", "reason"],
        metrics: &[EVENT],
    },
];

fn labels(record: &Record, keys: &[&str]) -> String {
    let label = |key: &&str| {
        let value = record.text(key).replace('\\', r"\\").replace('"', "\\\"");

        format!("{key}=\"{value}\"")
    };

    keys.iter().map(label).collect::<Vec<_>>().join(",")
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

fn announce(f: &mut fmt::Formatter<'_>, name: &str, kind: &str, help: &str) -> fmt::Result {
    writeln!(
        f,
        "# HELP ko2iblnd_{name} {help}.\n# TYPE ko2iblnd_{name} {kind}"
    )
}

impl Group {
    fn write(&self, f: &mut fmt::Formatter<'_>, records: &[Record]) -> fmt::Result {
        let labelled: Vec<_> = records
            .iter()
            .map(|record| (labels(record, self.labels), record))
            .collect();

        for (key, name, help) in self.metrics.concat() {
            let name = format!("{}{name}", self.prefix);

            announce(
                f,
                &name,
                if name.ends_with("_total") {
                    "counter"
                } else {
                    "gauge"
                },
                help,
            )?;
            for (labels, record) in labelled
                .iter()
                .filter(|(_, record)| record.0.contains_key(key))
            {
                let value = record.number(key);

                write!(f, "ko2iblnd_{name}{{{labels}}} ")?;
                match key.rsplit('_').next() {
                    Some("us") => writeln!(f, "{}", seconds(value))?,
                    Some("ms") => writeln!(f, "{}", seconds(value.saturating_mul(1000)))?,
                    _ => writeln!(f, "{value}")?,
                }
            }
        }
        Ok(())
    }
}

fn write_links(f: &mut fmt::Formatter<'_>, interfaces: &[Record]) -> fmt::Result {
    announce(
        f,
        "link_up",
        "gauge",
        "Whether the interface's link is usable",
    )?;
    for ni in interfaces {
        let up = u8::from(ni.text("link") == "up");

        writeln!(
            f,
            "ko2iblnd_link_up{{{}}} {up}",
            labels(ni, &["ni", "netdev", "device"])
        )?;
    }
    Ok(())
}

fn write_ports(f: &mut fmt::Formatter<'_>, counters: &[Record]) -> fmt::Result {
    #[rustfmt::skip]
    const FAMILIES: [(Kind, &str, &str); 3] = [
        (Kind::Error, "port_errors_total", "Damaged or discarded packets, and losses of the link"),
        (Kind::Sequence, "port_sequence_errors_total", "Gaps that lost packets left"),
        (Kind::Other, "port_events_total", "The port's other counters, as the provider has them"),
    ];

    for (kind, name, help) in FAMILIES {
        announce(f, name, "counter", help)?;
        for counter in counters
            .iter()
            .filter(|it| Kind::of(&it.text("counter")) == kind)
        {
            let labels = labels(counter, &["ni", "device", "port", "counter"]);

            writeln!(f, "ko2iblnd_{name}{{{labels}}} {}", counter.number("count"))?;
        }
    }
    Ok(())
}

fn write_latency(f: &mut fmt::Formatter<'_>, histograms: &[Record]) -> fmt::Result {
    const NAME: &str = "send_latency_seconds";

    announce(f, NAME, "histogram", "Time from a send until it succeeded")?;
    for histogram in histograms {
        let (ni, count) = (labels(histogram, &["ni"]), histogram.number("count"));
        let bound = |key: &str| key.strip_prefix("le_")?.strip_suffix("us")?.parse().ok();

        for (key, below) in &histogram.0 {
            if let Some(bound) = bound(key).map(seconds) {
                writeln!(f, "ko2iblnd_{NAME}_bucket{{{ni},le=\"{bound}\"}} {below}")?;
            }
        }
        writeln!(f, "ko2iblnd_{NAME}_bucket{{{ni},le=\"+Inf\"}} {count}")?;
        writeln!(
            f,
            "ko2iblnd_{NAME}_sum{{{ni}}} {}",
            seconds(histogram.number("sum_us"))
        )?;
        writeln!(f, "ko2iblnd_{NAME}_count{{{ni}}} {count}")?;
    }
    Ok(())
}

/// The metrics of the module, or of its absence.
pub(super) struct Metrics<'a>(pub(super) Option<&'a Stats>);

impl fmt::Display for Metrics<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        announce(f, "up", "gauge", "Whether this driver is loaded")?;
        writeln!(f, "ko2iblnd_up {}", u8::from(self.0.is_some()))?;
        let Some(stats) = self.0 else { return Ok(()) };

        if let Some(version) = &stats.version {
            announce(
                f,
                "build_info",
                "gauge",
                "The module's version and upper layer",
            )?;
            writeln!(
                f,
                "ko2iblnd_build_info{{version={version:?},host={:?}}} 1",
                stats.host
            )?;
        }
        write_links(f, stats.records("interfaces"))?;
        write_ports(f, stats.records("ports"))?;
        write_latency(f, stats.records("latency"))?;
        for group in GROUPS
            .iter()
            .filter(|group| !stats.records(group.file).is_empty())
        {
            group.write(f, stats.records(group.file))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_become_series_in_base_units() {
        let mut stats = Stats::default();

        for (file, line) in [
            (
                "interfaces",
                r"ni=n netdev=a\b device=d link=down stalled_us=1500000",
            ),
            ("ports", "ni=n device=d port=1 counter=symbol_error count=7"),
            ("peers", "ni=n peer=p oldest_ms=2500"),
            ("latency", "ni=n count=3 sum_us=5 le_1us=1 le_2us=2"),
        ] {
            stats.files.insert(file, vec![Record::parse(line)]);
        }

        let text = Metrics(Some(&stats)).to_string();
        let series: Vec<_> = text
            .lines()
            .filter_map(|line| line.strip_prefix("ko2iblnd_"))
            .collect();
        assert_eq!(
            series,
            [
                "up 1",
                r#"link_up{ni="n",netdev="a\\b",device="d"} 0"#,
                r#"port_errors_total{ni="n",device="d",port="1",counter="symbol_error"} 7"#,
                r#"send_latency_seconds_bucket{ni="n",le="0.000001"} 1"#,
                r#"send_latency_seconds_bucket{ni="n",le="0.000002"} 2"#,
                r#"send_latency_seconds_bucket{ni="n",le="+Inf"} 3"#,
                r#"send_latency_seconds_sum{ni="n"} 0.000005"#,
                r#"send_latency_seconds_count{ni="n"} 3"#,
                r#"stalled_seconds_total{ni="n"} 1.5"#,
                r#"peer_oldest_message_seconds{ni="n",peer="p"} 2.5"#,
            ]
        );
    }
}
