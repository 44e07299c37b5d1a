"""A stencil as a list of passes over one level, which `cpu_kernels.stencil` carries out.

A core's prefetchers follow only a few streams at once: with the 30 fields of a solver in one loop, the
bandwidth falls to a third. So each pass touches a few fields, and rows in the cache carry the sum on.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray

from haloperf.devices import base, memory, simd, stencils
from haloperf.workload.grid import mesh

NO_ROW: Final = -1
_STREAMS_PER_PASS = 5
_GATHER, _READ, _UPDATE, _WRITE = range(4)


@dataclasses.dataclass(frozen=True)
class Workspace:
    """Rows for partial sums, and all neighbour tables in one array with the axes (vector, neighbour, lane)."""

    zeros: int
    halves: int
    running: int
    carry: int
    gathered: Mapping[mesh.TableName, int]
    row_size: int
    stop: int
    tables: mesh.Indices
    table_offsets: Mapping[mesh.TableName, int]
    indices: Mapping[mesh.TableName, mesh.Indices]  # The same tables, with the axes (neighbour, point).


def make_workspace(plan: base.RankPlan) -> Workspace:
    """Place the rows after the plan's fields."""
    # An odd number of vectors, so that the rows do not share cache sets.
    row_size = max((field.stride for field in plan.layout.fields.values()), default=0) + simd.LANES
    names = plan.tables()
    zeros, halves, running, carry, *gathered, stop = (
        plan.layout.size + row * row_size for row in range(5 + len(names))
    )
    indices = {name: plan.subdomain.gather_table(name) for name in names}
    blocked = [_blocked(table) for table in indices.values()]
    offsets = np.cumsum([0, *map(len, blocked)]).tolist()
    tables = np.concatenate([np.empty(0, np.int32), *blocked])
    rows = dict(zip(names, gathered, strict=True))
    return Workspace(
        zeros, halves, running, carry, rows, row_size, stop, tables, dict(zip(names, offsets, strict=False)), indices
    )


def _blocked(table: mesh.Indices) -> mesh.Indices:
    padded = np.pad(table, ((0, 0), (0, -table.shape[1] % simd.LANES)))
    return padded.reshape(len(table), -1, simd.LANES).transpose(1, 0, 2).ravel()


def plan_passes(stencil: stencils.Stencil, workspace: Workspace) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the passes and their items.

    A pass is (first point, stop, source row, target row, takes the mean, bounds of its four kinds of
    item). A gather item is (row, table offset, width); a field item is (offset, stride, output number).
    """
    passes: list[list[int]] = []
    items: list[tuple[int, int, int]] = []

    def add(todo: Sequence[tuple[int, tuple[int, int, int]]], first: int, stop: int, source: int, row: int) -> None:
        """Spread items over passes. Without outputs, their sum is left in `row`."""
        first_output = next((n for n, (kind, _) in enumerate(todo) if kind >= _UPDATE), None)
        parts = np.array_split(np.arange(len(todo)), -(-len(todo) // _STREAMS_PER_PASS))
        for part in parts:
            counts = np.bincount([todo[n][0] for n in part], minlength=4)
            bounds = (len(items) + np.cumsum([0, *counts])).tolist()
            target = NO_ROW if part is parts[-1] and first_output is not None else row
            passes.append([first - first % simd.LANES, stop, source, target, first_output in part, *bounds])
            items.extend(todo[n][1] for n in part)
            source = row

    def of_field(kind: int, field: memory.Field, number: int = 0) -> tuple[int, tuple[int, int, int]]:
        return kind, (field.offset, field.stride, number)

    todo = []
    for table, fields in stencil.gathers.items():
        # Streaming the fields into one row and gathering from the cache beats gathering from memory.
        row = workspace.gathered[table]
        if (reached := workspace.indices[table][:, stencil.work.first : stencil.work.stop]).size:
            add([of_field(_READ, f) for f in fields], reached.min(), reached.max() + 1, workspace.zeros, row)
        todo.append((_GATHER, (row, workspace.table_offsets[table], stencils.TABLE_WIDTHS[table])))
    todo += [of_field(_READ, field) for field in stencil.reads]
    todo += [of_field(_UPDATE if n < stencil.updates else _WRITE, f, n) for n, f in enumerate(stencil.outputs)]
    if stencil.work.stop > stencil.work.first:
        add(todo, stencil.work.first, stencil.work.stop, workspace.halves, workspace.running)
    return np.array(passes, dtype=np.int64).reshape(-1, 10), np.array(items, dtype=np.int64).reshape(-1, 3)
