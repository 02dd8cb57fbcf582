# SPDX-License-Identifier: GPL-2.0
"""Ethernet segments made of socket pairs, which nothing else can reach."""

import socket
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from .spec import RunSpec

_SOCKET_BUFFER = 4 << 20
_MAX_FRAME = 1 << 17


@dataclass(frozen=True)
class Nic:
    """A guest's interface, and QEMU's end of its cable."""

    name: str
    mac: str
    cable: socket.socket


def _cable() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    for end in ends:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
        end.setblocking(False)
    return ends


class Switch:
    """A learning switch that holds each frame for `delay` seconds.

    Like a real one, it drops frames for a port that is full.
    """

    def __init__(self, delay: float = 0) -> None:
        self._delay = delay
        self._delayed: deque[tuple[float, socket.socket, bytes]] = deque()
        self.ports: list[socket.socket] = []
        self._port_of: dict[bytes, socket.socket] = {}

    def plug(self) -> socket.socket:
        """Add a port, and return the far end of its cable."""
        near, far = _cable()
        self.ports.append(near)
        return far

    def forward(self, ingress: socket.socket) -> None:
        """Take in the frames that are waiting at `ingress`."""
        with suppress(BlockingIOError, ConnectionError):
            while frame := ingress.recv(_MAX_FRAME):
                self._port_of[frame[6:12]] = ingress
                known = self._port_of.get(frame[:6])
                for egress in [known] if known else self.ports:
                    if egress is not ingress:
                        self._delayed.append((time.monotonic() + self._delay, egress, frame))
                self.deliver()

    def deliver(self) -> float | None:
        """Pass on the frames that are due. Return the seconds until the next is, if any."""
        while self._delayed:
            due, egress, frame = self._delayed[0]
            if (wait := due - time.monotonic()) > 0:
                return wait
            self._delayed.popleft()
            with suppress(OSError):
                egress.send(frame)
        return None


def wire(spec: RunSpec) -> tuple[dict[int, list[Nic]], list[Switch]]:
    """Return each node's interfaces, in the order of their slots, and the switches.

    A segment with two interfaces and no delay is one cable, so its frames never pass through
    Python.
    """
    segments = [[f"eth{rail}"] for rail in range(spec.rails)]
    names = [segment[0] for segment in segments]
    if spec.spare_nic:
        segments[0].append("spare0")
        names.append("spare0")

    nodes = range(1, spec.nodes + 1)
    cables: dict[tuple[int, str], socket.socket] = {}
    switches: list[Switch] = []
    for segment in segments:
        members = [(node, name) for node in nodes for name in segment]
        if len(members) == 2 and not spec.delay:
            cables.update(zip(members, _cable(), strict=True))
        else:
            switches.append(Switch(spec.delay / 1000))
            cables.update({member: switches[-1].plug() for member in members})

    nics = {
        node: [
            Nic(name, f"52:54:00:00:{slot:02x}:{node:02x}", cables[node, name])
            for slot, name in enumerate(names)
        ]
        for node in nodes
    }
    return nics, switches
