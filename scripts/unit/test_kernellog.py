# SPDX-License-Identifier: GPL-2.0
import unittest

from lablib.kernellog import KernelLog

WARNING = [
    "------------[ cut here ]------------",
    "refcount_t: underflow; use-after-free.",
    "WARNING: lib/refcount.c:28 at refcount_warn_saturate+0x10/0x20, CPU#0: rmmod/71",
    "Modules linked in: ko2iblnd(O)",
    "---[ end trace 0000000000000000 ]---",
]


def log_of(lines: list[str], *allowed: str) -> KernelLog:
    log = KernelLog(allowed)
    for line in lines:
        log.add(f"[   12.345678] {line}\r")
    return log


class KernelLogTest(unittest.TestCase):
    def test_each_kind_of_report_is_found(self) -> None:
        for headline in (
            "BUG: KASAN: slab-use-after-free in poll+0x1/0x2",
            "BUG: sleeping function called from invalid context at mm/slub.c:1",
            "BUG kmalloc-64 (Not tainted): Poison overwritten",
            "WARNING: possible circular locking dependency detected",
            "INFO: task rmmod:71 blocked for more than 60 seconds.",
            "watchdog: BUG: soft lockup - CPU#0 stuck for 26s!",
            "rcu: INFO: rcu_preempt self-detected stall on CPU",
            "Oops: general protection fault, probably for non-canonical address",
            "rust_kernel: panicked at rust/lnd/pool.rs:1:1:",
            "kmemleak: 2 new suspected memory leaks (see /sys/kernel/debug/kmemleak)",
        ):
            self.assertEqual(list(log_of(["before", headline]).reports()), [[headline]])

    def test_ordinary_messages_are_not_reports(self) -> None:
        log = log_of(["ko2iblnd: DEBUG: up", "Spectre V2 : WARNING: not mitigated"])
        self.assertEqual(list(log.reports()), [])

    def test_a_report_runs_from_cut_here_to_its_end(self) -> None:
        self.assertEqual(list(log_of(["before", *WARNING, "after"]).reports()), [WARNING[:-1]])

    def test_a_warning_is_allowed_by_its_text_but_not_by_its_trace(self) -> None:
        self.assertFalse(list(log_of(WARNING, "underflow").reports()))
        self.assertTrue(list(log_of(WARNING, "ko2iblnd").reports()))

    def test_an_allowed_warning_does_not_cover_the_next(self) -> None:
        log = log_of([*WARNING, "BUG: next"], "underflow")
        self.assertEqual(list(log.reports()), [["BUG: next"]])

    def test_only_unexpected_crashes_and_hangs_are_grave(self) -> None:
        hang = ["INFO: task rmmod:71 blocked for more than 60 seconds."]
        self.assertTrue(log_of(hang).last_is_grave())
        self.assertFalse(log_of(hang, "rmmod").last_is_grave())
        self.assertFalse(log_of(WARNING[:3]).last_is_grave())
