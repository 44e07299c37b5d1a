"""Reading of ICON grid files.

Only the three tables that can have no gaps are read. Their lowest index therefore tells whether the
file counts from 0 or from 1, and the other tables are derived, however the file spells a missing
neighbour.
"""

from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
from numpy.typing import NDArray

from haloperf.errors import InputError
from haloperf.workload.grid import mesh

_TORUS_GEOMETRY = "2"


class _NotAGridError(Exception):
    """The file is NetCDF, and the message says why it is no grid."""


def read_grid(path: Path) -> mesh.Grid:
    """Read a global, limited-area, ocean or torus grid."""
    try:
        with netCDF4.Dataset(path.absolute()) as dataset:
            dataset.set_auto_mask(False)
            return _grid(dataset, path.name)
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Grid file {path} cannot be read as NetCDF: {reason}.") from error
    except _NotAGridError as error:
        raise InputError(f"Grid file {path} is not a usable ICON grid: {error}.") from error


def _grid(dataset: netCDF4.Dataset, name: str) -> mesh.Grid:
    cell_lonlat = _coordinates(dataset, "clon", "clat")
    vertex_lonlat = _coordinates(dataset, "vlon", "vlat")
    e2v = _table(dataset, "edge_vertices", 2, vertex_lonlat.shape[1])
    c2v = _table(dataset, "vertex_of_cell", 3, vertex_lonlat.shape[1])
    c2e = _table(dataset, "edge_of_cell", 3, len(e2v))
    if not len(c2v) == len(c2e) == cell_lonlat.shape[1]:
        raise _NotAGridError("'clon', 'vertex_of_cell' and 'edge_of_cell' differ in their number of cells")
    _check_triangles(c2e, c2v, e2v)

    # A grid cut out of a larger one may keep edges and vertices that belong to none of its cells.
    edges, c2e = _renumbered(c2e)
    vertices, c2v = _renumbered(c2v)
    e2v = np.searchsorted(vertices, e2v[edges]).astype(np.int32)
    _check_uses("edge_of_cell", c2e, most=2)
    _check_uses("vertex_of_cell", c2v, most=mesh.CELLS_AT_VERTEX)
    _check_uses("edge_vertices", e2v, most=mesh.CELLS_AT_VERTEX)
    kind = _kind(dataset, closed=2 * len(e2v) == c2e.size)
    return mesh.Grid(name, kind, c2e, c2v, e2v, cell_lonlat, vertex_lonlat[:, vertices])


def _values(dataset: netCDF4.Dataset, variable: str) -> NDArray[Any]:
    if variable not in dataset.variables:
        raise _NotAGridError(f"it has no variable '{variable}'")
    values = np.asarray(dataset[variable][...])
    if not values.size or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise _NotAGridError(f"'{variable}' is empty or holds something other than numbers")
    return values


def _coordinates(dataset: netCDF4.Dataset, *variables: str) -> NDArray[np.float64]:
    axes = []
    for variable in variables:
        values = _values(dataset, variable).astype(np.float64)
        if str(getattr(dataset[variable], "units", "")).lower().startswith("deg"):
            values = np.deg2rad(values)
        limit = np.pi / 2 if variable.endswith("lat") else 2 * np.pi
        if values.ndim != 1 or np.abs(values).max() > 1.001 * limit:
            raise _NotAGridError(f"'{variable}' is not a list of angles in radians, nor marked as degrees")
        axes.append(values)
    if axes[0].shape != axes[1].shape:
        raise _NotAGridError(f"'{variables[0]}' and '{variables[1]}' differ in length")
    if not np.any(axes):
        raise _NotAGridError(f"'{variables[0]}' and '{variables[1]}' are all zero; is the file cut off?")
    return np.array(axes)


def _table(dataset: netCDF4.Dataset, variable: str, width: int, targets: int) -> mesh.Indices:
    """Read a table of indices to `targets` points, with the axes (point, neighbour) and counted from 0."""
    values = _values(dataset, variable)
    if values.ndim != 2 or width not in values.shape:
        raise _NotAGridError(f"'{variable}' has shape {values.shape}, expected ({width}, points)")
    table = values.T if values.shape[0] == width else values
    low, high = table.min(), table.max()
    first = 0 if low == 0 else 1
    if low < 0 or high >= targets + first or np.any(table % 1):
        raise _NotAGridError(
            f"'{variable}' holds indices from {low} to {high}, "
            f"expected whole numbers from 1 to {targets} or from 0 to {targets - 1}"
        )
    return np.ascontiguousarray(table - first, dtype=np.int32)


def _check_triangles(c2e: mesh.Indices, c2v: mesh.Indices, e2v: mesh.Indices) -> None:
    """Require that a cell's three edges join its three vertices, which a misread index would break."""
    corners = np.sort(c2v, axis=1)
    ends = np.sort(e2v[c2e].reshape(-1, 6), axis=1)
    wrong = (ends != np.repeat(corners, 2, axis=1)).any(axis=1) | (np.diff(corners) == 0).any(axis=1)
    if wrong.any():
        raise _NotAGridError(
            f"'edge_of_cell', 'vertex_of_cell' and 'edge_vertices' do not form a triangle at cell "
            f"{wrong.argmax() + 1}; is the file damaged or cut off?"
        )


def _check_uses(variable: str, table: mesh.Indices, most: int) -> None:
    if (uses := np.bincount(table.ravel()).max()) > most:
        raise _NotAGridError(f"'{variable}' uses one point {uses} times, and ICON allows {most}")


def _renumbered(table: mesh.Indices) -> tuple[mesh.Indices, mesh.Indices]:
    """Return the points that a table uses, and the table with those points numbered from 0."""
    used, inverse = np.unique(table, return_inverse=True)
    return used, inverse.reshape(table.shape).astype(np.int32)


def _kind(dataset: netCDF4.Dataset, closed: bool) -> str:
    """Name the kind of grid. On a `closed` one, every edge lies between two cells."""
    if str(getattr(dataset, "grid_geometry", "")) == _TORUS_GEOMETRY:
        return "torus"
    if closed:
        return "global"
    # Ocean grids keep a rim of land cells and mark the sea with negative values.
    mask = dataset.variables.get("cell_sea_land_mask")
    return "ocean" if mask is not None and np.any(mask[...] < 0) else "limited-area"
