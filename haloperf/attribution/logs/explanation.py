"""The causes of a step's time, as far as a timer report settles them. docs/logs.md gives the reasoning."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from haloperf import units
from haloperf.attribution import causes
from haloperf.attribution.causes import Cause
from haloperf.attribution.logs import means, programs, timer_roles, waiting
from haloperf.errors import InputError
from haloperf.results import bounds, provenance, run, timer_report
from haloperf.results.bounds import Bounds

# A cause is None where the report cannot tell it.
BoundedCauses: TypeAlias = dict[Cause, Bounds | None]


class NoSplitError(InputError):
    """A report lacks what a split needs, as an excerpt may. Its timers can still be shown and compared."""


class Share(run.Record, frozen=True):
    """A part of the whole, with its bounds."""

    share: float
    low: float
    high: float


class Split(provenance.Sourced, frozen=True, kw_only=True):
    """A report's time by cause.

    Times are of one step, or of all of `scope` if `steps` is None. A sampled report may give only shares.
    """

    source: str
    format: timer_report.Format
    ranks: int | None
    scope: str
    steps: float | None
    step_s: float | None
    step: Any  # Bounds | None, which the scaling chart does not declare.
    modes: dict[run.Mode, Bounds] = {}
    causes: BoundedCauses
    shares: dict[Cause, Share | None]
    late_rank: int | None = None
    communication_timers: tuple[str, ...] = ()
    exchanges_s: dict[int, float] = {}  # By rank, where the report lists every rank.
    first_calls: tuple[means.FirstCall, ...] = ()
    notes: tuple[str, ...]
    warnings: tuple[run.Caveat, ...]


@dataclasses.dataclass(frozen=True)
class _Parts:
    """What the communication timers say about all of the scope's time."""

    causes: BoundedCauses
    late_rank: int | None = None
    notes: Sequence[str] = ()


def of_table(
    table: means.Table, costs: programs.Programs | None = None, patterns: Sequence[str] = (), step: str | None = None
) -> Split:
    """Split a report of any format: its step, or the timer that `step` names.

    `costs` are the GT4Py programs of the same build, and `patterns` name the communication timers. An option that
    fits no timer raises InputError, and a report that cannot be split raises NoSplitError.
    """
    if costs and table.report.format == "GT4Py":
        return of_programs([table.report], costs)
    return _of_timers(table, costs, patterns, step)


def of_programs(metrics: Sequence[timer_report.Report], costs: programs.Programs) -> Split:
    """Split the time in GT4Py's programs, as it is when each call waits for its kernels."""
    kernel = costs.kernel_per_step
    host = costs.host_per_step
    parts: BoundedCauses = {**dict.fromkeys(causes.CAUSES), "compute": kernel, "python": host}
    whole = kernel + host if kernel and host else None
    notes = ["Python's time is all of the host's, of which queued kernels may hide a part. Exchanges are not timed."]
    if not whole:
        notes.append("A split needs both total and compute: GT4PY_COLLECT_METRICS_LEVEL=30 records them.")
    warnings = [caveat for report in metrics for caveat in report.warnings]
    warnings += costs.warnings
    if spoiled := [name for name, cost in costs.costs.items() if cost.estimated]:
        count = units.counted(len(spoiled), "program")
        message = f"A first call spoils the mean of {count}. The JSON dump has every call."
        warnings.append(run.Caveat(kind="first-call", message=message))
    return Split(
        source=", ".join(report.place for report in metrics),
        format="GT4Py",
        ranks=None,
        scope="the programs of a step",
        steps=None,
        step_s=whole.s if whole else None,
        step=whole,
        causes=parts,
        shares=_shares(parts, whole.s) if whole and whole.s else dict.fromkeys(parts),
        notes=tuple(notes),
        provenance=(*metrics[0].provenance, provenance.modelled(costs.assumed)),
        warnings=tuple(warnings),
    )


