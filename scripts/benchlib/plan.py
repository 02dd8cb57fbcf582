# SPDX-License-Identifier: GPL-2.0
"""Putting the trials in order, and dividing them among boots of the lab."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from .cases import Case
from .trial import Trial

_BASE_MIB = 1536
# What a connection takes on soft-RoCE, with some to spare: in the C driver, and in anything else.
_C_CONNECTION_KIB = 7168
_CONNECTION_KIB = 400
# A server keeps its file system in memory. In an incast, lnet_selftest has the client connect to
# itself between many of its interfaces.
_LOAD_MIB = {"fs": 2560, "incast": 6144}


@dataclass(frozen=True)
class Boot:
    """One run of the lab."""

    options: list[str]
    trials: list[Trial]


def memory_for(trials: list[Trial]) -> int:
    """Return the MiB that a node needs for `trials`."""
    kib = max(
        trial.connections * (_CONNECTION_KIB if trial.is_ours else _C_CONNECTION_KIB)
        for trial in trials
    )
    return _BASE_MIB + kib // 1024 + max(_LOAD_MIB.get(trial.kind, 0) for trial in trials)


def _machine_options(trial: Trial) -> list[str]:
    options = ["--icount"] if trial.meter == "instructions" else []
    options += ["--adapter", trial.adapter] if trial.adapter else []
    options += ["--delay", str(trial.delay_ms)] if trial.delay_ms else []
    return options + (["--nodes", "3", "--rails", "2"] if trial.kind == "routed" else [])


def needs_virtual_machines(trial: Trial) -> bool:
    """Return whether `trial` needs more than a pair of nodes, or leaves a file system on them."""
    return bool(_machine_options(trial)) or trial.kind == "fs"


def _boot(trials: list[Trial]) -> Boot:
    memory = memory_for(trials)
    larger = ["--memory", f"{memory}M"] if memory > _BASE_MIB else []
    return Boot(_machine_options(trials[0]) + larger, trials)


def interleave(trials: Iterable[Trial], rounds: int) -> list[Trial]:
    """Repeat the trials, backwards in every other round so that drift favours no side.

    Within a round, those that need the same module with the same parameters are together.
    """
    ordered = sorted(
        trials, key=lambda trial: (trial.parameters, trial.driver, trial.own_parameters)
    )
    return [trial for turn in range(rounds) for trial in ordered[:: -1 if turn % 2 else 1]]


def _in_turns(ours: list[Trial], rounds: int) -> list[Boot]:
    """Return two labs that run a driver each, and swap half way, as one may be the faster."""
    pairs = [(trial, trial.with_c()) for trial in ours]
    return [
        Boot(
            ["--turn", str(turn)],
            [pair[side] for pair in pairs for side in (turn, 1 - turn) for _ in range(rounds)],
        )
        for turn in (0, 1)
    ]


def boots(cases: list[Case], rounds: int, *, emulated: bool) -> list[list[Boot]]:
    """Return the runs that measure `cases`; those of one list go at the same time.

    Counts get a third of the rounds, and crowds half. Only `emulated` machines can take turns.
    """
    trials = list(dict.fromkeys(t for case in cases for t in (*case.ours, *case.baseline)))
    close = [trial for trial in trials if trial.in_turns and emulated]

    # A file system stays mounted until its nodes go down, and a crowd needs larger ones.
    groups: dict[tuple[object, ...], list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial not in close:
            groups[trial.kind == "fs", bool(trial.connections), *_machine_options(trial)] += [trial]

    def repeated(group: list[Trial]) -> list[Trial]:
        timed = [trial for trial in group if trial.meter == "time"]
        counted = [trial for trial in group if trial.meter != "time"]
        timed_rounds = -(-rounds // 2) if group[0].connections else rounds
        return interleave(timed, timed_rounds) + interleave(counted, -(-rounds // 3))

    runs = [[_boot(repeated(group))] for group in groups.values()]
    if close:
        runs.append(_in_turns([trial for trial in close if trial.is_ours], 2 * rounds))
    return runs
