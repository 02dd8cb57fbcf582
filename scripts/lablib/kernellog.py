# SPDX-License-Identifier: GPL-2.0
"""Finding the reports of warnings, oopses and hangs in a kernel's console output."""

import re
from collections.abc import Iterable, Iterator

_TIMESTAMP = re.compile(r"^\[ *\d+\.\d+\] ")

BLOCKED_TASK = r"INFO: task .* blocked"

# After one of these the script may never end.
_GRAVE = (
    r"Kernel panic",
    r"Oops",
    r"kernel BUG at",
    r"rust_kernel: panicked",
    BLOCKED_TASK,
    r"watchdog: BUG",
    r"rcu: INFO: .* stall",
    r"LustreError: .* LBUG",
    r"LNetError: .* LBUG",
)
# These also cover lockdep, KASAN, the slab allocator and the debug checks.
_OTHER = (
    r"WARNING:",
    r"BUG[: ]",
    r"UBSAN:",
    r"INFO: trying to register non-static key",
    r"kmemleak: \d+ new suspected memory leaks",
    r"Out of memory: Killed",
)
_GRAVE_HEADLINE = re.compile("|".join(_GRAVE))
_HEADLINE = re.compile("|".join(_GRAVE + _OTHER))

_CUT_HERE = "[ cut here ]"
_END = re.compile(r"---\[ end |={60,}$|lab: ")
_MAX_PREAMBLE = 5
_MAX_REPORT = 150


class KernelLog:
    """One node's console output."""

    def __init__(self, allowed: Iterable[str]) -> None:
        self.messages: list[str] = []
        self._allowed = [re.compile(pattern) for pattern in allowed]

    def allow(self, pattern: str) -> None:
        """Expect reports that match `pattern`, earlier ones included."""
        self._allowed.append(re.compile(pattern))

    def add(self, line: str) -> str:
        """Record a line, and return it without its timestamp."""
        self.messages.append(_TIMESTAMP.sub("", line.rstrip("\r")))
        return self.messages[-1]

    def last_is_grave(self) -> bool:
        """Tell whether the latest line starts an unexpected report of a crash or a hang."""
        index = len(self.messages) - 1
        return bool(_GRAVE_HEADLINE.match(self.messages[index])) and not self._expected(index)

    def reports(self) -> Iterator[list[str]]:
        """Yield the lines of each report that was not expected."""
        end = 0
        for index, message in enumerate(self.messages):
            if index >= end and _HEADLINE.match(message) and not self._expected(index):
                end = self._end(index)
                yield self.messages[self._start(index) : end]

    def _start(self, headline: int) -> int:
        """WARN() prints its own text between "cut here" and the headline."""
        for index in reversed(range(max(headline - _MAX_PREAMBLE, 0), headline)):
            if _HEADLINE.match(self.messages[index]):
                break
            if _CUT_HERE in self.messages[index]:
                return index
        return headline

    def _end(self, headline: int) -> int:
        limit = min(headline + _MAX_REPORT, len(self.messages))
        ends = (index for index in range(headline + 1, limit) if _END.match(self.messages[index]))
        return next(ends, limit)

    def _expected(self, headline: int) -> bool:
        lines = self.messages[self._start(headline) : headline + 1]
        return any(pattern.search(line) for pattern in self._allowed for line in lines)
