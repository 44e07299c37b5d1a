"""The causes of a step's time, as far as a timer report settles them. docs/logs.md gives the reasoning."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from haloperf import units
from haloperf.attribution import causes
from haloperf.attribution.causes import Cause
from haloperf.attribution.logs import means, programs, timer_roles, waiting
from haloperf.errors import InputError
from haloperf.results import bounds, provenance, run, timer_report
from haloperf.results.bounds import Bounds

BoundedCauses: TypeAlias = dict[Cause, Bounds | None]


class Share(run.Record, frozen=True):
    """A part of the whole, with its bounds."""

    share: float
    low: float
    high: float


class Split(provenance.Sourced, frozen=True, kw_only=True):
    """Times are of one step, or of all of `scope` if `steps` is None. A sampled report may only give shares."""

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


def of_timers(
    timers: timer_report.Report,
    costs: programs.Programs | None = None,
    patterns: Sequence[str] = (),
    step: str | None = None,
) -> Split:
    """Split the step, or the timer that `step` names."""
    ranks, row = means.ranks_seen(timers), timer_roles.scope(timers, step)
    chosen = timer_roles.communication(timers, row, patterns)
    spoiled = row and means.first_call(row, ranks)
    # Ranks that never step, as I/O ranks, dilute every mean. The others all take as long over the step.
    diluted = bool(row and row.total_min_s == 0 and row.total_avg_s and row.calls is None and timers.format == "ICON")
    factor = (row.total_max_s or 0) / (row.total_avg_s or 1) if row and diluted else 1.0
    whole = (_whole(timers, row, ranks)) * factor
    if whole.s <= 0:
        raise InputError(
            f"{timers.place} gives no time for {row.name if row else 'the program'}, so there is no split."
        )
    timed = list(waiting.of_chosen(chosen, timers, ranks, factor, bool(spoiled)))
    parts: BoundedCauses = dict.fromkeys(causes.CAUSES)
    notes = list(_notes(timers, timed, ranks, diluted=diluted))
    late_rank = None
    if timed or timers.ranks == 1:
        communication, imbalance = waiting.parted(timed, whole.s, timers.ranks)
        late_rank = waiting.late_rank(timers, timed, imbalance, whole.s) if not spoiled else None
        least, most = (busy := waiting.inside_timers(timed, whole.s)).low_s, busy.high_s
        uncovered_s = 0 if patterns or timers.ranks == 1 else waiting.uncovered_s(timers, timed, whole.s, ranks)
        compute = bounds.between(whole.low_s - most - uncovered_s, whole.s - busy.s, whole.high_s - least)
        parts |= {"compute": compute.clipped(), "imbalance": imbalance, "communication": communication}
        parts["unexplained"] = bounds.between(0, 0, uncovered_s)
        if uncovered_s:
            inside_s = whole.s - uncovered_s
            notes.append(
                f"The exchange timers cover {inside_s / whole.s * 100:.0f} % of the step, and take "
                f"{busy.s / inside_s * 100:.1f} % of that. The rest may hold other exchanges; exch_data shows all."
            )
    else:
        parts["unexplained"] = whole
    steps = row.calls / (row.ranks or ranks or 1) if row and row.calls and (step or row.name == means.STEP) else None
    steps = steps if timers.format in ("ICON", "haloperf") or step else None
    whole, parts = (
        (whole * (1 / (steps or 1))),
        {c: p and (p * (1 / (steps or 1))) for c, p in parts.items()},
    )
    if costs and steps:
        parts = _with_programs(parts, whole, costs)
        notes.append("Python's range starts at 0, as queued kernels may hide any of the host's time in the programs.")
    elif costs:
        raise InputError(f"{timers.place} does not count its steps, so the programs cannot be set against them.")
    first_calls = tuple(found for one in timers.timers if spoiled and (found := means.first_call(one, ranks)))
    assumed = ["the split, from the timers' totals", *([costs.assumed] if costs else [])]
    has_seconds = not (row and row.total_avg_s is None and "samples_avg" in row.values)
    return Split(
        source=timers.place,
        format=timers.format,
        ranks=timers.ranks,
        scope=row.name if row else "the program",
        steps=steps,
        step_s=whole.s if has_seconds else None,
        step=whole if has_seconds else None,
        causes=parts if has_seconds else dict.fromkeys(parts),
        shares=_shares(parts, whole.s),
        late_rank=late_rank,
        communication_timers=tuple(dict.fromkeys(one.chosen.row.name for one in timed)),
        exchanges_s={rank: s / (steps or 1) for rank, s in waiting.by_rank(timed).items()},
        first_calls=first_calls,
        notes=tuple(notes),
        provenance=(*timers.provenance, *map(provenance.modelled, assumed)),
        warnings=(*timers.warnings, *(costs.warnings if costs else ()), *([_first_call(spoiled)] if spoiled else [])),
    )


def of_programs(reports: Sequence[timer_report.Report], costs: programs.Programs) -> Split:
    """Split the time in GT4Py's programs, as it is when each call waits for its kernels."""
    kernel, host = costs.per_step("kernel"), costs.per_step("host")
    parts: BoundedCauses = {**dict.fromkeys(causes.CAUSES), "compute": kernel, "python": host}
    whole = kernel + host if kernel and host else None
    notes = ["Python's time is all of the host's, of which queued kernels may hide a part. Exchanges are not timed."]
    if not whole:
        notes.append("A split needs both total and compute: GT4PY_COLLECT_METRICS_LEVEL=30 records them.")
    spoiled = [name for name, cost in costs.costs.items() if cost.estimated]
    message = f"A first call spoils the mean of {units.counted(len(spoiled), 'program')}. The JSON dump has every call."
    return Split(
        source=", ".join(timers.place for timers in reports),
        format="GT4Py",
        ranks=None,
        scope="the programs of a step",
        steps=None,
        step_s=whole.s if whole else None,
        step=whole,
        causes=parts,
        shares=_shares(parts, whole.s) if whole and whole.s else dict.fromkeys(parts),
        notes=tuple(notes),
        provenance=(*reports[0].provenance, provenance.modelled(costs.assumed)),
        warnings=(
            *(caveat for timers in reports for caveat in timers.warnings),
            *costs.warnings,
            *[run.Caveat(kind="first-call", message=message)] * bool(spoiled),
        ),
    )


