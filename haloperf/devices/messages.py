"""How the fields of an exchange lie in its messages."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from haloperf.devices import memory
from haloperf.workload.grid import halos, mesh


class Messages:
    """The messages that a rank sends, or receives, in one exchange: one for each neighbour.

    A row is one level of one field. A message keeps its fields' layout, so it has the axes (row, point), or
    (point, row) if `by_point`. `sizes` counts the values in each message. `starts` places the messages back to back
    in a buffer, but a transport may place them otherwise.
    """

    def __init__(self, fields: Sequence[memory.Field], points_by_rank: halos.PointsByRank) -> None:
        self.fields = tuple(fields)
        self.ranks = list(points_by_rank)
        self.by_point = fields[0].stride == 1
        self.rows = sum(field.levels for field in fields)
        self.points = np.concatenate([np.empty(0, np.int32), *points_by_rank.values()])
        # The points of message m are points[bounds[m] : bounds[m + 1]].
        self.bounds = np.cumsum([0, *map(len, points_by_rank.values())], dtype=np.int64)
        self.starts: list[int] = (self.bounds[:-1] * self.rows).tolist()
        self.sizes: list[int] = (np.diff(self.bounds) * self.rows).tolist()
        self.size = sum(self.sizes)

    def points_by_message(self) -> list[mesh.Indices]:
        """List the points of each message."""
        return [self.points[first:stop] for first, stop in itertools.pairwise(self.bounds)]

    def parcels(self, buffer: Any, starts: Sequence[int] | None = None) -> dict[int, Any]:
        """Cut the messages out of a buffer, by rank."""
        places = zip(self.ranks, starts or self.starts, self.sizes, strict=True)
        return {rank: buffer[start : start + size] for rank, start, size in places}
