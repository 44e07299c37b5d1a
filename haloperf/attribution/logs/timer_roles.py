"""The timers of a scope that have a role, with no second counted twice."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence

from haloperf.attribution.logs import knowledge, scopes
from haloperf.attribution.logs.means import Timer
from haloperf.results import bounds, timer_report
from haloperf.results.bounds import Bounds


@dataclasses.dataclass(frozen=True, eq=False)
class Counted:
    """A timer's total, less that of the timers with other roles inside it.

    It has the mean over ranks, and the least and the most on any rank where those are known. `floor_s` is what a
    rank's calls would take if each were as short as the shortest.
    """

    timer: Timer
    rule: knowledge.Rule
    mean: Bounds
    least_s: float | None
    most_s: float | None
    floor_s: float

    @property
    def row(self) -> timer_report.Row:
        """Return the report's row."""
        return self.timer.row


def counted(scope: scopes.Scope, timers: Iterable[Timer], factor: float) -> list[Counted]:
    """Return those of some timers that have a role and a time. Their means are multiplied by `factor`.

    A timer that is known to repeat the time of another is left out.
    """
    with_role = [timer for timer in timers if scope.role(timer) not in (None, "setup")]
    by_timer = {timer: found for timer in with_role if (found := _of_timer(scope, timer, factor))}
    outermost = []
    inner = collections.defaultdict(list)
    for timer, found in by_timer.items():
        around = next((outer for outer in scope.tree.ancestors(timer) if outer in by_timer), None)
        if around and _repeats(found, by_timer[around]):
            continue
        outermost.append(found)
        if around:
            inner[around].append(found)
    return _without_twins([_less(found, inner[found.timer]) for found in outermost], scope)


def with_role(timers: Iterable[Counted], *roles: knowledge.Role) -> list[Counted]:
    """Return the timers that have any of some roles."""
    return [timer for timer in timers if timer.rule.role in roles]


def mean_s(timers: Iterable[Counted]) -> float:
    """Add up the timers' central means."""
    return sum(timer.mean.s for timer in timers)


def disjoint(timers: Sequence[Counted], scope: scopes.Scope) -> list[Counted]:
    """Return the set of timers that is sure not to overlap and that holds most time."""

    def is_apart(timer: Counted) -> bool:
        row = timer.row
        if row.kind == "event" or row.depth is None:
            return timer.rule.apart or row.kind in ("for", "reduce", "scan")
        return timer.rule.apart or timer.timer not in scope.floating

    singles = [[timer] for timer in timers if not is_apart(timer)]
    return max([list(filter(is_apart, timers)), *singles, _by_self_times(timers)], key=mean_s)


def _by_self_times(timers: Sequence[Counted]) -> list[Counted]:
    """Return the timers that have next to no time in children, so that no other lies inside them."""
    return [timer for timer in timers if (timer.row.self_avg_s or -1) >= 0.99 * (timer.row.total_avg_s or 0)]


def _of_timer(scope: scopes.Scope, timer: Timer, factor: float) -> Counted | None:
    row = timer.row
    ranks = scope.table.ranks
    drops_first_call = bool(scope.timer and scope.timer.first_call and timer.first_call)
    mean = timer.steady_total if drops_first_call else timer.total
    if not mean:
        return None
    callers = row.ranks / ranks if row.ranks and ranks else 1.0  # The share of the ranks that ran the timer.
    is_of_a_component = row.total_sum_s is not None and scope.table.report.format not in scopes.ICON_FORMATS
    if is_of_a_component:
        factor = min(factor, 1 / callers)  # No mean is over fewer ranks than ran the timer.
    if drops_first_call or (factor != 1 and not is_of_a_component):
        least_s = None  # The report's minimum does not go with a corrected mean.
    elif callers >= 1:
        least_s = row.total_min_s
    elif is_of_a_component and scope.role(timer) == "exchange" and row.total_min_s is not None:
        least_s = row.total_min_s * callers * factor  # Its ranks exchange among themselves, and wait for no others.
    else:
        least_s = 0.0  # Some rank never ran the timer.
    floor_s = (row.t_min_s or 0) * (row.calls or 0) / (ranks or 1)
    return Counted(timer, scope.rules[timer], mean * factor, least_s, timer.most_s, floor_s)


def _repeats(inner: Counted, outer: Counted) -> bool:
    """Tell whether a timer says nothing new about the one around it. A kernel in a halo region packs the halo."""
    if inner.rule.role == outer.rule.role:
        return True
    is_any_kernel = inner.rule.role == "work" and inner.rule.names == ("*",)
    return is_any_kernel or (inner.rule.role == "ordinary" and outer.rule.role != "unknown")


def _less(outer: Counted, inner: Sequence[Counted]) -> Counted:
    if not inner:
        return outer
    rest = (outer.mean - bounds.total(timer.mean for timer in inner)).clipped()
    return dataclasses.replace(outer, mean=rest, least_s=None, floor_s=0.0)


def _without_twins(timers: list[Counted], scope: scopes.Scope) -> list[Counted]:
    """Where two sets of timers are around the same calls, keep the one that holds more time.

    exch_data holds nh_solve.exch, for example, unless GHEX has taken over the dycore's exchanges.
    """
    by_stage = collections.defaultdict(list)
    for timer in timers:
        by_stage[scope.tree.parent(timer.timer) if timer.row.kind == "event" else None].append(timer)
    dropped: set[Counted] = set()
    for members in by_stage.values():
        for overlaps in dict.fromkeys(timer.rule.overlaps for timer in members if timer.rule.overlaps):
            left = [timer for timer in members if timer not in dropped]
            ones = [timer for timer in left if timer.rule.overlaps == overlaps]
            twins = [timer for timer in left if knowledge.any_matches(overlaps, [timer.row.name])]
            twins = [timer for timer in twins if timer.rule.overlaps != overlaps]
            if twins:
                dropped.update(twins if mean_s(ones) > mean_s(twins) else ones)
    return [timer for timer in timers if timer not in dropped]
