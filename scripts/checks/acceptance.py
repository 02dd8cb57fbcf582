# SPDX-License-Identifier: GPL-2.0
"""Lustre's own suites, run from its tree over both drivers.

Lustre's driver is the control: a case fails only if it passes with that and not with ours.
"""

import re
import shutil
import subprocess
from argparse import ArgumentParser, Namespace
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lablib.cache import BUILD, CHECKOUT, SCRIPTS
from lablib.child import spawn
from lablib.errors import LabError, say

from .check import LAB, Check
from .ktap import KtapReader

SUITES = ("sanity-lnet", "sanity", "recovery-small")

_GUEST = CHECKOUT / "selftests/acceptance/node.sh"
_DECLARED = re.compile(r"^\s*run_test (\d\w*) +\"?([^\"\n]*)", re.MULTILINE)
_FUNCTION = re.compile(r"^(?:function )?(\w+) ?\(\)(.*?)^[})]", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"(?:^|&&|\|\||;|stack_trap +\"?)\s*(\w+)\b(?!=)", re.MULTILINE)
# The framework's commands that stop a server.
_STOPS = frozenset(
    {"fail", "fail_nodf", "fail_abort", "facet_failover", "remount_facet", "shutdown_facet"}
    | {"stop", "stopall", "cleanupall", "formatall"}
)
_EVENT = re.compile(r"^(?:== \S+ test (\w+): |(PASS|FAIL|SKIP) (\w+) \(\d+s\)$)", re.MULTILINE)

# PASS, FAIL or SKIP, by case.
Results = dict[str, str]


def checks(options: list[str], cases: str) -> list[Check]:
    """Return a check for each suite."""
    command = [str(SCRIPTS / "acceptance"), "--case", cases, *options]
    return [
        Check(f"acceptance:{name}", [*command, f"--suite={name}"], KtapReader) for name in SUITES
    ]


def read_log(log: str) -> Results:
    """Return the results of the cases that began. One that never ended has failed."""
    results = {}
    for begun, verdict, ended in _EVENT.findall(log):
        results[begun or ended] = verdict or "FAIL"
    return results


def restarting_cases(script: str) -> set[str]:
    """Return the cases that restart a server. wbcfs loses its data then, and the client hangs."""
    calls = {name: set(_COMMAND.findall(body)) for name, body in _FUNCTION.findall(script)}
    stops = set(_STOPS)
    while callers := {name for name in calls if calls[name] & stops} - stops:
        stops |= callers
    return {case for case, _ in _DECLARED.findall(script) if f"test_{case}" in stops}


def judge(control: str, ours: str) -> tuple[str, str]:
    """Return the KTAP verdict on a case, and its directive."""
    if ours == "PASS":
        return "ok", ""
    if control == "PASS":
        return "not ok", f" # {ours} with this driver, PASS with C"
    return "ok", f" # SKIP {ours} with this driver, {control} with C"


def _run(args: Namespace, options: list[str], driver: str, cases: list[str]) -> Results:
    """Run the cases. After one that takes the node down, the rest get a new one."""
    results: Results = {}
    directory = BUILD / "acceptance" / f"{args.suite}-{driver}"
    shutil.rmtree(directory, ignore_errors=True)
    while cases:
        shared = directory / f"from-{cases[0]}"
        shared.mkdir(parents=True)
        command = [LAB, "run", "--nodes=1", "--rails=2", "--memory=6G", f"--shared={shared}"]
        command += [f"--lustre={args.lustre}", *options, str(_GUEST), driver, args.suite, *cases]
        with (
            (shared / "lab.log").open("w") as output,
            spawn(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process,
        ):
            process.wait()

        log = shared / "suite.log"
        more = read_log(log.read_text(errors="replace")) if log.exists() else {}
        begun = [index for index, case in enumerate(cases) if case in more]
        ended = (shared / "ended").exists()
        if not begun and not (ended and results):
            raise LabError(f"no case of {args.suite} began over the {driver} driver; see {shared}")
        results |= more
        if not begun:
            break
        # The lab's verdict is of no use, since Lustre itself draws warnings.
        if driver == "rust" and "[ko2iblnd]" in (shared / "lab.log").read_text(errors="replace"):
            raise LabError(f"the kernel reported a fault in this driver; see {shared}")
        cases = cases[begun[-1] + 1 :]
    return results


def _summary(cases: list[str], results: Results) -> str:
    counts = Counter(results.get(case, "SKIP") for case in cases)
    return f"{counts['PASS']} pass, {counts['FAIL']} fail, {counts['SKIP']} skip"


def _compare(args: Namespace, options: list[str]) -> bool:
    if not args.lustre:
        raise LabError("this needs --lustre, and a tree that has Lustre's tests built")
    script = (args.lustre / f"lustre/tests/{args.suite}.sh").read_text()
    titles = {case: text for case, text in _DECLARED.findall(script) if re.search(args.case, case)}
    cases = list(titles)
    impossible = set() if args.suite == "sanity-lnet" else restarting_cases(script)
    wanted = [case for case in cases if case not in impossible]
    if args.suite != "sanity-lnet" and not any(args.lustre.glob("lustre/osd-wbcfs/*.ko")):
        print("KTAP version 1\n1..1\nok 1 all, as the tree has no wbcfs server # SKIP")
        return True

    say(f"running {len(wanted)} cases over each driver; the logs are in {BUILD / 'acceptance'}")
    with ThreadPoolExecutor() as both:
        control, ours = both.map(lambda driver: _run(args, options, driver, wanted), ("c", "rust"))

    print(f"KTAP version 1\n1..{len(cases)}")
    verdicts = [judge(control.get(case, "SKIP"), ours.get(case, "SKIP")) for case in cases]
    for number, (case, (verdict, directive)) in enumerate(zip(cases, verdicts, strict=True), 1):
        print(f"{verdict} {number} {case}: {titles[case].replace('#', '')}{directive}")
    print(f"# with C: {_summary(cases, control)}\n# with this driver: {_summary(cases, ours)}")
    return all(verdict == "ok" for verdict, _ in verdicts)


def main() -> int:
    """Run the suite that the arguments name, and return the exit status."""
    parser = ArgumentParser(
        prog="scripts/acceptance", epilog="Other options go to the lab.", allow_abbrev=False
    )
    parser.add_argument("--lustre", type=lambda text: Path(text).resolve(), metavar="DIR")
    parser.add_argument("--case", default=".", metavar="REGEX", help="the numbers of the cases")
    parser.add_argument("--suite", choices=SUITES, required=True)
    try:
        return 0 if _compare(*parser.parse_known_args()) else 1
    except (LabError, OSError) as error:
        say(str(error))
        return 1
