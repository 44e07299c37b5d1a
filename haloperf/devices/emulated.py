"""A GPU's queue, kept on the clock. It does no arithmetic and holds no 3-D field while timing."""

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Final

import numpy as np

from haloperf.devices import base, memory, messages
from haloperf.errors import HaloperfError
from haloperf.workload.grid import mesh

# Round figures for an A100 on PCIe 4. They are assumptions, and every output says so.
PACK_LATENCY_S: Final = 5e-6
PACK_BYTES_PER_S: Final = 200e9
STAGING_LATENCY_S: Final = 10e-6
STAGING_BYTES_PER_S: Final = 25e9


def packing_s(size_bytes: int, *, staged: bool) -> float:
    """Model one pack or unpack, with its copy between device and host."""
    if not size_bytes:
        return 0.0
    staging_s = STAGING_LATENCY_S + size_bytes / STAGING_BYTES_PER_S if staged else 0.0
    return PACK_LATENCY_S + size_bytes / PACK_BYTES_PER_S + staging_s


class EmulatedDevice:
    """Keeps only the time at which the queue will be empty.

    A launch moves that time to `max(now, ready_at) + duration`, and a sync waits for it.
    """

    synchronous = False
    stream = None

    def __init__(self, plan: base.RankPlan, *, staged: bool, clock: Callable[[], float] = time.perf_counter) -> None:
        self._plan = plan
        self._staged = staged
        self._clock = clock
        self._ready_at = -np.inf
        self._times: list[float] = []  # The start and the duration of each launch, in turn.
        # Only the halo check needs values, and only at the points that are sent or received.
        self._border_values: dict[memory.Field, base.Values] = {}
        self._borders = {
            dim: np.unique(np.concatenate([[0], *points.send.values(), *points.receive.values()]))
            for dim, points in plan.subdomain.points.items()
        }

    def program(self, position: int, factors: base.Factors | None = None) -> base.Launch:
        return self._launch(self._plan.work(position).device_s, factors)

    def reduction(self, position: int) -> base.Launch:
        return self._launch(self._plan.work(position).device_s)

    def empty_launch(self) -> base.Launch:
        return self._launch(0.0)

    def packer(self, sent: messages.Messages) -> base.Packer:
        def bind(buffer: base.Values, starts: Sequence[int]) -> base.Launch:
            copy = self._copy(sent, buffer, starts, to_buffer=True)

            def pack() -> None:
                copy()
                self.synchronize()

            return pack

        return bind

    def unpacker(self, received: messages.Messages) -> base.Unpacker:
        return lambda buffer, starts: base.Unpack(self._copy(received, buffer, starts, to_buffer=False))

    def message_buffer(self, size: int) -> base.Values:
        return np.ones(size, self._plan.layout.dtype)  # Filled, so that every page is real memory when MPI reads it.

    def pinned(self, buffer: base.Values) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def array(self, field: memory.Field) -> base.Values:
        raise HaloperfError("The emulated device holds no fields.")

    def labelled(self, label: str, action: base.Launch) -> base.Launch:
        return action

    def read_back(self) -> None:
        self.synchronize()

    def synchronize(self) -> None:
        clock = self._clock
        ready_at = self._ready_at
        while clock() < ready_at:
            pass

    synchronize_stream = synchronize

    def start_timing(self, launches: int) -> None:
        self._times.clear()

    def take_times(self) -> tuple[base.Values, base.Values]:
        starts, durations = np.reshape(self._times, (-1, 2)).T
        return starts, durations

    def reset_fields(self) -> None:
        self._border_values.clear()

    def write(self, field: memory.Field, points: mesh.Indices, values: base.Values) -> None:
        border = self._borders[field.dim]
        if field not in self._border_values:
            self._border_values[field] = np.zeros((field.levels, len(border)))
        self._border_values[field][:, border.searchsorted(points)] = values

    def read(self, field: memory.Field, points: mesh.Indices) -> base.Values:
        return self._border_values[field][:, self._borders[field.dim].searchsorted(points)]

    def _launch(self, usual_s: float, factors: base.Factors | None = None) -> base.Launch:
        clock = self._clock
        note = self._times.append
        durations = base.durations(usual_s, factors)

        def launch() -> None:
            duration_s = next(durations)
            start = clock()
            if start < self._ready_at:
                start = self._ready_at
            self._ready_at = start + duration_s
            note(start)
            note(duration_s)

        return launch

    def _copy(
        self, layout: messages.Messages, buffer: base.Values, starts: Sequence[int], *, to_buffer: bool
    ) -> base.Launch:
        """Prepare a pack or unpack. It moves values only during the halo check, and else only takes time."""
        launch = self._launch(packing_s(layout.size * buffer.itemsize, staged=self._staged))

        def copy() -> None:
            launch()
            if self._border_values:
                self._copy_border(layout, layout.parcels(buffer, starts).values(), to_buffer=to_buffer)

        return copy

    def _copy_border(self, layout: messages.Messages, parcels: Iterable[base.Values], *, to_buffer: bool) -> None:
        field_ends = np.cumsum([field.levels for field in layout.fields])
        for parcel, points in zip(parcels, layout.points_by_message(), strict=True):
            rows = parcel.reshape(layout.rows, -1, order="F" if layout.by_point else "C")
            for field, values in zip(layout.fields, np.split(rows, field_ends[:-1]), strict=True):
                if to_buffer:
                    values[...] = self.read(field, points)
                else:
                    self.write(field, points, values)
