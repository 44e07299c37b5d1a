"""A workload's costs from ICON's timers and GT4Py's metrics."""

import collections
import re
from collections.abc import Iterable
from typing import Final

from msgspec.structs import replace

from haloperf.attribution.logs import means, programs, timer_matching
from haloperf.errors import InputError
from haloperf.prediction.calibration import templates
from haloperf.results import timer_report
from haloperf.workload import format, unrolling

PROFILE: Final = "calibrated"
_FORTRAN = "openacc"


def from_metrics(template: format.Workload | None, costs: programs.Programs) -> format.Workload:
    """Take each program's own costs. Without a template, the step is the programs in a row."""
    workload = template or _in_a_row(costs)
    fitted = {}
    for name, program in workload.programs.items():
        own = costs.costs.get(name) or next((c for key, c in costs.costs.items() if valid_name(key) == name), None)
        if own and not own.kernel:
            raise InputError(
                "The metrics have no compute, which is the kernels' time: set GT4PY_COLLECT_METRICS_LEVEL=30."
            )
        device_us, host_us = (
            part.s * 1e6 if part else 0.0 for part in ((own.kernel, own.host) if own else (None, None))
        )
        estimated = not own or own.estimated or not own.host
        fitted[name] = _costing(program, format.Cost(device_us, host_us, ("device_us", "host_us") if estimated else ()))
    return replace(workload, programs=fitted)


def from_timers(template: format.Workload, timers: timer_report.Report) -> format.Workload:
    """Take the programs that have timers, and share out the rest of each group and section as the template does."""
    calls = templates.calls_per_step(template)
    prior = {name: p.cost.get(_FORTRAN) or next(iter(p.cost.values())) for name, p in template.programs.items()}
    timed = timer_matching.program_times_s(timers, calls)
    step_s = {name: timed.get(name, prior[name].device_us * 1e-6 * count) for name, count in calls.items()}
    sections, groups = collections.defaultdict(set), collections.defaultdict(set)
    for op in (op for op in unrolling.unroll(template, "off") if op.action == "program"):
        sections[op.section].add(op.name)
        groups[template.programs[op.name].timer or ""].add(op.name)
    targets = {name: s for name in (*groups, *sections) if (s := work_s(timers, name)) is not None}
    if not targets.keys() & sections.keys():
        raise InputError(
            f"{timers.place} has none of the timers {', '.join(sections)}, with their calls and the steps'."
        )
    for name, members in (*groups.items(), *sections.items()):
        if name in targets:
            _share_out(step_s, members, targets[name])
    fitted = {
        name: _costing(
            program,
            format.Cost(step_s.get(name, 0) / max(1, calls[name]) * 1e6, prior[name].host_us, ("device_us", "host_us")),
        )
        for name, program in template.programs.items()
    }
    # The timers hold the reduction's time already.
    readbacks = {name: replace(one, flattened_us=0.0) for name, one in template.readbacks.items()}
    return replace(template, programs=fitted, readbacks=readbacks)


def work_s(timers: timer_report.Report, name: str) -> float | None:
    """Return a timer's steady time per step, less its exchanges."""
    spelled = next((row.name for row in timers.timers if timer_matching.usual_name(row.name) == name), "")
    whole, exchanges = means.per_step(timers, spelled), means.per_step(timers, f"{name}.exch")
    return max(0, whole.s - (exchanges.s if exchanges else 0)) if whole else None


def finished(
    workload: format.Workload, source: str, cells: int | None, levels: int | None, *, waits: bool
) -> format.Workload:
    """Name the profile, and say for which grid its costs hold. `waits` makes the timers wait, as ICON's do."""
    old = workload.reference
    reference = replace(old, scaled=cells is not None, assumed=cells is None, levels=levels or old.levels)
    if cells:
        reference = replace(reference, cells=cells, edges=cells * 3 // 2, vertices=cells // 2 + 1)
    sections = tuple(replace(section, waits=waits) for section in workload.sections)
    profiles = {PROFILE: f"the times in {source}"}
    return replace(workload, name=PROFILE, profiles=profiles, reference=reference, sections=sections)


def valid_name(name: str) -> str:
    """Make a name one that a workload takes."""
    return re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_.-]", "_", name)[:200]


def _share_out(step_s: dict[str, float], members: Iterable[str], target_s: float) -> None:
    members = list(members)
    so_far_s = sum(step_s[name] for name in members)
    for name in members:
        step_s[name] = step_s[name] * target_s / so_far_s if so_far_s else target_s / len(members)


def _costing(program: format.Program, cost: format.Cost) -> format.Program:
    rounded = replace(cost, device_us=round(cost.device_us, 2), host_us=round(cost.host_us, 2))
    return replace(program, cost={PROFILE: rounded})


def _in_a_row(costs: programs.Programs) -> format.Workload:
    counts = {valid_name(name): min(1000, max(1, round(cost.calls_per_step))) for name, cost in costs.costs.items()}
    sequence = tuple(format.Entry(program=name) for name, count in counts.items() for _ in range(count))
    return format.Workload(
        format=format.FORMAT_VERSION,
        name=PROFILE,
        reference=format.Reference(cells=1, edges=1, vertices=1, levels=80),
        profiles={},
        sections=(format.Section(timer="programs", sequence=sequence),),
        programs={name: format.Program(dim="cell", cost={}) for name in counts},
    )
