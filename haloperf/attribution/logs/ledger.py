"""Adding up the causes of a scope's time from its timers, so that every second is counted once."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import msgspec

from haloperf.attribution import causes
from haloperf.attribution.causes import Cause
from haloperf.attribution.logs import doubts, means, scopes, timer_roles, waiting
from haloperf.attribution.logs.doubts import Doubt
from haloperf.results import bounds
from haloperf.results.bounds import Bounds

# A cause is None where the report cannot tell it.
BoundedCauses: TypeAlias = dict[Cause, Bounds | None]


@dataclasses.dataclass
class Ledger:
    """The causes of all of a scope's time. Compute starts as the rest, and each doubt is then taken out of it."""

    causes: dict[Cause, Bounds]
    parted: waiting.Parted
    late_rank: int | None
    doubts: list[Doubt] = dataclasses.field(default_factory=list)
    # How much of compute no doubt has touched yet.
    undoubted_s: float = 0.0

    def take(self, found: Iterable[Doubt]) -> None:
        """Enter some doubts, each as far as there is time left for it."""
        for doubt in found:
            time_s = min(doubt.s, self.undoubted_s)
            if time_s <= 0:
                continue
            self.undoubted_s -= time_s
            self.doubts.append(msgspec.structs.replace(doubt, s=time_s))
            for cause, time in self.causes.items():
                was_s = time_s if cause == "compute" else 0.0
                central_s = time_s if cause == doubt.counted_as else 0.0
                most_s = time_s if cause in (*doubt.might_be, "unexplained") else 0.0
                changed = (time.low_s - was_s, time.s - was_s + central_s, time.high_s - was_s + most_s)
                self.causes[cause] = bounds.between(*changed).clipped()


def of_scope(scope: scopes.Scope, whole: Bounds, factor: float, *, has_programs: bool) -> Ledger:
    """Split the scope's time. `factor` scales the timers' means, as it did `whole`."""
    timers = timer_roles.counted(scope, _timers_that_count(scope), factor)
    parted = waiting.parted(scope, timers, whole.s + scope.elsewhere_s * factor)
    ledger = _of_exchanges(scope, parted, whole, factor)
    ledger.take(doubts.of_roles(scope, timers, parted, has_programs=has_programs))
    if scope.table.report.ranks != 1 and factor == 1:
        ledger.take(doubts.of_spread(scope, timers, ledger.causes["imbalance"].s, whole.s))
    ledger.take(doubts.of_coverage(scope, timers, ledger.undoubted_s, whole.s))
    return ledger


def known_causes(ledger: Ledger, scope: scopes.Scope, whole: Bounds) -> BoundedCauses:
    """Return the ledger's causes, without those of which no timer tells anything."""
    known: BoundedCauses = {cause: ledger.causes.get(cause) for cause in causes.CAUSES}
    times_messages = any(
        scope.role(timer) in ("exchange", "waiting", "mixed") and timer.total for timer in scope.timers
    )
    if not times_messages and scope.table.report.ranks != 1:
        known["communication"] = None
        known["imbalance"] = None
        compute = ledger.causes["compute"]
        known["compute"] = compute if compute.s > 1e-9 * whole.s else None
        known["unexplained"] = (whole - compute).clipped() if known["compute"] else whole
    return known


def _timers_that_count(scope: scopes.Scope) -> list[means.Timer]:
    timers = scope.timers
    if not scope.timer:
        return timers
    # A section that times its own exchanges has no need of exch_data, which is around those of the whole run.
    if any(
        child in scope.rules and scope.rules[child].covers == "parent" for child in scope.tree.children(scope.timer)
    ):
        timers = [timer for timer in timers if timer in scope.inside]
    if scope.role(scope.timer) in ("exchange", "waiting", "mixed", "output"):  # The scope's own role settles it.
        return [scope.timer, *(timer for timer in timers if timer in scope.inside)]
    return [scope.timer, *timers] if scope.role(scope.timer) == "unknown" else timers


def _of_exchanges(scope: scopes.Scope, parted: waiting.Parted, whole: Bounds, factor: float) -> Ledger:
    """Start a ledger with the exchange timers, of which a part may lie outside the scope, as in the set-up.

    The central values share that part between the scope and the rest of the run by their times.
    """
    floating = [timer for timer in (*parted.exchanges, *parted.waits) if timer.timer in scope.floating]
    elsewhere_s = scope.elsewhere_s * factor
    nested = _nested(scope, whole, factor) if floating and elsewhere_s else parted
    inside = parted.inside
    doubtful_s = max(0.0, min(timer_roles.mean_s(floating), elsewhere_s, inside.s - nested.inside.s))
    kept_s = min(whole.s, inside.s - doubtful_s * elsewhere_s / (whole.s + elsewhere_s))
    kept_share = kept_s / inside.s if inside.s else 1.0

    def in_scope(time: Bounds, sure: Bounds) -> Bounds:
        least_s = min(max(time.low_s - doubtful_s, sure.low_s), time.s * kept_share)
        return bounds.between(least_s, time.s * kept_share, time.high_s).clipped(whole.s)

    kept = bounds.between(inside.low_s - doubtful_s, kept_s, inside.high_s - (inside.s - kept_s)).clipped(whole.s)
    compute = (whole - kept).clipped()
    parts: dict[Cause, Bounds] = {
        "compute": compute,
        "imbalance": in_scope(parted.waiting, nested.waiting),
        "communication": in_scope(parted.communication, nested.communication),
        "unexplained": bounds.ZERO,
    }
    is_sure = parted.waiting.low_s > doubtful_s
    ledger = Ledger(parts, parted, parted.late_rank if is_sure else nested.late_rank, undoubted_s=compute.s)
    ledger.take(_elsewhere(scope, floating, inside.s - kept_s))
    return ledger


def _nested(scope: scopes.Scope, whole: Bounds, factor: float) -> waiting.Parted:
    """Part only those exchange timers that the tree puts inside the scope."""
    timers = [timer for timer in scope.timers if timer in scope.inside]
    return waiting.parted(scope, timer_roles.counted(scope, timers, factor), whole.s)


def _elsewhere(scope: scopes.Scope, floating: Sequence[timer_roles.Counted], time_s: float) -> list[Doubt]:
    reason = (
        f"These timers also run outside {scope.name}, as in the set-up, and the report does not show how much. "
        "A longer run, or 'haloperf record', settles it."
    )
    # The upper bounds of communication and waiting hold this time already.
    names = tuple(dict.fromkeys(timer.row.name for timer in floating))
    return [Doubt(s=time_s, timers=names, might_be=("compute",), reason=reason)]
