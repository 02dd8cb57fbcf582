# SPDX-License-Identifier: GPL-2.0
"""Where the lab keeps things, and the locks that let several labs share them."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import say


def _cache_dir() -> Path:
    if chosen := os.environ.get("KO2IBLND_LAB_CACHE"):
        return Path(chosen).resolve()
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base, "ko2iblnd-lab").resolve()


LABLIB = Path(__file__).resolve().parent
SCRIPTS = LABLIB.parent
CHECKOUT = SCRIPTS.parent
BUILD = CHECKOUT / "build"
CACHE = _cache_dir()


@contextmanager
def locked(path: Path, what: str) -> Iterator[int]:
    """Hold an exclusive lock on `path`, waiting for whoever is busy with `what`.

    Yields the descriptor. A child that inherits it keeps the lock, so work that
    outlives a killed lab is not started a second time beside it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another lab, which is busy with {what}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def read_list(path: Path) -> list[str]:
    """Return the words of a file without its # comments; none if it does not exist."""
    if not path.exists():
        return []
    return [word for line in path.read_text().splitlines() for word in line.split("#")[0].split()]
