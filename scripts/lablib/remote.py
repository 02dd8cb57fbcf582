# SPDX-License-Identifier: GPL-2.0
"""A run on real hosts. Each is reached by one ssh, and runs scripts/guest/host-init."""

import io
import os
import shlex
import socket
import subprocess
import tarfile
from argparse import Namespace
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from . import hosts, session, stage
from .cache import CHECKOUT
from .errors import LabError, say

# On the host, in a file system in memory that only the run can see.
_STAGE = Path("/run/lab/stage")
_CHECKOUT = _STAGE / "checkout"
_BOOTSTRAP = f"""
mkdir -p /run/lab
mount -n -t tmpfs -o mode=755 tmpfs /run/lab
head -c "$2" | tar -xmz --no-same-owner -C /
NODE=$1 LAB_STAGE={_STAGE} exec bash {_CHECKOUT}/scripts/guest/host-init
"""
_COPIED = ("scripts", "selftests", "Documentation", "packaging")
_TOOLS = ("o2ibctl", "o2ib-peer")
_SSH_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=20")
_SEND_SECONDS = 300
_RESTORE_SECONDS = 120


class Remote:
    """A host, with the channels of a `Vm`. It puts itself back in order when `port` closes."""

    def __init__(self, ssh: list[str], host: hosts.Host, number: int, archive: bytes) -> None:
        self._address = host.address
        words = ["unshare", "--mount", "sh", "-ec", _BOOTSTRAP, "sh", number, len(archive)]
        self.port, port = socket.socketpair()
        self.console, console = socket.socketpair()
        with port, console:
            self._process = subprocess.Popen(
                [*ssh, *_SSH_OPTIONS, "--", host.address, shlex.join(map(str, words))],
                stdin=port.fileno(),
                stdout=port.fileno(),
                stderr=console.fileno(),
                process_group=0,
            )
        self.port.settimeout(_SEND_SECONDS)
        # If ssh has failed, the console says why.
        with suppress(ConnectionError):
            self.port.sendall(archive)

    def execute(self, command: str, **_arguments: object) -> NoReturn:
        """Refuse what only QEMU can do."""
        raise LabError(f"a real host has no {command}: that needs the lab's machines")

    def kill(self) -> None:
        """End the run on the host, and wait until it has given its interface back."""
        for channel in (self.port, self.console):
            with suppress(OSError):
                channel.shutdown(socket.SHUT_RDWR)
        try:
            self._process.wait(_RESTORE_SECONDS)
        except subprocess.TimeoutExpired:
            say(f"{self._address} does not answer, and may be left as the run had set it up")
            self._process.kill()
            self._process.wait()


def _files(config: hosts.Hosts, args: Namespace) -> tuple[dict[Path, Path], dict[str, Path]]:
    """Return what to copy, by its place on the hosts, and the variables that name some of it."""
    files = {_CHECKOUT / name: CHECKOUT / name for name in _COPIED}
    files |= {_STAGE / "bin" / name: config.tools / name for name in _TOOLS}
    standalone = _STAGE / "standalone/ko2iblnd.ko"
    files[standalone] = config.modules["test_module" if args.test_build else "module"]
    variables = {"KO": standalone, "KO_STANDALONE": standalone}
    if args.lustre:
        variables |= {"KO": _STAGE / "lnet/ko2iblnd.ko", "LUSTRE": args.lustre}
        files[variables["KO"]] = config.modules["lnet_module"]
    for path in files.values():
        if not path.exists():
            raise LabError(f"{path} does not exist: build it for the hosts first")
    return files, variables


def _archive(config: hosts.Hosts, args: Namespace) -> bytes:
    files, paths = _files(config, args)
    script = _STAGE / args.script.name
    if any(args.script.is_relative_to(CHECKOUT / name) for name in _COPIED):
        script = _CHECKOUT / args.script.relative_to(CHECKOUT)
    else:
        files[script] = args.script

    exported = {
        **paths,
        "LAB_HOSTS": "yes",
        "NODES": args.nodes,
        "PROVIDER": config.provider,
        "KERNEL_FLAVOUR": "host",
        "MTU": min(args.mtu, config.mtu),
        "RAILS": 1,
        **({"SHARED": config.shared} if config.shared else {}),
        **dict(args.env),
    }
    lines = [f"export {name}={shlex.quote(str(value))}" for name, value in exported.items()]
    lines += [f"lab_interfaces=({shlex.join(host.interface for host in config.members)})"]
    lines += [f"lab_script=({shlex.join([str(script), *args.arguments])})", ""]
    settings = "\n".join(lines).encode()

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1, dereference=True) as tar:
        for place, path in files.items():
            tar.add(path, place, filter=lambda info: None if "__pycache__" in info.name else info)
        info = tarfile.TarInfo(os.path.relpath(_STAGE / "settings", "/"))
        info.size = len(settings)
        tar.addfile(info, io.BytesIO(settings))
    return buffer.getvalue()


def run(args: Namespace) -> int:
    """Run a script on the hosts that `args` name, and return the lab's exit status."""
    config = hosts.load(args.hosts)
    if what := hosts.lacking(config, args):
        raise LabError(f"this run needs {what}")
    archive = _archive(config, args)
    with ExitStack() as cleanup:
        logs = args.logs or stage.new_logs()
        current = session.Session(args.nodes, logs, args.allow_log, args.timeout)
        for number, host in enumerate(config.members[: args.nodes], 1):
            machine = Remote(config.ssh, host, number, archive)
            cleanup.callback(machine.kill)
            current.add(machine)
        current.serve()
    return current.verdict()
