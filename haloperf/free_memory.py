"""How much more memory this process may use: what its node has free, and what its cgroups allow.

Slurm's --mem and containers set their limits through cgroups, where the node's free memory does not show them.
"""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

from haloperf import units

_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


class Allowance(NamedTuple):
    """One limit on memory. The processes of a node that share it have the same `pool`."""

    pool: str
    free_bytes: int
    cgroup_limit_bytes: int | None = None

    def __str__(self) -> str:
        free = f"{units.format_bytes(self.free_bytes)} is free"
        if self.cgroup_limit_bytes is None:
            return free
        limit = units.format_bytes(self.cgroup_limit_bytes)
        return f"{free} under a cgroup's memory limit of {limit}, such as Slurm's --mem or a container sets"


class _Version(NamedTuple):
    """What a version of cgroups calls its folder, its files, and the lines of `memory.stat` that count cached files."""

    mount: str
    limit_files: tuple[str, ...]
    usage_file: str
    cache_lines: tuple[str, ...]


# Beyond memory.high a process is throttled, which spoils a measurement as much as being killed does.
_V2 = _Version("", ("memory.max", "memory.high"), "memory.current", ("inactive_file", "active_file"))
_V1 = _Version(
    "memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")
)


def allowances() -> list[Allowance]:
    """List the limits on this process's memory, the tightest first."""
    limits = [Allowance("node", psutil.virtual_memory().available), *_of_cgroups()]
    return sorted(limits, key=lambda allowance: allowance.free_bytes)


def _of_cgroups() -> Iterator[Allowance]:
    """Yield the limits of the process's own group and of those above it. A container sees only its own, as the root."""
    for line in _text_of(_MEMBERSHIP_FILE).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        version = _V1 if controllers else _V2
        group = PurePosixPath(path.lstrip("/"))
        for ancestor in (group, *group.parents):
            if allowance := _of_group(_CGROUPS / version.mount / ancestor, version):
                yield allowance


def _of_group(folder: Path, version: _Version) -> Allowance | None:
    figures = dict(line.split() for line in _text_of(folder / "memory.stat").splitlines())
    limit_texts = [_text_of(folder / name) for name in version.limit_files]
    limit_texts.append(figures.get("hierarchical_memory_limit", ""))  # In v1, that of a parent that is out of sight.
    limits = [int(text) for text in limit_texts if text.isdecimal()]
    if not limits:
        return None
    # The kernel drops cached files before it kills anything.
    cached_bytes = sum(int(figures.get(name, 0)) for name in version.cache_lines)
    used_bytes = max(0, int(_text_of(folder / version.usage_file) or 0) - cached_bytes)
    # Two containers give their groups the same path, but not the same inode.
    return Allowance(f"cgroup {folder.stat().st_ino}", max(0, min(limits) - used_bytes), min(limits))


def _text_of(file: Path) -> str:
    """Return a file's text. Other systems, and groups without a limit, lack these files."""
    try:
        return file.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
