# SPDX-License-Identifier: GPL-2.0
"""The directory of one run: what the guests are given, and the logs that they leave."""

import shlex
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from . import build, toolchain
from .cache import BUILD, CHECKOUT, SCRIPTS
from .kernel import Kernel
from .root import Command, can_share, in_root
from .spec import RunSpec

_RUNS = BUILD / "runs"
_KEEP_SECONDS = 7 * 24 * 3600


class Stage:
    """A directory under build/runs. Only the console logs outlive the run."""

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._directory = new_logs()
        self.logs = spec.logs or self._directory
        self.files = self._directory / "stage"
        self.shared = spec.shared or self.files / "shared"

    def files_of(self, kernel: Kernel) -> Path:
        """Return the $LAB_STAGE of the nodes that run `kernel`."""
        return self.files / kernel.name

    def prepare(self) -> None:
        """Build and copy the modules and the tools, and write the guests' settings.

        The guests get copies so that another build cannot change them in mid-run.
        """
        self.shared.mkdir(parents=True, exist_ok=True)
        if any(map(self._spec.uses_virtiofs, self._spec.kernels)):
            toolchain.ensure_root("virtiofsd")
        for kernel in dict.fromkeys(self._spec.kernels):
            (self.files_of(kernel) / "bin").mkdir(parents=True)
            # Most of a module's build is one thread's work.
            with ThreadPoolExecutor() as meanwhile:
                tools = meanwhile.submit(self._add_tools, kernel)
                self._add_modules(kernel)
                tools.result()

    def _add_tools(self, kernel: Kernel) -> None:
        tools = build.Tools(kernel.arch)
        if not self._spec.no_build:
            tools.build()
        with tools.lock():
            for program in tools.programs():
                shutil.copy(program, self.files_of(kernel) / "bin")

    def _add_modules(self, kernel: Kernel) -> None:
        spec = self._spec
        test = spec.test_build or spec.imitates
        module = build.Module(kernel, None, test, spec.compat, spec.mock_lnet)
        standalone = self._add_module(module, imitation=spec.imitates)
        variables: dict[str, Path | str] = {"KO": standalone, "KO_STANDALONE": standalone}
        if spec.imitates:
            variables["KO_IMITATION"] = standalone.with_name(module.imitation.name)
        modules = kernel.bootable().modules
        if spec.lustre:
            lnet = self._add_module(replace(module, lustre=spec.lustre))
            modules, theirs = self._link_lustre(kernel, spec.lustre, lnet)
            variables |= {"KO": lnet, "KO_C": theirs, "LUSTRE": spec.lustre}
        self._write_settings(kernel, modules, variables)

    def _link_lustre(self, kernel: Kernel, tree: Path, ours: Path) -> tuple[Path, str]:
        """Return a lib/modules with the kernel's modules and Lustre's, and Lustre's own driver.

        Under emulation, depmod would take over a minute to read a stock kernel's.
        """
        base = self.files_of(kernel)
        (installed,) = kernel.bootable().modules.iterdir()
        directory = base / "lib/modules" / installed.name
        directory.mkdir(parents=True)
        # depmod replaces the links to the files that it writes.
        for path in installed.iterdir():
            (directory / path.name).symlink_to(path)
        command: Command = [SCRIPTS / "guest/link-lustre", tree, ours, base, installed.name]
        theirs = subprocess.check_output(in_root(command, binds=[tree]), text=True)
        return directory.parent, theirs.strip()

    def _add_module(self, module: build.Module, *, imitation: bool = False) -> Path:
        if not self._spec.no_build:
            module.build(imitation=imitation)
        copy = self.files_of(module.kernel) / module.directory.name / module.path.name
        copy.parent.mkdir()
        with module.lock():
            if module.path.exists():
                shutil.copy(module.path, copy)
            if imitation:
                shutil.copy(module.imitation, copy.parent)
        return copy

    def _write_settings(self, kernel: Kernel, modules: Path, paths: dict[str, Path | str]) -> None:
        spec = self._spec
        exported = {
            **paths,
            "NODES": spec.nodes,
            "PROVIDER": spec.provider,
            "ADAPTER": spec.adapter or "",
            "DMA": spec.dma or "",
            "KERNEL_FLAVOUR": kernel.flavour,
            "KDIR": kernel.build_dir,
            "SHARED": self.shared,
            "MTU": spec.mtu,
            "RAILS": spec.rails,
            **dict(spec.env),
        }
        private = {
            "lab_checkout": CHECKOUT,
            "lab_modules": modules,
            "lab_adapter_node": spec.numa - 1,
            "lab_spare_nic": "yes" if spec.spare_nic else "",
        }
        command = [str(spec.script), *spec.arguments] if spec.script else []
        lines = [f"export {name}={shlex.quote(str(value))}" for name, value in exported.items()]
        lines += [f"{name}={shlex.quote(str(value))}" for name, value in private.items()]
        lines += [f"lab_script=({shlex.join(command)})", ""]
        (self.files_of(kernel) / "settings").write_text("\n".join(lines))

    def binds(self) -> list[Path]:
        """Return the host paths that the guests see, beyond the checkout and the cache."""
        spec = self._spec
        paths = [self.shared, *spec.bind, *([spec.lustre] if spec.lustre else [])]
        paths += [kernel.build_dir for kernel in spec.kernels]
        paths += [spec.image] if spec.image else []
        if spec.script:
            paths.append(spec.script.parent if can_share(spec.script.parent) else spec.script)
        return paths

    def clean(self) -> None:
        """Remove everything but the logs."""
        shutil.rmtree(self.files, ignore_errors=True)
        if not any(self._directory.iterdir()):
            self._directory.rmdir()


def new_logs() -> Path:
    """Create the directory of a run."""
    _RUNS.mkdir(parents=True, exist_ok=True)
    _prune()
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=_RUNS))


def _prune() -> None:
    oldest = time.strftime("%Y%m%d", time.localtime(time.time() - _KEEP_SECONDS))
    for run in _RUNS.iterdir():
        if run.name < oldest:
            shutil.rmtree(run, ignore_errors=True)
