# SPDX-License-Identifier: GPL-2.0
"""Running commands in the toolchain root."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from .cache import CACHE, CHECKOUT, LABLIB
from .errors import LabError

ROOT = CACHE / "root"
VENV = CACHE / "venv"
CARGO_HOME = CACHE / "cargo"

_CA_BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")
# The root gets a copy under a name of its own, which its packages never rewrite.
_HOST_CA_BUNDLE = CACHE / "host-ca.crt"
_CA_VARIABLES = ("SSL_CERT_FILE", "CARGO_HTTP_CAINFO", "GIT_SSL_CAINFO", "PIP_CERT")
_NETWORK_FILES = (Path("/etc/resolv.conf"), Path("/etc/hosts"), Path("/etc/pip.conf"))
_PASSED_VARIABLES = ("TERM", "NO_COLOR", "RUST_BACKTRACE", "RUSTFLAGS", "RUSTDOCFLAGS")
_PASSED_PREFIXES = ("CARGO_", "KO2IBLND_", "PROPTEST_", "PIP_INDEX_", "PIP_EXTRA_INDEX_")
_SYSTEM_DIRECTORIES = ("bin", "etc", "lib", "lib64", "sbin", "usr")

Command = Sequence[str | Path]


def share_host_settings() -> None:
    """Let the root trust the certificates, and use the cargo registries, that the host does."""
    cargo = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    _mirror(Path(os.environ.get("SSL_CERT_FILE") or _CA_BUNDLE), _HOST_CA_BUNDLE)
    _mirror(cargo / "config.toml", CARGO_HOME / "config.toml")


def _mirror(source: Path, copy: Path) -> None:
    if not source.is_file():
        copy.unlink(missing_ok=True)
        return
    data = source.read_bytes()
    if not copy.exists() or copy.read_bytes() != data:
        copy.parent.mkdir(parents=True, exist_ok=True)
        partial = copy.with_suffix(f".{os.getpid()}")
        partial.write_bytes(data)
        partial.replace(copy)


def _environment() -> dict[str, str]:
    env = {
        name: value
        for name, value in os.environ.items()
        if name in _PASSED_VARIABLES
        or name.startswith(_PASSED_PREFIXES)
        or name.lower().endswith("_proxy")
    }
    if _HOST_CA_BUNDLE.exists():
        env |= dict.fromkeys(_CA_VARIABLES, str(_HOST_CA_BUNDLE))
    return env | {
        "PATH": f"/usr/sbin:/usr/bin:/sbin:/bin:{VENV}/bin",
        "HOME": "/root",
        "LANG": "C.UTF-8",
        "CARGO_HOME": str(CARGO_HOME),
        "KO2IBLND_LAB_CACHE": str(CACHE),
    }


def outermost(paths: Iterable[Path]) -> list[Path]:
    """Drop each path that lies within another."""
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not any(path.is_relative_to(outer) for outer in kept):
            kept.append(path)
    return kept


def can_share(directory: Path) -> bool:
    """Tell whether a host directory can appear in the root without hiding part of it."""
    return len(directory.parts) > 1 and directory.parts[1] not in _SYSTEM_DIRECTORIES


def in_root(
    command: Command,
    *,
    binds: Iterable[Path] = (),
    cwd: Path = CHECKOUT,
    env: Mapping[str, str] | None = None,
    all_users: bool = False,
    host_tmp: bool = True,
) -> list[str]:
    """Return the host command that runs `command` in the root.

    Each step replaces the one before, so the process that the caller starts is
    the command itself. The checkout, the cache and `binds` keep their paths, and
    /tmp is the host's or else empty. An ordinary user appears as root; `all_users`
    maps the subordinate ids too, for packages that own files as someone else.
    """
    shared = [Path("/dev"), Path("/proc"), Path("/sys"), CHECKOUT, CACHE, *binds]
    shared += [Path("/tmp")] if host_tmp else []
    shared += [path for path in _NETWORK_FILES if path.exists()]
    for path in shared:
        if Path("/usr/bin").is_relative_to(path):
            raise LabError(f"cannot share {path} with the root: it would hide the toolchain")

    unshare = ["unshare", "--mount"]
    if os.geteuid() != 0:
        unshare += ["--map-root-user", *(["--map-auto"] if all_users else [])]
    variables = _environment() | dict(env or {})
    words: Command = [
        *("env", "-i", *(f"{name}={value}" for name, value in variables.items())),
        *unshare,
        *("sh", LABLIB / "enter.sh", ROOT, cwd, *outermost(shared), "--", *command),
    ]
    return [str(word) for word in words]
