"""How the grid would fall on other rank counts: from real partitions, or from a law for the halo's size."""

import dataclasses
import functools
import logging
import math
from pathlib import Path
from typing import Final

import numpy as np

from haloperf.errors import InputError
from haloperf.prediction.forecast import LawCheck
from haloperf.results import run, samples
from haloperf.results.run_layout import Shares
from haloperf.workload.grid import generated, halos, mesh, partition, source

MOST_REAL_RANKS: Final = 1024
# Grids that load and partition within seconds. The smaller limit is for those that must be generated.
MOST_REAL_CELLS: Final = 1_500_000
SMALL_CELLS: Final = 100_000
STAND_IN: Final = "R2B5"
_FITTED_RANKS = (64, 256)

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Parts:
    """The shares of all ranks. By the law, a smaller number of ranks with the same sizes may stand for them."""

    shares: Shares
    by_law: bool


class Partitioner:
    """Partitions a run's grid by the run's method."""

    def __init__(self, description: run.Description) -> None:
        self._description = description
        self.cells = description.grid.points["cell"]
        self.method: partition.Method = "metis" if description.settings.partition == "metis" else "geometric"
        self._levels = description.settings.halo_levels
        self._of_stand_in = functools.cache(lambda ranks: shares_of(self._stand_in, ranks, self.method, self._levels))

    def parts(self, ranks: int, most_cells: int = MOST_REAL_CELLS) -> Parts:
        """Partition for real if the grid is at hand and has at most `most_cells`."""
        if ranks <= MOST_REAL_RANKS and self.cells <= most_cells and self.grid:
            return Parts(shares_of(self.grid, ranks, self.method, self._levels), by_law=False)
        return Parts(self.by_law(self.cells, ranks), by_law=True)

    def by_law(self, cells: int, ranks: int) -> Shares:
        """Scale a partition of the stand-in. Cutting each part into four keeps the parts' shapes."""
        part_count = ranks
        while part_count > MOST_REAL_RANKS:
            part_count = math.ceil(part_count / 4)
        cells_before = self._stand_in.size("cell") / part_count
        cells_after = cells / ranks
        halo_growth = {dim: self._halo(dim, cells_after) / self._halo(dim, cells_before) for dim in mesh.DIMS}
        return [
            {dim: _scaled(share[dim], cells_after / cells_before, halo_growth[dim]) for dim in mesh.DIMS}
            for share in self._of_stand_in(part_count)
        ]

    def law_checks(self) -> tuple[LawCheck, ...]:
        """Hold the law against real partitions that it was not fitted to: the stand-in's finest, and the run's."""
        finest = self._of_stand_in(MOST_REAL_RANKS)
        by_fit = [self._halo(dim, self._stand_in.size("cell") / MOST_REAL_RANKS) for dim in mesh.DIMS]
        checks = [_law_check(STAND_IN, finest, np.array(by_fit))]
        if self._description.grid.name != STAND_IN:
            measured = [rank.shares for rank in self._description.ranks]
            by_law = mean_halos(self.by_law(self.cells, len(measured)))
            checks.append(_law_check(self._description.grid.name, measured, by_law))
        return tuple(checks)

    def _halo(self, dim: mesh.Dim, cells_per_rank: float) -> float:
        """Return a halo's size by the law. It is a rim, which grows with the root of the area, and fixed corners."""
        rim, corners = self._law[:, mesh.DIMS.index(dim)]
        return float(rim * math.sqrt(cells_per_rank) + max(corners, 0))

    @functools.cached_property
    def _law(self) -> samples.Times:
        roots = [math.sqrt(self._stand_in.size("cell") / ranks) for ranks in _FITTED_RANKS]
        return np.polyfit(roots, [mean_halos(self._of_stand_in(ranks)) for ranks in _FITTED_RANKS], 1)

    @functools.cached_property
    def _stand_in(self) -> mesh.Grid:
        return source.load_grid(STAND_IN, 1)

    @functools.cached_property
    def grid(self) -> mesh.Grid | None:
        """Return the run's grid if it is quick to make, cached, or still in its file."""
        summary = self._description.grid
        if summary.path is None:
            name = generated.parse_name(summary.name)
            if not name or generated.cell_count(*name) != self.cells:
                return None
            return generated.global_grid(*name) if self.cells <= SMALL_CELLS or generated.is_cached(*name) else None
        try:
            grid = source.load_grid(summary.path, 1) if Path(summary.path).is_file() else None
        except (InputError, OSError) as error:
            _log.info("%s", error)
            return None
        return grid if grid and all(grid.size(dim) == summary.points[dim] for dim in mesh.DIMS) else None


def shares_of(grid: mesh.Grid, ranks: int, method: partition.Method, levels: int | None = None) -> Shares:
    """Partition a grid and count each rank's points."""
    points = halos.Decomposition(grid, partition.cell_owners(grid, ranks, method), ranks, levels).points
    return [
        {
            dim: run.HeldPoints(level_ends=held[rank].level_ends, receives=held[rank].halo_by_owner)
            for dim, held in points.items()
        }
        for rank in range(ranks)
    ]


def mean_halos(shares: Shares) -> samples.Times:
    """Count the mean halo of cells, edges and vertices."""
    return np.asarray(np.mean([[share[dim].halo for dim in mesh.DIMS] for share in shares], axis=0))


def _law_check(grid: str, real: Shares, halos_by_law: samples.Times) -> LawCheck:
    errors = halos_by_law / np.maximum(mean_halos(real), 1) - 1
    return LawCheck(grid=grid, ranks=len(real), error=float(max(errors, key=abs)))


def _scaled(share: run.HeldPoints, area: float, rim: float) -> run.HeldPoints:
    owned = round(share.owned * area)
    return run.HeldPoints(
        level_ends=tuple(owned + round((end - share.owned) * rim) for end in share.level_ends),
        receives={rank: max(1, round(points * rim)) for rank, points in share.receives.items()},
    )
