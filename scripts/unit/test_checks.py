# SPDX-License-Identifier: GPL-2.0
import unittest

from checks.acceptance import (
    ALLOWED_REPORTS,
    blames_driver,
    judge,
    log_reading_cases,
    read_log,
    restarting_cases,
)
from checks.ktap import KtapReader, Reader, Tally, UnitTestReader
from checks.suites import Header, Variant, parse_header
from lablib.kernellog import KernelLog


def tally(reader: Reader, status: int, *lines: str) -> Tally:
    for line in lines:
        reader.feed(line)
    return reader.finish(status)


class ReaderTest(unittest.TestCase):
    def test_a_skip_is_not_a_pass(self) -> None:
        lines = ("1..3", "ok 1 a", "ok 2 b # SKIP", "[node 1] ok 9 noise", "not ok 3 c # node 2")
        result = tally(KtapReader(), 1, *lines)
        self.assertEqual((result.passed, result.failed, result.skipped), (1, ["c"], ["b"]))

    def test_only_what_led_up_to_a_failure_is_kept(self) -> None:
        lines = ("1..2", "noise", "ok 1 a", "# expected 3", "not ok 2 b", "more noise")
        self.assertEqual(tally(KtapReader(), 1, *lines).clues, ["expected 3"])

    def test_a_suite_that_stops_short_fails(self) -> None:
        self.assertTrue(tally(KtapReader(), 0, "1..2", "ok 1 a").failed)
        self.assertTrue(tally(KtapReader(), 0).failed)

    def test_a_bad_status_fails_a_suite_whose_cases_passed(self) -> None:
        result = tally(KtapReader(), 1, "1..1", "ok 1 a")
        self.assertEqual(result, Tally(1, ["exited with status 1"]))

    def test_unit_tests_are_counted_one_by_one(self) -> None:
        lines = ("test a ... ok", "test b ... FAILED", "test c ... ignored, slow", "d (m.d) ... ok")
        self.assertEqual(tally(UnitTestReader(), 101, *lines), Tally(2, ["b"], ["c"]))
        self.assertTrue(tally(UnitTestReader(), 0).failed)


class HeaderTest(unittest.TestCase):
    def test_directives_are_read_up_to_the_first_command(self) -> None:
        text = (
            "#!/bin/bash\n# lab-options: --allow-log 'a b'\n\n# lab-tags: host\n"
            "# lab-variant: siw --provider siw\n# lab-slow-variant: long\ntrue\n# lab-tags: slow\n"
        )
        variants = [Variant("siw", ["--provider", "siw"], False), Variant("long", [], True)]
        self.assertEqual(parse_header(text), Header(["--allow-log", "a b"], variants, {"host"}))

    def test_mistakes_are_errors(self) -> None:
        for line in ("# lab-varient: a", "# lab-variant: --kernel debug", "# lab-tags: fast"):
            with self.assertRaises(ValueError):
                parse_header(line)


class AcceptanceTest(unittest.TestCase):
    def test_a_case_that_never_ends_has_failed(self) -> None:
        log = "== sanity test 1a: a ===\nPASS 1a (3s)\n== sanity test 2: b ===\nSKIP 2 (0s)\n"
        log += "== sanity test 3: c ===\nPASS the salt\n"
        self.assertEqual(read_log(log), {"1a": "PASS", "2": "SKIP", "3": "FAIL"})

    def test_a_case_that_the_suite_excludes_is_skipped(self) -> None:
        log = " SKIP: sanity test_17a skipping ALWAYS excluded test 17a\n"
        log += " SKIP: sanity test_60i skipping SLOW test 60i\n"
        self.assertEqual(read_log(log), {"17a": "SKIP", "60i": "SKIP"})

    def test_cases_that_read_the_debug_log_are_found(self) -> None:
        script = "dump() {\n\tdo_facet ost1 $LCTL dk | grep x\n}\n"
        bodies = ("\tdump", "\tmkdir $DIR/dkms", "\t$LCTL debug_daemon start log")
        script += "".join(
            f"test_{n}() {{\n{body}\n}}\nrun_test {n} title\n" for n, body in enumerate(bodies)
        )
        self.assertEqual(log_reading_cases(script), {"0", "2"})

    def test_a_stalled_task_does_not_stop_the_node_but_a_crash_does(self) -> None:
        log = KernelLog(ALLOWED_REPORTS)
        log.add("[  250.1] INFO: task truncate:5597 blocked for more than 61 seconds.")
        self.assertFalse(log.last_is_grave())
        log.add("[  251.1] LustreError: 7:0:(a.c:1:f()) LBUG")
        self.assertTrue(log.last_is_grave())

    def test_the_driver_is_blamed_only_for_reports_with_its_frames(self) -> None:
        blocked = "[ 250.1] INFO: task lnetctl:55 blocked for more than 61 seconds.\n[ 250.2] "
        frame = " _RNvCs1_8ko2iblnd8shutdown+0x4c/0x90 [ko2iblnd]\n"
        others = "[ 9.1] WARNING: CPU: 0 PID: 1\n[ 9.2] ---[ end trace 0 ]---\n" * 5
        self.assertTrue(blames_driver(others + blocked + frame))
        self.assertTrue(blames_driver(f"[ 1.1] Oops: 0000\n[ 1.2] RIP: 0010:{frame.lstrip()}"))
        self.assertFalse(blames_driver(f"{blocked} ?{frame}"))
        self.assertFalse(blames_driver(f"{blocked} osc_punch+0x4c/0x90 [osc]\n"))
        self.assertFalse(blames_driver(f"{others}[ 250.2] {frame}"))

    def test_only_the_control_excuses_a_case(self) -> None:
        self.assertEqual(judge("FAIL", "PASS"), ("ok", ""))
        self.assertEqual(judge("PASS", "FAIL")[0], "not ok")
        self.assertEqual(judge("PASS", "SKIP")[0], "not ok")
        self.assertIn("# SKIP", judge("FAIL", "FAIL")[1])

    def test_cases_that_restart_a_server_are_found(self) -> None:
        bodies = ("\tfail mds1", "\tlctl set_param fail_loc=1\n\tstop=2", "\tsync && stop ost1")
        script = "".join(
            f"test_{n}() {{\n{body}\n}}\nrun_test {n} title\n" for n, body in enumerate(bodies)
        )
        self.assertEqual(restarting_cases(script), {"0", "2"})

    def test_restarts_are_found_in_and_after_a_helper(self) -> None:
        script = "test_1_guts() {\n\tfail ost1\n}\nagain() {\n\ttest_1_guts || again\n}\n"
        script += "test_1() {\n\tagain\n}\nrun_test 1 title\n"
        script += "test_2_helper() {\n\tsync\n}\ntest_2() {\n\tfail mds1\n}\nrun_test 2 title\n"
        script += "test_3() {\n\ttest_2_helper\n\techo again\n}\nrun_test 3 title\n"
        self.assertEqual(restarting_cases(script), {"1", "2"})
