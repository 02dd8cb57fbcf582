# SPDX-License-Identifier: GPL-2.0
"""Qualifying an adapter: what is run on the hosts, and the report."""

import signal
import subprocess
import time
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from lablib import hosts, options
from lablib.cache import BUILD, CHECKOUT, SCRIPTS
from lablib.child import spawn
from lablib.errors import LabError, say

from .check import LAB
from .suites import SELFTESTS

# If the defaults fail, "switches" shows which optimization is to blame.
_SUITES = ("switches:plain", "transfers", "recovery", "unload")


@dataclass(frozen=True)
class Step:
    """A command whose output is a section of the report."""

    title: str
    command: list[str | Path]

    def run(self, report: TextIO) -> bool:
        """Run it, and return whether it passed. The report is written as it goes."""
        say(self.title)
        report.write(f"\n## {self.title}\n\n")
        with spawn(
            list(map(str, self.command)),
            cwd=CHECKOUT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                report.write(f"    {line}")
        return process.returncode == 0


def _arguments() -> Namespace:
    parser = ArgumentParser(
        prog="scripts/qualify",
        description="Test the driver on two real hosts, and write a report to send back.",
        epilog="See Documentation/adapters.md.",
    )
    add = parser.add_argument
    add("hosts", type=Path, metavar="HOSTS", help="the file that describes the hosts")
    add("--output", type=Path, default=BUILD / "qualify.md", metavar="FILE", help="(%(default)s)")
    add("--case", type=options.regex, default=".", metavar="REGEX", help="only these test cases")
    add("--no-bench", action="store_true", help="leave out the benchmark, which needs perftest")
    return parser.parse_args()


def _steps(args: Namespace) -> list[Step]:
    on_hosts: list[str | Path] = ["--hosts", args.hosts.resolve()]
    steps = [
        Step("The hosts", [LAB, "run", *on_hosts, "--timeout=300", SELFTESTS / "guest/facts.sh"]),
        Step("The tests", [SCRIPTS / "test", *on_hosts, f"--case={args.case}", *_SUITES]),
    ]
    return steps if args.no_bench else [*steps, Step("The speed", [SCRIPTS / "bench", *on_hosts])]


def _qualify(args: Namespace) -> bool:
    config = hosts.load(args.hosts)
    if len(config.members) < 2:
        raise LabError(f"{args.hosts} must name two hosts")

    args.output.parent.mkdir(parents=True, exist_ok=True)
    with args.output.open("w", buffering=1) as report:
        report.write(f"# ko2iblnd on {config.provider}, {time.strftime('%Y-%m-%d')}\n")
        verdicts = {step.title: step.run(report) for step in _steps(args)}
        lines = [f"- {title}: {'passed' if ok else 'FAILED'}\n" for title, ok in verdicts.items()]
        if args.case != ".":
            lines.append(f"- Only the cases that match {args.case} were run.\n")
        report.writelines(["\n## Verdict\n\n", *lines])
    print(*lines, sep="", end="")
    say(f"wrote {args.output}")
    return all(verdicts.values())


def main() -> int:
    """Qualify the hosts that the arguments name, and return the exit status."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        return 0 if _qualify(_arguments()) else 1
    except (LabError, OSError) as error:
        say(str(error))
        return 2
