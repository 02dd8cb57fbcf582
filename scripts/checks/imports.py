# SPDX-License-Identifier: GPL-2.0
"""Finding import cycles between the module's folders, and among the modules of `lnd`."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# These are other crates.
_OUTSIDE = {"compat", "tools"}

_NOT_CODE = re.compile(r'//[^\n]*|"(?:[^"\\]|\\.)*"|\'"\'|pub\((?:in [\w:]+|\w+)\)', re.DOTALL)
_TOKEN = re.compile(r"\w+|::|\S")

ModulePath = tuple[str, ...]


def _leaves(tokens: list[str], prefix: ModulePath) -> Iterator[ModulePath]:
    """Take one path, or one tree of a `use`, from the end of `tokens`, and yield its paths."""
    token = tokens.pop()
    if token == "{":
        while tokens[-1] != "}":
            yield from _leaves(tokens, prefix)
            while tokens[-1] not in (",", "}"):
                tokens.pop()
            if tokens[-1] == ",":
                tokens.pop()
        tokens.pop()
        return

    path = {"crate": (), "super": prefix[:-1], "self": prefix}.get(token, (*prefix, token))
    if tokens and tokens[-1] == "::":
        tokens.pop()
        yield from _leaves(tokens, path)
    else:
        yield path


def named_paths(source: str, module: ModulePath) -> Iterator[ModulePath]:
    """Yield what the code of `module` names through `crate` or `super`, as paths from the root."""
    tokens = _TOKEN.findall(_NOT_CODE.sub(" ", source))[::-1]
    while tokens:
        if tokens[-1] in ("crate", "super"):
            yield from _leaves(tokens, module)
        else:
            tokens.pop()


def find_cycle(sources: dict[ModulePath, str], parent: ModulePath) -> list[str]:
    """Return a cycle among the children of `parent`, each of which imports the next, or nothing.

    What a child takes from `parent` itself could come from any other, so that counts as a cycle.
    The crate root is exempt: it has only what `module!` defines.
    """
    depth = len(parent)
    inside = {path: text for path, text in sources.items() if path[:depth] == parent != path}
    children = {path[depth] for path in inside}
    imports: dict[str, set[str]] = defaultdict(set, {"super": children if parent else set()})

    for module, source in inside.items():
        for path in named_paths(source, module):
            if path[:depth] == parent != path and path[depth] != module[depth]:
                imports[module[depth]].add(path[depth] if path[depth] in children else "super")
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def main() -> int:
    """Check the crate in the directory that the argument names, and return the exit status."""
    top = Path(sys.argv[1])
    sources = {}
    for file in top.glob("*/**/*.rs"):
        parts = file.relative_to(top).with_suffix("").parts
        if parts[0] not in _OUTSIDE:
            sources[parts[:-1] if parts[-1] == "mod" else parts] = file.read_text()

    status = 0
    for parent in ((), ("lnd",)):
        if cycle := find_cycle(sources, parent):
            print(f"{top.joinpath(*parent)}: an import cycle: {' -> '.join(cycle)}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