def _whole(timers: timer_report.Report, row: timer_report.Row | None, ranks: int | None) -> Bounds:
    if row:
        return means.steady_per_rank(row, timers, ranks) or bounds.ZERO
    if timers.wall_s:
        return bounds.exactly(timers.wall_s)
    tops = [means.per_rank(one, timers, ranks) for one in timers.timers if one.depth == 0 and one.kind != "event"]
    if not (tops and all(tops)):
        raise InputError(f"{timers.place} lacks the program's whole time. Name a timer to split with --step.")
    return bounds.total(filter(None, tops))


def _with_programs(parts: BoundedCauses, whole: Bounds, costs: programs.Programs) -> BoundedCauses:
    """Move the programs' time out of what was compute or unexplained."""
    kernel, host = costs.per_step("kernel"), costs.per_step("host")
    source: Cause = "compute" if parts["compute"] else "unexplained"
    rest = parts[source] or whole
    python = host and (host.down_to_zero()).clipped(rest.s - (kernel.s if kernel else 0))
    moved: BoundedCauses = {"python": python}
    if source == "unexplained" and kernel:
        moved["compute"] = bounds.between(kernel.low_s, min(kernel.s, rest.s), rest.high_s)
    left = (rest - (bounds.total(filter(None, moved.values())))).clipped()
    return parts | moved | {source: left}


def _shares(parts: BoundedCauses, whole_s: float) -> dict[Cause, Share | None]:
    return {
        cause: Share(part.s / whole_s, part.low_s / whole_s, min(1, part.high_s / whole_s)) if part else None
        for cause, part in parts.items()
    }


def _notes(
    timers: timer_report.Report, timed: Sequence[waiting.Timed], ranks: int | None, *, diluted: bool
) -> Iterator[str]:
    if not timed and timers.ranks != 1:
        more = " ICON has them with timers_level above 5." * (timers.format == "ICON")
        yield f"No timer is known to be communication. Name yours with --communication.{more}"
    elif timers.format in ("Kokkos", "Vernier") and timed:
        yield "This format knows communication only by the timers' names."
    if any(one.chosen.role == "mixed" for one in timed) and timers.ranks != 1:
        yield "Reductions and assembly mix messages with other work, so they count only in the upper bounds."
    if diluted:
        yield "The means are scaled up to leave out the ranks that never ran the step."
    if timers.format == "Kokkos" and ranks is None and timers.timers[0].total_sum_s is not None:
        yield "The times are sums over all processes in the report."


def _first_call(spoiled: means.FirstCall) -> run.Caveat:
    spell = units.format_duration
    message = (
        f"One call of {spoiled.timer} took {spell(spoiled.t_max_s)}, probably the first, which compiles. It spoils "
        f"t_avg ({spell(spoiled.t_avg_s)} against t_min {spell(spoiled.t_min_s)}). The steady-state mean without it "
        f"is {spell(spoiled.steady.s)}, or less if other calls compile too."
    )
    return run.Caveat(kind="first-call", message=message)
