// SPDX-License-Identifier: GPL-2.0

//! Checks the options in modprobe.d.

use super::{
    finding::Findings,
    lnet_conf::LnetConf,
    modprobe::{Config, Setting},
};
use crate::{node::Interface, params};
use o2ib_proto::{
    handshake::{MAX_DEPTH, MIN_DEPTH},
    tunables::{Credits, Sizes},
};

const IB_MTUS: [i64; 6] = [0, 256, 512, 1024, 2048, 4096];

/// The value as sysfs would show it, or why the module would not load with it.
fn value_of(setting: &Setting) -> Result<String, String> {
    let name = &setting.name;
    let value = setting.value.as_deref().filter(|value| !value.is_empty());
    let value = value.ok_or_else(|| format!("{name} has no value"))?;
    let Some(range) = params::range(name) else {
        return Ok(value.into());
    };

    match params::check_number(name, value, &range)? {
        mtu if name == "ib_mtu" && !IB_MTUS.contains(&mtu) => {
            Err(format!("ib_mtu={value} is none of {IB_MTUS:?}"))
        }
        number => Ok(number.to_string()),
    }
}

fn check_setting(config: &Config, setting: &Setting, loaded: Option<String>, found: &mut Findings) {
    let Setting { place, name, .. } = setting;

    if !params::is_known(name) {
        let written = setting
            .value
            .as_ref()
            .map_or(name.clone(), |value| format!("{name}={value}"));
        let cause = format!("{place}: '{written}' is no option of ko2iblnd, and is ignored");
        let remedy =
            params::nearest(name).map_or("remove it".into(), |near| format!("write {near}"));

        return found.warning("option_unknown", cause, remedy);
    }

    let value = match value_of(setting) {
        Ok(value) => value,
        Err(why) => {
            let cause = format!("{place}: {why}, so the module fails to load");
            let remedy =
                format!("write {name}=VALUE, with no spaces and no quotes but double ones");

            return found.problem("option_invalid", cause, remedy);
        }
    };
    let winner = config.get(name).unwrap_or(setting);
    if value_of(winner).is_ok_and(|other| other != value) {
        let cause = format!("{place}: {name}={value} is overridden at {}", winner.place);

        found.warning("option_overridden", cause, "keep only one of them");
    } else if let Some(loaded) = loaded.filter(|loaded| *loaded != value) {
        let cause = format!("{place}: {name}={value}, but the loaded module has {loaded}");

        found.warning(
            "option_not_in_effect",
            cause,
            "reload the module with modprobe, or correct the file",
        );
    }
}

/// The settings that the driver changes, each with its value, the value used, and the rule.
fn clamps(config: &Config) -> impl Iterator<Item = (&Setting, i64, i64, &'static str)> {
    let given = move |name| value_of(config.get(name)?).ok()?.parse::<i64>().ok();
    let value = |name| given(name).or(params::default(name)).unwrap_or(0);
    // What is given is within the range of its type.
    let number = |name| i32::try_from(value(name)).unwrap_or(0);
    let sizes = Sizes {
        conns_per_peer: u32::try_from(value("conns_per_peer")).unwrap_or(0),
        ntx: number("ntx"),
        fmr_pool_size: number("fmr_pool_size"),
    }
    .clamped();
    let used = Credits {
        credits: number("credits"),
        peer_credits: number("peer_credits"),
        peer_credits_hiw: number("peer_credits_hiw"),
        concurrent_sends: number("concurrent_sends"),
    }
    .clamped();
    let depth = given("queue_depth")
        .unwrap_or(0)
        .clamp(MIN_DEPTH.into(), MAX_DEPTH.into());

    // For some, 0 asks for the default.
    let rules = [
        (
            "peer_credits",
            used.peer_credits.into(),
            false,
            "from 8 to 255, and at most credits",
        ),
        (
            "peer_credits_hiw",
            used.peer_credits_hiw.into(),
            true,
            "from half of peer_credits to one below it",
        ),
        (
            "concurrent_sends",
            used.concurrent_sends.into(),
            true,
            "from half of peer_credits to twice it",
        ),
        ("queue_depth", depth, true, "one that a connection can have"),
        ("ntx", sizes.ntx.into(), false, "from 0 to 65535"),
        (
            "fmr_pool_size",
            sizes.fmr_pool_size.into(),
            false,
            "at least a quarter of ntx",
        ),
        (
            "conns_per_peer",
            sizes.conns_per_peer.into(),
            true,
            "from 1 to 65535",
        ),
    ];

    rules
        .into_iter()
        .filter_map(move |(name, used, takes_zero, rule)| {
            let given =
                given(name).filter(|&given| given != used && !(given == 0 && takes_zero))?;

            Some((config.get(name)?, given, used, rule))
        })
}

fn is_clamped(config: &Config, name: &str) -> bool {
    clamps(config).any(|(setting, ..)| setting.name == name)
}

