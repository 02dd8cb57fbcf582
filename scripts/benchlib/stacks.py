# SPDX-License-Identifier: GPL-2.0
"""Naming the addresses that perf sampled, and adding the samples up."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping

# Samples by stack. A stack is a task and then functions, the outermost first.
Stacks = Counter[tuple[str, ...]]

_KERNEL_START = 0xFFFF800000000000
# perf marks the parts of a call chain with the highest addresses.
_MARKER_START = 2**64 - 4095
_USER = "[user space]"
_IDLE = "swapper"
_NUMBER = re.compile(r"/.*|[\d_-]+$")
_DISAMBIGUATOR = re.compile(
    r"\[[0-9a-f]{8,16}\]| \(\.llvm\.\d+\)|\.(llvm|isra|part|constprop)\.\d+"
)


class Symbols:
    """The functions of /proc/kallsyms."""

    def __init__(self, kallsyms: str) -> None:
        lines = (line.split() for line in kallsyms.splitlines())
        code = sorted((int(at, 16), " ".join(name)) for at, kind, *name in lines if kind in "tTwW")
        self._addresses = [address for address, _ in code]
        self._names = [name for _, name in code]

    def name(self, address: int) -> str:
        """Return the function at `address`, followed by " [module]" if it is in one."""
        index = bisect_right(self._addresses, address) - 1
        return self._names[index] if index >= 0 else "[unknown]"


def fold(perf_script: str, symbols: Symbols, ps: str) -> Stacks:
    """Read the output of `perf script -F comm,tid,ip`. Tasks of one kind are added together.

    perf misses the names of some new threads, so those of `ps -o tid,comm` come first.
    """
    tasks = dict(line.strip().partition(" ")[::2] for line in ps.splitlines())
    stacks: Stacks = Counter()
    for sample in filter(str.strip, perf_script.split("\n\n")):
        heading, *lines = (line.strip() for line in sample.strip().splitlines())
        comm, _, tid = heading.rpartition(" ")
        task = tasks.get(tid, comm).strip()
        addresses = [a for line in lines if _KERNEL_START <= (a := int(line, 16)) < _MARKER_START]
        # A return address may already be in the next function.
        names = [symbols.name(address - bool(depth)) for depth, address in enumerate(addresses)]
        stacks[_NUMBER.sub("", task) or task, *reversed(names or [_USER])] += 1
    return stacks


def shorten(demangled: str) -> str:
    """Take the hashes and the generic arguments out of a function's name."""
    text = _DISAMBIGUATOR.sub("", demangled).replace("->", "").replace("::<", "<")
    kept, hidden = "", 0
    for character in text:
        if hidden:
            hidden += (character == "<") - (character == ">")
        elif character == "<" and (kept[-1:].isalnum() or kept[-1:] in ("_", "}", ">")):
            hidden = 1
        else:
            kept += character
    # A semicolon would end a folded frame.
    return re.sub(r"^<([\w:]+)>", r"\1", kept).replace("ko2iblnd::", "").replace(";", ",")


def rename(stacks: Stacks, names: Mapping[str, str]) -> Stacks:
    """Return the stacks with other names for some of their frames."""
    renamed: Stacks = Counter()
    for stack, count in stacks.items():
        renamed[tuple(names.get(frame, frame) for frame in stack)] += count
    return renamed


def folded(stacks: Stacks) -> str:
    """Return the format that flame graph tools read."""
    return "".join(f"{';'.join(stack)} {count}\n" for stack, count in sorted(stacks.items()))


def _owner(stack: tuple[str, ...]) -> str:
    """Name the innermost module: the kernel's own functions count for whoever called them."""
    modules = (frame.rpartition(" ")[2] for frame in reversed(stack) if frame.endswith("]"))
    default = "[idle]" if stack[0] == _IDLE else "[kernel]"
    return _USER if stack[-1] == _USER else next(modules, default)


def summary(stacks: Stacks, top: int) -> Iterator[str]:
    """Yield the lines of a report on where the samples fell."""
    tasks, owners, own, within = (Counter[str]() for _ in range(4))
    for stack, count in stacks.items():
        tasks[stack[0]] += count
        owners[_owner(stack)] += count
        own[stack[-1]] += count
        within.update({frame: count for frame in stack if frame.endswith("[ko2iblnd]")})
    for title, counts in (
        ("Tasks", tasks),
        ("Modules, with the kernel functions that they call", owners),
        ("Functions, by themselves", own),
        ("The driver's functions, with all that they call", within),
    ):
        yield f"  {title}"
        for name, count in counts.most_common(top):
            if count * 1000 >= stacks.total():
                yield f"  {count / stacks.total():7.1%}  {name}"
