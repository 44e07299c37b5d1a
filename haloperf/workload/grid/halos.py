"""ICON's halos: each rank's part of the grid, with one ghost row split into levels."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from haloperf.workload.grid import mesh

PointsByRank: TypeAlias = dict[int, mesh.Indices]


@dataclasses.dataclass(frozen=True)
class Points:
    """One rank's cells, edges or vertices.

    Owned points come first, by global index. The halo follows level by level, each sorted by owner and
    then by global index. `send` and `receive` hold local indices, in the same order on both ranks.
    `interior` counts the leading points that need no halo, once `interior.first` has moved them there.
    """

    global_index: mesh.Indices
    level_ends: tuple[int, ...]
    send: PointsByRank
    receive: PointsByRank
    interior: int = 0

    @property
    def owned(self) -> int:
        """Count the owned points."""
        return self.level_ends[0]

    @property
    def halo(self) -> int:
        """Count the halo points of all levels."""
        return self.level_ends[-1] - self.owned

    @property
    def halo_by_owner(self) -> dict[int, int]:
        """Count the points that each neighbour sends."""
        return {rank: len(places) for rank, places in self.receive.items()}

    @property
    def neighbours(self) -> list[int]:
        """List the ranks that an exchange sends to or receives from."""
        return sorted(self.send.keys() | self.receive.keys())


@dataclasses.dataclass(frozen=True)
class Subdomain:
    """All that one rank holds of the grid. The tables are in local indices."""

    points: Mapping[mesh.Dim, Points]
    base_tables: Mapping[mesh.TableName, mesh.Indices]

    @property
    def level_ends(self) -> dict[mesh.Dim, tuple[int, ...]]:
        """Count the points of each dimension, level by level."""
        return {dim: points.level_ends for dim, points in self.points.items()}

    def gather_table(self, name: mesh.TableName) -> mesh.Indices:
        """Return a table with the axes (neighbour, point) and without gaps, for use in kernels.

        A missing neighbour becomes the row's first present one. Owned points have all their neighbours
        locally, so for them that choice is the same under every partition.
        """
        table = mesh.neighbour_table(name, self.base_tables)
        present = table != mesh.MISSING
        first_present = present.argmax(axis=1)[:, None]
        stand_in = np.take_along_axis(table, first_present, axis=1).clip(min=0)
        return np.ascontiguousarray(np.where(present, table, stand_in).T)


class Decomposition:
    """The halos of all ranks. Subdomains are made one at a time, so that they can be sent and dropped."""

    def __init__(self, grid: mesh.Grid, cell_owners: mesh.Indices, ranks: int, levels: int | None = None) -> None:
        """`levels` limits what is exchanged to the halo's inner levels."""
        self._tables = grid.base_tables()
        self._owners: dict[mesh.Dim, mesh.Indices] = {
            "cell": cell_owners,
            "edge": _owners_on_cuts(cell_owners, self._tables["E2C"]),
            "vertex": _owners_on_cuts(cell_owners, self._tables["V2C"]),
        }
        owned = {dim: _points_of_each_rank(self._owners[dim], ranks) for dim in mesh.DIMS}
        halos = [self._halo_levels(rank, cells) for rank, cells in enumerate(owned["cell"])]
        self.points: dict[mesh.Dim, list[Points]] = {
            dim: _linked_points(self._owners[dim], owned[dim], [halo[dim] for halo in halos], levels)
            for dim in mesh.DIMS
        }
        # Room to map global indices to one rank's local ones. The spare last entry maps MISSING to MISSING.
        self._local = {dim: np.full(grid.size(dim) + 1, mesh.MISSING, np.int32) for dim in mesh.DIMS}

    def subdomain(self, rank: int) -> Subdomain:
        """Cut out one rank's part."""
        points = {dim: self.points[dim][rank] for dim in mesh.DIMS}
        for dim, held in points.items():
            self._local[dim][held.global_index] = np.arange(len(held.global_index))
        tables = {}
        for name, table in self._tables.items():
            source, target = mesh.table_dims(name)
            tables[name] = self._local[target][table[points[source].global_index]]
        for dim, held in points.items():
            self._local[dim][held.global_index] = mesh.MISSING
        return Subdomain(points, tables)

    def _halo_levels(self, rank: int, cells: mesh.Indices) -> dict[mesh.Dim, list[mesh.Indices]]:
        """List the global indices in each level of a rank's halo. `cells` are those that it owns."""

        def around(table: mesh.TableName, points: mesh.Indices) -> mesh.Indices:
            neighbours = np.unique(self._tables[table][points])
            return np.asarray(neighbours[neighbours != mesh.MISSING])

        def foreign_levels(dim: mesh.Dim, *rings: mesh.Indices) -> list[mesh.Indices]:
            """Make a level of each ring's foreign points that are in no inner level, sorted by their owner."""
            owners = self._owners[dim]
            levels: list[mesh.Indices] = []
            for ring in rings:
                level = ring[owners[ring] != rank]
                for inner in levels:
                    level = np.setdiff1d(level, inner, assume_unique=True)
                levels.append(level[np.argsort(owners[level], kind="stable")])
            return levels

        edges = around("C2E", cells)
        vertices = around("C2V", cells)
        cell_levels = foreign_levels("cell", around("E2C", edges), around("V2C", vertices))
        ghost_row = np.concatenate(cell_levels)
        return {
            "cell": cell_levels,
            "edge": foreign_levels("edge", edges, around("V2E", vertices), around("C2E", ghost_row)),
            "vertex": foreign_levels("vertex", vertices, around("C2V", ghost_row)),
        }


def _owners_on_cuts(cell_owners: mesh.Indices, adjacent_cells: mesh.Indices) -> mesh.Indices:
    """Give each edge or vertex to the owner of one of its cells.

    ICON's rule is applied cell by cell: of two ranks of equal parity the higher wins, and else the lower.
    """
    owners = cell_owners[adjacent_cells[:, 0]]
    for cells in adjacent_cells.T[1:]:
        rivals = np.where(cells == mesh.MISSING, owners, cell_owners[cells])
        owners = np.where((owners - rivals) % 2 == 0, np.maximum(owners, rivals), np.minimum(owners, rivals))
    return owners


def _points_of_each_rank(owners: mesh.Indices, ranks: int) -> list[mesh.Indices]:
    ends = np.cumsum(np.bincount(owners, minlength=ranks))
    return np.split(np.argsort(owners, kind="stable").astype(np.int32), ends[:-1])


def _linked_points(
    owners: mesh.Indices, owned: list[mesh.Indices], halo_levels: list[list[mesh.Indices]], exchanged_levels: int | None
) -> list[Points]:
    """Number each rank's points and pair every halo point with its place on the owner."""
    place_on_owner = np.empty(len(owners), dtype=np.int32)
    for points in owned:
        place_on_owner[points] = np.arange(len(points))
    sends: list[PointsByRank] = [{} for _ in owned]  # Each rank's is filled as its neighbours' turns come.
    linked = []
    for rank, (points, levels) in enumerate(zip(owned, halo_levels, strict=True)):
        halo = np.concatenate(levels)
        receive = {}
        senders = owners[np.concatenate(levels[:exchanged_levels])]
        for neighbour in np.unique(senders).tolist():
            places = np.flatnonzero(senders == neighbour)
            receive[neighbour] = (len(points) + places).astype(np.int32)
            sends[neighbour][rank] = place_on_owner[halo[places]]
        level_ends = tuple(itertools.accumulate(map(len, [points, *levels])))
        linked.append(Points(np.concatenate([points, halo]), level_ends, sends[rank], receive))
    return linked
