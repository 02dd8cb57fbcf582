# SPDX-License-Identifier: GPL-2.0
"""Processes that cannot outlive this one."""

import ctypes
import os
import signal
import subprocess
from functools import partial
from typing import Any

_PR_SET_PDEATHSIG = 1


def _die_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def spawn(command: list[str], **options: Any) -> subprocess.Popen[str]:
    """Start a process that is killed when this one ends, however it ends. Its pipes carry text."""
    return subprocess.Popen(
        command,
        text=True,
        errors="replace",
        preexec_fn=partial(_die_with, os.getpid()),  # noqa: PLW1509 (there are no threads)
        **options,
    )
