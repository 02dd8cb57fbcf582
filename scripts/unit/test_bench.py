# SPDX-License-Identifier: GPL-2.0
import unittest
from itertools import chain
from xml.etree import ElementTree

from benchlib import cases, chart, plan, results, table
from benchlib.cases import Case
from benchlib.trial import Readings, Sample
from lablib.errors import LabError

CASES = cases.every_case(lustre=True, connections=1000)


def case(name: str) -> Case:
    (chosen,) = cases.select(CASES, name)
    return chosen


def sample(operations: float, server: dict[str, float] | None = None, **more: float) -> Sample:
    client = {"operations": operations, "seconds": 2, "vcpus": 1, "mtu": 9000, "depth": 32, **more}
    return {1: client, 2: client | (server or {})}


def row(name: str, ours: list[Sample], baseline: list[Sample]) -> results.Row:
    chosen = case(name)
    return results.row(chosen, {chosen.ours[0]: ours, chosen.baseline[0]: baseline})


class PlanTest(unittest.TestCase):
    def test_names_are_unique(self) -> None:
        self.assertEqual(len({each.name for each in CASES}), len(CASES))

    def test_a_whole_name_wins_over_a_part(self) -> None:
        self.assertEqual(case("ping-c32").name, "ping-c32")
        self.assertEqual([c.name for c in cases.select(CASES, "^put")], ["put-1m", "put-280"])

    def test_a_case_that_cannot_run_is_explained(self) -> None:
        standalone = cases.every_case(lustre=False, connections=1000)
        self.assertRaisesRegex(LabError, "need --lustre", cases.select, standalone, "read-4k")
        self.assertRaisesRegex(LabError, "no case", cases.select, CASES, "read-5k")

    def test_sides_take_turns_to_go_first(self) -> None:
        ((boot,),) = plan.boots([case("ping-c32"), case("ping-c32-cpu")], rounds=3, emulated=True)
        self.assertEqual([t.driver for t in boot.trials], ["c", "rust", "rust", "c", "c", "rust"])

    def test_close_sides_run_at_once_and_swap_labs(self) -> None:
        ((even, odd),) = plan.boots([case("ping-c1"), case("ping-c1-cpu")], rounds=1, emulated=True)
        self.assertEqual((even.options, odd.options), (["--turn", "0"], ["--turn", "1"]))
        self.assertEqual([t.driver for t in even.trials], ["rust", "rust", "c", "c"])
        self.assertEqual(odd.trials, even.trials[::-1])

    def test_machines_that_cannot_be_paused_run_one_side_after_the_other(self) -> None:
        ((boot,),) = plan.boots([case("ping-c1")], rounds=1, emulated=False)
        self.assertEqual((boot.options, [t.driver for t in boot.trials]), ([], ["c", "rust"]))

    def test_no_time_is_taken_while_instructions_are_counted(self) -> None:
        for boot in chain(*plan.boots(CASES, rounds=1, emulated=True)):
            for trial in boot.trials:
                self.assertEqual("--icount" in boot.options, trial.meter == "instructions")

    def test_our_parameters_never_reach_the_c_driver(self) -> None:
        self.assertIn("use_srq=0", case("read-4k").ours[0].step(["use_srq=0"]))
        self.assertNotIn("use_srq", case("read-4k").baseline[0].step(["use_srq=0"]))

    def test_counts_are_taken_on_the_imitation_and_times_on_both(self) -> None:
        for name, imitated in (
            ("read-4k", False),
            ("read-4k-mlx5", True),
            ("read-4k-server-doorbells", True),
            ("fs-stat-instructions", True),
        ):
            ((boot,),) = plan.boots([case(name)], rounds=1, emulated=True)
            self.assertEqual("mlx5" in boot.options, imitated, name)

    def test_loads_that_need_other_machines_have_boots_of_their_own(self) -> None:
        chosen = [case(name) for name in ("read-1m", "read-1m-delay", "router", "fs-stat")]
        options = [boot.options for (boot,) in plan.boots(chosen, rounds=1, emulated=True)]
        self.assertEqual(
            options, [[], ["--delay", "5"], ["--nodes", "3", "--rails", "2"], ["--memory", "4096M"]]
        )

    def test_every_target_has_its_case(self) -> None:
        self.assertEqual({each.name for each in CASES if each.target}, set(cases._TARGETS))


