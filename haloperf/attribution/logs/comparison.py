"""What the difference between two timer reports is made of."""

import dataclasses
from collections.abc import Iterator, Sequence

from haloperf.attribution import causes
from haloperf.attribution.causes import Cause
from haloperf.attribution.logs import explanation, means, program_names, programs, timer_matching
from haloperf.attribution.logs.explanation import BoundedCauses
from haloperf.results import bounds, provenance, run, timer_report
from haloperf.results.bounds import Bounds

_DYCORE_SECTIONS = ("nh_solve", "nh_hdiff")


@dataclasses.dataclass(frozen=True)
class Build:
    """One side of a comparison: its timers, and the costs of its GT4Py programs if there are metrics."""

    table: means.Table
    costs: programs.Programs | None


class ReportSide(run.Record, frozen=True):
    """The figures of the baseline or the candidate. `kernels` and `host` are the programs' times in one step."""

    source: str
    format: timer_report.Format
    ranks: int | None
    step_s: float | None
    kernels: Bounds | None
    host: Bounds | None


class Gap(provenance.Sourced, frozen=True):
    """The candidate less the baseline, in the timer `scope`.

    The central value of `python` takes all host time as exposed. Its bounds allow for all of it being hidden.
    """

    baseline: ReportSide
    candidate: ReportSide
    scope: str
    statistic: str
    ratio: float | None
    difference_s: float | None
    causes: BoundedCauses
    timers: tuple[timer_matching.TimerPair, ...]
    warnings: tuple[run.Caveat, ...]


def between(baseline: Build, candidate: Build, patterns: Sequence[str], step: str | None) -> Gap:
    """Compare two builds by their timers, and split the difference into causes as far as the reports allow."""
    statistic, pairs = timer_matching.pairs(baseline.table, candidate.table)
    old_split = _split_if_possible(baseline, patterns, step)
    new_split = _split_if_possible(candidate, patterns, step)
    any_split = old_split or new_split
    scope = any_split.scope if any_split else "the program"

    if headline := next((pair for pair in pairs if pair.name == scope), None):
        old_step_s, new_step_s = headline.baseline_s, headline.candidate_s
    else:
        old_step_s, new_step_s = _step_s(old_split), _step_s(new_split)
    has_metrics = bool(baseline.costs or candidate.costs)
    old = _side(baseline, old_step_s, needs_kernels=has_metrics)
    new = _side(candidate, new_step_s, needs_kernels=has_metrics)

    parts: BoundedCauses = dict.fromkeys(causes.CAUSES)
    parts |= _by_timers(old_split, new_split)
    if has_metrics:
        parts["compute"] = _difference(old.kernels, new.kernels)
        parts["python"] = _python_difference(baseline, candidate)
    ratio = difference_s = None
    if old_step_s and new_step_s:
        ratio = new_step_s / old_step_s
        difference_s = new_step_s - old_step_s
        parts["unexplained"] = bounds.exactly(difference_s) - bounds.total(part for part in parts.values() if part)

    if candidate.costs and not baseline.costs:
        pairs = _with_programs(pairs, timer_matching.of_programs(baseline.table, candidate.costs))
    old_report, new_report = baseline.table.report, candidate.table.report
    assumed = map(provenance.modelled, _assumptions(baseline, candidate))
    return Gap(
        baseline=old,
        candidate=new,
        scope=scope,
        statistic=statistic,
        ratio=ratio,
        difference_s=difference_s,
        causes=parts,
        timers=tuple(pairs),
        provenance=provenance.joined([old_report.provenance, new_report.provenance, assumed]),
        warnings=(
            *_labelled("baseline", (old_split or old_report).warnings),
            *_labelled("candidate", (new_split or new_report).warnings),
            *_unlike_cases(old_report, new_report),
        ),
    )


def _split_if_possible(build: Build, patterns: Sequence[str], step: str | None) -> explanation.Split | None:
    try:
        return explanation.of_table(build.table, build.costs, patterns, step)
    except explanation.NoSplitError:
        if build.costs:
            raise
        return None


