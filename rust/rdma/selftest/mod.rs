// SPDX-License-Identifier: GPL-2.0

//! The in-kernel test of the wrappers. Each case connects two queue pairs of its own, on one
//! device, and the whole reports KTAP.

mod rig;

use self::rig::{Cookie, Rig, IMMEDIATE, LEN};
use super::{list::Mapper, Client, Remote, SendStatus, WrBuilder};
use crate::{
    bindings,
    os::{debugfs::Text, net::Namespace},
};
use core::{fmt, net::Ipv4Addr};
use kernel::prelude::*;

const ADDEND: u64 = 5;
const SWAPPED: u64 = 0x1122_3344_5566_7788;
/// The sink's first 64 bits before the operation.
const INITIAL: u64 = u64::from_ne_bytes([rig::SINK_FILL; 8]);

/// Why a case failed.
enum Failed {
    Error(Error),
    Check(&'static str),
}

impl<E: Into<Error>> From<E> for Failed {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

type Verdict = Result<(), Failed>;

fn check(holds: bool, what: &'static str) -> Verdict {
    holds.then_some(()).ok_or(Failed::Check(what))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Op {
    Send,
    Write,
    WriteWithImmediate,
    FetchAndAdd,
    CompareAndSwap,
}

impl Op {
    fn build<'a>(
        self,
        cookie: &'a mut Cookie,
        requests: &mut WrBuilder<'_, 'a>,
        to: Remote,
    ) -> Result {
        let len = LEN as u32;

        match self {
            Self::Send => requests.send(&cookie.buffer, rig::MESSAGE.len(), None),
            Self::Write => requests
                .write(&mut cookie.region.source().ok_or(EINVAL)?, to, len)
                .map(drop),
            Self::WriteWithImmediate => {
                let mut source = cookie.region.source().ok_or(EINVAL)?;
                requests
                    .write_with_immediate(&mut source, to, len, IMMEDIATE)
                    .map(drop)
            }
            Self::FetchAndAdd => requests.fetch_and_add(&mut cookie.old, to, ADDEND),
            Self::CompareAndSwap => {
                requests.compare_and_swap(&mut cookie.old, to, INITIAL, SWAPPED)
            }
        }
    }

    fn is_refused_by(self, rig: &Rig) -> bool {
        rig.is_iwarp && !matches!(self, Self::Send | Self::Write)
    }

    /// Checks what the operation has done at the other end.
    fn verify(self, rig: &mut Rig, cookie: &mut Cookie) -> Verdict {
        let word = match self {
            Self::Send => return check(rig.receive()?.0.bytes() == rig::MESSAGE, "the message"),
            Self::Write => return rig.holds_source(),
            Self::WriteWithImmediate => {
                check(rig.receive()?.1 == Some(IMMEDIATE), "the immediate data")?;
                return rig.holds_source();
            }
            Self::FetchAndAdd => INITIAL + ADDEND,
            Self::CompareAndSwap => SWAPPED,
        };

        check(
            cookie.old.get(&rig.device) == Some(INITIAL),
            "the old value",
        )?;
        check(
            rig.sink()?.starts_with(&word.to_ne_bytes()),
            "the remote word",
        )
    }
}

/// Posts `op` with the cookie numbered 1. Returns false if the device rightly refused it.
fn post(rig: &mut Rig, op: Op, signalled: bool) -> Result<bool, Failed> {
    let (cookie, to) = (rig.cookie(1, None)?, rig.remote);
    let posted = rig.near.post(cookie, signalled, |cookie, requests| {
        op.build(cookie, requests, to)
    });

    if posted.is_ok() {
        return Ok(true);
    }
    let (cookie, send_status) = rig.near.reap()?;
    check(op.is_refused_by(rig), "the post")?;
    check(
        cookie.number == 1 && matches!(send_status, SendStatus::Refused(_)),
        "the refused cookie",
    )?;
    Ok(false)
}

fn succeeds(rig: &mut Rig, op: Op, signalled: bool) -> Verdict {
    if !post(rig, op, signalled)? {
        return Ok(());
    }
    check(!op.is_refused_by(rig), "the refusal")?;
    // On iWARP a write of a page or more is always signalled.
    let signalled = signalled || (rig.is_iwarp && op == Op::Write);
    if !signalled {
        // Only a later completion can retire it.
        check(
            rig.near.is_silent(),
            "the silence of an unsignalled request",
        )?;
        let cookie = rig.cookie(2, None)?;
        rig.near.post(cookie, true, |cookie, requests| {
            Op::Send.build(cookie, requests, Remote::default())
        })?;
    }

    let (mut cookie, send_status) = rig.near.reap()?;
    check(
        cookie.number == 1 && send_status == SendStatus::Done,
        "the cookie",
    )?;
    op.verify(rig, &mut cookie)
}

fn is_flushed(rig: &mut Rig, op: Op) -> Verdict {
    rig.near.id.flush()?;
    if !post(rig, op, false)? {
        return Ok(());
    }

    let (cookie, send_status) = rig.near.reap()?;
    check(cookie.number == 1, "the cookie")?;
    check(
        matches!(send_status, SendStatus::Failed(error) if error.is_flush()),
        "the flush",
    )?;
    rig.is_untouched()
}

fn dead_key(rig: &mut Rig) -> Verdict {
    rig.close_sink()?;
    post(rig, Op::Write, true)?;
    // On iWARP a write completes before it arrives, and it is the far end that breaks.
    let send_status = rig.near.reap()?.1;

    check(
        rig.is_iwarp || matches!(send_status, SendStatus::Failed(error) if !error.is_flush()),
        "the error",
    )?;
    rig.far.await_flush()?;
    rig.is_untouched()
}

fn destroyed(mut rig: Rig) -> Verdict {
    let mut back = 0;

    post(&mut rig, Op::Send, false)?;
    rig.near.qp.destroy(|cookie, send_status| {
        back += u32::from(cookie.number == 1 && send_status == SendStatus::Abandoned)
    });
    check(back == 1, "the abandoned cookie")
}

/// Merges a list into its first entry as an IOMMU may, for a software device and contiguous pages.
///
/// # Safety
///
/// `sg` must be a list of `count` entries.
unsafe fn merge(_: *mut c_void, sg: *mut c_void, count: c_int, _: c_int) -> c_int {
    let first = sg.cast::<bindings::scatterlist>();
    let (mut entry, mut len) = (first, 0);

    // SAFETY: As the caller promises.
    unsafe {
        for _ in 0..count {
            len += (*entry).length;
            // Whoever reads past the mapped count gets a bad address.
            bindings::sg_set_dma(entry, 0, (*entry).length);
            entry = bindings::sg_next(entry);
        }
        bindings::sg_set_dma(first, bindings::sg_virt(first) as u64, len);
    }
    1
}

fn merged(rig: &mut Rig) -> Verdict {
    // SAFETY: A software device's DMA address is the virtual one, which needs no unmapping, and the
    // pages that this is used for are contiguous.
    static MERGER: Mapper = unsafe { Mapper::new(merge, |_, _, _, _| ()) };

    check(
        rig.device.dma_device().is_null(),
        "the need for a software device",
    )?;
    let (mut cookie, to) = (rig.cookie(1, Some(&MERGER))?, rig.remote);
    check(
        cookie
            .region
            .source()
            .is_some_and(|source| source.segments() == 1),
        "the mapped count",
    )?;
    rig.near.post(cookie, true, |cookie, requests| {
        Op::Write.build(cookie, requests, to)
    })?;

    check(rig.near.reap()?.1 == SendStatus::Done, "the write")?;
    rig.holds_source()
}

struct Report<'a, 'b> {
    out: &'a mut Text<'b>,
    count: u32,
}

impl Report<'_, '_> {
    fn case(&mut self, name: fmt::Arguments<'_>, verdict: Verdict) -> fmt::Result {
        self.count += 1;
        match verdict {
            Ok(()) => writeln!(self.out, "ok {} {name}", self.count),
            Err(Failed::Error(error)) => {
                writeln!(self.out, "not ok {} {name} # {error:?}", self.count)
            }
            Err(Failed::Check(what)) => {
                writeln!(self.out, "not ok {} {name} # wrong: {what}", self.count)
            }
        }
    }
}

/// Runs every case on the device that has `addr`.
pub(crate) fn run(
    client: &Client,
    namespace: &Namespace,
    addr: Ipv4Addr,
    out: &mut Text<'_>,
) -> fmt::Result {
    const OPS: [Op; 5] = [
        Op::Send,
        Op::Write,
        Op::WriteWithImmediate,
        Op::FetchAndAdd,
        Op::CompareAndSwap,
    ];

    let rig = || Rig::new(client, namespace, addr);
    let with = |case: &dyn Fn(&mut Rig) -> Verdict| case(&mut rig()?);

    writeln!(out, "KTAP version 1\n1..{}", 3 * OPS.len() + 5)?;
    let mut report = Report { out, count: 0 };
    for op in OPS {
        report.case(
            format_args!("{op:?}_signalled"),
            with(&|rig| succeeds(rig, op, true)),
        )?;
        report.case(
            format_args!("{op:?}_unsignalled"),
            with(&|rig| succeeds(rig, op, false)),
        )?;
        report.case(
            format_args!("{op:?}_flushed"),
            with(&|rig| is_flushed(rig, op)),
        )?;
    }
    report.case(format_args!("dead_key"), with(&dead_key))?;
    report.case(format_args!("merged_segments"), with(&merged))?;
    for (name, is_cq) in [("cq", true), ("srq", false)] {
        let verdict = rig::mix_devices(client, namespace, addr, is_cq);

        report.case(format_args!("foreign_{name}"), verdict)?;
    }
    report.case(format_args!("destroyed"), rig().and_then(destroyed))
}
