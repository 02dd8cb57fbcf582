# SPDX-License-Identifier: GPL-2.0
"""One command whose results count."""

import os
import subprocess
from dataclasses import dataclass
from functools import partial

from lablib.cache import CHECKOUT, SCRIPTS
from lablib.vm import die_with

from .ktap import Reader, Tally

LAB = str(SCRIPTS / "lab")


@dataclass(frozen=True)
class Check:
    """A command, and how to read its output. `name` is GROUP or GROUP:PART."""

    name: str
    command: list[str]
    reader: type[Reader] = Reader
    slow: bool = False

    def run(self) -> Tally:
        """Run the command, printing its output as a nested part of the KTAP stream."""
        reader = self.reader()
        with subprocess.Popen(
            self.command,
            cwd=CHECKOUT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            preexec_fn=partial(die_with, os.getpid()),  # noqa: PLW1509 (there are no threads)
        ) as process:
            for line in process.stdout or ():
                print(" ", reader.feed(line.rstrip("\n")), flush=True)
        return reader.finish(process.returncode)
