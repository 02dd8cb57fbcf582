# SPDX-License-Identifier: GPL-2.0
"""`scripts/lab profile`: a flame graph of one of the benchmark's loads."""

import subprocess
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from lablib import session
from lablib.cache import BUILD
from lablib.errors import LabError, say
from lablib.root import Command, in_root
from lablib.spec import RunSpec

from . import cases, plan, stacks
from .trial import CLIENT, GUEST_SCRIPT, ROUTER, SERVER, Trial

_FLAMEGRAPH = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"
_ROLES = {CLIENT: "client", SERVER: "server", ROUTER: "router"}


def _tool(command: Command, text: str = "") -> str:
    return subprocess.run(
        in_root(command), input=text, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def _choose(args: Namespace) -> tuple[str, Trial]:
    known = cases.every_case(lustre=bool(args.lustre), connections=args.connections)
    case, *others = cases.select(known, args.case)
    if others:
        raise LabError(f"'{args.case}' matches {case.name}, {others[0].name}...: name one case")
    trial = (case.baseline if args.baseline else case.ours)[-1]
    return f"{case.name}-{trial.driver}", replace(trial, meter="profile")


def _read(files: Path) -> stacks.Stacks:
    symbols = stacks.Symbols(files.with_suffix(".kallsyms").read_text())
    script: Command = ["perf", "script", "--force", "-F", "comm,tid,ip", "-i", f"{files}.data"]
    mangled = stacks.fold(_tool(script), symbols, files.with_suffix(".tasks").read_text())
    if not mangled:
        raise LabError("perf took no samples")
    names = sorted({frame for stack in mangled for frame in stack[1:]})
    plain = _tool(["c++filt", "--no-recurse-limit"], "\n".join(names)).splitlines()
    return stacks.rename(mangled, dict(zip(names, map(stacks.shorten, plain), strict=True)))


def _present(name: str, nodes: int, raw: Path, args: Namespace) -> None:
    both = stacks.Stacks()
    for node, role in list(_ROLES.items())[:nodes]:
        sampled = _read(raw / f"node{node}")
        print(f"\nThe {role}: {sampled.total()} samples")
        print(*stacks.summary(sampled, args.top), sep="\n")
        for line in (raw / f"node{node}.counters").read_text().splitlines():
            print(f"  {line}")
        both.update({(role, *stack): count for stack, count in sampled.items()})

    folded = stacks.folded(both)
    graph = _tool(["perl", _FLAMEGRAPH, "--title", name, "--width", "1800", "--hash"], folded)
    args.output.mkdir(parents=True, exist_ok=True)
    (args.output / f"{name}.folded").write_text(folded)
    (args.output / f"{name}.svg").write_text(graph)
    say(f"wrote {args.output / name}.svg and .folded")


def run(args: Namespace, spec: RunSpec) -> int:
    """Profile the case that `args` name, on the machines of `spec`."""
    name, trial = _choose(args)
    if spec.nodes != trial.nodes or spec.rails < trial.nodes - 1:
        raise LabError(f"{name} needs --nodes {trial.nodes} --rails {trial.nodes - 1}")
    BUILD.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="profile.", dir=BUILD) as raw:
        spec = replace(
            spec,
            script=GUEST_SCRIPT,
            arguments=[str(args.seconds), trial.step(args.parameter)],
            shared=Path(raw),
            adapter=trial.adapter or spec.adapter,
            delay=trial.delay_ms or spec.delay,
            memory=max(spec.memory, plan.memory_for([trial])),
        )
        if status := session.run(spec):
            return status
        _present(name, trial.nodes, Path(raw), args)
    return 0
