# SPDX-License-Identifier: GPL-2.0
import unittest
from pathlib import Path

from lablib import hosts, options

GOOD = """
provider = "mlx5_ib"
module = "out/ko2iblnd.ko"
host = [{ address = "root@a", interface = "ens1" }, { address = "root@b", interface = "ens2" }]
"""


class HostsTest(unittest.TestCase):
    def test_paths_are_relative_to_the_file(self) -> None:
        config = hosts.parse(GOOD, Path("/base"))
        self.assertEqual(config.modules, {"module": Path("/base/out/ko2iblnd.ko")})
        self.assertEqual(config.members[1], hosts.Host("root@b", "ens2"))

    def test_mistakes_are_named(self) -> None:
        for old, new, complaint in (
            ("module =", "modul =", "module is missing"),
            ("provider =", "mut = 1\nprovider =", "no setting called mut"),
            ("provider =", 'mtu = "big"\nprovider =', "mtu must be a number"),
            ('"root@a"', '"-a"', "cannot be the address"),
            ("root@b", "root@a", "listed twice"),
            (', interface = "ens2"', "", "interface is missing"),
        ):
            with self.assertRaisesRegex(ValueError, complaint):
                hosts.parse(GOOD.replace(old, new), Path())

    def test_what_only_the_lab_has_is_named(self) -> None:
        def lacking(*words: str) -> str | None:
            args = options.parser().parse_args(["run", *words, __file__])
            return hosts.lacking(hosts.parse(GOOD, Path()), args)

        self.assertIsNone(lacking("--nodes", "1", "--cpus", "2"))
        self.assertEqual(lacking("--nodes", "3"), "3 hosts")
        self.assertEqual(lacking("--rails", "2"), "the lab's second interface")
        self.assertEqual(lacking("--test-build"), "test_module in the hosts file")
