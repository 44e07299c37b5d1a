"""Choosing the workload whose step a user's programs belong to."""

import collections
from collections.abc import Collection

import msgspec

from haloperf.attribution.logs import means, program_names
from haloperf.workload import format, loading, unrolling

_SUBSTEP = "nh_solve"
_MOST_SUBSTEPS = 100


def choose(programs: Collection[str], named: str | None, logs: Collection[means.Table]) -> format.Workload | None:
    """Return the workload that the user named, or else the built-in one that is most like the programs.

    Its substeps are set to those that the logs show. Return None if no built-in workload has half of the programs.
    """
    names = _current_names(programs)

    def likeness(workload: format.Workload) -> float:
        own_names = _current_names(workload.programs)
        return len(names & own_names) / len(names | own_names)

    candidates = [named] if named else loading.BUILT_IN
    best = max((loading.parse(loading.read_text(name), name) for name in candidates), key=likeness)
    if not named and 2 * len(names & _current_names(best.programs)) < len(names):
        return None
    for log in logs:
        if substeps := _substeps(log):
            return msgspec.structs.replace(best, substeps=substeps)
    return best


def calls_per_step(workload: format.Workload) -> collections.Counter[str]:
    """Count each program's calls in one step."""
    return collections.Counter(op.name for op in unrolling.unroll(workload, "off") if op.action == "program")


def calls_per_section(workload: format.Workload) -> dict[str, dict[str, float]]:
    """Return each program's mean number of calls in one call of each section's timer."""
    calls = {}
    for section in workload.sections:
        counts = calls_per_step(msgspec.structs.replace(workload, sections=[section]))
        repeats = workload.substeps if section.per_substep else 1
        calls[section.timer] = {name: count / repeats for name, count in counts.items()}
    return calls


def _current_names(programs: Collection[str]) -> set[str]:
    return set(map(program_names.current, programs))


def _substeps(log: means.Table) -> int | None:
    solver = log.by_name.get(_SUBSTEP)
    if not (solver and solver.row.calls and log.steps):
        return None
    substeps = round(log.calls_per_rank(solver.row) / log.steps)
    return min(_MOST_SUBSTEPS, max(1, substeps))
