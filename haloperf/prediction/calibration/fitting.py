"""Fitting a workload's costs to ICON's timers and GT4Py's metrics."""

import collections
import re
from collections.abc import Collection, Iterable
from typing import Final

from msgspec.structs import replace

from haloperf.attribution.logs import means, program_names, programs, timer_matching
from haloperf.errors import InputError
from haloperf.prediction.calibration import templates
from haloperf.workload import format, unrolling

PROFILE: Final = "calibrated"
_FORTRAN = "openacc"  # The profile whose shares are assumed within a timer.
_ALL_ESTIMATED: Final = ("device_us", "host_us")
_MOST_CALLS = 1000
_LONGEST_NAME = 200


def from_metrics(template: format.Workload | None, costs: programs.Programs) -> format.Workload:
    """Give each program the costs that were measured for it. Without a template, the step is the programs in a row."""
    workload = template or _in_a_row(costs)
    by_name = program_names.respelled(costs.costs, like=workload.programs)
    by_valid_name = {valid_name(name): cost for name, cost in reversed(by_name.items())}
    fitted = {}
    for name, program in workload.programs.items():
        measured = by_name.get(name) or by_valid_name.get(name)
        fitted[name] = _with_cost(program, _cost_from(measured))
    return replace(workload, programs=fitted)


def from_timers(template: format.Workload, log: means.Table) -> format.Workload:
    """Fit the kernels to ICON's timers.

    A program with a timer of its own starts from that time, and any other from the template's. The programs of each
    group, and then those of each section, are scaled together until they add up to that timer.
    """
    calls = templates.calls_per_step(template)
    priors = {name: _prior_cost(program) for name, program in template.programs.items()}
    timed_s = timer_matching.program_times_s(log, calls)
    step_s = {name: timed_s.get(name, priors[name].device_us * 1e-6 * count) for name, count in calls.items()}

    groups, sections = _programs_by_timer(template)
    targets_s = work_s(log, [*groups, *sections])
    if not any(name in targets_s for name in sections):
        raise InputError(
            f"{log.report.place} has none of the timers {', '.join(sections)}, with their calls and the steps'."
        )
    for name, members in (*groups.items(), *sections.items()):
        if name in targets_s:
            step_s |= _scaled_to(targets_s[name], members, step_s)

    fitted = {}
    for name, program in template.programs.items():
        call_us = step_s.get(name, 0) / max(1, calls[name]) * 1e6
        fitted[name] = _with_cost(program, format.Cost(call_us, priors[name].host_us, _ALL_ESTIMATED))
    # The timers hold the reduction's time already.
    readbacks = {name: replace(readback, flattened_us=0.0) for name, readback in template.readbacks.items()}
    return replace(template, programs=fitted, readbacks=readbacks)


def work_s(log: means.Table, names: Iterable[str]) -> dict[str, float]:
    """Return the steady time per step, less its exchanges, of each of the named timers that a log has."""
    names_in_log = {timer_matching.usual_name(timer.name): timer.name for timer in reversed(log.timers)}
    times_s = {}
    for name in names:
        if name in names_in_log and (whole := log.per_step(names_in_log[name])):
            exchanges = log.per_step(f"{name}.exch")
            times_s[name] = max(0, whole.s - (exchanges.s if exchanges else 0))
    return times_s


def finished(
    workload: format.Workload, source: str, cells: int | None, levels: int | None, *, waits: bool
) -> format.Workload:
    """Name the profile, and say for which grid its costs hold. `waits` makes the timers wait, as ICON's do."""
    levels = levels or workload.reference.levels
    reference = replace(workload.reference, scaled=cells is not None, assumed=cells is None, levels=levels)
    if cells:
        reference = replace(reference, cells=cells, edges=cells * 3 // 2, vertices=cells // 2 + 1)
    sections = tuple(replace(section, waits=waits) for section in workload.sections)
    profiles = {PROFILE: f"the times in {source}"}
    return replace(workload, name=PROFILE, profiles=profiles, reference=reference, sections=sections)


def valid_name(name: str) -> str:
    """Turn any name into one that a workload accepts."""
    return re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_.-]", "_", name)[:_LONGEST_NAME]


def _cost_from(measured: programs.ProgramCost | None) -> format.Cost:
    """Turn a program's metrics into its cost. A time that was not measured is 0, and marks the cost as estimated."""
    if not measured:
        return format.Cost(0.0, 0.0, _ALL_ESTIMATED)
    if not measured.kernel:
        raise InputError("The metrics have no compute, which is the kernels' time: set GT4PY_COLLECT_METRICS_LEVEL=30.")
    device_us = measured.kernel.s * 1e6
    if not measured.host:
        return format.Cost(device_us, 0.0, _ALL_ESTIMATED)
    return format.Cost(device_us, measured.host.s * 1e6, _ALL_ESTIMATED if measured.estimated else ())


def _prior_cost(program: format.Program) -> format.Cost:
    """Return a template's cost of a program in Fortran, or else in its first profile."""
    return program.cost.get(_FORTRAN) or next(iter(program.cost.values()))


def _programs_by_timer(template: format.Workload) -> tuple[dict[str, set[str]], dict[str, set[str]]]:
    """Return the programs in each group's timer, and those in each section's."""
    groups = collections.defaultdict(set)
    sections = collections.defaultdict(set)
    for op in unrolling.unroll(template, "off"):
        if op.action == "program":
            sections[op.section].add(op.name)
            if group := template.programs[op.name].timer:
                groups[group].add(op.name)
    return groups, sections


def _scaled_to(target_s: float, members: Collection[str], step_s: dict[str, float]) -> dict[str, float]:
    """Scale the times of some programs so that they add up to a target. If all are 0, they get equal parts."""
    sum_s = sum(step_s[name] for name in members)
    if not sum_s:
        return dict.fromkeys(members, target_s / len(members))
    return {name: step_s[name] * target_s / sum_s for name in members}


def _with_cost(program: format.Program, cost: format.Cost) -> format.Program:
    rounded = replace(cost, device_us=round(cost.device_us, 2), host_us=round(cost.host_us, 2))
    return replace(program, cost={PROFILE: rounded})


def _in_a_row(costs: programs.Programs) -> format.Workload:
    """Make a workload that calls the programs one after the other, without exchanges."""
    counts = {
        valid_name(name): min(_MOST_CALLS, max(1, round(cost.calls_per_step))) for name, cost in costs.costs.items()
    }
    sequence = tuple(format.Entry(program=name) for name, count in counts.items() for _ in range(count))
    return format.Workload(
        format=format.FORMAT_VERSION,
        name=PROFILE,
        reference=format.Reference(cells=1, edges=1, vertices=1, levels=80),
        profiles={},
        sections=(format.Section(timer="programs", sequence=sequence),),
        programs={name: format.Program(dim="cell", cost={}) for name in counts},
    )