def _of_timers(table: means.Table, costs: programs.Programs | None, patterns: Sequence[str], step: str | None) -> Split:
    report = table.report
    scope = timer_roles.scope(table, step)
    scope_name = scope.name if scope else "the program"
    chosen = timer_roles.communication(table, scope, patterns)
    first_call = scope.first_call if scope else None
    dilution = _dilution(report, scope)
    factor = 1.0 if dilution is None else dilution

    whole = _whole(table, scope) * factor
    if whole.s <= 0:
        raise NoSplitError(f"{report.place} gives no time for {scope_name}, so there is no split.")
    timers = list(waiting.communication_timers(chosen, table.ranks, factor, without_first_calls=bool(first_call)))
    parts = _parts(table, timers, whole, named_by_user=bool(patterns))

    steps = _calls_of_scope(table, scope, named_by_user=bool(step))
    per_step = whole / (steps or 1)
    causes_per_step = {cause: part / (steps or 1) if part else None for cause, part in parts.causes.items()}
    notes = [*_notes(table, timers, diluted=dilution is not None), *parts.notes]
    facts = [*report.provenance, provenance.modelled("the split, from the timers' totals")]
    warnings = list(report.warnings)
    if costs:
        if not steps:
            raise NoSplitError(f"{report.place} does not count its steps, so the programs cannot be set against them.")
        causes_per_step = _with_programs(causes_per_step, per_step, costs)
        notes.append("Python's range starts at 0, as queued kernels may hide any of the host's time in the programs.")
        facts.append(provenance.modelled(costs.assumed))
        warnings += costs.warnings
    first_calls = []
    if first_call:
        first_calls = [timer.first_call for timer in table.timers if timer.first_call]
        warnings.append(_first_call_warning(first_call))

    only_samples = scope is not None and scope.row.total_avg_s is None and "samples_avg" in scope.row.values
    return Split(
        source=report.place,
        format=report.format,
        ranks=report.ranks,
        scope=scope_name,
        steps=steps,
        step_s=None if only_samples else per_step.s,
        step=None if only_samples else per_step,
        causes=dict.fromkeys(causes_per_step) if only_samples else causes_per_step,
        shares=_shares(causes_per_step, per_step.s),
        late_rank=None if first_call else parts.late_rank,
        communication_timers=tuple(dict.fromkeys(timer.row.name for timer in timers)),
        exchanges_s={rank: total_s / (steps or 1) for rank, total_s in waiting.exchanges_by_rank_s(timers).items()},
        first_calls=tuple(first_calls),
        notes=tuple(notes),
        provenance=tuple(facts),
        warnings=tuple(warnings),
    )


def _dilution(report: timer_report.Report, scope: means.Timer | None) -> float | None:
    """Return the factor by which ranks that never step, such as I/O ranks, lower every mean, or None if all step.

    The ranks that do step all take as long over it, so the maximum is their mean.
    """
    if not scope or report.format != "ICON":
        return None
    row = scope.row
    if row.calls is None and row.total_min_s == 0 and row.total_avg_s:
        return (row.total_max_s or 0) / row.total_avg_s
    return None


def _whole(table: means.Table, scope: means.Timer | None) -> Bounds:
    """Return the time to be split: that of the scope, or else the program's."""
    if scope:
        return scope.steady_total or bounds.ZERO
    if table.report.wall_s:
        return bounds.exactly(table.report.wall_s)
    outermost = [timer.total for timer in table.timers if timer.row.depth == 0 and timer.row.kind != "event"]
    if not outermost or None in outermost:
        raise NoSplitError(f"{table.report.place} lacks the program's whole time. Name a timer to split with --step.")
    return bounds.total(total for total in outermost if total)


def _calls_of_scope(table: means.Table, scope: means.Timer | None, *, named_by_user: bool) -> float | None:
    """Count the steps, if the scope is a step: ICON's, or a timer that the user named as one."""
    if not (scope and scope.row.calls):
        return None
    is_icons_step = scope.name == means.STEP and table.report.format in timer_roles.ICON_FORMATS
    return means.calls_per_rank(scope.row, table.ranks) if named_by_user or is_icons_step else None


