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
            applies = {"all": True, "first": substep == 0, "last": substep == substeps - 1}
            for entry in section.sequence:
                ((action, name),) = entry.names()
                switched_off = action == "readback" and cfl == "off"
                if applies[entry.when] and not switched_off:
                    yield Operation(cast(Action, action), name, section.timer, substep)


def can_overlap(exchange: Operation, following: Operation, workload: format.Workload) -> bool:
    """Tell whether a blocking exchange is followed, under the same timer, by a program that has an interior."""
    return (
        exchange.action == "exchange"
        and following.action == "program"
        and exchange.section == following.section
        and workload.programs[following.name].covers_owned_points
    )


def overlapped(operations: Sequence[Operation], workload: format.Workload) -> Iterator[tuple[Operation, int]]:
    """Yield the operations with overlap, each with the position that it had.

    An exchange and the program after it become four operations: start, the interior, finish and the rim.
    """
    position = 0
    while position < len(operations):
        operation = operations[position]
        if position + 1 < len(operations) and can_overlap(operation, operations[position + 1], workload):
            program = operations[position + 1]
            yield dataclasses.replace(operation, action="start"), position
            yield dataclasses.replace(program, part="interior"), position + 1
            yield dataclasses.replace(operation, action="finish", substep=program.substep), position
            yield dataclasses.replace(program, part="rim"), position + 1
            position += 2
        else:
            yield operation, position
            position += 1
