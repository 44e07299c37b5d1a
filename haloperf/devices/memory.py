"""Where fields lie in a device's memory: one flat array, by default with points fastest, as in ICON."""

import dataclasses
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
    """Point p of level k is element `offset + k * stride + p * point_stride`. With levels fastest, `stride` is 1."""

    name: str
    dim: mesh.Dim
    offset: int
    stride: int
    point_stride: int
    levels: int
    points: int

    def view(self, values: Any) -> Any:
        """Cut the field out of a device's flat array, with the axes (level, point)."""
        if self.stride == 1:
            return values[self.offset :][: self.points * self.levels].reshape(self.points, self.levels).T
        return values[self.offset :][: self.levels * self.stride].reshape(self.levels, self.stride)[:, : self.points]

    def level_offsets(self) -> NDArray[np.int64]:
        """Return the element at which each level starts."""
        return self.offset + self.stride * np.arange(self.levels, dtype=np.int64)

    def initial_values(self, global_index: mesh.Indices) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return a part by level and a part by point. Their sums lie in [0, 1), whatever the partition."""
        seed = zlib.crc32(self.name.encode()) % 1000
        by_level = (np.arange(self.levels) + seed) * _GOLDEN_RATIO % 1
        by_point = (global_index.astype(np.float64) + seed) * _GOLDEN_RATIO % 1
        return by_level / 4, by_point * 3 / 4


class Layout:
    """Hands out room for fields. A device allocates `size` elements once all are placed."""

    def __init__(self, subdomain: halos.Subdomain, precision: str, fastest: str) -> None:
        self._subdomain, self._levels_fastest = subdomain, fastest == "levels"
        self.dtype = np.dtype(precision)
        self.fields: dict[tuple[mesh.Dim, str], Field] = {}
        self.size = 0

    def field(self, dim: mesh.Dim, name: str, levels: int) -> Field:
        """Return the field of that name, placing it on first use."""
        if (dim, name) not in self.fields:
            points = len(self._subdomain.points[dim].global_index)
            # Aligned for the GPU, and an odd multiple so that levels do not share cache sets.
            padded = (-(-points // _ALIGNMENT) | 1) * _ALIGNMENT
            strides = (1, levels) if self._levels_fastest else (padded, 1)
            self.fields[dim, name] = Field(name, dim, self.size, *strides, levels, points)
            self.size += padded * (levels | 1)
        return self.fields[dim, name]