def _parts(
    table: means.Table, timers: Sequence[waiting.CommunicationTimer], whole: Bounds, *, named_by_user: bool
) -> _Parts:
    """Part the whole into communication, waiting and compute, which is all time outside the communication timers."""
    report = table.report
    parts: BoundedCauses = dict.fromkeys(causes.CAUSES)
    if not timers and report.ranks != 1:
        parts["unexplained"] = whole
        return _Parts(parts)
    communication, imbalance = waiting.communication_and_waiting(timers, whole.s, report.ranks)
    inside = waiting.inside_timers(timers, whole.s)
    outside = whole - inside
    uncovered_s = 0 if named_by_user or report.ranks == 1 else waiting.uncovered_s(table, timers, whole.s)
    parts["compute"] = bounds.between(outside.low_s - uncovered_s, outside.s, outside.high_s).clipped()
    parts["imbalance"] = imbalance
    parts["communication"] = communication
    parts["unexplained"] = bounds.between(0, 0, uncovered_s)
    notes = []
    if uncovered_s:
        covered_s = whole.s - uncovered_s
        notes.append(
            f"The exchange timers cover {covered_s / whole.s * 100:.0f} % of the step, and take "
            f"{inside.s / covered_s * 100:.1f} % of that. The rest may hold other exchanges; exch_data shows all."
        )
    return _Parts(parts, waiting.late_rank(report, timers, imbalance, whole.s), notes)


def _with_programs(parts: BoundedCauses, whole: Bounds, costs: programs.Programs) -> BoundedCauses:
    """Move the programs' time out of compute, or out of the unexplained time if the timers gave no compute."""
    kernel = costs.kernel_per_step
    host = costs.host_per_step
    source: Cause = "compute" if parts["compute"] else "unexplained"
    available = parts[source] or whole
    moved: BoundedCauses = {}
    if host:
        kernel_s = kernel.s if kernel else 0
        moved["python"] = host.down_to_zero().clipped(available.s - kernel_s)
    if kernel and source == "unexplained":
        moved["compute"] = bounds.between(kernel.low_s, min(kernel.s, available.s), available.high_s)
    left = available - bounds.total(part for part in moved.values() if part)
    return parts | moved | {source: left.clipped()}


def _shares(parts: BoundedCauses, whole_s: float) -> dict[Cause, Share | None]:
    shares: dict[Cause, Share | None] = dict.fromkeys(parts)
    for cause, part in parts.items():
        if part:
            shares[cause] = Share(part.s / whole_s, part.low_s / whole_s, min(1, part.high_s / whole_s))
    return shares


def _notes(table: means.Table, timers: Sequence[waiting.CommunicationTimer], *, diluted: bool) -> Iterator[str]:
    report = table.report
    if not timers and report.ranks != 1:
        advice = "No timer is known to be communication. Name yours with --communication."
        yield f"{advice} ICON has them with timers_level above 5." if report.format == "ICON" else advice
    if timers and report.format in ("Kokkos", "Vernier"):
        yield "This format knows communication only by the timers' names."
    if any(timer.role == "mixed" for timer in timers) and report.ranks != 1:
        yield "Reductions and assembly mix messages with other work, so they count only in the upper bounds."
    if diluted:
        yield "The means are scaled up to leave out the ranks that never ran the step."
    if report.format == "Kokkos" and table.ranks is None and report.timers[0].total_sum_s is not None:
        yield "The times are sums over all processes in the report."


def _first_call_warning(call: means.FirstCall) -> run.Caveat:
    spell = units.format_duration
    message = (
        f"One call of {call.timer} took {spell(call.t_max_s)}, probably the first, which compiles. It spoils "
        f"t_avg ({spell(call.t_avg_s)} against t_min {spell(call.t_min_s)}). The steady-state mean without it "
        f"is {spell(call.steady.s)}, or less if other calls compile too."
    )
    return run.Caveat(kind="first-call", message=message)
