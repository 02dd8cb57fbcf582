// SPDX-License-Identifier: GPL-2.0

//! How connections and requests have ended.

use super::{
    super::{stats::Ending, Host, Interface},
    Report,
};
use crate::{
    os::debugfs::Text,
    proto::{health::Cause, nid::Nid, reject::Why},
};
use core::fmt;
use kernel::prelude::*;

pub(super) struct Counters;

impl Report for Counters {
    const NAME: &'static CStr = c"counters";

    fn write<H: Host>(interface: &Interface<H>, out: &mut Text<'_>) -> fmt::Result {
        let counts = interface.history.counts();
        let groups: [(&str, &[&str], &[u64]); 4] = [
            ("close", &Cause::NAMES, &counts.closes),
            ("reject_sent", &Why::NAMES, &counts.rejects_sent),
            ("reject_received", &Why::NAMES, &counts.rejects_received),
            ("limit", &["reached"], &[counts.limited]),
        ];

        for (event, reasons, counts) in groups {
            for (reason, count) in reasons.iter().zip(counts) {
                writeln!(
                    out,
                    "ni={} event={event} reason={reason} count={count}",
                    interface.nid()
                )?;
            }
        }
        Ok(())
    }
}

pub(super) struct Closes;

impl Report for Closes {
    const NAME: &'static CStr = c"closes";

    fn write<H: Host>(interface: &Interface<H>, out: &mut Text<'_>) -> fmt::Result {
        let nid = interface.nid();

        for (micros, ending) in interface.history.latest() {
            write!(
                out,
                "ni={nid} time={}.{:06} ",
                micros / 1_000_000,
                micros % 1_000_000
            )?;
            match ending {
                Ending::Closed(peer, cause) => writeln!(
                    out,
                    "event=close peer={peer} reason={} detail=\"{cause}\"",
                    cause.name()
                )?,
                Ending::Refused(source, refusal, why) => {
                    let peer = Nid::o2ib(nid.net_number(), source);
                    let reason = Why::NAMES.get(why.index()).copied().unwrap_or_default();

                    writeln!(
                        out,
                        "event=reject_sent peer={peer} reason={reason} detail=\"{refusal}\""
                    )?
                }
            }
        }
        Ok(())
    }
}
