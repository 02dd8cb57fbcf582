# SPDX-License-Identifier: GPL-2.0
"""The lab's commands."""

import os
import signal
import subprocess
from argparse import Namespace
from pathlib import Path
from types import FrameType
from typing import NoReturn

from benchlib import profile

from . import build, debs, options, remote, selfbuilt, session, stock, supplied, toolchain
from .errors import LabError, say
from .kernel import Kernel
from .root import ROOT, can_share, in_root
from .spec import RunSpec


def _ready_kernel(args: Namespace, name: str | Path, *, refresh: bool = False) -> Kernel:
    toolchain.ensure_root()
    if isinstance(name, Path):
        return supplied.ready(name, headers_only=args.headers_only)
    if name in stock.KERNELS:
        return stock.ready(name, refresh=refresh)
    tree = selfbuilt.find(name, args.series, refresh=refresh)
    return selfbuilt.ready(tree, headers_only=args.headers_only)


def _only_kernel(args: Namespace) -> Kernel:
    if len(args.kernel) > 1:
        raise LabError(f"{args.command} takes one kernel, not a list")
    return _ready_kernel(args, args.kernel[0])


def _run_spec(args: Namespace) -> RunSpec:
    return options.run_spec(args, [_ready_kernel(args, name) for name in args.kernel])


def _setup(args: Namespace) -> int:
    for name in args.kernel:
        chosen = _ready_kernel(args, name, refresh=args.refresh)
        say(f"ready\n  root:   {ROOT}\n  source: {chosen.source}\n  KDIR:   {chosen.build_dir}")
    return 0


def _exec(args: Namespace) -> NoReturn:
    toolchain.ensure_root()
    if args.linters:
        toolchain.ensure_linters()
    env = {"CARGO_TARGET_DIR": os.environ.get("CARGO_TARGET_DIR", str(build.CARGO_TARGET))}
    binds = list(args.bind)
    if not args.no_kernel:
        chosen = _only_kernel(args)
        binds += [chosen.source, chosen.build_dir]
        env |= {"KDIR": str(chosen.build_dir), "KSRC": str(chosen.source)}
        env |= dict(flag.split("=", 1) for flag in chosen.make_flags)
    if args.lustre:
        env["LUSTRE"] = str(args.lustre)
        binds.append(args.lustre)
    cwd = Path.cwd()
    if can_share(cwd):
        binds.append(cwd)
    command = in_root([args.program, *args.arguments], binds=binds, cwd=cwd, env=env)
    # Python ignores SIGPIPE, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(command[0], command)


def _build(args: Namespace) -> int:
    toolchain.ensure_root()
    if args.only != "tools":
        variant = (args.lustre, args.test_build, args.compat, args.mock_lnet)
        module = build.Module(_only_kernel(args), *variant)
        module.build()
        print(module.path)
    if args.only != "module":
        tools = build.Tools()
        tools.build()
        print(*tools.programs(), sep="\n")
    return 0


def _export(args: Namespace) -> int:
    name = _only_kernel(args).flavour
    if name not in selfbuilt.FLAVOURS:
        raise LabError("only a kernel that the lab has built can be exported")
    print(*debs.export(selfbuilt.find(name, args.series)), sep="\n")
    return 0


def _run(args: Namespace) -> int:
    options.check(args)
    if args.hosts:
        return remote.run(args)
    return session.run(_run_spec(args))


def _profile(args: Namespace) -> int:
    options.check(args)
    return profile.run(args, _run_spec(args))


def _terminate(number: int, _frame: FrameType | None) -> NoReturn:
    raise SystemExit(128 + number)


def main() -> int:
    """Run the command that the arguments name, and return the exit status."""
    args = options.parser().parse_args()
    options.choose_kernel(args)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _terminate)
    commands = {"setup": _setup, "exec": _exec, "build": _build, "run": _run, "shell": _run}
    commands["profile"] = _profile
    commands["export"] = _export
    try:
        return commands[args.command](args)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (LabError, OSError) as error:
        say(str(error))
    except subprocess.CalledProcessError as error:
        say(f"a command in the toolchain root exited with status {error.returncode}")
    return 1
