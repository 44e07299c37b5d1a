"""A workload unrolled into the operations of one step."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Final, Literal, TypeAlias, cast

from haloperf.workload import format

Action: TypeAlias = Literal["program", "readback", "exchange", "start", "finish", "allreduce"]

HALO_ACTIONS: Final = ("exchange", "start", "finish")


@dataclasses.dataclass(frozen=True)
class Operation:
    """One entry of a sequence, in one substep. `part` is set for the two launches of an overlapped program."""

    action: Action
    name: str
    section: str
    substep: int
    part: Literal["interior", "rim"] | None = None


def unroll(workload: format.Workload, cfl: format.Cfl) -> Iterator[Operation]:
    """Yield the operations of one step in order."""
    for section in workload.sections:
        substeps = workload.substeps if section.per_substep else 1
        for substep in range(substeps):
            runs = {"all": True, "first": substep == 0, "last": substep == substeps - 1}
            for entry in section.sequence:
                ((action, name),) = entry.names()
                if runs[entry.when] and (action, cfl) != ("readback", "off"):
                    yield Operation(cast(Action, action), name, section.timer, substep)


def can_overlap(exchange: Operation, following: Operation, workload: format.Workload) -> bool:
    """Tell whether a blocking exchange is followed, under the same timer, by a program that has an interior."""
    adjacent = (exchange.action, following.action, exchange.section) == ("exchange", "program", following.section)
    return adjacent and workload.programs[following.name].covers_owned_points


def overlapped(operations: Sequence[Operation], workload: format.Workload) -> Iterator[tuple[Operation, int]]:
    """Start, compute the interior, finish, compute the rim. Each operation comes with the position that it had."""
    position = 0
    while position < len(operations):
        operation, *following = operations[position : position + 2]
        if following and can_overlap(operation, program := following[0], workload):
            yield dataclasses.replace(operation, action="start"), position
            yield dataclasses.replace(program, part="interior"), position + 1
            yield dataclasses.replace(operation, action="finish", substep=program.substep), position
            yield dataclasses.replace(program, part="rim"), position + 1
            position += 2
        else:
            yield operation, position
            position += 1
