# SPDX-License-Identifier: GPL-2.0
"""Putting the trials in order, and dividing them among boots of the lab."""

from collections.abc import Iterable
from dataclasses import dataclass

from .cases import Case
from .trial import Trial

_BASE_MIB = 1536
# What the C driver takes on soft-RoCE, with some to spare.
_CONNECTION_MIB = 7


@dataclass(frozen=True)
class Boot:
    """One run of the lab."""

    options: list[str]
    trials: list[Trial]


def memory_for(trials: list[Trial]) -> int:
    """Return the MiB that a node needs for `trials`."""
    return _BASE_MIB + _CONNECTION_MIB * max(trial.connections for trial in trials)


def _machine_options(trials: list[Trial]) -> list[str]:
    options = ["--icount"] if any(trial.meter == "instructions" for trial in trials) else []
    if any(trial.connections for trial in trials):
        options += ["--memory", f"{memory_for(trials)}M"]
    return options


def interleave(trials: Iterable[Trial], rounds: int) -> list[Trial]:
    """Repeat the trials, backwards in every other round so that drift favours no side.

    Within a round, those that need the same module with the same parameters are together.
    """
    ordered = sorted(trials, key=lambda trial: (trial.parameters, trial.driver))
    return [trial for turn in range(rounds) for trial in ordered[:: -1 if turn % 2 else 1]]


def boots(cases: list[Case], rounds: int) -> list[Boot]:
    """Return the runs that measure `cases`.

    Counts get a third of the rounds, crowds half, and serial loads three times as many.
    """
    trials = list(dict.fromkeys(t for case in cases for t in (*case.ours, *case.baseline)))

    def metered(meter: str, *, crowds: bool = False) -> list[Trial]:
        return [t for t in trials if t.meter == meter and bool(t.connections) == crowds]

    count_rounds = -(-rounds // 3)
    groups = [
        interleave((t for t in metered("time") if not t.is_serial), rounds)
        + interleave((t for t in metered("time") if t.is_serial), 3 * rounds)
        + interleave(metered("events"), count_rounds),
        interleave(metered("instructions"), count_rounds),
        interleave(metered("time", crowds=True), -(-rounds // 2)),
        interleave(metered("instructions", crowds=True), count_rounds),
    ]
    return [Boot(_machine_options(group), group) for group in groups if group]
