"""Where fields lie in a device's memory: one flat array, by default with points fastest, as in ICON."""

import dataclasses
import math
import zlib
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from haloperf.workload.grid import halos, mesh

FLOAT64_BYTES: Final = 8
_ALIGNMENT = 32
_GOLDEN_RATIO = 0.6180339887498949


@dataclasses.dataclass(frozen=True)
class Field:
    """The place of one 3-D field in a device's flat array.

    Point p of level k is element `offset + k * stride + p * point_stride`. With levels fastest, `stride` is 1.
    """

    name: str
    dim: mesh.Dim
    offset: int
    stride: int
    point_stride: int
    levels: int
    points: int

    def view(self, values: Any) -> Any:
        """Cut the field out of a device's flat array, with the axes (level, point)."""
        from_offset = values[self.offset :]
        if self.stride == 1:
            return from_offset[: self.points * self.levels].reshape(self.points, self.levels).T
        padded = from_offset[: self.levels * self.stride].reshape(self.levels, self.stride)
        return padded[:, : self.points]

    def level_offsets(self) -> NDArray[np.int64]:
        """Return the element at which each level starts."""
        return self.offset + self.stride * np.arange(self.levels, dtype=np.int64)

    def initial_values(self, global_index: mesh.Indices) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return a term for each level and a term for each point, whose sums are the field's first values.

        Those lie in [0, 1), and do not depend on the partition.
        """
        seed = zlib.crc32(self.name.encode()) % 1000
        by_level = (np.arange(self.levels) + seed) * _GOLDEN_RATIO % 1
        by_point = (global_index.astype(np.float64) + seed) * _GOLDEN_RATIO % 1
        return by_level / 4, by_point * 3 / 4


class Layout:
    """Hands out room for fields. A device allocates `size` elements once all are placed."""

    def __init__(self, subdomain: halos.Subdomain, precision: str, fastest: str) -> None:
        self._subdomain = subdomain
        self._levels_fastest = fastest == "levels"
        self.dtype = np.dtype(precision)
        self.fields: dict[tuple[mesh.Dim, str], Field] = {}
        self.size = 0

    def field(self, dim: mesh.Dim, name: str, levels: int) -> Field:
        """Return the field of that name, placing it on first use."""
        if (dim, name) not in self.fields:
            points = len(self._subdomain.points[dim].global_index)
            # Aligned for the GPU, and an odd multiple so that levels do not share cache sets.
            padded_points = _next_odd(math.ceil(points / _ALIGNMENT)) * _ALIGNMENT
            stride, point_stride = (1, levels) if self._levels_fastest else (padded_points, 1)
            self.fields[dim, name] = Field(name, dim, self.size, stride, point_stride, levels, points)
            self.size += padded_points * _next_odd(levels)
        return self.fields[dim, name]


def _next_odd(number: int) -> int:
    """Round up to an odd number."""
    return number if number % 2 else number + 1