class ReadingsTest(unittest.TestCase):
    def test_a_step_is_complete_when_both_nodes_are_done(self) -> None:
        readings = Readings()
        self.assertFalse(readings.feed("[node 1] insmod: ERROR"))
        self.assertTrue(readings.feed("[node 1] reading 0 operations=1500e-3"))
        readings.feed("[node 1] reading 0 done=1")
        readings.feed("[node 2] reading 0 busy_us=7")
        self.assertIsNone(readings.complete(0, 2))
        readings.feed("[node 2] reading 0 done=1")
        expected = {1: {"operations": 1.5, "done": 1}, 2: {"busy_us": 7, "done": 1}}
        self.assertEqual(readings.complete(0, 2), expected)


class ResultsTest(unittest.TestCase):
    def test_the_advantage_is_a_ratio_of_medians(self) -> None:
        result = row("ping-c32", [sample(600), sample(9000), sample(400)], [sample(200)] * 3)
        self.assertEqual((result.ours, result.baseline, result.advantage), (300, 100, 3))
        self.assertEqual(result.baseline_name, "ko2iblnd-c")

    def test_less_latency_is_an_advantage(self) -> None:
        result = row("ping-c1", [sample(4000)], [sample(2000)])
        self.assertEqual((result.ours, result.baseline, result.advantage), (500, 1000, 2))

    def test_costs_are_of_both_nodes_and_none_counts_as_one(self) -> None:
        theirs = sample(100, {"operations": 50, "registrations": 100}, registrations=100)
        result = row("ping-c1-registrations", [sample(100, registrations=0)], [theirs])
        self.assertEqual((result.ours, result.baseline), (0.01, 3))

    def test_with_one_end_ours_costs_are_of_that_node_alone(self) -> None:
        samples = [sample(100, {"instructions": 700}, instructions=300)]
        for end, expected in (("client", 3), ("server", 7)):
            result = row(f"ping-c32-{end}-instructions", samples, samples)
            self.assertEqual((result.ours, result.baseline), (expected, expected))

    def test_memory_is_the_servers_with_and_without_queues(self) -> None:
        ours = [sample(1, {"kernel_kib": 90_000, "queues_kib": 70_000}, connections=1000)]
        self.assertEqual(row("memory-per-conn", ours, ours).ours, 90)
        self.assertEqual(row("memory-per-conn-own", ours, ours).ours, 20)

    def test_cs_time_to_unload_is_scaled_to_our_connections(self) -> None:
        ours = [sample(1, {"unload_seconds": 4}, connections=10_000)]
        theirs = [sample(1, {"unload_seconds": 2}, connections=1000)]
        result = row("unload", ours, theirs)
        self.assertEqual((result.ours, result.baseline, result.advantage), (4, 20, 5))

    def test_unequal_or_empty_sides_give_no_row(self) -> None:
        for complaint, baseline in (
            ("differ in depth", [sample(1, depth=8)]),
            ("no run of c", []),
            ("measured nothing", [sample(0)]),
        ):
            self.assertRaisesRegex(LabError, complaint, row, "ping-c1", [sample(1)], baseline)


class PresentationTest(unittest.TestCase):
    def setUp(self) -> None:
        self.rows = [
            row("ping-c32", [sample(2400), sample(2800), sample(2000)], [sample(2000)]),
            row("read-1m", [sample(50)], [sample(100)]),
        ]

    def test_the_table_has_the_spread_and_the_verdict(self) -> None:
        cells = [cell.strip() for cell in table.markdown(self.rows).splitlines()[2].split("|")]
        expected = ["1,200 (1,000 to 1,400)", "1,000", "ko2iblnd-c", "1.20", "5, missed"]
        self.assertEqual(cells[3:8], expected)

    def test_bars_grow_from_one_in_opposite_directions(self) -> None:
        _, ahead, behind = ElementTree.fromstring(chart.svg(self.rows)).findall("{*}rect")
        end = float(behind.attrib["x"]) + float(behind.attrib["width"])
        self.assertAlmostEqual(end, float(ahead.attrib["x"]))
        self.assertGreater(float(behind.attrib["width"]), float(ahead.attrib["width"]))

    def test_the_pairings_chart_has_the_loads_that_ran_in_all_three(self) -> None:
        self.assertIsNone(chart.pairings(self.rows))
        for end, operations in (("client", 150), ("server", 300)):
            self.rows.append(row(f"read-1m-{end}", [sample(operations)], [sample(100)]))
        _, *texts = ElementTree.fromstring(chart.pairings(self.rows) or "").findall("{*}text")
        labels = [text.text for text in texts]
        self.assertEqual((labels[0], labels[2::2]), ("read-1m", ["1.50", "3.00", "0.500"]))
