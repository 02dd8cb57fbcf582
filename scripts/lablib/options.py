# SPDX-License-Identifier: GPL-2.0
"""The lab's command line."""

import re
from argparse import REMAINDER, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from . import stock
from .cache import BUILD
from .errors import LabError, say
from .kernel import Kernel
from .selfbuilt import DEFAULT_SERIES, FLAVOURS
from .spec import RunSpec

_ADAPTERS = ("mlx5", "mlx4", "bnxt_re", "hfi1", "hns", "irdma", "qedr")
_MAX_DELAY_MS = 1000
_KERNELS = (*FLAVOURS, *stock.KERNELS)


def between(low: int, high: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not low <= int(text) <= high:
            raise ArgumentTypeError(f"{text} is not between {low} and {high}")
        return int(text)

    return number


def _path(text: str) -> Path:
    return Path(text).resolve()


def directory(text: str) -> Path:
    if not Path(text).is_dir():
        raise ArgumentTypeError(f"{text} is not a directory")
    return _path(text)


def _file(text: str) -> Path:
    if not Path(text).is_file():
        raise ArgumentTypeError(f"{text} is not a file")
    return _path(text)


def _series(text: str) -> str:
    if not re.fullmatch(r"\d+\.\d+", text):
        raise ArgumentTypeError(f"{text} is not a kernel series such as {DEFAULT_SERIES}")
    return text


def regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ArgumentTypeError(f"{text}: {error}") from error
    return text


def _assignment(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", text, re.DOTALL | re.ASCII)):
        raise ArgumentTypeError(f"{text} is not NAME=VALUE")
    return match[1], match[2]


def mebibytes(text: str) -> int:
    """Parse a memory size: 512, 512M or 2G."""
    match = re.fullmatch(r"(\d+)([MG]?)", text.upper())
    size = int(match[1]) * (1024 if match[2] == "G" else 1) if match else 0
    if size < 128:
        raise ArgumentTypeError(f"{text} is not a size of 128M or more, such as 512M or 2G")
    return size


def _delay(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?", text) or float(text) > _MAX_DELAY_MS:
        raise ArgumentTypeError(f"{text} is not a number of milliseconds up to {_MAX_DELAY_MS}")
    return float(text)


def _kernels(text: str) -> list[str | Path]:
    def kernel(name: str) -> str | Path:
        if name in _KERNELS:
            return name
        if "/" not in name:
            choices = ", ".join(_KERNELS)
            raise ArgumentTypeError(f"'{name}' is not one of {choices}, nor a path with a /")
        return directory(name)

    return [kernel(name) for name in text.split(",")]


def _kernel_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    text = f"{', '.join(_KERNELS)}, or a built tree's path; a list gives each node its own"
    add("--kernel", type=_kernels, metavar="KERNEL", help=text)
    add("--series", type=_series, default=DEFAULT_SERIES, help="Linux series (%(default)s)")
    parser.set_defaults(headers_only=False)


def _headers_option(parser: ArgumentParser) -> None:
    text = "prepare the kernel's tree for compiling modules, but build no kernel"
    parser.add_argument("--headers-only", action="store_true", help=text)


def _module_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--lustre", type=directory, metavar="DIR", help="use LNet from this built Lustre tree")
    add("--test-build", action="store_true", help="include in-kernel tests and fault hooks")
    add("--mock-lnet", action="store_true", help="build for a mock of LNet, which tests drive")
    add("--compat", action="store_true", help="use our kernel crate even if the kernel has its own")


def _repeatable(
    parser: ArgumentParser, name: str, kind: Callable[[str], object], metavar: str, text: str
) -> None:
    parser.add_argument(name, type=kind, action="append", default=[], metavar=metavar, help=text)


def _node_options(parser: ArgumentParser) -> None:
    _module_options(parser)
    add = parser.add_argument
    add("--no-build", action="store_true", help="use the module and tools as last built")
    add("--nodes", type=between(1, 32), default=2, metavar="N", help="VMs to start (2)")
    add("--provider", choices=("rxe", "siw"), default="rxe", help="soft-RoCE or soft-iWARP (rxe)")
    add("--adapter", choices=_ADAPTERS, help="have soft-RoCE imitate this provider")
    add("--dma", choices=("swiotlb", "iommu"), help="map through bounce buffers, or an IOMMU")
    add("--delay", type=_delay, default=0, metavar="MS", help="delay each direction of the link")
    add("--cpus", type=between(1, 8), default=1, metavar="N", help="CPUs in each VM (1)")
    add("--numa", type=between(1, 8), default=1, metavar="N", help="NUMA nodes in each VM (1)")
    add("--memory", type=mebibytes, default="2G", metavar="SIZE", help="memory in each VM (2G)")
    add("--image", type=_file, metavar="FILE", help="boot this exported image of the kernel")
    add("--virtiofs", action="store_true", help="share files over virtiofs even if there is 9p")
    add("--icount", action="store_true", help="guest time counts instructions, 1 ns each")
    add("--turn", type=between(0, 1), metavar="0|1", help="run only in every other 0.1 s")
    add("--mtu", type=between(576, 65520), default=9000, metavar="N", help="link MTU (9000)")
    add("--rails", type=between(1, 2), default=1, metavar="N", help="2 adds eth1 and rdma1")
    add("--spare-nic", action="store_true", help="add spare0, unconfigured, on eth0's segment")
    add("--capture", type=_path, metavar="FILE", help="record node 1's eth0 as a pcap file")
    add("--shared", type=_path, metavar="DIR", help="use DIR as $SHARED, and keep it")
    add("--logs", type=_path, metavar="DIR", help="write the kernels' logs to DIR")
    add("--timeout", type=between(1, 10**7), metavar="SECONDS", help="fail after this long")
    _repeatable(parser, "--append", str, "WORDS", "add to the kernel's command line")
    _repeatable(parser, "--allow-log", regex, "REGEX", "a kernel warning that is expected")
    _repeatable(parser, "--env", _assignment, "NAME=VALUE", "set a variable on the nodes")
    _repeatable(parser, "--bind", directory, "DIR", "let the nodes read DIR too")


def _parameter(text: str) -> str:
    if not re.fullmatch(r"\w+=[^\s,]+", text):
        raise ArgumentTypeError(f"{text} is not a module parameter such as use_srq=0")
    return text


def load_options(parser: ArgumentParser, seconds: int) -> None:
    """Add the options that shape a load of the benchmark."""
    add = parser.add_argument
    add("--seconds", type=between(1, 60), default=seconds, metavar="S", help="a load (%(default)s)")
    add("--connections", type=between(10, 10**5), default=1000, metavar="N", help="a crowd (1000)")
    _repeatable(parser, "--parameter", _parameter, "NAME=VALUE", "for this module, never for C")


def parser() -> ArgumentParser:
    """Return the parser for all commands."""
    top = ArgumentParser(
        prog="scripts/lab",
        description="Build ko2iblnd and run it in virtual machines.",
        epilog="Every command first sets up what it needs. See Documentation/lab.md.",
    )
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, text: str) -> ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        _kernel_options(sub)
        return sub

    sub = command("setup", "create the toolchain root and build a kernel")
    sub.add_argument("--refresh", action="store_true", help="move to the newest point release")

    sub = command("exec", "run a command in the toolchain root")
    sub.add_argument("--no-kernel", action="store_true", help="need no kernel; leave $KDIR unset")
    _headers_option(sub)
    sub.add_argument("--linters", action="store_true", help="install ruff and mypy first")
    sub.add_argument("--lustre", type=directory, metavar="DIR", help="share DIR, as $LUSTRE")
    _repeatable(sub, "--bind", directory, "DIR", "share DIR too")
    sub.add_argument("program", metavar="COMMAND")
    sub.add_argument("arguments", nargs=REMAINDER, metavar="ARGS").required = False

    sub = command("build", "build the module and the tools, and print their paths")
    _module_options(sub)
    sub.add_argument("--only", choices=("module", "tools"), help="leave the other alone")
    _headers_option(sub)

    command("export", "make Debian packages of the kernel and its headers, and print their paths")

    sub = command("run", "run a bash script as root on every node at once")
    _node_options(sub)
    sub.add_argument("--hosts", type=_file, metavar="FILE", help="use these real hosts, not VMs")
    sub.add_argument("script", type=_file, metavar="SCRIPT")
    sub.add_argument("arguments", nargs=REMAINDER, metavar="ARGS").required = False

    sub = command("shell", "open a root shell on every node, side by side")
    _node_options(sub)
    sub.set_defaults(script=None, arguments=[], hosts=None)

    sub = command("profile", "draw a flame graph of one of the benchmark's loads")
    _node_options(sub)
    load_options(sub, seconds=10)
    add = sub.add_argument
    add("--baseline", action="store_true", help="profile the other side: C, or perftest")
    add("--top", type=between(1, 1000), default=20, metavar="N", help="lines in each list (20)")
    add("--output", type=_path, default=BUILD / "profile", metavar="DIR", help="(build/profile)")
    add("case", type=regex, metavar="CASE", help="one of scripts/bench --list, such as put-280")
    sub.set_defaults(script=None, arguments=[])
    return top


def choose_kernel(args: Namespace) -> None:
    """Without --kernel, take the stock kernel that the Lustre tree was built for, or else fast."""
    lustre = getattr(args, "lustre", None)
    args.kernel = args.kernel or [(lustre and stock.built_for(lustre)) or "fast"]


def check(args: Namespace) -> None:
    """Refuse combinations of `run` options that cannot work."""
    if args.cpus % args.numa != 0:
        raise LabError(f"--cpus {args.cpus} cannot be divided among --numa {args.numa} nodes")
    if len(args.kernel) not in (1, args.nodes):
        raise LabError(f"--kernel names {len(args.kernel)} kernels for {args.nodes} nodes")
    if args.mock_lnet and args.lustre:
        raise LabError("--mock-lnet takes the place of --lustre, so give only one")
    if (args.adapter or args.dma) and args.provider != "rxe":
        raise LabError("--adapter and --dma work on soft-RoCE, and not with --provider siw")
    if args.dma and args.adapter == "hfi1":
        raise LabError("--dma has no meaning for hfi1, whose verbs take kernel addresses")
    if len(args.kernel) > 1 and (args.lustre or args.image):
        raise LabError("--lustre and --image are for one kernel, and --kernel names several")


def run_spec(args: Namespace, kernels: list[Kernel]) -> RunSpec:
    """Collect the options of `run` or `shell`."""
    for kernel in kernels:
        if not kernel.has(option := f"RDMA_{args.provider.upper()}"):
            raise LabError(f"{kernel.name} has no {args.provider}: it lacks CONFIG_{option}")
    values = vars(args) | {"kernels": kernels * (args.nodes // len(kernels))}
    spec = RunSpec(**{field.name: values[field.name] for field in fields(RunSpec)})
    for kernel in kernels:
        if spec.imitates and kernel.arch.is_foreign:
            raise LabError(f"--adapter and --dma need an x86-64 kernel, and {kernel.name} is not")
        if spec.dma and not kernel.has("DMA_API_DEBUG"):
            say(f"{kernel.name} lacks CONFIG_DMA_API_DEBUG, so fewer mistakes will be seen")
        if spec.uses_virtiofs(kernel) and not kernel.has("VIRTIO_FS"):
            lacks = "CONFIG_VIRTIO_FS" if spec.virtiofs else "9p and CONFIG_VIRTIO_FS"
            raise LabError(f"a node cannot mount its root: {kernel.name} lacks {lacks}")
    return spec
