# SPDX-License-Identifier: GPL-2.0
"""Two labs that share the host by turns, so that its changes of speed hit both alike."""

import time
from contextlib import suppress

from .errors import LabError
from .vm import Vm

_TURN_SECONDS = 0.1


class Turns:
    """Runs machines in every other turn of the host's clock. Between, their clocks stand too."""

    def __init__(self, own: int, machines: list[Vm]) -> None:
        self._own = own
        self._machines = machines
        self._running = True

    def follow(self) -> float:
        """Stop or continue the machines if that is due. Return the seconds until it next is."""
        turn, past = divmod(time.monotonic(), _TURN_SECONDS)
        if self._running != (turn % 2 == self._own):
            self._running = not self._running
            for machine in self._machines:
                # One that has ended is noticed by its console.
                with suppress(LabError, OSError):
                    machine.execute("cont" if self._running else "stop")
            return 0
        return _TURN_SECONDS - past
