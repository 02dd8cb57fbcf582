# SPDX-License-Identifier: GPL-2.0
"""A run from start to verdict."""

import selectors
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from . import network, terminal
from .barriers import Barriers
from .errors import LabError, say
from .kernellog import KernelLog
from .node import Lines, Machine, Node
from .spec import RunSpec
from .stage import Stage
from .turns import Turns
from .vm import Vm

_BOOT_SECONDS = 300
# How long the nodes may go on once the run has failed, or once every script has ended.
_GRACE_SECONDS = 30
_TICK_SECONDS = 0.2
_MAX_REPORTS = 3
_CONSOLE_TAIL = 50


class Session:
    """All nodes of a run, served by one loop."""

    def __init__(
        self, count: int, logs: Path, allow_log: list[str], timeout: int | None, shell: bool = False
    ) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self._logs = logs
        self._allow_log = allow_log
        self._timeout = timeout
        self._shell = shell
        self._barriers = Barriers(count)
        self._selector = selectors.DefaultSelector()
        self._start = time.monotonic()
        self._grace_start: float | None = None
        self._turns: Turns | None = None
        self._switches: list[network.Switch] = []
        self.nodes: list[Node] = []

    def add(self, machine: Machine) -> None:
        """Take a machine on as the next node."""
        number = len(self.nodes) + 1
        log_file = self._logs / f"node{number}.log"
        node = Node(number, machine, self._barriers, KernelLog(self._allow_log), log_file)
        self._follow(machine.port, node.on_port, lambda: None)
        self._follow(machine.console, node.on_console, partial(node.lose, "the machine stopped"))
        self.nodes.append(node)

    def boot(self, spec: RunSpec, stage: Stage, cleanup: ExitStack) -> None:
        """Start virtual machines as the nodes."""
        nics, self._switches = network.wire(spec)
        for switch in self._switches:
            for port in switch.ports:
                self._selector.register(port, selectors.EVENT_READ, partial(switch.forward, port))
        machines = []
        for number, own_nics in nics.items():
            vm = Vm(spec, stage, number, own_nics)
            cleanup.callback(vm.kill)
            self.add(vm)
            machines.append(vm)
        if spec.turn is not None:
            self._turns = Turns(spec.turn, machines)

    def verdict(self) -> int:
        """Say what went wrong, and return the lab's exit status."""
        verdicts = [_judge(node) for node in self.nodes]
        return 0 if all(verdicts) else 1

    def _follow(
        self, stream: socket.socket, on_line: Callable[[str], None], on_end: Callable[[], None]
    ) -> None:
        lines = Lines()

        def read() -> None:
            chunk = b""
            with suppress(ConnectionResetError):
                chunk = stream.recv(1 << 16)
            for line in lines.feed(chunk):
                on_line(line)
            if not chunk:
                self._selector.unregister(stream)
                on_end()

        self._selector.register(stream, selectors.EVENT_READ, read)

    def serve(self, abandoned: Callable[[], bool] = lambda: False) -> None:
        """Serve the nodes until all have finished, or until the user has left."""
        while not all(node.finished for node in self.nodes) and not abandoned():
            wait = self._turns.follow() if self._turns else _TICK_SECONDS
            due = [switch.deliver() or wait for switch in self._switches]
            for key, _ in self._selector.select(min([wait, *due])):
                key.data()
            if all(node.ended for node in self.nodes):
                for node in self.nodes:
                    node.release()
            if reason := self._overdue():
                for node in [node for node in self.nodes if not node.ended] or self.nodes:
                    node.lose(reason)
                return

    def _overdue(self) -> str | None:
        now = time.monotonic()
        if self._timeout and now - self._start > self._timeout:
            return f"still running at the timeout of {self._timeout} s"
        if now - self._start > _BOOT_SECONDS and not all(node.boots for node in self.nodes):
            return f"the nodes had not all booted after {_BOOT_SECONDS} s"

        all_ended = all(node.ended for node in self.nodes)
        failed = not self._shell and any(node.in_trouble for node in self.nodes)
        if self._grace_start is None:
            self._grace_start = now if all_ended or failed else None
        elif now - self._grace_start > _GRACE_SECONDS:
            return (
                "no longer answering"
                if all_ended
                else f"stopped {_GRACE_SECONDS} s after a failure"
            )
        return None


def _judge(node: Node) -> bool:
    """Say what went wrong on a node, and return whether all was well."""

    def quote(lines: list[str]) -> None:
        for line in lines:
            print(f"[node {node.number} kernel] {line}", file=sys.stderr)

    reports = list(node.log.reports())
    if not node.boots:
        # Why it did not boot is told before the panic, not in it.
        quote(node.log.messages[-_CONSOLE_TAIL:] if node.failure else [])
    else:
        for report in reports[:_MAX_REPORTS]:
            quote(report)
    if reports:
        say(f"node {node.number}: the kernel reported {len(reports)} problem(s): {node.log_file}")
    if node.failure:
        say(f"node {node.number}: {node.failure} (kernel log: {node.log_file})")
    return not reports and not node.failure


def run(spec: RunSpec) -> int:
    """Carry out a run or a shell, and return the lab's exit status."""
    if not spec.script and not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise LabError("shell needs a terminal; use run for a script")
    with ExitStack() as cleanup:
        stage = Stage(spec)
        cleanup.callback(stage.clean)
        stage.prepare()
        session = Session(spec.nodes, stage.logs, spec.allow_log, spec.timeout, not spec.script)
        if spec.script:
            session.boot(spec, stage, cleanup)
            session.serve()
        else:
            # Entered first, so that it is waited for after the machines are gone.
            tmux = cleanup.enter_context(terminal.open_panes(stage, spec.nodes))
            session.boot(spec, stage, cleanup)
            session.serve(lambda: tmux.poll() is not None)
    return session.verdict()
