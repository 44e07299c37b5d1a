"""Synthetic stencils: which fields each program of a step reads and writes.

A workload gives only counts. They are bound to fields so that, for any workload, owned values do not
depend on the partition as long as every exchange is real:

- the last program on an exchange's dimension before that exchange writes its fields;
- a gather reads exchanged fields whose halo is current, and then fields that nothing writes;
- a program on part of the points writes to fields that no other kind of program reads.

Every kernel computes the same thing, in the same order. At a point and level,

    mean = (0.5 + the gathered values + the read fields) / their number
    an updated output = (its old value + mean) / 2
    any other output j = mean * (1 - j / 256)

The fields behind one table are summed at each neighbour before the neighbours are. With a scan, mean is
first averaged with its value on the level above, downwards from 0.5, and output 0 is afterwards averaged
with its value on the level below, upwards. Values therefore stay between 0 and 1.
"""

import collections
import dataclasses
import itertools
from collections.abc import Mapping
from typing import Final

from haloperf.devices import memory
from haloperf.workload import format, per_rank, unrolling
from haloperf.workload.grid import halos, mesh

TABLE_WIDTHS: Final[Mapping[mesh.TableName, int]] = {
    "C2E": 3, "C2V": 3, "C2E2C": 3, "C2E2CO": 4,
    "E2C": 2, "E2V": 2, "E2C2E": 4, "E2C2EO": 5, "E2C2V": 4,
    "V2C": 6, "V2E": 6,
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Stencil:
    """The fields that one launch reads and writes. The first `updates` outputs are read as well as written."""

    work: per_rank.Work
    reads: tuple[memory.Field, ...]
    gathers: Mapping[mesh.TableName, tuple[memory.Field, ...]]
    outputs: tuple[memory.Field, ...]
    updates: int
    scan: bool

    @property
    def weight(self) -> float:
        """Return one over the number of terms in the mean."""
        gathered = sum(TABLE_WIDTHS[table] * len(fields) for table, fields in self.gathers.items())
        return 1 / (1 + len(self.reads) + gathered)

    def moved_bytes(self, subdomain: halos.Subdomain) -> float:
        """Count the least traffic: each field once, twice if updated, and no neighbour table."""
        held = {dim: len(points.global_index) for dim, points in subdomain.points.items()}
        gathered_points = sum(held[field.dim] for fields in self.gathers.values() for field in fields)
        gathered = gathered_points / held[self.work.dim]
        per_point = len(self.reads) + self.updates + len(self.outputs) + gathered
        return per_point * (self.work.stop - self.work.first) * self.work.levels * memory.FLOAT64_BYTES


def exchanged_fields(step: per_rank.Step, layout: memory.Layout) -> dict[str, tuple[memory.Field, ...]]:
    """Place the fields of each exchange."""
    return {
        name: tuple(layout.field(exchange.dim, field, step.field_levels(field)) for field in exchange.fields)
        for name, exchange in step.exchanges().items()
    }


def bind(step: per_rank.Step, subdomain: halos.Subdomain, layout: memory.Layout) -> dict[int, Stencil]:
    """Return the stencil of each program, by its position in the step as written."""
    exchanged = exchanged_fields(step, layout)
    products = _products(step, exchanged)
    constants = _Constants(step, layout)
    # Exchanged fields with a current halo, the most recently exchanged first.
    current = list(dict.fromkeys(itertools.chain.from_iterable(reversed(exchanged.values()))))
    stencils = {}
    for position, operation in enumerate(step.written):
        if operation.action == "program":
            program = step.workload.programs[operation.name]
            work = per_rank.work_of(operation, step, subdomain.level_ends)
            outputs = _outputs(program, work.dim, products[position], step.levels, layout)
            current = [field for field in current if field not in outputs]
            gathers = _gathers(program, current, constants)
            reads = tuple(constants.next(work.dim) for _ in range(program.fields.read))
            stencils[position] = Stencil(work, reads, gathers, outputs, program.fields.update, program.scan)
        elif operation.action in unrolling.HALO_ACTIONS:
            fields = exchanged[operation.name]
            current = [field for field in current if field not in fields]
            if operation.action != "start":  # A halo that is in flight is not current.
                current = [*fields, *current]
    return stencils


def reduced_field(work: per_rank.Work, step: per_rank.Step, layout: memory.Layout) -> memory.Field:
    """Place the field whose maximum a read-back takes."""
    return layout.field(work.dim, "scratch 0", step.levels)


def _outputs(
    program: format.Program, dim: mesh.Dim, products: list[memory.Field], levels: int, layout: memory.Layout
) -> tuple[memory.Field, ...]:
    """Choose the fields that a program writes: first the exchanged ones that it produces, then spare ones."""
    count = program.fields.update + program.fields.write
    outputs = products[:count]
    pool = "scratch" if program.covers_owned_points else "partial"
    for number in range(len(outputs), count):
        # The blank keeps these names apart from any in a workload.
        outputs.append(layout.field(dim, f"{pool} {number}", levels))
    return tuple(outputs)


def _gathers(
    program: format.Program, current: list[memory.Field], constants: "_Constants"
) -> dict[mesh.TableName, tuple[memory.Field, ...]]:
    """Choose the fields behind each table: first those with a `current` halo, each once, then constant ones."""
    unused = current
    gathers = {}
    for table, count in program.gather.items():
        _, dim = mesh.table_dims(table)
        fields = [field for field in unused if field.dim == dim][:count]
        unused = [field for field in unused if field not in fields]
        while len(fields) < count:
            fields.append(constants.next(dim))
        if fields:
            gathers[table] = tuple(fields)
    return gathers


def _products(step: per_rank.Step, exchanged: Mapping[str, tuple[memory.Field, ...]]) -> dict[int, list[memory.Field]]:
    """Find for each program the exchanged fields that it writes."""
    products = collections.defaultdict(list)
    last_program: dict[str, int] = {}
    last_exchanged: dict[memory.Field, int] = {}
    for position, operation in enumerate(step.written):
        if operation.action == "program":
            program = step.workload.programs[operation.name]
            if program.covers_owned_points and program.levels is None:
                last_program[program.dim] = position
        elif operation.action in unrolling.HALO_ACTIONS:
            for field in exchanged[operation.name]:
                producer = last_program.get(field.dim, -1)
                if operation.action != "finish" and producer > last_exchanged.get(field, -1):
                    products[producer].append(field)
                last_exchanged[field] = position
    return products


class _Constants:
    """Fields that nothing writes, handed out in rotation so that a cache seldom still holds one."""

    def __init__(self, step: per_rank.Step, layout: memory.Layout) -> None:
        self._levels = step.levels
        self._layout = layout
        self._handed_out = collections.Counter[mesh.Dim]()
        self._pool_size = collections.Counter[mesh.Dim]()  # The most that any one program needs.
        for program in step.workload.programs.values():
            needs = collections.Counter[mesh.Dim]()
            needs["cell" if program.dim == "level" else program.dim] = program.fields.read
            for table, count in program.gather.items():
                _, dim = mesh.table_dims(table)
                needs[dim] += count
            self._pool_size |= needs

    def next(self, dim: mesh.Dim) -> memory.Field:
        """Return the next constant field on a dimension."""
        self._handed_out[dim] += 1
        number = self._handed_out[dim] % self._pool_size[dim]
        return self._layout.field(dim, f"constant {number}", self._levels)
