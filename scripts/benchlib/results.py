# SPDX-License-Identifier: GPL-2.0
"""From samples to the rows of bench.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median

from lablib.errors import LabError

from .cases import Case
from .trial import CLIENT, Sample, Trial

Samples = Mapping[Trial, list[Sample]]


@dataclass(frozen=True)
class Row:
    """A row of bench.json. `ours` and `baseline` are the medians of their runs."""

    case: str
    metric: str
    unit: str
    ours: float
    baseline: float
    baseline_name: str
    advantage: float
    target: float | None
    vcpus: int
    mtu: int
    depth: int
    concurrency: int
    ours_runs: list[float]
    baseline_runs: list[float]


def _runs(case: Case, side: tuple[Trial, ...], samples: Samples) -> list[float]:
    rounds = zip(*(samples.get(trial, []) for trial in side), strict=False)
    try:
        runs = [case.metric.value(*round_) for round_ in rounds]
    except ZeroDivisionError as error:
        raise LabError(f"{case.name}: a run measured nothing; give it more --seconds") from error
    if not runs:
        raise LabError(f"{case.name}: no run of {side[0].driver} was completed")
    if median(runs) <= 0:
        raise LabError(f"{case.name}: the figure of {side[0].driver} is lost in noise: {runs}")
    return runs


def _condition(case: Case, key: str, samples: Samples) -> int:
    """Return something that the nodes reported, and that must be equal on both sides."""
    trials = (*case.ours, *case.baseline)
    values = {int(sample[CLIENT][key]) for trial in trials for sample in samples[trial]}
    if len(values) != 1:
        raise LabError(f"{case.name}: the sides differ in {key}: {sorted(values)}")
    return values.pop()


def row(case: Case, samples: Samples) -> Row:
    """Sum a case up."""
    ours, baseline = _runs(case, case.ours, samples), _runs(case, case.baseline, samples)
    ratio = median(ours) / median(baseline)
    return Row(
        case=case.name,
        metric=case.metric.name,
        unit=case.metric.unit,
        ours=median(ours),
        baseline=median(baseline),
        baseline_name=case.baseline_name,
        advantage=ratio if case.metric.more_is_better else 1 / ratio,
        target=case.target,
        vcpus=_condition(case, "vcpus", samples),
        mtu=_condition(case, "mtu", samples),
        depth=_condition(case, "depth", samples),
        concurrency=case.concurrency,
        ours_runs=ours,
        baseline_runs=baseline,
    )
