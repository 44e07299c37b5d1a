"""The machine and the libraries that a run depends on."""

import importlib.metadata
import os
import platform

import psutil

from haloperf import units, version


def usable_cpus() -> tuple[int, ...]:
    """List the logical CPUs that this process may run on."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return tuple(sorted(allowed))


def describe() -> dict[str, str]:
    """Describe this node."""
    return {
        "platform": platform.platform(),
        "cores": str(psutil.cpu_count(logical=False)),
        "logical_cpus": str(psutil.cpu_count()),
        "memory": units.format_bytes(psutil.virtual_memory().total),
    }


def libraries(*packages: str) -> dict[str, str]:
    """Name the versions of haloperf, Python and some packages."""
    return {
        "haloperf": version.VERSION,
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in packages},
    }
