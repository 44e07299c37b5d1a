"""Launches of the kernels in `kernels.cu`."""

import functools
import importlib.resources
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from haloperf.devices import base, messages, stencils
from haloperf.workload.grid import mesh

SOURCE = (importlib.resources.files(__package__) / "kernels.cu").read_text("utf-8")

# Without fused multiply-add the results equal the cpu device's, bit for bit.
_OPTIONS = ("--fmad=false",)
_THREADS = 128
_WARP = 32
# Enough levels to share the cost of reading the neighbour table, few enough to fill the GPU with threads.
_LEVELS_PER_THREAD = 5


def stencil_options(stencil: stencils.Stencil) -> tuple[str, ...]:
    """Return the compiler options that specialise the kernel for a stencil's counts."""
    widths = [stencils.TABLE_WIDTHS[table] for table in stencil.gathers]
    field_counts = [len(fields) for fields in stencil.gathers.values()]
    counts = {
        "READS": len(stencil.reads),
        "UPDATES": stencil.updates,
        "OUTPUTS": len(stencil.outputs),
        "SCAN": int(stencil.scan),
        "TABLES": len(widths),
        "GATHERED_POINTS": sum(widths),
        "TABLE_WIDTHS": _packed_literal(widths, bits=4),
        "TABLE_FIELDS": _packed_literal(field_counts, bits=8),
    }
    return (*_OPTIONS, *(f"-D{name}={value}" for name, value in counts.items()))


def _packed_literal(numbers: Sequence[int], bits: int) -> str:
    """Spell a C integer that holds each number in that many bits, the first in the lowest."""
    packed = sum(number << (bits * place) for place, number in enumerate(numbers))
    return f"{packed}LL"


@functools.cache
def _kernel(name: str, options: tuple[str, ...] = _OPTIONS) -> Any:
    kernel = cupy.RawKernel(SOURCE, name, options)
    kernel.compile()
    return kernel


class Stencils:
    """Prepares the launches of stencils.

    It holds the neighbour tables on the GPU, one after the other, each with the axes (neighbour, point).
    """

    def __init__(self, plan: base.RankPlan, memory: Any) -> None:
        self._memory = memory
        self._table_places: dict[mesh.TableName, tuple[int, int]] = {}  # Each table's offset and its count of points.
        flat_tables = []
        offset = 0
        for name in plan.tables():
            table = plan.subdomain.gather_table(name)
            self._table_places[name] = (offset, table.shape[1])
            flat_tables.append(table.ravel())
            offset += table.size
        spare = np.zeros(1, np.int32)  # The array must exist even if no stencil gathers.
        self._tables = cupy.asarray(np.concatenate([*flat_tables, spare]))

    def launch(self, stencil: stencils.Stencil) -> base.Launch:
        """Compile and prepare one program."""
        return self._launch_maker(stencil)(stencil.work.levels)

    def stretched(self, stencil: stencils.Stencil, factors: base.Factors) -> tuple[base.Launch, base.Launch]:
        """Prepare a program that takes the next factor times as long.

        The first launch notes the GPU's time. The second computes, and then holds the GPU for the rest of the time.
        """
        launch_on_levels = functools.cache(self._launch_maker(stencil))
        stamp = _kernel("stamp")
        stretch = _kernel("stretch")
        began = cupy.asarray(np.zeros(1, np.int64))

        def compute_and_hold() -> None:
            levels, multiple = base.stretch(stencil.work.levels, next(factors))
            launch_on_levels(levels)()
            stretch((1,), (1,), (began, np.float64(multiple)))

        return functools.partial(stamp, (1,), (1,), (began,)), compute_and_hold

    def _launch_maker(self, stencil: stencils.Stencil) -> Callable[[int], base.Launch]:
        """Compile a stencil, and return a function that prepares its launch on a given number of levels."""
        work = stencil.work
        plan = [field.offset for field in (*stencil.reads, *stencil.outputs)]  # `kernels.cu` describes it.
        for table, fields in stencil.gathers.items():
            plan += [*self._table_places[table], fields[0].stride, *(field.offset for field in fields)]
        arrays = self._memory, self._memory, self._tables, cupy.asarray(np.array(plan, dtype=np.int64))
        kernel = _kernel("stencil", stencil_options(stencil))
        # A scan has one thread per column, and small blocks spread those few evenly over the GPU.
        threads = 2 * _WARP if stencil.scan else _THREADS
        point_blocks = max(1, math.ceil((work.stop - work.first) / threads))

        def prepare(levels: int) -> base.Launch:
            levels_per_thread = levels if stencil.scan else _LEVELS_PER_THREAD
            grid = (point_blocks, math.ceil(levels / levels_per_thread))
            counts = map(np.int32, (work.first, work.stop, levels, levels_per_thread))
            arguments = *arrays, np.int64(stencil.outputs[0].stride), *counts, np.float64(stencil.weight)
            return functools.partial(kernel, grid, (threads,), arguments)

        return prepare


