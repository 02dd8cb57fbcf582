# SPDX-License-Identifier: GPL-2.0
"""The benchmark's command line."""

import json
import re
import shlex
import signal
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from lablib import host, options
from lablib.cache import BUILD
from lablib.errors import LabError, say

from . import cases, chart, plan, results, table
from .runner import Runner


def _arguments() -> Namespace:
    parser = ArgumentParser(
        prog="scripts/bench",
        description="Measure ko2iblnd beside perftest and, with --lustre, beside the C driver.",
        epilog="See Documentation/performance.md.",
    )
    add = parser.add_argument
    add("--lustre", type=options.directory, metavar="DIR", help="a built Lustre tree")
    add("--hosts", type=Path, metavar="FILE", help="measure on these real hosts, not in VMs")
    add("--case", type=options.regex, default=".*", metavar="REGEX", help="only these cases")
    add("--list", action="store_true", help="print the cases and run nothing")
    add("--rounds", type=options.between(1, 99), metavar="N", help="(5, or 3 with --lustre)")
    options.load_options(parser, seconds=2)
    add("--lab", default="", metavar="OPTIONS", help="lab options, as --lab='--provider siw'")
    add(
        "--plain", action="store_true", help=f"count on the provider itself, not as {cases.ADAPTER}"
    )
    add("--output", type=Path, default=BUILD, metavar="DIR", help="where bench.* go (build)")
    return parser.parse_args()


def _known_cases(args: Namespace) -> list[cases.Case]:
    """Return the cases that the tree and the machines allow."""
    has_device = args.plain or args.hosts or re.search("--(provider|adapter|dma)", args.lab)
    known = cases.every_case(
        lustre=bool(args.lustre),
        connections=args.connections,
        adapter=None if has_device else cases.ADAPTER,
    )
    if args.lustre and not any(args.lustre.glob("lustre/osd-wbcfs/*.ko")):
        say("the tree has no wbcfs server, so there are no fs- cases")
        known = [case for case in known if case.ours[0].kind != "fs"]
    if args.hosts:
        known = [case for case in known if not plan.needs_virtual_machines(case.ours[0])]
    return known


def _write(rows: list[results.Row], directory: Path) -> None:
    text = table.markdown(rows)
    print(text, end="", flush=True)
    (directory / "bench.json").write_text(json.dumps(list(map(asdict, rows)), indent=2) + "\n")
    (directory / "bench.md").write_text(text)
    (directory / "bench.svg").write_text(chart.svg(rows))
    if summary := chart.pairings(rows):
        (directory / "bench.pairings.svg").write_text(summary)
    say(f"wrote bench.json, bench.md and bench.svg in {directory}")


def _measure(args: Namespace, chosen: list[cases.Case]) -> bool:
    # A run that fails must not leave the figures of an earlier one.
    args.output.mkdir(parents=True, exist_ok=True)
    for suffix in ("json", "md", "svg", "pairings.svg"):
        (args.output / f"bench.{suffix}").unlink(missing_ok=True)

    lab_options = shlex.split(args.lab) + (["--lustre", str(args.lustre)] if args.lustre else [])
    lab_options += ["--hosts", str(args.hosts)] if args.hosts else []
    rounds = args.rounds or (3 if args.lustre else 5)
    runs = plan.boots(chosen, rounds, emulated=not (args.hosts or host.has_kvm()))
    total = sum(len(boot.trials) for boots in runs for boot in boots)
    runner = Runner(lab_options, args.parameter, args.seconds, total)
    verdicts = [runner.run(boots) for boots in runs]

    rows = []
    for case in chosen:
        try:
            rows.append(results.row(case, runner.samples))
        except LabError as error:
            say(str(error))
    if rows:
        _write(rows, args.output)
    return all(verdicts) and len(rows) == len(chosen)


def main() -> int:
    """Measure the cases that the arguments name. A missed target is no failure."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    args = _arguments()
    try:
        chosen = cases.select(_known_cases(args), args.case)
        if args.list:
            for case in chosen:
                print(f"{case.name:40} {case.metric.name}, against {case.baseline_name}")
        elif not _measure(args, chosen):
            raise LabError("the benchmark is incomplete")
    except (LabError, OSError) as error:
        say(str(error))
        return 1
    return 0
