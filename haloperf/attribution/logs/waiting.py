"""The time in a report's communication timers, parted into communication and waiting."""

import dataclasses
from collections.abc import Iterator, Sequence

from haloperf.attribution.logs import means, timer_roles
from haloperf.results import bounds, timer_report
from haloperf.results.bounds import Bounds

_LATE_SHARE = 0.01


@dataclasses.dataclass(frozen=True)
class Timed:
    """One chosen timer's mean, its least and most on a rank, and the time of its calls if each were the shortest."""

    chosen: timer_roles.Chosen
    mean: Bounds
    least: float | None
    most: float | None
    floor: float


def of_chosen(
    chosen: Sequence[timer_roles.Chosen], timers: timer_report.Report, ranks: int | None, factor: float, steady: bool
) -> Iterator[Timed]:
    """Scale the timers by `factor`. `steady` leaves their first calls out."""
    for one in chosen:
        row = one.row
        spoiled = steady and means.first_call(row, ranks)
        if mean := (means.steady_per_rank if spoiled else means.per_rank)(row, timers, ranks):
            least = 0.0 if row.ranks and ranks and row.ranks < ranks else row.total_min_s
            floor = (row.t_min_s or 0) * (row.calls or 0) / (ranks or 1)
            yield Timed(one, (mean * factor), None if spoiled or factor != 1 else least, row.total_max_s, floor)


def _counted(timed: Sequence[Timed]) -> Sequence[Timed]:
    """Return the exchange timers that are sure not to overlap, and that hold most."""
    exchanges = [one for one in timed if one.chosen.role == "exchange"]
    choices = [[one for one in exchanges if one.chosen.apart], *([one] for one in exchanges if not one.chosen.apart)]
    return max(choices, key=lambda choice: sum(one.mean.s for one in choice))


def inside_timers(timed: Sequence[Timed], whole_s: float) -> Bounds:
    """Return the time in all of them: from what is sure not to overlap, up to their sum."""
    sure = bounds.total(one.mean for one in (*_counted(timed), *(t for t in timed if t.chosen.role == "waiting")))
    return (bounds.between(sure.low_s, sure.s, sum(t.mean.high_s for t in timed))).clipped(whole_s)


def parted(timed: Sequence[Timed], whole_s: float, ranks: int | None) -> tuple[Bounds, Bounds]:
    """Return communication and waiting. The rank that spends least time in exchanges waits least."""
    counted, inside = _counted(timed), inside_timers(timed, whole_s)
    if ranks == 1:
        return inside, bounds.ZERO
    waiting_s = min(inside.s, sum(one.mean.s for one in timed if one.chosen.role == "waiting"))
    mean = bounds.total(one.mean for one in counted)
    least_s = sum(one.mean.s if one.least is None else min(one.least, one.mean.s) for one in counted)
    # That rank may be the slowest in each other timer.
    most_s = sum(one.mean.high_s if one.most is None else one.most for one in counted)
    ceiling_s = min([mean.high_s, *(most_s - t.most + t.least for t in counted if t.most and t.least is not None)])
    if (totals_s := by_rank(timed)) and len(totals_s) == ranks:
        least_s = ceiling_s = min(totals_s.values())
    floor_s = min(sum(one.floor for one in counted), least_s := min(least_s, inside.s - waiting_s))
    unsure_s = max(0, inside.high_s - waiting_s - mean.high_s)
    return (
        (bounds.between(floor_s, least_s, ceiling_s + unsure_s)).clipped(whole_s),
        bounds.between(waiting_s + max(0, mean.low_s - ceiling_s), inside.s - least_s, inside.high_s - floor_s),
    )


def by_rank(timed: Sequence[Timed]) -> dict[int, float]:
    """Return each rank's time in exchanges, if the report lists it."""
    counted = _counted(timed)
    totals = [one.chosen.row.totals_s for one in counted]
    usable = all(one.least is not None for one in counted)
    return {rank: sum(of.get(rank, 0) for of in totals) for own in totals for rank in own} if usable else {}


def late_rank(timers: timer_report.Report, timed: Sequence[Timed], imbalance: Bounds, whole_s: float) -> int | None:
    """Name the rank that waits least, if the others surely wait."""
    if imbalance.low_s < _LATE_SHARE * whole_s or timers.format == "Kokkos":  # Its files hold no rank.
        return None
    if timers.busiest_rank is not None or not (counted := _counted(timed)):
        return timers.busiest_rank
    totals_s, largest = by_rank(timed), max(counted, key=lambda one: one.mean.s)
    return min(totals_s, key=totals_s.__getitem__, default=largest.chosen.row.total_min_rank)


def uncovered_s(timers: timer_report.Report, timed: Sequence[Timed], whole_s: float, ranks: int | None) -> float:
    """Return the part of ICON's step in which no timer is around the exchanges."""
    names = [one.chosen.row.name for one in timed]
    sections = [timers.row(name.removesuffix(".exch")) for name in names if name.endswith(".exch")]
    covered_s = sum(mean.s for row in sections if row and (mean := means.steady_per_rank(row, timers, ranks)))
    return max(0, whole_s - covered_s) if covered_s else 0
