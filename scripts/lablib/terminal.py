# SPDX-License-Identifier: GPL-2.0
"""The terminal of `lab shell`: one tmux pane for each node."""

import shlex
import subprocess

from .child import spawn
from .qemu import terminal_socket
from .root import in_root
from .stage import Stage


def _pane(stage: Stage, number: int) -> str:
    """A virtual console has no size, so the pane leaves its own where the guest looks."""
    size_file = shlex.quote(str(stage.files / f"size{number}"))
    return (
        f"echo 'Starting node {number}...'; sleep 0.5; stty size >{size_file}; "
        f"exec socat STDIO,raw,echo=0 UNIX-CONNECT:{terminal_socket(number)},retry=100,interval=0.1"
    )


def open_panes(stage: Stage, nodes: int) -> subprocess.Popen[str]:
    """Start tmux. Its server ends with the machines, when the last pane loses its socket."""
    command = ["tmux", "-f", "/dev/null", "new-session", "-s", "lab", _pane(stage, 1)]
    for number in range(2, nodes + 1):
        command += [";", "split-window", _pane(stage, number), ";", "select-layout", "tiled"]
    hint = "Ctrl-b o: next node   Ctrl-b d: end the lab"
    command += [";", "select-pane", "-t", "0", ";", "set", "mouse", "on"]
    command += [";", "set", "status-right-length", "60", ";", "set", "status-right", hint]
    return spawn(
        in_root(command, cwd=stage.files, host_tmp=False),
    )
