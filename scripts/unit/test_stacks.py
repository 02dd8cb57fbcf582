# SPDX-License-Identifier: GPL-2.0
import unittest

from benchlib import stacks

KALLSYMS = """\
ffffffff81000100 T memcpy
ffffffff81000000 T worker_thread
ffffffff81000180 D some_data
ffffffffa0000000 t post\t[ko2iblnd]
ffffffffa0000040 t next\t[ko2iblnd]
"""
PS = "    8 kworker/0:1H\n    9 kiblnd_sd_00_01\n"
SCRIPT = """\
kworker/u4:1-rx     7
\tffffffff81000190
\tffffffffa0000040
\tffffffff81000010

kthreadd     8
\tffffffff81000100
\tffffffffa0000020
\tffffffff81000010

:9     9
\tffffffff81000100

o2ibctl    10
\t    55d0c0ffee00

"""


class StacksTest(unittest.TestCase):
    def setUp(self) -> None:
        self.stacks = stacks.fold(SCRIPT, stacks.Symbols(KALLSYMS), PS)

    def test_samples_are_named_and_added_up(self) -> None:
        self.assertEqual(
            stacks.folded(self.stacks).splitlines(),
            [
                "kiblnd_sd;memcpy 1",
                "kworker;worker_thread;post [ko2iblnd];memcpy 2",
                "o2ibctl;[user space] 1",
            ],
        )

    def test_the_kernels_functions_count_for_the_module_that_called_them(self) -> None:
        self.assertIn("    50.0%  [ko2iblnd]", list(stacks.summary(self.stacks, top=5)))

    def test_rust_names_lose_hashes_and_generic_arguments(self) -> None:
        crate = "ko2iblnd[5c3f0a1b2d4e6f70]"
        for long, short in (
            (f"<{crate}::lnd::Conn<{crate}::Host<fn() -> u8>>>::post", "lnd::Conn::post"),
            (f"{crate}::os::ioctl::<[u8; 4]> [ko2iblnd]", "os::ioctl [ko2iblnd]"),
            ("<kernel::Arc<T> as kernel::Item<0>>::run", "<kernel::Arc as kernel::Item>::run"),
            ("finish_task_switch.isra.0", "finish_task_switch"),
        ):
            self.assertEqual(stacks.shorten(long), short)
