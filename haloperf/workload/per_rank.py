"""A workload as it falls on one rank: which points each operation covers, and what it costs there."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from haloperf.errors import InputError
from haloperf.workload import format, unrolling
from haloperf.workload.grid import mesh

# For each dimension, the number of owned points, followed by the totals with each further level of the halo.
LevelEnds: TypeAlias = Mapping[mesh.Dim, Sequence[int]]


@dataclasses.dataclass(frozen=True)
class Step:
    """A workload with the choices that hold for all ranks.

    `operations` are what runs, and `written` are the operations as the workload has them. They differ only under
    overlap. `origins` holds the position in `written` of each of `operations`.
    """

    workload: format.Workload
    profile: str
    cfl: format.Cfl
    levels: int
    operations: tuple[unrolling.Operation, ...]
    written: tuple[unrolling.Operation, ...]
    origins: tuple[int, ...]

    @property
    def has_exchange_costs(self) -> bool:
        """Tell whether any of the step's exchanges is replayed from a cost, in place of moving its fields."""
        return any(exchange.cost for exchange in self.exchanges().values())

    def field_levels(self, field: str) -> int:
        """Count the levels of an exchanged field."""
        return self.levels + 1 if field in self.workload.half_level_fields else self.levels

    def exchanges(self) -> dict[str, format.Exchange]:
        """Return the exchanges that the step uses, in the same order on every rank."""
        used = (op.name for op in self.operations if op.action in ("exchange", "start"))
        return {name: self.workload.exchanges[name] for name in used}

    def allreduces(self) -> dict[str, format.Allreduce]:
        """Return the allreduces that the step uses, in the same order on every rank."""
        used = (op.name for op in self.operations if op.action == "allreduce")
        return {name: self.workload.allreduces[name] for name in used}

    def values_per_point(self, exchange: format.Exchange) -> int:
        """Count the values that an exchange sends for one point."""
        return sum(map(self.field_levels, exchange.fields))


@dataclasses.dataclass(frozen=True)
class Work:
    """The extent of one program or reduction on this rank, and its profile's times for that extent.

    It covers the points from `first` up to `stop`. `scale` is its size as a multiple of the reference's.
    """

    dim: mesh.Dim
    first: int
    stop: int
    levels: int
    scale: float
    device_s: float
    host_s: float

    def part(self, part: str | None, interior: int) -> "Work":
        """Cut out the interior or the rim. Each is a launch of its own, at the full cost to the host."""
        if part is None:
            return self
        first, stop = (0, interior) if part == "interior" else (interior, self.stop)
        share = (stop - first) / max(1, self.stop)
        return dataclasses.replace(
            self, first=first, stop=stop, scale=self.scale * share, device_s=self.device_s * share
        )


def make_step(
    workload: format.Workload, profile: str | None, cfl: format.Cfl | None, levels: int, *, overlap: bool = False
) -> Step:
    """Unroll a workload into a step. A `profile` or `cfl` of None stands for the workload's default."""
    if profile is None:
        profile = next(iter(workload.profiles))
    if profile not in workload.profiles:
        raise InputError(f"--profile {profile!r} is not in {workload.name}, which has {', '.join(workload.profiles)}.")
    cfl = cfl or workload.cfl
    written = tuple(unrolling.unroll(workload, cfl))
    if not overlap:
        return Step(workload, profile, cfl, levels, written, written, tuple(range(len(written))))
    operations, origins = zip(*unrolling.overlapped(written, workload), strict=True)
    return Step(workload, profile, cfl, levels, operations, written, origins)


def work_of(operation: unrolling.Operation, step: Step, level_ends: LevelEnds) -> Work:
    """Size a whole program or a read-back for this rank."""
    if operation.action == "readback":
        return _readback_work(step.workload.readbacks[operation.name], step, level_ends)
    return _program_work(step.workload.programs[operation.name], step, level_ends)


def _program_work(program: format.Program, step: Step, level_ends: LevelEnds) -> Work:
    cost = program.cost[step.profile]
    reference = step.workload.reference
    device_s = cost.device_us * 1e-6
    host_s = cost.host_us * 1e-6
    if program.dim == "level":
        return Work("cell", 0, 1, step.levels, 1.0, device_s, host_s)  # One column takes the launch's time.

    ends = level_ends[program.dim]
    first, stop = {
        "owned": (0, ends[0]),
        "halo1": (0, ends[1]),
        "halo2": (0, ends[2]),
        "all": (0, ends[-1]),
        "halo": (ends[0], ends[-1]),
        "boundary": (0, round(ends[0] * reference.boundary_share)),
    }[program.range]
    # The reference has one rank and so no halo; a partial range's cost is already that of its part.
    points = ends[0] if program.range in ("halo", "boundary") else stop
    levels = min(step.levels, program.levels or step.levels)
    reference_levels = min(reference.levels, program.levels or reference.levels)
    scale = points / reference.size(program.dim) * levels / reference_levels
    if reference.scaled:
        device_s *= scale
    return Work(program.dim, first, stop, levels, scale, device_s, host_s)


def _readback_work(readback: format.Readback, step: Step, level_ends: LevelEnds) -> Work:
    reference = step.workload.reference
    points = level_ends[readback.dim][1]
    scale = points / reference.size(readback.dim) * step.levels / reference.levels
    device_us = readback.strided_us if step.cfl == "strided" else readback.flattened_us
    device_s = device_us * 1e-6
    if reference.scaled:
        device_s *= scale
    return Work(readback.dim, 0, points, step.levels, scale, device_s, readback.host_us * 1e-6)
