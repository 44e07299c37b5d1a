"""Launches of the kernels in `kernels.cu`."""

import functools
import importlib.resources
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cupy
import numpy as np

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
    counts = {
        "READS": len(stencil.reads),
        "UPDATES": stencil.updates,
        "OUTPUTS": len(stencil.outputs),
        "SCAN": int(stencil.scan),
        "TABLES": len(widths),
        "GATHERED_POINTS": sum(widths),
        "TABLE_WIDTHS": f"{sum(width << 4 * t for t, width in enumerate(widths))}LL",
        "TABLE_FIELDS": f"{sum(len(fields) << 8 * t for t, fields in enumerate(stencil.gathers.values()))}LL",
    }
    return (*_OPTIONS, *(f"-D{name}={value}" for name, value in counts.items()))


@functools.cache
def _kernel(name: str, options: tuple[str, ...] = _OPTIONS) -> Any:
    kernel = cupy.RawKernel(SOURCE, name, options)
    kernel.compile()
    return kernel


class Stencils:
    """Holds the neighbour tables, one after the other, each with the axes (neighbour, point)."""

    def __init__(self, plan: base.RankPlan, memory: Any) -> None:
        self._memory = memory
        tables = {name: plan.subdomain.gather_table(name) for name in plan.tables()}
        offsets = np.cumsum([0, *(table.size for table in tables.values())]).tolist()
        self._places: Mapping[mesh.TableName, tuple[int, int]] = {
            name: (offset, table.shape[1]) for (name, table), offset in zip(tables.items(), offsets, strict=False)
        }
        self._tables = cupy.asarray(np.concatenate([*(t.ravel() for t in tables.values()), np.zeros(1, np.int32)]))

    def launch(self, stencil: stencils.Stencil) -> base.Launch:
        """Compile and prepare one program."""
        return self._by_levels(stencil)(stencil.work.levels)

    def stretched(self, stencil: stencils.Stencil, factors: base.Factors) -> tuple[base.Launch, base.Launch]:
        """Prepare the two parts of a program that takes the next factor times as long."""
        by_levels, stamp, stretch = functools.cache(self._by_levels(stencil)), _kernel("stamp"), _kernel("stretch")
        began = cupy.asarray(np.zeros(1, np.int64))

        def compute_and_hold() -> None:
            levels, times = base.stretch(stencil.work.levels, next(factors))
            by_levels(levels)()
            stretch((1,), (1,), (began, np.float64(times)))

        return functools.partial(stamp, (1,), (1,), (began,)), compute_and_hold

    def _by_levels(self, stencil: stencils.Stencil) -> Callable[[int], base.Launch]:
        work = stencil.work
        plan = [field.offset for field in (*stencil.reads, *stencil.outputs)]
        for table, fields in stencil.gathers.items():
            plan += [*self._places[table], fields[0].stride, *(field.offset for field in fields)]
        arrays = self._memory, self._memory, self._tables, cupy.asarray(np.array(plan, dtype=np.int64))
        kernel = _kernel("stencil", stencil_options(stencil))
        # A scan has one thread per column, and small blocks spread those few evenly over the GPU.
        threads = 2 * _WARP if stencil.scan else _THREADS

        def prepare(levels: int) -> base.Launch:
            per_thread = levels if stencil.scan else _LEVELS_PER_THREAD
            grid = (max(1, -(-(work.stop - work.first) // threads)), -(-levels // per_thread))
            counts = map(np.int32, (work.first, work.stop, levels, per_thread))
            arguments = *arrays, np.int64(stencil.outputs[0].stride), *counts, np.float64(stencil.weight)
            return functools.partial(kernel, grid, (threads,), arguments)

        return prepare


def copy_halo(memory: Any, layout: messages.Messages, *, to_buffer: bool) -> Callable[[Any], base.Launch]:
    """Prepare the pack or unpack of a whole exchange, for a buffer that holds the messages back to back."""
    rows, points = layout.rows, len(layout.points)
    offsets = np.concatenate([field.level_offsets() for field in layout.fields])
    tables: tuple[Any, Any]
    if layout.by_point:
        strides = np.concatenate([np.full(field.levels, field.point_stride) for field in layout.fields])
        threads = min(_THREADS, -(-rows // _WARP) * _WARP)
        name, grid, tables, count = (
            "copy_halo_by_point",
            (points, -(-rows // threads)),
            ([offsets, strides], layout.points),
            rows,
        )
    else:
        lengths = np.diff(layout.bounds)
        firsts = np.repeat(layout.bounds[:-1], lengths)
        places = [layout.points, firsts * rows + np.arange(points) - firsts, np.repeat(lengths, lengths)]
        threads = _THREADS
        name, grid, tables, count = "copy_halo", (-(-points // threads), rows), (offsets, places), points
    kernel = _kernel(name, (*_OPTIONS, *["-DREAL=float"] * (memory.dtype == np.float32)))
    rest = *(cupy.asarray(np.array(table)) for table in tables), np.int32(count), np.int32(to_buffer)
    return lambda buffer: functools.partial(kernel, grid, (threads,), (memory, buffer, *rest))


def hold(duration_s: float) -> base.Launch:
    """Prepare a kernel that takes a given time."""
    return functools.partial(_kernel("hold"), (1,), (1,), (np.int64(round(duration_s * 1e9)),))


def holds(durations_s: Iterator[float]) -> base.Launch:
    """Prepare a kernel that takes the next duration at each launch."""
    return lambda: hold(next(durations_s))()
