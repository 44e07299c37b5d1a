"""The time in a report's communication timers, parted into communication and waiting for other ranks."""

import dataclasses
from collections.abc import Iterator, Sequence

from haloperf.attribution.logs import means, timer_roles
from haloperf.results import bounds, timer_report
from haloperf.results.bounds import Bounds

_LATE_SHARE = 0.01  # Of the whole. With less waiting than this, no rank is named as late.


@dataclasses.dataclass(frozen=True)
class CommunicationTimer:
    """A chosen timer's total: the mean over ranks, and the least and the most on any rank where those are known.

    `floor_s` is what a rank's calls would take if each were as short as the shortest.
    """

    row: timer_report.Row
    role: timer_roles.Role
    disjoint: bool
    mean: Bounds
    least_s: float | None
    most_s: float | None
    floor_s: float


def communication_timers(
    chosen: Sequence[timer_roles.Chosen], ranks: int | None, factor: float, *, without_first_calls: bool
) -> Iterator[CommunicationTimer]:
    """Yield those of the chosen timers that have a time, with their means multiplied by `factor`."""
    for choice in chosen:
        timer = choice.timer
        row = timer.row
        drops_first_call = without_first_calls and timer.first_call is not None
        mean = timer.steady_total if drops_first_call else timer.total
        if not mean:
            continue
        if drops_first_call or factor != 1:
            least_s = None  # The report's minimum does not go with a corrected mean.
        elif row.ranks and ranks and row.ranks < ranks:
            least_s = 0.0  # Some rank never ran the timer.
        else:
            least_s = row.total_min_s
        floor_s = (row.t_min_s or 0) * (row.calls or 0) / (ranks or 1)
        yield CommunicationTimer(row, choice.role, choice.disjoint, mean * factor, least_s, row.total_max_s, floor_s)


def inside_timers(timers: Sequence[CommunicationTimer], whole_s: float) -> Bounds:
    """Return the time in all the timers. It reaches from what is sure not to overlap up to their sum."""
    waits = [timer for timer in timers if timer.role == "waiting"]
    sure = bounds.total(timer.mean for timer in (*_disjoint_exchanges(timers), *waits))
    sum_s = sum(timer.mean.high_s for timer in timers)
    return bounds.between(sure.low_s, sure.s, sum_s).clipped(whole_s)


def communication_and_waiting(
    timers: Sequence[CommunicationTimer], whole_s: float, ranks: int | None
) -> tuple[Bounds, Bounds]:
    """Part the time in the timers.

    The rank that spends least time in exchanges waits least. The central values assume that it never waits.
    """
    inside = inside_timers(timers, whole_s)
    if ranks == 1:
        return inside, bounds.ZERO
    exchanges = _disjoint_exchanges(timers)
    in_exchanges = bounds.total(timer.mean for timer in exchanges)
    sure_waiting_s = min(inside.s, sum(timer.mean.s for timer in timers if timer.role == "waiting"))
    # Timers that overlap or that hold other work may be communication, waiting or neither.
    unsure_s = max(0, inside.high_s - sure_waiting_s - in_exchanges.high_s)

    quickest_s, quickest_at_most_s = _quickest_rank_s(timers, ranks)
    communication_s = min(quickest_s, inside.s - sure_waiting_s)
    floor_s = min(sum(timer.floor_s for timer in exchanges), communication_s)
    communication = bounds.between(floor_s, communication_s, quickest_at_most_s + unsure_s)

    least_waiting_s = sure_waiting_s + max(0, in_exchanges.low_s - quickest_at_most_s)
    waiting = bounds.between(least_waiting_s, inside.s - communication_s, inside.high_s - floor_s)
    return communication.clipped(whole_s), waiting


def exchanges_by_rank_s(timers: Sequence[CommunicationTimer]) -> dict[int, float]:
    """Return each rank's time in exchanges. It is empty unless the report lists single ranks."""
    exchanges = _disjoint_exchanges(timers)
    if any(timer.least_s is None for timer in exchanges):
        return {}
    totals_s: dict[int, float] = {}
    for timer in exchanges:
        for rank, total_s in timer.row.totals_s.items():
            totals_s[rank] = totals_s.get(rank, 0) + total_s
    return totals_s


def late_rank(
    report: timer_report.Report, timers: Sequence[CommunicationTimer], waiting: Bounds, whole_s: float
) -> int | None:
    """Name the rank that waits least, if the others surely wait."""
    if waiting.low_s < _LATE_SHARE * whole_s:
        return None
    if report.format == "Kokkos":  # Its files hold no rank.
        return None
    if report.busiest_rank is not None:
        return report.busiest_rank
    if totals_s := exchanges_by_rank_s(timers):
        return min(totals_s, key=totals_s.__getitem__)
    if exchanges := _disjoint_exchanges(timers):
        return max(exchanges, key=lambda timer: timer.mean.s).row.total_min_rank
    return None


def uncovered_s(table: means.Table, timers: Sequence[CommunicationTimer], whole_s: float) -> float:
    """Return the part of ICON's step in which no timer is around the exchanges.

    A timer such as nh_solve.exch covers only its own section, whereas exch_data covers the whole step.
    """
    covered_s = 0.0
    for timer in timers:
        if timer.row.name.endswith(".exch"):
            section = table.by_name.get(timer.row.name.removesuffix(".exch"))
            if section and section.steady_total:
                covered_s += section.steady_total.s
    return max(0, whole_s - covered_s) if covered_s else 0


def _disjoint_exchanges(timers: Sequence[CommunicationTimer]) -> list[CommunicationTimer]:
    """Return the set of exchange timers that is sure not to overlap and that holds most time."""
    exchanges = [timer for timer in timers if timer.role == "exchange"]
    disjoint = [timer for timer in exchanges if timer.disjoint]
    singles = [[timer] for timer in exchanges if not timer.disjoint]
    return max([disjoint, *singles], key=lambda group: sum(timer.mean.s for timer in group))


def _quickest_rank_s(timers: Sequence[CommunicationTimer], ranks: int | None) -> tuple[float, float]:
    """Return the time in exchanges of the rank that spends least in them: at face value, and at most."""
    totals_s = exchanges_by_rank_s(timers)
    if totals_s and len(totals_s) == ranks:
        least_s = min(totals_s.values())
        return least_s, least_s
    exchanges = _disjoint_exchanges(timers)
    least_s = sum(timer.mean.s if timer.least_s is None else min(timer.least_s, timer.mean.s) for timer in exchanges)
    all_maxima_s = sum(timer.mean.high_s if timer.most_s is None else timer.most_s for timer in exchanges)
    at_most_s = sum(timer.mean.high_s for timer in exchanges)
    for timer in exchanges:
        if timer.most_s and timer.least_s is not None:
            # The quickest rank in this timer may be the slowest in each of the others.
            at_most_s = min(at_most_s, all_maxima_s - timer.most_s + timer.least_s)
    return least_s, at_most_s
