"""The MPI library that mpi4py has loaded. None of this needs MPI_Init."""

from collections.abc import Iterable
from pathlib import Path

import psutil
from mpi4py import MPI

from haloperf.results import environment


def version() -> str:
    """Return the library's name and version."""
    first_line = MPI.Get_library_version().strip("\0\n").splitlines()[0]
    return " ".join(first_line.replace("Version:", "").split())


def files() -> list[Path]:
    """List the loaded files of the library. The list is empty on macOS, where psutil cannot tell."""
    if not hasattr(psutil.Process, "memory_maps"):
        return []
    paths = dict.fromkeys(Path(region.path) for region in psutil.Process().memory_maps())
    return [path for path in paths if path.name.startswith("libmpi") and path.is_file()]


def ignored(names: Iterable[str]) -> list[str]:
    """Return the variables that are meant for an MPI library, and that this one does not read."""
    names = list(names)
    family = environment.family(version())
    unknown = _unknown_to_mpich(names) if family == "MPICH" else []
    return [name for name in names if name in unknown or environment.belongs_elsewhere(name, family)]


def _unknown_to_mpich(names: Iterable[str]) -> list[str]:
    """Return the variables that are named like MPICH's, and that the loaded MPICH does not have.

    The names change between versions, but the library's files spell out each one that it reads.
    """
    mpich_names = [name for name in names if name.startswith(("MPICH_", "MPIR_CVAR_"))]
    if not mpich_names:
        return []
    binary = b"".join(path.read_bytes() for path in files())
    if b"MPIR_CVAR_" not in binary:
        return []  # The names are not in these files, so nothing can be said.
    return [name for name in mpich_names if f"{name}\0".encode() not in binary]
