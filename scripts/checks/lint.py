# SPDX-License-Identifier: GPL-2.0
"""The linters, which all run in the toolchain root."""

from collections.abc import Iterator
from pathlib import Path

from lablib.build import TOOLS_SOURCE
from lablib.cache import BUILD, CHECKOUT

from .check import LAB, Check

_EXEC = [LAB, "exec", "--no-kernel"]
_MANIFEST = ["--manifest-path", str(TOOLS_SOURCE / "Cargo.toml")]


def _files(*directories: str) -> Iterator[Path]:
    for directory in directories:
        for path in sorted((CHECKOUT / directory).rglob("*")):
            relative = path.relative_to(CHECKOUT)
            if path.is_file() and not {"target", "__pycache__"} & set(relative.parts):
                yield relative


def _scripts(suffix: str, interpreters: tuple[bytes, ...]) -> list[str]:
    def matches(path: Path) -> bool:
        with (CHECKOUT / path).open("rb") as file:
            first = file.readline().strip()
        return path.suffix == suffix or (first.startswith(b"#!") and first.endswith(interpreters))

    return [str(path) for path in _files(".ci", "scripts", "selftests") if matches(path)]


def _with_kernel(script: str, *arguments: str) -> list[str]:
    return [LAB, "exec", "sh", "-c", script, "lint", *arguments]


def _module_clippy(name: str, *variables: str) -> Check:
    make = ["-s", f"M={CHECKOUT}", f"MO={BUILD / name}", *variables, "modules"]
    script = 'exec make -C "$KDIR" CLIPPY=1 KRUSTFLAGS=-Dwarnings KCFLAGS=-Werror "$@"'
    return Check(f"lint:{name}", _with_kernel(script, *make))


def _compat_clippy() -> Check:
    make = [str(BUILD / "clippy-compat"), "-s", "-j2", "CLIPPY=1", "KO2IBLND_TEST=1"]
    make += ["KRUSTFLAGS=-Dwarnings", "KCFLAGS=-Werror", "modules"]
    script = ["sh", "-c", 'exec scripts/kbuild "$KDIR" "$@"', "lint"]
    return Check("lint:clippy-compat", [LAB, "exec", "--kernel", "debian-6.12", *script, *make])


def checks() -> list[Check]:
    """Return the linters, the quickest first."""
    module = [path for path in _files("rust") if not path.is_relative_to("rust/tools")]
    rust = [str(path) for path in module if path.suffix == ".rs"]
    c = [str(path) for path in [*module, *_files("selftests")] if path.suffix in (".c", ".h")]
    python = _scripts(".py", (b"python3",))
    ruff = [*_EXEC, "--linters", "ruff", "--config", "scripts/pyproject.toml"]
    mypy = [*_EXEC, "--linters", "mypy", "--config-file", "scripts/pyproject.toml"]
    checkpatch = 'exec "$KSRC/scripts/checkpatch.pl" --no-tree --quiet --show-types --file "$@"'
    clippy = ["cargo", "clippy", *_MANIFEST, "--locked", "--workspace", "--all-targets"]
    return [
        Check("lint:rustfmt", [*_EXEC, "rustfmt", "--check", "--edition=2021", *rust]),
        Check("lint:imports", [*_EXEC, "python3", "scripts/checks/imports.py", "rust"]),
        Check("lint:cargo-fmt", [*_EXEC, "cargo", "fmt", *_MANIFEST, "--all", "--check"]),
        Check("lint:ruff", [*ruff, "check", "--no-cache", *python]),
        Check("lint:ruff-format", [*ruff, "format", "--no-cache", "--diff", *python]),
        Check("lint:mypy", [*mypy, f"--cache-dir={BUILD / 'mypy'}", *python]),
        Check("lint:shellcheck", [*_EXEC, "shellcheck", "-xfgcc", *_scripts(".sh", (b"sh",))]),
        Check("lint:checkpatch", _with_kernel(checkpatch, *c)),
        _module_clippy("clippy"),
        _module_clippy("clippy-test", "KO2IBLND_TEST=1"),
        _module_clippy("clippy-lnet", "KO2IBLND_LNET_RUST=1", "KO2IBLND_TEST=1"),
        _compat_clippy(),
        Check("lint:cargo-clippy", [*_EXEC, *clippy, "--", "-Dwarnings"]),
    ]
