# SPDX-License-Identifier: GPL-2.0
"""The file that describes real hosts, and what a run on them cannot have."""

import re
import tomllib
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from .build import TOOLS_DIR
from .errors import LabError

_T = TypeVar("_T")
_MODULES = ("module", "test_module", "lnet_module")
_KINDS = {str: "a string", int: "a number", list: "a list"}


@dataclass(frozen=True)
class Host:
    """A machine on which ssh logs in as root, and the interface that the lab may take."""

    address: str
    interface: str


@dataclass(frozen=True)
class Hosts:
    """A hosts file. Its paths are of this machine, except for `shared`."""

    members: list[Host]
    ssh: list[str]
    provider: str
    mtu: int
    modules: dict[str, Path]
    tools: Path
    shared: str


def _take(table: dict[str, Any], key: str, kind: type[_T], default: _T | None = None) -> _T:
    value = table.pop(key, default)
    if value is None:
        raise ValueError(f"{key} is missing")
    if not isinstance(value, kind):
        raise ValueError(f"{key} must be {_KINDS[kind]}")
    return value


def _word(table: dict[str, Any], key: str) -> str:
    value = _take(table, key, str)
    if not re.fullmatch(r"\w[\w.:@%-]*", value):
        raise ValueError(f"'{value}' cannot be the {key}")
    return value


def _nothing_left(table: dict[str, Any]) -> None:
    if table:
        raise ValueError(f"there is no setting called {next(iter(table))}")


def _host(table: object) -> Host:
    if not isinstance(table, dict):
        raise ValueError("each host must be a [[host]] table")
    host = Host(_word(table, "address"), _word(table, "interface"))
    _nothing_left(table)
    return host


def parse(text: str, base: Path) -> Hosts:
    """Read a hosts file whose relative paths start at `base`."""
    table = tomllib.loads(text)
    named = [key for key in _MODULES if key in table or key == "module"]
    hosts = Hosts(
        members=[_host(member) for member in _take(table, "host", list)],
        ssh=[str(word) for word in _take(table, "ssh", list, ["ssh"])],
        provider=_word(table, "provider"),
        mtu=_take(table, "mtu", int, 9000),
        modules={key: base / _take(table, key, str) for key in named},
        tools=base / _take(table, "tools", str, str(TOOLS_DIR)),
        shared=_take(table, "shared", str, ""),
    )
    _nothing_left(table)
    if not hosts.ssh:
        raise ValueError("ssh names no command")
    if len({member.address for member in hosts.members}) < len(hosts.members):
        raise ValueError("a host is listed twice")
    return hosts


def load(path: Path) -> Hosts:
    """Read the hosts file at `path`."""
    try:
        return parse(path.read_text(), path.resolve().parent)
    except (ValueError, OSError) as error:
        raise LabError(f"{path}: {error}") from error


def lacking(hosts: Hosts, args: Namespace) -> str | None:
    """Name something that the options of `run` ask for, and that `hosts` cannot give."""
    kernels = ",".join(map(str, args.kernel or ["fast"]))
    needs = (
        (args.nodes > len(hosts.members), f"{args.nodes} hosts"),
        (kernels != "fast", f"the lab's {kernels} kernel"),
        (args.append, "the lab's kernel command line"),
        (args.adapter or args.dma, "the lab's imitation of an adapter"),
        (args.delay, "the lab's delay on the cable"),
        (args.virtiofs, "virtiofs"),
        (args.icount, "QEMU's instruction count"),
        (args.turn is not None, "machines that can be paused"),
        (args.numa > 1, "the lab's NUMA layout"),
        (args.rails > 1 or args.spare_nic, "the lab's second interface"),
        (args.capture, "a capture of the lab's cable"),
        (args.shared, "a directory shared with this machine"),
        (args.mock_lnet, "the lab's mock of LNet"),
        (args.test_build and args.lustre, "the lab's test build for LNet"),
        (args.test_build and "test_module" not in hosts.modules, "test_module in the hosts file"),
        (args.lustre and "lnet_module" not in hosts.modules, "lnet_module in the hosts file"),
    )
    return next((what for needed, what in needs if needed), None)
