# SPDX-License-Identifier: GPL-2.0
"""The check for import cycles."""

import unittest

from checks.imports import find_cycle, named_paths


def cycle(**modules: str) -> list[str]:
    sources = {("lnd", *name.split("_")): source for name, source in modules.items()}
    return find_cycle(sources, ("lnd",))


class Imports(unittest.TestCase):
    def test_trees_and_paths_in_code_are_resolved(self) -> None:
        source = """
            use super::{super::{a::A as B, b::{self, C}}, D,};
            pub(super) fn f() { crate::os::g::<u8>(); }
        """
        self.assertEqual(
            ["::".join(path) for path in named_paths(source, ("lnd", "conn", "post"))][:4],
            ["lnd::a::A", "lnd::b", "lnd::b::C", "lnd::conn::D"],
        )
        self.assertEqual(list(named_paths(source, ("lnd", "conn", "post")))[4][:2], ("os", "g"))

    def test_comments_strings_and_visibility_import_nothing(self) -> None:
        source = '/// [`crate::a`]\npub(in crate::lnd) const X: &str = "super::b";'
        self.assertEqual(list(named_paths(source, ("lnd", "c"))), [])

    def test_layers_pass(self) -> None:
        self.assertEqual(cycle(a="", b="use super::a::A;", b_x="use super::B;"), [])

    def test_a_cycle_is_named_in_the_order_of_its_imports(self) -> None:
        found = cycle(a="use super::b;", b="", b_x="use crate::lnd::c::C;", c="use super::a;")
        self.assertIn("abc", "".join(found[:-1] * 2))

    def test_a_re_export_hides_no_cycle(self) -> None:
        self.assertEqual(set(cycle(a="use super::Driver;", driver="")), {"a", "super"})
