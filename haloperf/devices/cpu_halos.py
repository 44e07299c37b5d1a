"""The tables with which `cpu_kernels.copy_halo` packs or unpacks one exchange."""

import functools
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from haloperf.devices import base, cpu_kernels, messages
from haloperf.workload.grid import mesh

THE_REST: Final = -1  # In place of a message's number, it stands for all messages that were not copied singly.
_SHORTEST_MEAN_RUN = 12  # Below it, a call of memcpy costs more than single values.
# The columns of the table of messages, which `cpu_kernels.copy_halo` describes.
_FIRST, _STOP, _BUFFER_START, _DONE, _IN_RUNS = range(5)


class HaloCopy:
    """The copy between an exchange's fields and its messages.

    A halo is mostly runs of consecutive points, and such runs are copied whole.
    """

    def __init__(self, values: base.Values, layout: messages.Messages, *, to_buffer: bool) -> None:
        self._values = values
        self._to_buffer = to_buffer
        self._fields = np.array(
            [(field.offset, field.stride, field.point_stride, field.levels) for field in layout.fields], np.int64
        )
        self._messages = np.zeros((len(layout.ranks), 5), np.int64)
        point_lists = []
        for number, points in enumerate(layout.points_by_message()):
            runs = _runs(points)
            in_runs = not layout.by_point and len(points) >= _SHORTEST_MEAN_RUN * len(runs)
            self._messages[number, _IN_RUNS] = in_runs
            point_lists.append(runs.ravel() if in_runs else points)
        self._points = np.concatenate([np.empty(0, np.int32), *point_lists])
        bounds = np.cumsum([0, *map(len, point_lists)])
        self._messages[:, _FIRST] = bounds[:-1]
        self._messages[:, _STOP] = bounds[1:]

    def bound(self, buffer: base.Values, starts: Sequence[int]) -> Callable[[int], object]:
        """Return a function that copies one message, given its number, or THE_REST."""
        placed = self._messages.copy()
        placed[:, _BUFFER_START] = starts
        return functools.partial(
            cpu_kernels.copy_halo, self._values, buffer, self._fields, self._points, placed, self._to_buffer
        )


def _runs(points: mesh.Indices) -> mesh.Indices:
    """Return the first point and the length of each run of consecutive points, with the axes (run, 2)."""
    run_starts = np.flatnonzero(np.diff(points, prepend=-2) != 1)
    lengths = np.diff(run_starts, append=len(points))
    return np.column_stack([points[run_starts], lengths]).astype(np.int32)
