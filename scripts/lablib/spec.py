# SPDX-License-Identifier: GPL-2.0
"""The description of one run."""

from dataclasses import dataclass
from pathlib import Path

from .kernel import Kernel


@dataclass(frozen=True)
class RunSpec:
    """What the options of `run` and `shell` ask for. A shell has no script."""

    # One for each node
    kernels: list[Kernel]
    script: Path | None
    arguments: list[str]
    # The machines
    nodes: int
    cpus: int
    numa: int
    memory: int
    image: Path | None
    virtiofs: bool
    icount: bool
    turn: int | None
    append: list[str]
    # Their network
    provider: str
    adapter: str | None
    dma: str | None
    delay: float
    mtu: int
    rails: int
    spare_nic: bool
    capture: Path | None
    # What they are given
    no_build: bool
    test_build: bool
    compat: bool
    mock_lnet: bool
    lustre: Path | None
    bind: list[Path]
    shared: Path | None
    logs: Path | None
    env: list[tuple[str, str]]
    # How they are judged
    timeout: int | None
    allow_log: list[str]

    @property
    def imitates(self) -> bool:
        """Whether the imitation of an adapter comes between the module and soft-RoCE."""
        return bool(self.adapter or self.dma)

    def uses_virtiofs(self, kernel: Kernel) -> bool:
        """Tell whether a node with `kernel` reaches the host's files over virtiofs, and not 9p."""
        return self.virtiofs or not (kernel.has("9P_FS") and kernel.has("NET_9P_VIRTIO"))
