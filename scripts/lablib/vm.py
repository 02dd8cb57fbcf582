# SPDX-License-Identifier: GPL-2.0
"""One QEMU process, which cannot outlive the lab."""

import json
import socket
import subprocess
from contextlib import ExitStack
from typing import Any

from . import qemu
from .child import spawn
from .errors import LabError
from .network import Nic
from .root import in_root
from .spec import RunSpec
from .stage import Stage

_MONITOR_SECONDS = 60


class Vm:
    """A running machine.

    `console` carries the kernel's messages, and QEMU's own. `port` carries the
    script's output and requests one way, and the replies the other.
    """

    def __init__(self, spec: RunSpec, stage: Stage, number: int, nics: list[Nic]) -> None:
        with ExitStack() as inherited:

            def channel() -> tuple[socket.socket, int]:
                ours, theirs = socket.socketpair()
                return ours, inherited.enter_context(theirs).fileno()

            self.console, console = channel()
            self.port, port = channel()
            monitor_socket, monitor = channel()
            passed = [console, port, monitor]
            passed += [inherited.enter_context(nic.cable).fileno() for nic in nics]
            capture = None
            if spec.capture and number == 1:
                capture = inherited.enter_context(spec.capture.open("wb")).fileno()
                passed.append(capture)

            fds = qemu.Descriptors(console, port, monitor, capture)
            command = qemu.command(spec, stage, number, nics, fds)
            self._process = spawn(
                in_root(command, binds=stage.binds(), cwd=stage.files, host_tmp=False),
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=passed,
                process_group=0,
            )
        monitor_socket.settimeout(_MONITOR_SECONDS)
        self._monitor = monitor_socket.makefile("rw")
        self._greeted = False

    def execute(self, command: str, **arguments: object) -> Any:
        """Run a QMP command, and return its result."""
        if not self._greeted:
            self._greeted = True
            self.execute("qmp_capabilities")
        print(json.dumps({"execute": command, "arguments": arguments}), file=self._monitor)
        self._monitor.flush()
        for line in self._monitor:
            answer = json.loads(line)
            if "return" in answer:
                return answer["return"]
            if "error" in answer:
                raise LabError(answer["error"]["desc"])
        raise LabError("QEMU has ended")

    def kill(self) -> None:
        """End the machine. It has no disk, and writes captures unbuffered, so nothing is lost."""
        self._process.kill()
        self._process.wait()
