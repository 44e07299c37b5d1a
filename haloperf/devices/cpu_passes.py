"""A stencil as a list of passes over one level, which `cpu_kernels.stencil` carries out.

A core's prefetchers follow only a few streams at once: with the 30 fields of a solver in one loop, the
bandwidth falls to a third. So each pass touches a few fields, and rows in the cache carry the sum on.
"""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from haloperf.devices import base, memory, simd, stencils
from haloperf.workload.grid import mesh

NO_ROW: Final = -1
_STREAMS_PER_PASS = 5
# The kinds of item, in the order in which a pass works through them.
_GATHER, _READ, _UPDATE, _WRITE = range(4)


@dataclasses.dataclass(frozen=True)
class Workspace:
    """The rows in which passes keep partial sums, and the neighbour tables.

    A row is one level's worth of the device's memory, and is given by its offset there. The rows end at `stop`.
    """

    zeros: int  # A sum over the fields behind a table starts from this row.
    halves: int  # A stencil's sum starts from this row.
    running: int  # It carries a stencil's sum from one pass to the next.
    carry: int  # It carries a scan's mean from one level to the next.
    gathered: Mapping[mesh.TableName, int]  # For each table, the sum of the fields behind it.
    row_size: int
    stop: int
    tables: mesh.Indices  # All tables, one after the other, each with the axes (vector, neighbour, lane).
    table_offsets: Mapping[mesh.TableName, int]
    indices: Mapping[mesh.TableName, mesh.Indices]  # The same tables, with the axes (neighbour, point).


class _Item(NamedTuple):
    """One gather or one field of a pass. `entry` is what the kernel is told about it."""

    kind: int
    entry: tuple[int, int, int]


def make_workspace(plan: base.RankPlan) -> Workspace:
    """Place the rows after the plan's fields, and lay out the tables that its stencils use."""
    # An odd number of vectors, so that the rows do not share cache sets.
    row_size = max((field.stride for field in plan.layout.fields.values()), default=0) + simd.LANES
    free_rows = itertools.count(plan.layout.size, row_size)
    indices = {name: plan.subdomain.gather_table(name) for name in plan.tables()}
    blocked_tables = [_blocked(table) for table in indices.values()]
    table_bounds = np.cumsum([0, *map(len, blocked_tables)]).tolist()
    return Workspace(
        zeros=next(free_rows),
        halves=next(free_rows),
        running=next(free_rows),
        carry=next(free_rows),
        gathered={name: next(free_rows) for name in indices},
        stop=next(free_rows),
        row_size=row_size,
        tables=np.concatenate([np.empty(0, np.int32), *blocked_tables]),
        table_offsets=dict(zip(indices, table_bounds[:-1], strict=True)),
        indices=indices,
    )


def _blocked(table: mesh.Indices) -> mesh.Indices:
    """Pad a table to whole vectors, and flatten it with the axes (vector, neighbour, lane)."""
    padded = np.pad(table, ((0, 0), (0, -table.shape[1] % simd.LANES)))
    return padded.reshape(len(table), -1, simd.LANES).transpose(1, 0, 2).ravel()


def plan_passes(stencil: stencils.Stencil, workspace: Workspace) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return a stencil's table of passes and its table of items.

    A pass is (first point, stop, source row, target row, whether it takes the mean, the bounds of its four kinds of
    item). A gather's item is (row, table offset, width), and a field's is (offset, stride, output number).
    """
    work = stencil.work
    tables = _PassTables()
    items = []
    for table, fields in stencil.gathers.items():
        # Streaming the fields into one row and gathering from the cache beats gathering from memory.
        row = workspace.gathered[table]
        reached = workspace.indices[table][:, work.first : work.stop]
        if reached.size:
            reads = [_field_item(_READ, field) for field in fields]
            tables.add_sum(reads, reached.min(), reached.max() + 1, source=workspace.zeros, row=row)
        items.append(_Item(_GATHER, (row, workspace.table_offsets[table], stencils.TABLE_WIDTHS[table])))
    items += [_field_item(_READ, field) for field in stencil.reads]
    for number, field in enumerate(stencil.outputs):
        items.append(_field_item(_UPDATE if number < stencil.updates else _WRITE, field, number))
    if work.stop > work.first:
        tables.add_sum(items, work.first, work.stop, source=workspace.halves, row=workspace.running)
    return np.array(tables.passes, np.int64).reshape(-1, 10), np.array(tables.entries, np.int64).reshape(-1, 3)


def _field_item(kind: int, field: memory.Field, output_number: int = 0) -> _Item:
    return _Item(kind, (field.offset, field.stride, output_number))


class _PassTables:
    """The two tables of `plan_passes` while they are filled."""

    def __init__(self) -> None:
        self.passes: list[list[int]] = []
        self.entries: list[tuple[int, int, int]] = []

    def add_sum(self, items: Sequence[_Item], first: int, stop: int, *, source: int, row: int) -> None:
        """Spread items, which are sorted by kind, evenly over passes that cover the points from `first` to `stop`.

        The sum starts from the row `source` and is carried on in `row`. If no item is an output, it is left there.
        """
        outputs = [number for number, item in enumerate(items) if item.kind in (_UPDATE, _WRITE)]
        aligned_first = first - first % simd.LANES
        pass_count = math.ceil(len(items) / _STREAMS_PER_PASS)
        for numbers in np.array_split(np.arange(len(items)), pass_count):
            counts_by_kind = np.bincount([items[number].kind for number in numbers], minlength=4)
            bounds = (len(self.entries) + np.cumsum([0, *counts_by_kind])).tolist()
            is_last = numbers[-1] == len(items) - 1
            target = NO_ROW if is_last and outputs else row
            takes_mean = bool(outputs) and outputs[0] in numbers
            self.passes.append([aligned_first, stop, source, target, takes_mean, *bounds])
            self.entries += [items[number].entry for number in numbers]
            source = row
