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
from lablib.kernellog import BLOCKED_TASK, KernelLog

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
_DUMPS_LOG = re.compile(r"\b(?:dk|debug_kernel|debug_daemon|debug_file)\b")
_EVENT = re.compile(r"^(?:== \S+ test (\w+): |(PASS|FAIL|SKIP) (\w+) \(\d+s\)$)", re.MULTILINE)
_EXCLUDED = re.compile(r"^ SKIP: \S+ test_(\w+) skipping ", re.MULTILINE)
# Emulated processors run the suites faster without the defences against speculation, and without
# the string instructions that they carry out a byte at a time.
_KERNEL_ARGS = "mitigations=off clearcpuid=erms,fsrm"
# The lab stops a node on which a task is blocked for a minute, but cases stall servers for longer.
ALLOWED_REPORTS = (BLOCKED_TASK,)
# A frame of a stack trace. Those with a question mark are stale words on the stack.
_OUR_FRAME = re.compile(r"^ *(?:RIP: )?[^?\s]\S*\+0x\S+ \[ko2iblnd[] ]")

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
    results = dict.fromkeys(_EXCLUDED.findall(log), "SKIP")
    for begun, verdict, ended in _EVENT.findall(log):
        results[begun or ended] = verdict or "FAIL"
    return results


def blames_driver(kernel_log: str) -> bool:
    """Tell whether the driver is on the stack in any report, that of a blocked task included."""
    log = KernelLog([])
    for line in kernel_log.splitlines():
        log.add(line)
    return any(_OUR_FRAME.match(line) for report in log.reports() for line in report)


def _cases_calling(script: str, functions: set[str]) -> set[str]:
    """Return the cases that are among the functions, or call one of them, however indirectly."""
    calls = {name: set(_COMMAND.findall(body)) for name, body in _FUNCTION.findall(script)}
    while callers := {name for name in calls if calls[name] & functions} - functions:
        functions = functions | callers
    return {case for case, _ in _DECLARED.findall(script) if f"test_{case}" in functions}


def restarting_cases(script: str) -> set[str]:
    """Return the cases that restart a server. wbcfs loses its data then, and the client hangs."""
    return _cases_calling(script, set(_STOPS))


def log_reading_cases(script: str) -> set[str]:
    """Return the cases that read Lustre's debug log."""
    readers = {name for name, body in _FUNCTION.findall(script) if _DUMPS_LOG.search(body)}
    return _cases_calling(script, readers)


def judge(control: str, ours: str) -> tuple[str, str]:
    """Return the KTAP verdict on a case, and its directive."""
    if ours == "PASS":
        return "ok", ""
    if control == "PASS":
        return "not ok", f" # {ours} with this driver, PASS with C"
    return "ok", f" # SKIP {ours} with this driver, {control} with C"


def _logs(suite: str, driver: str) -> Path:
    return BUILD / "acceptance" / f"{suite}-{driver}"


def _run(args: Namespace, options: list[str], driver: str, cases: list[str]) -> Results:
    """Run the cases. After one that takes the node down, the rest get a new one."""
    results: Results = {}
    while cases:
        shared = _logs(args.suite, driver) / f"from-{cases[0]}"
        shared.mkdir(parents=True)
        command = [LAB, "run", "--nodes=1", "--rails=2", "--memory=6G", f"--shared={shared}"]
        command += [f"--logs={shared}", f"--lustre={args.lustre}", f"--append={_KERNEL_ARGS}"]
        command += [*(f"--allow-log={report}" for report in ALLOWED_REPORTS), *options]
        command += [str(_GUEST), driver, args.suite, *cases]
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
        if driver == "rust" and blames_driver((shared / "node1.log").read_text()):
            raise LabError(f"the kernel reported a fault in this driver; see {shared}")
        cases = cases[begun[-1] + 1 :]
    return results


def _run_driver(
    args: Namespace, options: list[str], driver: str, cases: list[str], logged: set[str]
) -> Results:
    """Run the cases. Lustre's debug log is slow, so only those in `logged` get the whole of it."""
    shutil.rmtree(_logs(args.suite, driver), ignore_errors=True)
    quiet = [case for case in cases if case not in logged]
    results = _run(args, ["--env=SUBSYSTEM=lnd", *options], driver, quiet)
    return results | _run(args, options, driver, [case for case in cases if case in logged])


def _summary(cases: list[str], results: Results) -> str:
    counts = Counter(results.get(case, "SKIP") for case in cases)
    return f"{counts['PASS']} pass, {counts['FAIL']} fail, {counts['SKIP']} skip"


def _compare(args: Namespace, options: list[str]) -> bool:
    if not args.lustre:
        raise LabError("this needs --lustre, and a tree that has Lustre's tests built")
    script = (args.lustre / f"lustre/tests/{args.suite}.sh").read_text()
    titles = {case: text for case, text in _DECLARED.findall(script) if re.search(args.case, case)}
    cases = list(titles)
    mounts = args.suite != "sanity-lnet"
    impossible = restarting_cases(script) if mounts else set()
    logged = log_reading_cases(script) if mounts else set(cases)
    wanted = [case for case in cases if case not in impossible]
    if mounts and not any(args.lustre.glob("lustre/osd-wbcfs/*.ko")):
        print("KTAP version 1\n1..1\nok 1 all, as the tree has no wbcfs server # SKIP")
        return True

    say(f"running {len(wanted)} cases over each driver; the logs are in {BUILD / 'acceptance'}")
    with ThreadPoolExecutor() as both:
        control, ours = both.map(
            lambda driver: _run_driver(args, options, driver, wanted, logged), ("c", "rust")
        )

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
