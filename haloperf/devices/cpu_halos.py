"""The tables with which `cpu_kernels.copy_halo` packs or unpacks one exchange."""

import functools
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from haloperf.devices import base, cpu_kernels, messages
from haloperf.workload.grid import mesh

THE_REST: Final = -1
_SHORTEST_MEAN_RUN = 12  # Below it, a call of memcpy costs more than single values.


class HaloCopy:
    """Halos are mostly runs of consecutive points, which are copied whole."""

    def __init__(self, values: base.Values, layout: messages.Messages, *, to_buffer: bool) -> None:
        self._values, self._to_buffer = values, to_buffer
        self._fields = np.array([(f.offset, f.stride, f.point_stride, f.levels) for f in layout.fields], np.int64)
        single = np.split(layout.points, layout.bounds[1:])[:-1]
        in_runs = [not layout.by_point and len(_runs(p)) / 2 * _SHORTEST_MEAN_RUN <= len(p) for p in single]
        listed = [_runs(points) if runs else points for points, runs in zip(single, in_runs, strict=True)]
        bounds = np.cumsum([0, *map(len, listed)])
        self._points = np.concatenate([np.empty(0, np.int32), *listed])
        self._messages = np.zeros((len(listed), 5), np.int64)
        self._messages[:, 0], self._messages[:, 1], self._messages[:, 4] = bounds[:-1], bounds[1:], in_runs

    def bound(self, buffer: base.Values, starts: Sequence[int]) -> Callable[[int], object]:
        """Return the copy of one message by its number, or of THE_REST."""
        placed = self._messages.copy()
        placed[:, 2] = starts
        return functools.partial(
            cpu_kernels.copy_halo, self._values, buffer, self._fields, self._points, placed, self._to_buffer
        )


def _runs(points: mesh.Indices) -> mesh.Indices:
    firsts = np.flatnonzero(np.diff(points, prepend=-2) != 1)
    return np.column_stack([points[firsts], np.diff(firsts, append=len(points))]).ravel().astype(np.int32)
