# SPDX-License-Identifier: GPL-2.0
"""Following one node: its script's output, its requests and its kernel's messages."""

import re
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from .barriers import Barriers, Reply
from .errors import LabError
from .kernellog import KernelLog

# The other half of this protocol is in scripts/guest/control.sh and scripts/guest/init.
_REQUEST = "\x1elab-request "
_LOG_FLUSHED = "lab: all scripts have ended"


class Machine(Protocol):
    """A virtual machine or a real host."""

    console: socket.socket
    port: socket.socket

    def execute(self, command: str, **arguments: object) -> Any:
        """Run a QMP command, and return its result."""


class Lines:
    """Turns the chunks of a stream into lines."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, chunk: bytes) -> list[str]:
        """Return the lines that `chunk` completes. An empty chunk ends the stream."""
        if not chunk and self._rest:
            chunk = b"\n"
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        return [line.decode(errors="replace") for line in lines]


class Node:
    """The state of one node, driven by the lines that it sends."""

    def __init__(
        self, number: int, vm: Machine, barriers: Barriers, log: KernelLog, log_file: Path
    ) -> None:
        self.number = number
        self.vm = vm
        self.log = log
        self.log_file = log_file
        self.boots = 0
        self.ended = False  # the script is over, or the machine is
        self.finished = False  # and the kernel's log is complete
        self.failure: str | None = None
        self.in_trouble = False  # the run has failed, and the script may never end
        self._barriers = barriers
        self._console = log_file.open("w", buffering=1)
        self._expect_boot = True
        self._release: Reply | None = None

    def on_console(self, line: str) -> None:
        """Take a line from the kernel."""
        print(line.rstrip("\r"), file=self._console)
        message = self.log.add(line)
        self.in_trouble |= self.log.last_is_grave()
        if message == _LOG_FLUSHED:
            self.finished = True
        elif message.startswith("---[ end Kernel panic"):
            self.lose("the kernel panicked")

    def on_port(self, line: str) -> None:
        """Take a line of output, or a request, which also ends a line that is under way."""
        text, is_request, request = line.partition(_REQUEST)
        if text or not is_request:
            print(f"[node {self.number}] {text}", flush=True)
        if is_request:
            self._serve(request)

    def lose(self, reason: str) -> None:
        """Give up on the node."""
        if not self.finished:
            self._end(reason)
            self.finished = True

    def release(self) -> None:
        """Tell the node that all scripts have ended, so that it completes its log."""
        if self._release:
            self._release(0, "")
            self._release = None

    def _end(self, failure: str | None) -> None:
        self.failure = self.failure or failure
        self.in_trouble |= failure is not None
        if not self.ended:
            self.ended = True
            self._barriers.end(self.number)

    def _serve(self, request: str) -> None:
        address, _, rest = request.partition(" ")
        verb, _, argument = rest.partition(" ")

        def reply(status: int, text: str) -> None:
            with suppress(ConnectionError):
                self.vm.port.sendall(f"{address} {status} {text}\n".encode())

        handlers: dict[str, Callable[[str, Reply], None]] = {
            "boot": self._boot,
            "barrier": lambda _, reply: self._barriers.barrier(self.number, reply),
            "gather": lambda value, reply: self._barriers.gather(self.number, value, reply),
            "report": self._report,
            "allow": self._allow,
            "link": self._link,
            "reset": self._reset,
            "instructions": self._instructions,
            "exit": self._exit,
        }
        try:
            if verb not in handlers:
                raise LabError(f"no such request: {verb}")
            handlers[verb](argument, reply)
        except (LabError, re.error) as error:
            reply(1, str(error))

    def _boot(self, _argument: str, reply: Reply) -> None:
        if not self._expect_boot:
            self.lose("the machine restarted without lab-reset")
            return
        self._expect_boot = False
        self.boots += 1
        reply(0, str(self.boots))

    def _report(self, text: str, reply: Reply) -> None:
        print(text, flush=True)
        reply(0, "")

    def _allow(self, pattern: str, reply: Reply) -> None:
        self.log.allow(pattern)
        reply(0, "")

    def _link(self, argument: str, reply: Reply) -> None:
        name, _, state = argument.partition(" ")
        self.vm.execute("set_link", name=name, up=state == "up")
        reply(0, "")

    def _reset(self, _argument: str, _reply: Reply) -> None:
        self._barriers.withdraw(self.number)
        self._expect_boot = True
        self.vm.execute("system_reset")

    def _instructions(self, _argument: str, reply: Reply) -> None:
        reply(0, str(self.vm.execute("query-replay")["icount"]))

    def _exit(self, status: str, reply: Reply) -> None:
        self._release = reply
        self._end(None if status == "0" else f"the script exited with status {status}")
