"""The MPI library that mpi4py has loaded. None of this needs MPI_Init."""

from collections.abc import Iterable
from pathlib import Path

import psutil
from mpi4py import MPI

from haloperf.results import environment


def version() -> str:
    """Return the library's name and version."""
    return " ".join(MPI.Get_library_version().strip("\0\n").splitlines()[0].replace("Version:", "").split())


def files() -> list[Path]:
    """List the loaded files of the library."""
    paths = dict.fromkeys(Path(region.path) for region in psutil.Process().memory_maps())
    return [path for path in paths if path.name.startswith("libmpi") and path.is_file()]


def ignored(names: Iterable[str]) -> list[str]:
    """Return the variables that are meant for an MPI library, and that this one does not read."""
    family, names = environment.family(version()), list(names)
    own = [name for name in names if family == "MPICH" and name.startswith(("MPICH_", "MPIR_CVAR_"))]
    # MPICH's names change between versions, and its code spells out each one that it reads.
    code = b"".join(path.read_bytes() for path in files()) if own else b""
    unknown = [name for name in own if b"MPIR_CVAR_" in code and f"{name}\0".encode() not in code]
    return [name for name in names if name in unknown or environment.belongs_elsewhere(name, family)]
