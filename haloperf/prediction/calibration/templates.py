"""The workload whose step a user's programs belong to."""

import collections
from collections.abc import Collection

import msgspec

from haloperf.attribution.logs import means
from haloperf.results import timer_report
from haloperf.workload import format, loading, unrolling

_SUBSTEP = "nh_solve"


def choose(
    programs: Collection[str], given: str | None, reports: Collection[timer_report.Report]
) -> format.Workload | None:
    """Take the given one, or the built-in that has most of the programs, with the substeps that the timers show."""
    candidates = [loading.parse(loading.read_text(name), name) for name in ([given] if given else loading.BUILT_IN)]
    names = set(programs)
    best = max(candidates, key=lambda one: len(names & one.programs.keys()) / len(names | one.programs.keys()))
    if not given and 2 * len(names & best.programs.keys()) < len(names):
        return None
    for timers in reports:
        if (row := timers.row(_SUBSTEP)) and row.calls and (steps := means.steps(timers)):
            substeps = round(row.calls / (row.ranks or means.ranks_seen(timers) or 1) / steps)
            return msgspec.structs.replace(best, substeps=min(100, max(1, substeps)))
    return best


def calls_per_step(workload: format.Workload) -> collections.Counter[str]:
    """Count each program's calls."""
    return collections.Counter(op.name for op in unrolling.unroll(workload, "off") if op.action == "program")
