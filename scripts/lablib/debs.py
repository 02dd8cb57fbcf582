# SPDX-License-Identifier: GPL-2.0
"""Exporting a kernel of the lab as Debian packages."""

from pathlib import Path

from .cache import BUILD, LABLIB, locked
from .kernel import Kernel
from .progress import Step
from .root import in_root


def export(kernel: Kernel) -> list[Path]:
    """Package the kernel and its headers, unless that has been done, and return the files."""
    directory = BUILD / f"linux-{kernel.source.parent.name}-{kernel.build_dir.name}"
    title = f"the {kernel.flavour.name} Linux {kernel.series} kernel"
    with locked(kernel.build_dir / "lab.lock", title) as lock:
        if not directory.exists():
            script = ["sh", str(LABLIB / "debs.sh"), str(directory), kernel.flavour.name]
            command = in_root([*script, *kernel.make()], cwd=kernel.build_dir)
            Step(f"packaging {title}", "export", 60).run(command, lock)
    return sorted(directory.glob("*.deb"))
