"""The time in a report's exchange timers, parted into communication and waiting for other ranks."""

import dataclasses
from collections.abc import Sequence

from haloperf.attribution.logs import scopes, timer_roles
from haloperf.attribution.logs.timer_roles import Counted
from haloperf.results import bounds
from haloperf.results.bounds import Bounds

_LATE_SHARE = 0.01  # Of the whole. With less waiting than this, no rank is named as late.


@dataclasses.dataclass(frozen=True)
class Parted:
    """The timers that hold only messages and waiting, and their time. No two of them overlap."""

    exchanges: Sequence[Counted]
    waits: Sequence[Counted]
    inside: Bounds
    communication: Bounds
    waiting: Bounds
    late_rank: int | None

    @property
    def exchanges_by_rank_s(self) -> dict[int, float]:
        """Return each rank's time in exchanges. It is empty unless the report lists single ranks."""
        return _by_rank_s(self.exchanges)


def parted(scope: scopes.Scope, timers: Sequence[Counted], whole_s: float) -> Parted:
    """Part the time in the exchange timers, of which the report has room for `whole_s`.

    The rank that spends least time in exchanges waits least. The central values assume that it never waits.
    """
    sure = timer_roles.disjoint(timer_roles.with_role(timers, "exchange", "waiting"), scope)
    exchanges = timer_roles.with_role(sure, "exchange")
    waits = timer_roles.with_role(sure, "waiting")
    inside = bounds.total(timer.mean for timer in sure).clipped(whole_s)
    in_waits = bounds.total(timer.mean for timer in waits).clipped(whole_s)
    in_exchanges = bounds.total(timer.mean for timer in exchanges).clipped(whole_s - in_waits.s)
    if scope.table.report.ranks == 1:
        return Parted(exchanges, waits, inside, in_exchanges, in_waits, None)

    quickest_s, at_most_s = _quickest_rank_s(exchanges, scope.table.report.ranks)
    for work in timer_roles.with_role(timers, "work"):
        if work.most_s is not None:
            # The rank that is busiest here has only the rest of the time left for exchanges.
            at_most_s = min(at_most_s, max(0.0, whole_s - work.most_s))
            if any(timer.least_s is None for timer in exchanges):
                waited_s = work.most_s - work.mean.s - in_waits.s
                quickest_s = min(quickest_s, max(0.0, in_exchanges.s - waited_s))
    quickest_s = min(quickest_s, at_most_s, in_exchanges.s)
    floor_s = min(sum(timer.floor_s for timer in exchanges), quickest_s)
    communication = bounds.between(floor_s, quickest_s, at_most_s).clipped(whole_s)
    uneven = (in_exchanges - communication).clipped()
    late_rank = _late_rank(scope, exchanges, uneven.low_s, in_waits.low_s, _LATE_SHARE * whole_s)
    return Parted(exchanges, waits, inside, communication, in_waits + uneven, late_rank)


def _by_rank_s(exchanges: Sequence[Counted]) -> dict[int, float]:
    if any(timer.least_s is None for timer in exchanges):
        return {}
    totals_s: dict[int, float] = {}
    for timer in exchanges:
        for rank, total_s in timer.row.totals_s.items():
            totals_s[rank] = totals_s.get(rank, 0) + total_s
    return totals_s


def _late_rank(
    scope: scopes.Scope, exchanges: Sequence[Counted], uneven_s: float, waits_s: float, least_s: float
) -> int | None:
    """Name the rank that waits least, if the others surely wait. A wait that all ranks share names none."""
    report = scope.table.report
    if report.busiest_rank is not None and uneven_s + waits_s >= least_s:
        return report.busiest_rank
    if uneven_s < least_s or report.format == "Kokkos":  # Its files hold no rank.
        return None
    if totals_s := _by_rank_s(exchanges):
        return min(totals_s, key=totals_s.__getitem__)
    most_uneven = max(exchanges, key=lambda timer: timer.mean.s - (timer.least_s or 0), default=None)
    return most_uneven.row.total_min_rank if most_uneven else None


def _quickest_rank_s(exchanges: Sequence[Counted], ranks: int | None) -> tuple[float, float]:
    """Return the time in exchanges of the rank that spends least in them: at face value, and at most."""
    totals_s = _by_rank_s(exchanges)
    if len(totals_s) > 1 and ranks in (None, len(totals_s)):
        least_s = min(totals_s.values())
        return least_s, least_s
    least_s = sum(timer.mean.s if timer.least_s is None else min(timer.least_s, timer.mean.s) for timer in exchanges)
    all_maxima_s = sum(timer.mean.high_s if timer.most_s is None else timer.most_s for timer in exchanges)
    at_most_s = sum(timer.mean.high_s for timer in exchanges)
    for timer in exchanges:
        if timer.most_s and timer.least_s is not None:
            # The quickest rank in this timer may be the slowest in each of the others.
            at_most_s = min(at_most_s, all_maxima_s - timer.most_s + timer.least_s)
    return least_s, at_most_s