def _step_s(split: explanation.Split | None) -> float | None:
    return split.step_s if split and split.step_s else None


def _difference(old: Bounds | None, new: Bounds | None) -> Bounds | None:
    return new - old if old and new else None


def _by_timers(old: explanation.Split | None, new: explanation.Split | None) -> BoundedCauses:
    """Subtract the causes of two splits, unless one is per step and the other is not."""
    if not (old and new) or (old.steps is None) != (new.steps is None):
        return {}
    known: list[Cause] = ["communication", "imbalance"]
    # Without communication timers, as in a Python port, compute cannot be told from anything else.
    if old.communication_timers and new.communication_timers:
        known.append("compute")
    return {cause: _difference(old.causes[cause], new.causes[cause]) for cause in known}


def _side(build: Build, step_s: float | None, *, needs_kernels: bool) -> ReportSide:
    kernels = host = None
    if build.costs:
        kernels = build.costs.kernel_per_step
        host = build.costs.host_per_step
    elif needs_kernels:
        kernels = _fortran_kernels(build.table)
    report = build.table.report
    return ReportSide(report.place, report.format, report.ranks, step_s, kernels, host)


def _fortran_kernels(table: means.Table) -> Bounds | None:
    """Return the time per step in the dycore's timers, less its exchanges. The shortest calls give the lower bound."""
    parts = []
    for name in _DYCORE_SECTIONS:
        mean = table.per_step(name)
        if not (mean and table.steps):
            return None
        row = table.by_name[name].row
        shortest_s = (row.t_min_s or 0) * (row.calls or 0) / (table.report.ranks or 1) / table.steps
        exchanges = table.per_step(f"{name}.exch") or bounds.ZERO
        parts.append(bounds.between(shortest_s, mean.s, mean.high_s) - exchanges)
    return bounds.total(parts)


def _python_difference(baseline: Build, candidate: Build) -> Bounds | None:
    """Subtract the host's time in programs. A side without metrics is taken as Fortran, which has none."""
    old, new = (build.costs.host_per_step if build.costs else bounds.ZERO for build in (baseline, candidate))
    if not (old and new):
        return None
    if baseline.table.report.format == "GT4Py":
        return new - old
    # Within a whole step, queued kernels may hide any of it.
    return new.down_to_zero() - old.down_to_zero()


def _with_programs(
    pairs: Sequence[timer_matching.TimerPair], by_program: Sequence[timer_matching.TimerPair]
) -> list[timer_matching.TimerPair]:
    """Put the pairs of single programs last, in place of any timers of the same names."""
    names = {program_names.current(pair.name) for pair in by_program}
    return [*(pair for pair in pairs if program_names.current(pair.name) not in names), *by_program]


def _assumptions(baseline: Build, candidate: Build) -> Iterator[str]:
    yield "the split, from the timers' means"
    costs = [build.costs for build in (baseline, candidate) if build.costs]
    yield from (side.assumed for side in costs)
    if costs and baseline.table.report.format != "GT4Py":
        yield "the metrics as from the same grid and rank count"
    if len(costs) == 1:
        yield "a side without metrics as Fortran, whose dycore timers are all kernels"


def _labelled(side: str, warnings: Sequence[run.Caveat]) -> list[run.Caveat]:
    return [run.Caveat(caveat.kind, f"{side}: {caveat.message}") for caveat in warnings]


def _unlike_cases(old: timer_report.Report, new: timer_report.Report) -> list[run.Caveat]:
    messages = []
    if old.ranks and new.ranks and old.ranks != new.ranks:
        messages.append(
            f"These are {old.ranks:,} and {new.ranks:,} ranks. 'haloperf explain' of both gives the scaling."
        )
    if (old.format == "haloperf") != (new.format == "haloperf"):
        messages.append("A replay's integrate_nh holds only the dycore, and ICON's also physics and transport.")
    return [run.Caveat(kind="unlike-cases", message=message) for message in messages]