class _HaloKernel(NamedTuple):
    """One of the two kernels that copy a halo, with its shape and the arguments that `kernels.cu` describes."""

    name: str
    grid: tuple[int, int]
    threads: int
    row_table: Any
    point_table: Any
    items: int  # How many points or rows the threads are spread over.


def copy_halo(memory: Any, layout: messages.Messages, *, to_buffer: bool) -> Callable[[Any], base.Launch]:
    """Prepare the pack or unpack of a whole exchange, for a buffer that holds the messages back to back."""
    chosen = _levels_fastest_kernel(layout) if layout.by_point else _points_fastest_kernel(layout)
    options = (*_OPTIONS, "-DREAL=float") if memory.dtype == np.float32 else _OPTIONS
    kernel = _kernel(chosen.name, options)
    tables = cupy.asarray(chosen.row_table), cupy.asarray(chosen.point_table)
    last_arguments = *tables, np.int32(chosen.items), np.int32(to_buffer)
    return lambda buffer: functools.partial(kernel, chosen.grid, (chosen.threads,), (memory, buffer, *last_arguments))


def _points_fastest_kernel(layout: messages.Messages) -> _HaloKernel:
    point_count = len(layout.points)
    lengths = np.diff(layout.bounds)
    # The next three hold one value for each point.
    message_first = np.repeat(layout.bounds[:-1], lengths)
    place_in_buffer = message_first * layout.rows + (np.arange(point_count) - message_first)
    row_length = np.repeat(lengths, lengths)
    return _HaloKernel(
        name="copy_halo",
        grid=(math.ceil(point_count / _THREADS), layout.rows),
        threads=_THREADS,
        row_table=_row_offsets(layout),
        point_table=np.array([layout.points, place_in_buffer, row_length]),
        items=point_count,
    )


def _levels_fastest_kernel(layout: messages.Messages) -> _HaloKernel:
    point_strides = np.concatenate([np.full(field.levels, field.point_stride) for field in layout.fields])
    threads = min(_THREADS, math.ceil(layout.rows / _WARP) * _WARP)
    return _HaloKernel(
        name="copy_halo_by_point",
        grid=(len(layout.points), math.ceil(layout.rows / threads)),
        threads=threads,
        row_table=np.array([_row_offsets(layout), point_strides]),
        point_table=layout.points,
        items=layout.rows,
    )


def _row_offsets(layout: messages.Messages) -> NDArray[np.int64]:
    return np.concatenate([field.level_offsets() for field in layout.fields])


def hold(duration_s: float) -> base.Launch:
    """Prepare a kernel that takes a given time."""
    return functools.partial(_kernel("hold"), (1,), (1,), (np.int64(round(duration_s * 1e9)),))


def holds(durations_s: Iterator[float]) -> base.Launch:
    """Prepare a kernel that takes the next duration at each launch."""
    return lambda: hold(next(durations_s))()
