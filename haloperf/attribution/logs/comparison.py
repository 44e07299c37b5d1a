"""What the difference between two timer reports is made of."""

from collections.abc import Sequence

from haloperf.attribution import causes
from haloperf.attribution.causes import Cause
from haloperf.attribution.logs import explanation, means, programs, timer_matching, timer_roles
from haloperf.errors import InputError
from haloperf.results import bounds, provenance, run, timer_report
from haloperf.results.bounds import Bounds

_SECTIONS = ("nh_solve", "nh_hdiff")


class ReportSide(run.Record, frozen=True):
    """`kernels` and `host` are of the programs in one step."""

    source: str
    format: timer_report.Format
    ranks: int | None
    step_s: float | None
    kernels: Bounds | None
    host: Bounds | None


class Gap(provenance.Sourced, frozen=True):
    """The candidate less the baseline, in `scope`. `python` takes all host time as exposed, and may be none."""

    baseline: ReportSide
    candidate: ReportSide
    scope: str
    statistic: str
    ratio: float | None
    difference_s: float | None
    causes: explanation.BoundedCauses
    timers: tuple[timer_matching.TimerPair, ...]
    warnings: tuple[run.Caveat, ...]


def between(
    reports: Sequence[timer_report.Report],
    costs: Sequence[programs.Programs | None],
    patterns: Sequence[str],
    step: str | None,
) -> Gap:
    """Both sequences hold the baseline's, then the candidate's."""
    statistic, timers = timer_matching.pairs(*reports)
    splits = [_split(*side, patterns, step) for side in zip(reports, costs, strict=True)]
    scope = next((one.scope for one in splits if one), "the program")
    headline = next((pair for pair in timers if pair.name == scope), None)
    steps_s = (
        [headline.baseline_s, headline.candidate_s] if headline else [(one and one.step_s) or None for one in splits]
    )
    old, new = (_side(*side, needs_kernels=any(costs)) for side in zip(reports, costs, steps_s, strict=True))
    difference_s = new.step_s - old.step_s if old.step_s and new.step_s else None
    parts: explanation.BoundedCauses = dict.fromkeys(causes.CAUSES)
    assumed = ["the split, from the timers' means", *(own.assumed for own in costs if own)]
    if splits[0] and splits[1] and (splits[0].steps is None) == (splits[1].steps is None):
        parts |= _by_timers(splits[0], splits[1])
    if any(costs):
        parts |= {"compute": (new.kernels - old.kernels) if old.kernels and new.kernels else None}
        parts |= {"python": _python(old, new, costs)}
        assumed += ["the metrics as from the same grid and rank count"] * (old.format != "GT4Py")
        assumed += ["a side without metrics as Fortran, whose dycore timers are all kernels"] * (not all(costs))
    if difference_s is not None:
        parts["unexplained"] = (bounds.exactly(difference_s)) - (bounds.total(filter(None, parts.values())))
    if costs[1] and not costs[0]:
        by_program = timer_matching.of_programs(reports[0], costs[1])
        timers = [pair for pair in timers if pair.name not in {one.name for one in by_program}] + by_program
    return Gap(
        baseline=old,
        candidate=new,
        scope=scope,
        statistic=statistic,
        ratio=new.step_s / old.step_s if old.step_s and new.step_s else None,
        difference_s=difference_s,
        causes=parts,
        timers=tuple(timers),
        provenance=provenance.joined([*(one.provenance for one in reports), map(provenance.modelled, assumed)]),
        warnings=(*_warnings(reports, splits), *_unlike(reports)),
    )


def _split(
    timers: timer_report.Report, costs: programs.Programs | None, patterns: Sequence[str], step: str | None
) -> explanation.Split | None:
    if timers.format == "GT4Py" and costs:
        return explanation.of_programs([timers], costs)
    timer_roles.communication(
        timers, timer_roles.scope(timers, step), patterns
    )  # A wrong option is an error all the same.
    try:
        return explanation.of_timers(timers, costs, patterns, step)
    except InputError:
        if costs:
            raise
        return None  # Part of a report has no whole time, but its timers can be compared.


def _by_timers(old: explanation.Split, new: explanation.Split) -> explanation.BoundedCauses:
    """Without communication timers, as in a Python port, compute cannot be told from anything else."""
    known: list[Cause] = ["communication", "imbalance"]
    known += ["compute"] * bool(old.communication_timers and new.communication_timers)
    pairs = {cause: (old.causes[cause], new.causes[cause]) for cause in known}
    return {cause: (after - before) for cause, (before, after) in pairs.items() if before and after}


def _side(
    timers: timer_report.Report, costs: programs.Programs | None, step_s: float | None, *, needs_kernels: bool
) -> ReportSide:
    kernels = costs.per_step("kernel") if costs else _fortran_kernels(timers) if needs_kernels else None
    return ReportSide(
        timers.place, timers.format, timers.ranks, step_s, kernels, costs.per_step("host") if costs else None
    )


def _fortran_kernels(timers: timer_report.Report) -> Bounds | None:
    """The dycore's timers less its exchanges: by their means, and at least by their shortest calls."""
    parts, steps = [], means.steps(timers)
    for name in _SECTIONS:
        row, mean = timers.row(name), means.per_step(timers, name)
        if not (row and mean and steps):
            return None
        shortest_s = (row.t_min_s or 0) * (row.calls or 0) / (timers.ranks or 1) / steps
        exchanges = means.per_step(timers, f"{name}.exch") or bounds.ZERO
        parts.append((bounds.between(shortest_s, mean.s, mean.high_s)) - exchanges)
    return bounds.total(parts)


def _python(old: ReportSide, new: ReportSide, costs: Sequence[programs.Programs | None]) -> Bounds | None:
    before, after = (side.host if own else bounds.ZERO for side, own in zip((old, new), costs, strict=True))
    if not (before and after):
        return None
    if old.format == "GT4Py":
        return after - before
    return after.down_to_zero() - before.down_to_zero()


def _warnings(reports: Sequence[timer_report.Report], splits: Sequence[explanation.Split | None]) -> list[run.Caveat]:
    return [
        run.Caveat(caveat.kind, f"{name}: {caveat.message}")
        for name, timers, one in zip(("baseline", "candidate"), reports, splits, strict=True)
        for caveat in (one or timers).warnings
    ]


def _unlike(reports: Sequence[timer_report.Report]) -> list[run.Caveat]:
    old, new = reports
    messages = []
    if old.ranks and new.ranks and old.ranks != new.ranks:
        messages.append(
            f"These are {old.ranks:,} and {new.ranks:,} ranks. 'haloperf explain' of both gives the scaling."
        )
    if (old.format == "haloperf") != (new.format == "haloperf"):
        messages.append("A replay's integrate_nh holds only the dycore, and ICON's also physics and transport.")
    return [run.Caveat(kind="unlike-cases", message=message) for message in messages]
