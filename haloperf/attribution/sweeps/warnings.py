"""The warnings of a sweep: those of its runs, of variables that could not act, and of cases that are not alike."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import Final

from haloperf import units
from haloperf.attribution.sweeps import cases
from haloperf.results import run, sweep

# The spread between launches already shows what these warnings of a single run say.
_COVERED: Final = ("drift", "outliers", "few-samples", "model-misfit")


def caveats(plan: sweep.SweepPlan, tallies: Sequence[cases.Tally]) -> tuple[run.Caveat, ...]:
    """Return all warnings of a sweep."""
    measurements = [measurement for tally in tallies for measurement in tally.measurements]
    return (
        *_of_runs(measurements),
        *_idle_variables(plan, tallies),
        *_missing_launches(plan, tallies),
        *_unlike_buffers(measurements),
        *_unlike_repeats(tallies),
        *_misplaced(tallies),
    )


def _of_runs(measurements: Sequence[cases.LaunchFigures]) -> Iterator[run.Caveat]:
    """Yield the first warning of each kind, with its count. Each idle setting counts as a kind of its own."""
    groups = collections.defaultdict(list)
    for measurement in measurements:
        for caveat in measurement.warnings:
            if caveat.kind not in _COVERED:
                detail = caveat.message if caveat.kind == "idle-setting" else ""
                groups[caveat.kind, detail].append(caveat)
    for alike in groups.values():
        message = f"In {len(alike)} of {len(measurements)} launches: {alike[0].message}"
        yield run.Caveat(kind=alike[0].kind, message=message)


def _idle_variables(plan: sweep.SweepPlan, tallies: Sequence[cases.Tally]) -> Iterator[run.Caveat]:
    """Yield each reason why a variable could not act, with the number of cases that it applies to."""
    affected_cases = collections.defaultdict(set)
    for tally in tallies:
        for measurement in tally.measurements:
            for kind_and_reason in _idle_reasons(tally.case, measurement):
                affected_cases[kind_and_reason].add(tally.case.id)
    for (kind, reason), case_ids in affected_cases.items():
        message = f"In {len(case_ids)} of {len(plan.cases)} cases {reason}. These say nothing about its effect."
        yield run.Caveat(kind=kind, message=message)


def _idle_reasons(case: sweep.Case, measurement: cases.LaunchFigures) -> Iterator[tuple[run.WarningKind, str]]:
    for name, value in case.setting.env.items():
        stayed_unset = value is None and not any(variables.get(name) for variables in measurement.seen_variables)
        reason = measurement.why_idle(name, value)
        if stayed_unset or not reason:
            continue
        if name in measurement.ignored_variables:
            yield "ignored-variable", reason
        elif measurement.all_ranks_saw(name, value):
            yield "idle-setting", reason
        else:
            yield "unseen-variable", reason


def _missing_launches(plan: sweep.SweepPlan, tallies: Sequence[cases.Tally]) -> Iterator[run.Caveat]:
    """Warn if launches are still to run. A case that timed out is not repeated, so it misses none."""
    missing = sum(plan.repeats - sum(tally.statuses.values()) for tally in tallies if "timeout" not in tally.statuses)
    if not missing:
        return
    message = f"{missing:,} of the launches did not run"
    if untried := [tally for tally in tallies if not tally.statuses]:
        message += f", and {units.counted(len(untried), 'case')} never ran"
    yield run.Caveat(kind="unfinished", message=f"{message}. The same sweep command goes on with them.")


def _unlike_buffers(measurements: Sequence[cases.LaunchFigures]) -> Iterator[run.Caveat]:
    if {"staged", "device"} <= {measurement.buffers for measurement in measurements}:
        message = (
            "This ranks staged buffers, which are copied through the host, against device buffers, which MPI gets "
            "directly. They are different paths, and GHEX has only the second."
        )
        yield run.Caveat(kind="unlike-cases", message=message)


def _misplaced(tallies: Sequence[cases.Tally]) -> Iterator[run.Caveat]:
    """Warn of launches that did not get their `ranks_per_node`, or without it were spread further than they need be.

    A node is known to hold as many ranks as one did in any launch with the same launcher's arguments.
    """
    launches = [(tally.case.setting, measurement.placement) for tally in tallies for measurement in tally.measurements]
    room = collections.defaultdict[tuple[str, ...], int](int)
    for setting, placement in launches:
        room[setting.launcher_args] = max(room[setting.launcher_args], *placement.values())
    faults = []
    for setting, placement in launches:
        ranks, fullest = sum(placement.values()), max(placement.values())
        most = setting.ranks_per_node or room[setting.launcher_args]
        if len(placement) != math.ceil(ranks / most) or fullest > most:
            wanted = f"ranks_per_node is {most}" if setting.ranks_per_node else f"a node holds {most}"
            nodes = units.counted(len(placement), "node")
            faults.append(f"{ranks:,} ranks ran on {nodes} with up to {fullest} on one, although {wanted}")
    if faults:
        message = (
            f"In {len(faults)} of {len(launches)} launches the ranks were not on the nodes that they should be on: "
            f"{faults[0]}. Other messages then cross the network. cases.csv has each placement; check "
            "ranks_per_node, launcher_args and the allocation."
        )
        yield run.Caveat(kind="placement", message=message)


def _unlike_repeats(tallies: Sequence[cases.Tally]) -> Iterator[run.Caveat]:
    changed = set()
    for tally in tallies:
        for repeat in tally.measurements[1:]:
            first = tally.measurements[0].facts
            changed |= {name for name in first | repeat.facts if first.get(name) != repeat.facts.get(name)}
    if changed:
        message = f"Repeats of one case differ in {', '.join(sorted(changed))}, so something changed between them."
        yield run.Caveat(kind="unlike-cases", message=message)
