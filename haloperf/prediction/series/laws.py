"""A time at sizes that were not run, from its values at a few that were. docs/scaling.md gives the reasoning.

Three points fit many laws, which then disagree. So no law is chosen: each counts by how well it fits, and their
disagreement becomes the range.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Final, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from haloperf.results import run

Floats: TypeAlias = NDArray[np.float64]
Term: TypeAlias = Literal["volume", "surface-3d", "surface-2d", "fixed", "tree", "all-to-all"]

COVERAGE: Final = 0.85

# How each kind of cost follows the resources p of a fixed problem.
_TERMS: Final[dict[Term, Callable[[Floats], Floats]]] = {
    "volume": lambda p: 1 / p,
    "surface-3d": lambda p: p ** (-2 / 3),
    "surface-2d": lambda p: p ** (-1 / 2),
    "fixed": np.ones_like,
    "tree": lambda p: np.log2(np.maximum(p, 2)),
    "all-to-all": lambda p: p,
}
# For one, two and three terms: into how many parts the time is divided to try their mixes.
_MIX_STEPS = (1, 3000, 30)
_SCATTERS = 5
# Points that follow a law this closely do so by chance or by construction. Since chance is always possible, such a law
# never takes all of the weight.
_EXACT_SCATTER = 0.0001
_EXACT_PRIOR = 0.05
_MOST_EXACT_WEIGHT = 0.7


class Range(run.Record, frozen=True):
    """A predicted time. The model expects `COVERAGE` of all measurements from `low_s` to `high_s`."""

    s: float
    low_s: float
    high_s: float


@dataclasses.dataclass(frozen=True)
class Prior:
    """What is believed before any point is seen.

    `by_term_count` weighs the laws of one, two and three terms. `scatter` is the least and the most by which a real
    program strays from its law with each doubling.
    """

    by_term_count: tuple[float, float, float] = (1, 3, 1)
    scatter: tuple[float, float] = (0.02, 0.10)


class Family(NamedTuple):
    """The laws that are tried. Each has the `required` terms, and some of the `optional` ones."""

    required: tuple[Term, ...]
    optional: tuple[Term, ...]


STRONG: Final = Family(("volume",), ("surface-3d", "surface-2d", "fixed", "tree", "all-to-all"))
WEAK: Final = Family(("fixed",), ("tree", "all-to-all"))
ANY: Final = Family((), tuple(_TERMS))  # For a part of the step, which need not hold any work.


class Curve:
    """All laws of a family, weighed by how well they fit some measured times. `sizes` rise, and times are positive."""

    def __init__(
        self, sizes: Sequence[float], times_s: Sequence[float], family: Family, prior: Prior | None = None
    ) -> None:
        prior = prior or Prior()
        self._sizes = np.array(sizes, float)
        self._log_times = np.log(times_s)
        self._mixes, law_priors = _laws(family, prior.by_term_count)
        self._scatters = np.append(np.geomspace(*prior.scatter, _SCATTERS), _EXACT_SCATTER)
        scatter_priors = np.append(np.full(_SCATTERS, (1 - _EXACT_PRIOR) / _SCATTERS), _EXACT_PRIOR)

        # A program's departures from its law add up from one size to the next, so each interval is judged alone.
        misses = np.diff(self._log_times - self._log_laws(self._sizes), axis=1)
        doublings = np.diff(np.log2(self._sizes))
        squared_misses = (misses**2 / doublings).sum(axis=1, keepdims=True)
        log_fits = -squared_misses / (2 * self._scatters**2) - len(doublings) * np.log(self._scatters)
        # A law with as many terms as there are points can pass through any, so its exact fit would show nothing.
        log_fits[np.count_nonzero(self._mixes, axis=1) >= len(sizes), -1] = -np.inf
        weights = np.exp(log_fits - log_fits.max()) * law_priors[:, None] * scatter_priors
        most_exact = weights[:, :-1].sum() * _MOST_EXACT_WEIGHT / (1 - _MOST_EXACT_WEIGHT)
        if weights[:, -1].sum() > most_exact:
            weights[:, -1] *= most_exact / weights[:, -1].sum()
        self._weights: Floats = weights / weights.sum()  # With the axes (law, scatter).
        # An exact fit picks the law, but promises no exact future. Points that no law fits widen every range.
        self.misfit = float(np.sqrt(squared_misses.min() / max(1, len(doublings))))
        self._scatters = np.maximum(self._scatters, max(prior.scatter[0], self.misfit))

    def central_s(self, size: float) -> float:
        """Return the time that half of the laws, by their weight, stay below."""
        centres, _ = self._centres(size)
        return float(np.exp(np.quantile(centres, 0.5, weights=self._weights.sum(axis=1), method="inverted_cdf")))

    def at(self, size: float) -> Range:
        """Predict the time at a size. The range grows with the distance from the nearest measured one."""
        from scipy import optimize, special  # SciPy is slow to load.

        centres, doublings = self._centres(size)
        spreads = np.sqrt(doublings) * self._scatters
        central_s = self.central_s(size)
        if not doublings:
            return Range(s=central_s, low_s=central_s, high_s=central_s)

        def quantile_s(share: float) -> float:
            def excess(log_time: float) -> float:
                return float((self._weights * special.ndtr((log_time - centres[:, None]) / spreads)).sum()) - share

            reach = 4 * spreads.max()
            return float(np.exp(optimize.brentq(excess, centres.min() - reach, centres.max() + reach, xtol=1e-6)))

        low_s, high_s = quantile_s((1 - COVERAGE) / 2), quantile_s((1 + COVERAGE) / 2)
        return Range(s=central_s, low_s=min(low_s, central_s), high_s=max(high_s, central_s))

    def _centres(self, size: float) -> tuple[Floats, float]:
        """Return each law's log time, shifted to pass through the nearest points, and the doublings left open."""
        places, place = np.log2(self._sizes), float(np.log2(size))
        nearness = np.array([np.interp(place, places, one_point) for one_point in np.eye(len(places))])
        shifts = (self._log_times - self._log_laws(self._sizes)) @ nearness
        distances = np.abs(places - place)[nearness > 0]
        # Between two points the time is held at both ends, which leaves less open than either distance.
        doublings = distances.prod() / distances.sum() if len(distances) == 2 else distances[0]
        return self._log_laws(np.array([size], float))[:, 0] + shifts, float(doublings)

    def _log_laws(self, sizes: Floats) -> Floats:
        """Return the logarithm of each law with the axes (law, size). A law's mix holds in the series' middle."""
        middle = np.exp(np.log(self._sizes).mean(keepdims=True))
        terms: Floats = np.array([term(sizes) / term(middle) for term in _TERMS.values()])
        return np.log(self._mixes @ terms)


@functools.cache
def _laws(family: Family, by_term_count: tuple[float, ...]) -> tuple[Floats, Floats]:
    """Return each term's share of the time with the axes (law, term), and each law's prior."""
    mixes, priors = [], []
    for count, (prior, steps) in enumerate(zip(by_term_count, _MIX_STEPS, strict=True), 1):
        choices = list(itertools.combinations(family.optional, count - len(family.required)))
        cuts = [(0, *inner, steps) for inner in itertools.combinations(range(1, steps), count - 1)]
        shares = np.diff(cuts, axis=1) / steps
        for chosen in choices:
            mix = np.zeros((len(shares), len(_TERMS)))
            mix[:, [list(_TERMS).index(term) for term in (*family.required, *chosen)]] = shares
            mixes.append(mix)
            priors.append(np.full(len(shares), prior / len(choices) / len(shares)))
    return np.concatenate(mixes), np.concatenate(priors)
