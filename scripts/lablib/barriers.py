# SPDX-License-Identifier: GPL-2.0
"""Making nodes wait for each other, but never for one that cannot come."""

from collections.abc import Callable

# Takes the exit status and the text for a waiting guest command.
Reply = Callable[[int, str], None]


class Barriers:
    """Two kinds of meeting point for nodes 1 to N.

    A *barrier* is what scripts use. A *gather* carries a value from every node to
    every node, and outranks a barrier: a node that waits in a gather has skipped
    whatever barriers the others are in, so those fail. The selftests end each case
    with one, which brings the nodes back in step after a failure.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._barrier: dict[int, Reply] = {}
        self._gather: dict[int, tuple[str, Reply]] = {}
        self._ended: list[int] = []

    def barrier(self, node: int, reply: Reply) -> None:
        """Note that `node` has reached a barrier."""
        self.withdraw(node)
        self._barrier[node] = reply
        self._settle()

    def gather(self, node: int, value: str, reply: Reply) -> None:
        """Note that `node` has reached a gather."""
        self.withdraw(node)
        self._gather[node] = (value, reply)
        self._settle()

    def withdraw(self, node: int) -> None:
        """Forget that `node` was waiting: it was reset, or has stopped waiting."""
        self._barrier.pop(node, None)
        self._gather.pop(node, None)

    def end(self, node: int) -> None:
        """Note that `node` will reach nothing more."""
        self.withdraw(node)
        self._ended.append(node)
        self._settle()

    def _settle(self) -> None:
        if self._ended:
            reason = f"node {self._ended[0]} has ended"
            self._release_barrier(1, reason)
            self._release_gather(1, reason)
        elif len(self._gather) == self._count:
            values = (value for _, (value, _) in sorted(self._gather.items()))
            self._release_gather(0, "\t".join(values))
        elif self._gather:
            self._release_barrier(1, f"node {min(self._gather)} has left this case")
        elif len(self._barrier) == self._count:
            self._release_barrier(0, "")

    def _release_barrier(self, status: int, text: str) -> None:
        while self._barrier:
            self._barrier.popitem()[1](status, text)

    def _release_gather(self, status: int, text: str) -> None:
        while self._gather:
            _, reply = self._gather.popitem()[1]
            reply(status, text)
