"""Which rank owns each cell."""

import importlib
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from haloperf.errors import InputError
from haloperf.workload.grid import mesh

Method: TypeAlias = Literal["geometric", "metis"]

# Like ICON, compare coordinates in fixed point, so that rounding noise does not break ties.
_STEPS_PER_RADIAN = 2**27


def require_enough_cells(grid_name: str, cells: int, ranks: int) -> None:
    """Refuse a job in which some rank would own nothing."""
    if ranks > cells:
        raise InputError(
            f"There are more ranks ({ranks}) than cells in {grid_name} ({cells}). Use fewer ranks or a finer grid."
        )


def is_installed(method: Method) -> bool:
    """Tell whether a method can be used here."""
    try:
        return method != "metis" or bool(importlib.import_module("pymetis"))
    except ImportError:
        return False


def require_installed(method: Method, ranks: int) -> None:
    """Refuse a method whose library is missing. One rank needs no partition."""
    if ranks > 1 and not is_installed(method):
        raise InputError(
            "A METIS partition needs pymetis. Run 'pip install pymetis', which on aarch64 needs a C++ compiler, "
            "or make the run with --partition geometric."
        )


def cell_owners(grid: mesh.Grid, ranks: int, method: Method) -> mesh.Indices:
    """Give every cell to one rank, and every rank at least one cell."""
    require_enough_cells(grid.name, grid.size("cell"), ranks)
    require_installed(method, ranks)
    if ranks == 1:
        return np.zeros(grid.size("cell"), dtype=np.int32)
    return _geometric(grid, ranks) if method == "geometric" else _metis(grid, ranks)


def _geometric(grid: mesh.Grid, ranks: int) -> mesh.Indices:
    """Bisect recursively along the longer extent, as ICON's `divide_cells_by_location` does."""
    lon, lat = _cell_positions(grid)
    owners = np.empty(len(lon), dtype=np.int32)
    pending = [(np.arange(len(lon)), 0, ranks)]  # Some cells, and the first and the count of the ranks that get them.
    while pending:
        cells, first_rank, count = pending.pop()
        if count == 1:
            owners[cells] = first_rank
            continue
        position = lat[cells] if _is_taller_than_wide(lon[cells], lat[cells]) else lon[cells]
        half = count // 2
        cut = len(cells) * half // count
        sort_keys = (position << 32) + cells  # The cell's number breaks ties.
        cells = cells[np.argpartition(sort_keys, cut)]
        pending.append((cells[:cut], first_rank, half))
        pending.append((cells[cut:], first_rank + half, count - half))
    return owners


def _cell_positions(grid: mesh.Grid) -> NDArray[np.int64]:
    """Place each cell at its eastern and poleward extreme: cutting by centres gives toothed borders."""
    lon, lat = np.concatenate([grid.cell_lonlat[:, :, None], grid.vertex_lonlat[:, grid.c2v]], axis=2)
    poleward = np.where(grid.cell_lonlat[1] >= 0, lat.max(axis=1), lat.min(axis=1))
    radians = np.array([lon.max(axis=1), poleward])
    return np.array(np.rint(radians * _STEPS_PER_RADIAN), dtype=np.int64)


def _is_taller_than_wide(lon: NDArray[np.int64], lat: NDArray[np.int64]) -> bool:
    # ICON's empirical allowance for converging meridians, which fades beyond one radian of latitude.
    exponent = 1 - max(0.0, np.abs(lat).max() / _STEPS_PER_RADIAN - 1)
    shrinkage = abs(np.cos(lat.mean() / _STEPS_PER_RADIAN)) ** exponent
    return bool(np.ptp(lat) >= np.ptp(lon) * shrinkage)


def _metis(grid: mesh.Grid, ranks: int) -> mesh.Indices:
    """Partition the graph of cells that share an edge, as icon4py does."""
    import pymetis

    e2c = mesh.invert(grid.c2e, grid.size("edge"), 2)
    c2e2c = mesh.neighbour_table("C2E2C", {"C2E": grid.c2e, "E2C": e2c})
    present = c2e2c != mesh.MISSING
    starts = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
    index_type = pymetis.zero_copy_dtype()
    graph = pymetis.CSRAdjacency(starts.astype(index_type), c2e2c[present].astype(index_type))
    owners = np.array(pymetis.part_graph(ranks, graph).vertex_part, dtype=np.int32)
    _fill_empty_parts(owners, ranks)
    return owners


def _fill_empty_parts(owners: mesh.Indices, ranks: int) -> None:
    """Move one cell of the largest part to each empty one. METIS leaves such parts if there are few cells per rank."""
    sizes = np.bincount(owners, minlength=ranks)
    for empty in np.flatnonzero(sizes == 0):
        largest = sizes.argmax()
        owners[np.argmax(owners == largest)] = empty
        sizes[largest] -= 1
