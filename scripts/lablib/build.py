# SPDX-License-Identifier: GPL-2.0
"""Building the module and the tools with the lab's toolchain."""

import os
import subprocess
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from . import host
from .cache import BUILD, CHECKOUT, locked
from .errors import LabError
from .kernel import DEFAULT_SERIES, Kernel
from .root import Command, in_root

TOOLS_SOURCE = CHECKOUT / "rust/tools"
CARGO_TARGET = BUILD / "cargo"
TOOLS_DIR = CARGO_TARGET / "release"


def _run(what: str, command: Command, lock: int, cwd: Path, binds: list[Path]) -> None:
    """Run a build command, keeping standard output free for the nodes."""
    argv = in_root(command, cwd=cwd, binds=binds)
    result = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[lock], check=False)
    if result.returncode != 0:
        raise LabError(f"could not build {what}")


@dataclass(frozen=True)
class Module:
    """One variant of ko2iblnd.ko. Each has its own directory, so none disturbs another."""

    kernel: Kernel
    lustre: Path | None = None
    test: bool = False

    @property
    def directory(self) -> Path:
        """The output directory, such as build/fast or build/debug-7.3-lnet-test."""
        parts = [self.kernel.flavour.name]
        parts += [self.kernel.series] if self.kernel.series != DEFAULT_SERIES else []
        parts += ["lnet"] if self.lustre else []
        parts += ["test"] if self.test else []
        return BUILD / "-".join(parts)

    @property
    def path(self) -> Path:
        """The module itself."""
        return self.directory / "ko2iblnd.ko"

    def lock(self) -> AbstractContextManager[int]:
        """Keep other labs from building this variant."""
        return locked(self.directory / "lab.lock", f"build/{self.directory.name}")

    def build(self) -> None:
        """Bring the module up to date."""
        command = ["make", "-s", f"-j{host.cpu_count()}", "-C", str(self.kernel.build_dir)]
        command += [f"M={CHECKOUT}", f"MO={self.directory}", *self.kernel.flavour.make_flags]
        command += [f"LUSTRE={self.lustre}"] if self.lustre else []
        command += ["KO2IBLND_TEST=1"] if self.test else []
        if not self.kernel.installed.exists():
            # With only headers there is no list of exports, and modpost would miss each symbol.
            command += ["KBUILD_MODPOST_WARN=1"]
        with self.lock() as lock:
            binds = [self.lustre] if self.lustre else []
            _run("the module", [*command, "modules"], lock, CHECKOUT, binds)


def tools_lock() -> AbstractContextManager[int]:
    """Keep other labs from building the tools."""
    return locked(CARGO_TARGET / "lab.lock", "the tools")


def build_tools() -> None:
    """Bring the workspace's default members up to date."""
    command: Command = ["cargo", "build", "--release", "--locked", "--target-dir", CARGO_TARGET]
    with tools_lock() as lock:
        _run("the tools", command, lock, TOOLS_SOURCE, [])


def tools() -> list[Path]:
    """Return the programs that have been built."""
    files = [path for path in TOOLS_DIR.glob("[!.]*") if path.is_file()]
    return [path for path in files if os.access(path, os.X_OK)]
