"""Global RnBk grids, generated once and then cached."""

import contextlib
import importlib.metadata
import logging
import re
import uuid
import zipfile
from pathlib import Path

import numpy as np

from haloperf import cache, free_memory, units
from haloperf.errors import InputError
from haloperf.workload.grid import mesh

_NAME = re.compile(r"R(\d{1,4})B(\d{1,2})", re.IGNORECASE | re.ASCII)
_ARRAYS = ("c2e", "c2v", "e2v", "cell_lonlat", "vertex_lonlat")
_GENERATOR_BYTES_PER_CELL = 1300  # Peak resident memory for R2B7.

_log = logging.getLogger(__name__)


def parse_name(text: str) -> tuple[int, int] | None:
    """Return root and bisections of a name such as R2B5 or R02B05, or None for any other text."""
    match = _NAME.fullmatch(text)
    if not match or int(match[1]) == 0:
        return None
    return int(match[1]), int(match[2])


def cell_count(root: int, bisections: int) -> int:
    """Count the cells of a global grid without building it."""
    return int(20 * root**2 * 4**bisections)


def global_grid(root: int, bisections: int) -> mesh.Grid:
    """Load a global grid from the cache, generating it if it is absent or damaged."""
    name = f"R{root}B{bisections}"
    path = _cache_path(root, bisections)
    unless_unusable = contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
    with unless_unusable, path.open("rb") as file, np.load(file) as stored:
        return mesh.Grid(name, "global", *(stored[array] for array in _ARRAYS))
    grid = _generate(name, cell_count(root, bisections))
    _store(grid, path)
    return grid


def is_cached(root: int, bisections: int) -> bool:
    """Tell whether a grid has been generated before."""
    return _cache_path(root, bisections).exists()


def _cache_path(root: int, bisections: int) -> Path:
    return cache.folder("grids") / f"R{root}B{bisections}-{importlib.metadata.version('icon-grid-generator')}.npz"


def _generate(name: str, cells: int) -> mesh.Grid:
    needed = cells * _GENERATOR_BYTES_PER_CELL
    allowance = free_memory.allowances()[0]
    if needed > allowance.free_bytes:
        raise InputError(
            f"Generating {name} ({cells:,} cells) takes about {units.format_bytes(needed)} of memory, and "
            f"{allowance}. Choose a coarser grid or pass a grid file."
        )
    _log.info("generating %s (%s cells); later runs take it from the cache", name, f"{cells:,}")
    import grid_generator

    # Spring optimisation moves vertices a little and changes no neighbour, at many times the cost.
    generated = grid_generator.generate_grid(name, optimize_global=False, max_cells=None)
    edges, new_edge = _in_order_of_cells(generated.cell_edges)
    vertices, new_vertex = _in_order_of_cells(generated.cells)
    return mesh.Grid(
        name,
        "global",
        c2e=new_edge[generated.cell_edges],
        c2v=new_vertex[generated.cells],
        e2v=new_vertex[generated.edges[edges]],
        cell_lonlat=np.deg2rad([generated.lon, generated.lat]),
        vertex_lonlat=np.deg2rad([generated.vertex_lon[vertices], generated.vertex_lat[vertices]]),
    )


def _in_order_of_cells(table: mesh.Indices) -> tuple[mesh.Indices, mesh.Indices]:
    """Number edges or vertices as the cells meet them. Return the old number of each new one, and the reverse.

    The generator numbers them by the bisection that made them, which scatters neighbours in memory.
    """
    _, first_uses = np.unique(table, return_index=True)
    old_by_new = np.argsort(first_uses)
    return old_by_new.astype(np.int32), np.argsort(old_by_new).astype(np.int32)


def _store(grid: mesh.Grid, path: Path) -> None:
    unfinished = path.with_name(f".{uuid.uuid4().hex}.npz")
    try:
        np.savez(unfinished, **{array: getattr(grid, array) for array in _ARRAYS})
        unfinished.replace(path)
    except OSError as error:
        _log.info("%s could not be cached in %s: %s", grid.name, path.parent, error.strerror)
    finally:
        unfinished.unlink(missing_ok=True)
