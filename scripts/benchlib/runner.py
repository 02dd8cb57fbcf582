# SPDX-License-Identifier: GPL-2.0
"""Having the lab carry trials out."""

import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack

from lablib.cache import SCRIPTS
from lablib.child import spawn
from lablib.errors import say
from lablib.progress import duration

from .cases import rate
from .plan import Boot
from .table import number
from .trial import CLIENT, GUEST_SCRIPT, Readings, Sample, Trial

# Far beyond what a step takes; it only keeps a hang from lasting for ever.
_STEP_SECONDS = 300


class Runner:
    """Collects the samples of any number of boots, `total` in all."""

    def __init__(self, options: list[str], parameters: list[str], seconds: int, total: int) -> None:
        self.samples: dict[Trial, list[Sample]] = defaultdict(list)
        self._options = options
        self._parameters = parameters
        self._seconds = seconds
        self._total = total
        self._start = time.monotonic()

    def run(self, boots: list[Boot]) -> bool:
        """Run a lab for each of `boots`, all at once, and return whether all went well."""
        with ExitStack() as stack:
            labs = [stack.enter_context(self._launch(boot)) for boot in boots]
            verdicts = [self._read(lab, boot) for lab, boot in zip(labs, boots, strict=True)]
        return all(verdicts)

    def _launch(self, boot: Boot) -> subprocess.Popen[str]:
        timeout = len(boot.trials) * (_STEP_SECONDS + 10 * self._seconds)
        command = [str(SCRIPTS / "lab"), "run", "--timeout", str(timeout)]
        command += [*boot.options, *self._options, str(GUEST_SCRIPT), str(self._seconds)]
        command += [trial.step(self._parameters) for trial in boot.trials]
        return spawn(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)

    def _read(self, lab: subprocess.Popen[str], boot: Boot) -> bool:
        readings, step = Readings(), 0
        for line in lab.stdout or ():
            if not readings.feed(line):
                print(line, end="", file=sys.stderr)
            elif sample := readings.complete(step, boot.trials[0].nodes):
                self._record(boot.trials[step], sample)
                step += 1
        if step < len(boot.trials):
            say(f"the lab stopped at: {boot.trials[step].step(self._parameters)}")
        return lab.wait() == 0 and step == len(boot.trials)

    def _record(self, trial: Trial, sample: Sample) -> None:
        self.samples[trial].append(sample)
        done = sum(map(len, self.samples.values()))
        elapsed = duration(time.monotonic() - self._start)
        has_rate = trial.meter == "time" and "operations" in sample[CLIENT]
        outcome = f"{number(rate(sample))}/s" if has_rate else "measured"
        say(f"{done}/{self._total}, {elapsed}: {trial.step(self._parameters)}: {outcome}")
