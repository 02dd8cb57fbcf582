# SPDX-License-Identifier: GPL-2.0
"""Building the module and the tools with the lab's toolchain."""

import json
import os
import subprocess
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from .arch import AMD64, Arch
from .cache import BUILD, CHECKOUT, SCRIPTS, locked
from .errors import LabError
from .host import cpu_count
from .kernel import Kernel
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
    compat: bool = False
    mock_lnet: bool = False

    @property
    def directory(self) -> Path:
        """The output directory, such as build/fast or build/debug-7.3-lnet-test."""
        parts = [self.kernel.name]
        parts += ["compat"] if self.compat else []
        parts += ["lnet"] if self.lustre else []
        parts += ["mock"] if self.mock_lnet else []
        parts += ["test"] if self.test else []
        return BUILD / "-".join(parts)

    @property
    def path(self) -> Path:
        """The module itself."""
        return self.directory / "ko2iblnd.ko"

    @property
    def imitation(self) -> Path:
        """The module that imitates adapters for it."""
        return self.directory / "o2ib_imitation.ko"

    def lock(self) -> AbstractContextManager[int]:
        """Keep other labs from building this variant."""
        return locked(self.directory / "lab.lock", f"build/{self.directory.name}")

    def build(self, *, imitation: bool = False) -> None:
        """Bring the module up to date, and the imitation of adapters if that is wanted."""
        kernel = self.kernel
        command: list[str | Path] = [SCRIPTS / "kbuild", kernel.build_dir, self.directory]
        command += ["-s", f"-j{cpu_count()}", *kernel.make_flags]
        command += [f"LUSTRE={self.lustre}"] if self.lustre else []
        command += ["KO2IBLND_LNET_RUST=1"] if self.mock_lnet else []
        command += ["KO2IBLND_TEST=1"] if self.test else []
        command += ["KO2IBLND_IMITATION=1"] if imitation else []
        command += ["KERNEL_CRATE=compat"] if self.compat else []
        if not (kernel.build_dir / "Module.symvers").exists():
            # With no list of exports, modpost would miss each symbol.
            command += ["KBUILD_MODPOST_WARN=1"]
        if not (kernel.build_dir / "vmlinux").exists():
            # A module's BTF refers to the kernel's, and kbuild would say that it skips it.
            command += ["CONFIG_DEBUG_INFO_BTF_MODULES="]
        with self.lock() as lock:
            binds = [kernel.source, kernel.build_dir, *([self.lustre] if self.lustre else [])]
            _run("the module", [*command, "modules"], lock, CHECKOUT, binds)


@dataclass(frozen=True)
class Tools:
    """The workspace's default members. For a foreign architecture there is only o2ibctl."""

    arch: Arch = AMD64

    def lock(self) -> AbstractContextManager[int]:
        """Keep other labs from building the tools."""
        return locked(CARGO_TARGET / "lab.lock", "the tools")

    def build(self) -> None:
        """Bring them up to date."""
        command: list[str | Path] = ["cargo", "build", "--quiet", "--release", "--locked"]
        command += ["--target-dir", CARGO_TARGET]
        if self.arch.is_foreign:
            triple = self.arch.triple
            linker = json.dumps(triple.replace("-unknown", "") + "-gcc")
            flags = json.dumps(["--sysroot", str(self.arch.userland / "usr")])
            command += ["--package", "o2ibctl", "--target", triple]
            command += ["--config", f"target.{triple}.linker={linker}"]
            command += ["--config", f"target.{triple}.rustflags={flags}"]
        with self.lock() as lock:
            _run("the tools", command, lock, TOOLS_SOURCE, [])

    def programs(self) -> list[Path]:
        """Return those that have been built."""
        foreign = CARGO_TARGET / self.arch.triple / "release"
        paths = (foreign if self.arch.is_foreign else TOOLS_DIR).glob("[!.]*")
        return [path for path in paths if path.is_file() and os.access(path, os.X_OK)]
