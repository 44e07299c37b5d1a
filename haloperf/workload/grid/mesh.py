"""A triangular ICON grid, and the neighbour tables that follow from its cells.

Tables have the axes (point, neighbour), count from 0 and hold `MISSING` where there is no neighbour.
"""

import dataclasses
from collections.abc import Mapping
from typing import Final, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Dim: TypeAlias = Literal["cell", "edge", "vertex"]
TableName: TypeAlias = Literal["C2E", "C2V", "C2E2C", "C2E2CO", "E2C", "E2V", "E2C2E", "E2C2EO", "E2C2V", "V2C", "V2E"]
Indices: TypeAlias = NDArray[np.int32]

DIMS: Final[tuple[Dim, ...]] = ("cell", "edge", "vertex")
MISSING: Final = -1
CELLS_AT_VERTEX: Final = 6

_DIM_OF_LETTER: Final[dict[str, Dim]] = {"C": "cell", "E": "edge", "V": "vertex"}


def table_dims(name: TableName) -> tuple[Dim, Dim]:
    """Return the dimension that a table is indexed by, and the one that it points into."""
    return _DIM_OF_LETTER[name[0]], _DIM_OF_LETTER[name.removesuffix("O")[-1]]


@dataclasses.dataclass(frozen=True)
class Grid:
    """A whole grid. Coordinates are in radians, with the axes (lon or lat, point)."""

    name: str
    kind: str
    c2e: Indices
    c2v: Indices
    e2v: Indices
    cell_lonlat: NDArray[np.float64]
    vertex_lonlat: NDArray[np.float64]

    def size(self, dim: Dim) -> int:
        """Count the points of one dimension."""
        return {"cell": len(self.c2e), "edge": len(self.e2v), "vertex": len(self.vertex_lonlat[0])}[dim]

    def base_tables(self) -> dict[TableName, Indices]:
        """Return the tables that link two dimensions directly."""
        vertices = self.size("vertex")
        return {
            "C2E": self.c2e,
            "C2V": self.c2v,
            "E2V": self.e2v,
            "E2C": invert(self.c2e, self.size("edge"), 2),
            "V2C": invert(self.c2v, vertices, CELLS_AT_VERTEX),
            "V2E": invert(self.e2v, vertices, CELLS_AT_VERTEX),
        }


def invert(table: Indices, targets: int, width: int) -> Indices:
    """List for each target the rows of a complete table that hold it, in ascending order."""
    flat = table.ravel()
    order = np.argsort(flat, kind="stable")
    counts = np.bincount(flat, minlength=targets)
    first_uses = np.cumsum(counts) - counts  # Where each target's uses begin in the sorted table.
    slot = np.arange(flat.size) - np.repeat(first_uses, counts)
    inverse = np.full((targets, width), MISSING, dtype=np.int32)
    inverse[flat[order], slot] = order // table.shape[1]
    return inverse


def neighbour_table(name: TableName, base: Mapping[TableName, Indices]) -> Indices:
    """Return a base table, or compose one as icon4py defines it."""
    match name:
        case "C2E2C":
            cells = base["E2C"][base["C2E"]]
            itself = np.arange(len(cells))[:, None]
            return np.where(cells[..., 0] == itself, cells[..., 1], cells[..., 0])
        case "E2C2E":
            itself = np.arange(len(base["E2C"]))[:, None]
            return _of_both_cells(base["E2C"], base["C2E"], without=itself)
        case "E2C2V":
            return np.hstack([base["E2V"], _of_both_cells(base["E2C"], base["C2V"], without=base["E2V"])])
        case "C2E2CO" | "E2C2EO":
            others = neighbour_table("C2E2C" if name == "C2E2CO" else "E2C2E", base)
            return np.column_stack([np.arange(len(others), dtype=np.int32), others])
        case _:
            return base[name]


def _of_both_cells(e2c: Indices, of_cell: Indices, without: NDArray[np.integer]) -> Indices:
    """Collect the edges or vertices of an edge's two cells, less those of the edge itself."""
    sides = []
    for cell in e2c.T:
        points = of_cell[cell]
        excluded = (points[:, :, None] == without[:, None, :]).any(axis=2)
        kept = np.argsort(excluded, axis=1, kind="stable")[:, : 3 - without.shape[1]]
        sides.append(np.where(cell[:, None] == MISSING, MISSING, np.take_along_axis(points, kept, axis=1)))
    return np.hstack(sides)