/// `loaded` gives the value of a parameter in the loaded module.
pub fn check(config: &Config, loaded: impl Fn(&str) -> Option<String>, found: &mut Findings) {
    for trap in &config.traps {
        found.warning(
            "option_syntax",
            format!("{}: {}", trap.place, trap.cause),
            trap.remedy,
        );
    }
    for setting in &config.settings {
        check_setting(config, setting, loaded(&setting.name), found);
    }
    for (Setting { place, name, .. }, given, used, rule) in clamps(config) {
        found.warning(
            "option_clamped",
            format!("{place}: {name}={given} is clamped to {used}"),
            format!("give a value that is {rule}"),
        );
    }
}

/// Finds settings whose place LNet's configuration takes, for a net's interfaces.
pub fn check_overrides(
    config: &Config,
    lnet_conf: &LnetConf,
    interfaces: &[Interface],
    found: &mut Findings,
) {
    for setting in config
        .settings
        .iter()
        .filter(|&it| config.get(&it.name) == Some(it))
    {
        let Setting { place, name, .. } = setting;
        let Some(value) = value_of(setting).ok().and_then(|it| it.parse::<i64>().ok()) else {
            continue;
        };
        // LNet takes -1, and the driver 0, for "not given".
        let differs = |other: i64| other != value && other > 0;
        let in_file = lnet_conf
            .settings(name)
            .find(|it| it.value.parse().is_ok_and(differs));
        // The others follow from these by the driver's own rules.
        let is_given = name == "peer_credits" || name == "conns_per_peer";
        let is_loaded = params::current(name) == Some(value.to_string());
        let in_effect = interfaces.iter().find(|it| {
            is_given && is_loaded && value > 0 && differs(it.record.number(name) as i64)
        });

        let winner = match (in_file, in_effect) {
            (Some(entry), _) => format!(
                "at {}, which gives {} {}",
                entry.place, entry.net, entry.value
            ),
            (None, Some(own)) if !is_clamped(config, name) => {
                format!(
                    "by LNet's configuration: {} has {}",
                    own.nid,
                    own.record.number(name)
                )
            }
            _ => continue,
        };
        found.warning(
            "option_overridden",
            format!("{place}: {name}={value} is overridden {winner}"),
            "LNet's value for a net wins over the module's: change that one, and add the net again",
        );
    }
}

/// For a configuration without faults.
pub fn list(config: &Config, found: &mut Findings) {
    let show = |it: &Setting| format!("{}={}", it.name, value_of(it).unwrap_or_default());
    let settings: Vec<_> = config.settings.iter().map(show).collect();

    found.ok(
        "options",
        match settings.is_empty() {
            true => "modprobe.d gives ko2iblnd no options".into(),
            false => format!("modprobe.d gives {}", settings.join(" ")),
        },
    );
}

#[cfg(test)]
mod tests {
    use super::{super::modprobe::tests::config, *};

    fn causes(options: &str) -> Vec<String> {
        let loaded = |name: &str| (name == "keepalive").then(|| "100".into());
        let mut found = Findings::default();

        let config = config(format!("options ko2iblnd {options}"));

        check(&config, loaded, &mut found);
        if found.0.is_empty() {
            list(&config, &mut found);
        }
        found
            .0
            .iter()
            .map(|finding| format!("{} {}", finding.check, finding.cause))
            .collect()
    }

    #[test]
    fn each_fault_is_named() {
        for (options, expected) in [
            (
                "keepalive=0x64 peer_credits_hiw=0",
                "options modprobe.d gives keepalive=100 peer_credits_hiw=0",
            ),
            (
                "peer_credits=4",
                "option_clamped f:1: peer_credits=4 is clamped to 8",
            ),
            (
                "peer_credits=64 credits=32",
                "option_clamped f:1: peer_credits=64 is clamped to 32",
            ),
            (
                "concurrent_sends=64",
                "option_clamped f:1: concurrent_sends=64 is clamped to 16",
            ),
            (
                "ntx=65536",
                "option_clamped f:1: ntx=65536 is clamped to 65535",
            ),
            (
                "ntx=4096 fmr_pool_size=600",
                "option_clamped f:1: fmr_pool_size=600 is clamped to 1024",
            ),
            (
                "conns_per_peer=4294967295",
                "option_clamped f:1: conns_per_peer=4294967295 is clamped to 65535",
            ),
            (
                "peer_credit=4",
                "option_unknown f:1: 'peer_credit=4' is no option",
            ),
            (
                "ntx='5'",
                "option_invalid f:1: ntx=\\'5\\' is not a whole number",
            ),
            ("ntx", "option_invalid f:1: ntx has no value"),
            ("ib_mtu=1500", "option_invalid f:1: ib_mtu=1500 is none of"),
            ("tos=256", "option_invalid f:1: tos=256 is not in -1..255"),
            ("ntx=1 ntx=2", "option_overridden f:1: ntx=1 is overridden"),
            (
                "keepalive=5",
                "option_not_in_effect f:1: keepalive=5, but the loaded module has 100",
            ),
        ] {
            let causes = causes(options);

            assert!(
                matches!(&causes[..], [cause] if cause.starts_with(expected)),
                "{causes:?}"
            );
        }
    }
}
