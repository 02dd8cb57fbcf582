# SPDX-License-Identifier: GPL-2.0
"""What the lab needs from, and learns about, the machine that it runs on."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from .errors import LabError, say

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def _missing_packages() -> list[str]:
    programs = {"mmdebstrap": "mmdebstrap", "unshare": "util-linux", "mount": "mount"}
    if os.geteuid() != 0:
        programs["newuidmap"] = "uidmap"
    missing = [package for program, package in programs.items() if not shutil.which(program)]
    return missing if KEYRING.exists() else [*missing, "debian-archive-keyring"]


def check_prerequisites() -> None:
    """Make sure that a root can be created here, installing what root can install."""
    if platform.machine() != "x86_64":
        raise LabError(f"the lab needs an x86-64 host, and this one is {platform.machine()}")
    if missing := _missing_packages():
        install = ["apt-get", "install", "--yes", "--no-install-recommends", *missing]
        if os.geteuid() != 0 or not shutil.which("apt-get"):
            raise LabError(f"missing {', '.join(missing)}; on Debian: sudo {' '.join(install)}")
        say(f"installing {', '.join(missing)} on the host")
        subprocess.run(["apt-get", "update", "-qq"], check=False)
        if subprocess.run([*install, "-qq"], check=False).returncode != 0:
            raise LabError(f"could not install {', '.join(missing)}")

    as_user = [] if os.geteuid() == 0 else ["--map-root-user", "--map-auto"]
    probe = subprocess.run(
        ["unshare", "--mount", *as_user, "true"], capture_output=True, text=True, check=False
    )
    if probe.returncode != 0:
        raise LabError(
            "the lab needs mount namespaces: either root with CAP_SYS_ADMIN, or user namespaces "
            f"and a range in /etc/subuid and /etc/subgid ({probe.stderr.strip()})"
        )


def _output(*command: str) -> list[str]:
    if not shutil.which(command[0]):
        return []
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()


def debian_mirror() -> str | None:
    """Return the Debian mirror that the host's apt uses, if it uses one."""
    query = ("--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
    return next(iter(_output("apt-get", "indextargets", *query)), None)


def apt_network_options() -> list[str]:
    """Return the host's apt settings for proxies, retries and the age of a mirror."""
    keys = ("http", "https", "Retries", "Check-Valid-Until", "Check-Date")
    return _output("apt-config", "dump", "--no-empty", *(f"Acquire::{key}" for key in keys))


def tsc_khz() -> int | None:
    """Return the rate of the time stamp counter, of which x86 makes its BogoMIPS."""
    found = re.search(r"^bogomips\s*: ([\d.]+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return round(float(found[1]) * 500) if found else None


def has_kvm() -> bool:
    """Tell whether KVM works. Some sandboxes have a /dev/kvm with no processor support."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return bool(flags & {"vmx", "svm"}) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def cpu_count() -> int:
    """Return the number of CPUs that this process may use."""
    return len(os.sched_getaffinity(0))
