# SPDX-License-Identifier: GPL-2.0
"""How the lab talks to its user."""

import sys


class LabError(Exception):
    """A failure that is explained by its message, with no need for a traceback."""


def say(message: str) -> None:
    """Print one of the lab's own messages, leaving standard output to the nodes."""
    print(f"lab: {message}", file=sys.stderr, flush=True)
