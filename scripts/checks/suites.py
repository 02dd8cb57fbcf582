# SPDX-License-Identifier: GPL-2.0
"""Finding the kselftests, and reading how each wants to be run from its header."""

import re
import shlex
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from lablib import hosts
from lablib import options as lab
from lablib.cache import CHECKOUT
from lablib.errors import LabError

from .check import LAB, Check
from .ktap import KtapReader

SELFTESTS = CHECKOUT / "selftests"

_DIRECTIVE = re.compile(r"# lab-([a-z-]+):(.*)")
# Unless a suite asks for more, so that a hang cannot hold up the whole run.
_DEFAULT_OPTIONS = ("--timeout", "600")


@dataclass(frozen=True)
class Variant:
    """One way to run a suite."""

    name: str
    options: list[str]
    slow: bool


@dataclass
class Header:
    """The "# lab-...:" lines in the comment that opens a suite."""

    options: list[str] = field(default_factory=list)
    variants: list[Variant] = field(default_factory=list)
    tags: set[str] = field(default_factory=set)


def parse_header(text: str) -> Header:
    """Read a suite's directives. A mistake is an error, lest a variant silently go unrun."""
    header = Header()
    for line in takewhile(lambda line: line[:1] in ("#", ""), text.splitlines()):
        if not (directive := _DIRECTIVE.fullmatch(line)):
            continue
        match directive[1], shlex.split(directive[2]):
            case "options", words:
                header.options += words
            case ("variant" | "slow-variant") as kind, [name, *words] if name[:1].isalnum():
                header.variants.append(Variant(name, words, kind == "slow-variant"))
            case "tags", words if set(words) <= {"host", "slow"}:
                header.tags.update(words)
            case _:
                raise ValueError(f"cannot understand '{line}'")
    return header


def _unfit(header: Header, options: list[str], path: Path, hosts_file: Path) -> str | None:
    """Say why a variant is not for real hosts."""
    if "host" in header.tags:
        return "it runs on this machine"
    config = hosts.load(hosts_file)
    args = lab.parser().parse_args(["run", *options, str(path)])
    # An adapter runs what is meant for the software provider that is most like it.
    if "--provider" in options and (args.provider == "siw") != (config.provider == "siw"):
        return f"it is for {args.provider}"
    what = hosts.lacking(config, args)
    return what and f"it needs {what}"


def _checks_of(path: Path, lab_options: list[str], cases: str, real: Path | None) -> list[Check]:
    try:
        header = parse_header(path.read_text())
    except ValueError as error:
        raise LabError(f"{path}: {error}") from error
    suite = str(path.relative_to(SELFTESTS).with_suffix(""))
    selection = f"KO2IBLND_CASES={cases}"
    checks = []
    for variant in header.variants or [Variant("", [], slow=False)]:
        options = [*_DEFAULT_OPTIONS, *header.options, *variant.options, *lab_options]
        options += ["--hosts", str(real)] if real else []
        if real and (reason := _unfit(header, options, path, real)):
            command = ["echo", f"1..1\nok 1 on real hosts, as {reason} # SKIP"]
        elif "host" in header.tags:
            command = ["env", selection, "bash", str(path), *options]
        else:
            command = [LAB, "run", "--env", selection, *options, str(path)]
        name = f"{suite}:{variant.name}" if variant.name else suite
        checks.append(Check(name, command, KtapReader, variant.slow or "slow" in header.tags))
    return checks


def checks(
    directory: Path, lab_options: list[str], cases: str, real: Path | None = None
) -> list[Check]:
    """Return every variant of every suite in `directory`, to run the `cases` that match.

    They run in the lab, or on the hosts of the file `real`.
    """
    paths = [path for path in sorted(directory.glob("*.sh")) if path.name != "lib.sh"]
    return [check for path in paths for check in _checks_of(path, lab_options, cases, real)]
