"""How a rank's work changes with the number of ranks: assumed, or measured between two recordings."""

import dataclasses
import math
from typing import Final, NamedTuple

from haloperf.results import statistics

# Two launches are taken to differ by this share of their work. A smaller part that does not shrink cannot be seen.
UNSEEN_SHARE: Final = 0.01
# Work that falls more slowly than this power of the ranks is taken for weak scaling.
_STRONG_EXPONENT = -0.25


class Amount(NamedTuple):
    """A rank's time for some work in a step, on some ranks."""

    ranks: int
    time: statistics.Estimate

    @property
    def doubt_s(self) -> float:
        """Return how far another launch may differ."""
        margin_s = self.time.margin_s if math.isfinite(self.time.margin_s) else self.time.s
        return math.hypot(margin_s, UNSEEN_SHARE * self.time.s)


@dataclasses.dataclass(frozen=True)
class Growth:
    """Of the work on `ranks` ranks, `fixed_share` stays, and the rest goes with a power of the ranks.

    `fixed_doubt` is how far that share may be off.
    """

    ranks: int
    exponent: float
    fixed_share: float = 0.0
    fixed_doubt: float = 0.0

    def factor(self, ranks: int) -> float:
        """Return how many times as long the work takes on some ranks."""
        return self.fixed_share + (1 - self.fixed_share) * self._varying(ranks)

    def doubts(self, ranks: int) -> tuple[float, float]:
        """Return by how much `factor` may be lower, and higher."""
        slope = 1 - self._varying(ranks)
        less, more = min(self.fixed_doubt, self.fixed_share), min(self.fixed_doubt, 1 - self.fixed_share)
        return (less * slope, more * slope) if slope > 0 else (-more * slope, -less * slope)

    def _varying(self, ranks: int) -> float:
        return float((ranks / self.ranks) ** self.exponent)


def assumed(ranks: int, *, is_strong: bool) -> Growth:
    """All of the work is shared among the ranks, or each rank keeps as much as it had."""
    return Growth(ranks, -1, fixed_doubt=UNSEEN_SHARE) if is_strong else Growth(ranks, 0)


def looks_strong(small: Amount, large: Amount) -> bool:
    """Tell whether the work falls as it does if the problem stays the same."""
    return _exponent(small, large) < _STRONG_EXPONENT


def measured(small: Amount, large: Amount, *, is_strong: bool) -> Growth:
    """Fit Amdahl's law in strong scaling, and a power in weak scaling. What may be noise is not carried forward."""
    if min(small.time.s, large.time.s) <= 0:
        return assumed(large.ranks, is_strong=is_strong)
    if not is_strong:
        differs = abs(large.time.s - small.time.s) > math.hypot(small.doubt_s, large.doubt_s)
        return Growth(large.ranks, _exponent(small, large) if differs else 0)
    load = small.ranks / large.ranks
    shared_s = (1 - load) * large.time.s
    fixed_share = min(1.0, (large.time.s - load * small.time.s) / shared_s)
    doubt = math.hypot(large.doubt_s, load * small.doubt_s) / shared_s
    if fixed_share <= doubt:
        return Growth(large.ranks, -1, fixed_doubt=doubt + max(fixed_share, 0))
    return Growth(large.ranks, -1, fixed_share, doubt)


def _exponent(small: Amount, large: Amount) -> float:
    if min(small.time.s, large.time.s) <= 0:
        return 0.0
    return math.log(large.time.s / small.time.s) / math.log(large.ranks / small.ranks)
