"""What each factor of a sweep does to the step, and which settings to take.

A factor or a level is named here by its index in the plan.
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from haloperf.attribution import causes
from haloperf.attribution.launches import judging
from haloperf.attribution.sweeps import cases
from haloperf.results import run, sweep
from haloperf.results.statistics import Estimate

Verdict: TypeAlias = Literal[
    "slower", "faster", "depends", "no measurable effect", "cannot act", "cannot tell", "fails"
]
_CLEAR_VERDICTS = ("slower", "faster", "depends")


class Effect(run.Record, frozen=True):
    """What one level of a factor does to the step, against the factor's first level that works.

    `change` is the mean over the pairs of cases that differ in nothing else. If the pairs disagree, `largest` is the
    largest of their clear changes, and `where` names the levels of the other factors in that pair.
    """

    factor: str
    level: str
    against: str
    verdict: Verdict
    change: Estimate | None = None
    share: float | None = None
    cause: causes.Cause | None = None
    largest: Estimate | None = None
    where: dict[str, str] = {}
    obstacle: str | None = None

    @property
    def is_clear(self) -> bool:
        """Tell whether the level changes the step by more than noise, at least in some cases."""
        return self.verdict in _CLEAR_VERDICTS


class Recommendation(run.Record, frozen=True):
    """The levels that matter in the fastest case that never failed. `where` names what was run, such as the grid."""

    where: dict[str, str]
    case: str
    levels: tuple[sweep.Level, ...]


class _Pair(NamedTuple):
    """Two cases that are held against each other."""

    old: cases.Tally
    new: cases.Tally

    @property
    def change_s(self) -> float:
        return self.new.step_s - self.old.step_s


@dataclasses.dataclass(frozen=True)
class _Contrast:
    """Two levels of one factor, with the pairs of cases that differ only in them.

    `obstacle` says why the factor could not act in any of the pairs.
    """

    factor: int
    old_level: int
    new_level: int
    pairs: list[_Pair]
    obstacle: str | None


class Study:
    """All comparisons of a sweep. Their intervals hold together, so `comparisons` counts them."""

    def __init__(self, plan: sweep.SweepPlan, tallies: Sequence[cases.Tally], noise: cases.Noise) -> None:
        self._plan = plan
        self._tallies = tallies
        self._noise = noise
        self._working = {tally.case.levels: tally for tally in tallies if tally.measurements}
        self._contrasts = list(self._find_contrasts())
        pair_count = sum(len(contrast.pairs) for contrast in self._contrasts)
        mean_count = len([contrast for contrast in self._contrasts if len(contrast.pairs) > 1])
        self.comparisons = max(1, pair_count + mean_count)

    def effects(self) -> tuple[Effect, ...]:
        """Return the effect of every level, except the one of each factor that the others are held against."""
        return tuple(self._effect(contrast) for contrast in self._contrasts)

    def recommendations(self) -> tuple[Recommendation, ...]:
        """Return a recommendation for each thing that was run, since a coarser grid is no remedy."""
        fixed_factors = [index for index, factor in enumerate(self._plan.factors) if not factor.tuning]
        rivals_by_fixed_levels = collections.defaultdict(list)
        for tally in self._tallies:
            if tally.statuses:
                fixed_levels = tuple(tally.case.levels[factor] for factor in fixed_factors)
                rivals_by_fixed_levels[fixed_levels].append(tally)

        recommendations = []
        for rivals in rivals_by_fixed_levels.values():
            reliable = [tally for tally in rivals if not tally.failed]
            if not reliable:
                continue
            best = min(reliable, key=lambda tally: tally.step_s)
            chosen = self._plan.chosen(best.case)
            where: dict[str, str] = {}
            for factor in fixed_factors:
                where |= chosen[factor].values
            levels = tuple(chosen[factor] for factor in self._factors_that_matter(best, rivals))
            recommendations.append(Recommendation(where=where, case=best.case.id, levels=levels))
        return tuple(recommendations)

    def _factors_that_matter(self, best: cases.Tally, rivals: Sequence[cases.Tally]) -> list[int]:
        """Return the tuning factors that must be set as in the best case, to rule out every slower or failing rival.

        One factor after the other is dropped, as long as those that are left still rule them out.
        """
        worse = [tally for tally in rivals if tally.failed or self._noise.differs(best, tally, self.comparisons)]
        needed = [index for index, factor in enumerate(self._plan.factors) if factor.tuning]
        for factor in list(needed):
            others = [other for other in needed if other != factor]
            let_in = [tally for tally in worse if _agree(best, tally, others) and not _agree(best, tally, [factor])]
            # If the factor could not act on a rival, it is not what made that rival worse.
            if all(self._obstacle(factor, _Pair(best, tally)) for tally in let_in):
                needed = others
        return needed

    def _find_contrasts(self) -> Iterator[_Contrast]:
        for index, factor in enumerate(self._plan.factors):
            old_level = min((levels[index] for levels in self._working), default=0)
            for new_level in range(len(factor.levels)):
                if new_level != old_level:
                    yield self._contrast(index, old_level, new_level)

    def _contrast(self, factor: int, old_level: int, new_level: int) -> _Contrast:
        """Pair the cases of two levels. If the factor can act in some of the pairs, only those are kept."""
        pairs = []
        for levels, tally in self._working.items():
            partner = self._working.get((*levels[:factor], new_level, *levels[factor + 1 :]))
            if levels[factor] == old_level and partner:
                pairs.append(_Pair(tally, partner))
        if acting := [pair for pair in pairs if not self._obstacle(factor, pair)]:
            return _Contrast(factor, old_level, new_level, acting, obstacle=None)
        obstacle = self._obstacle(factor, pairs[0]) if pairs else None
        return _Contrast(factor, old_level, new_level, pairs, obstacle)

    def _obstacle(self, factor: int, pair: _Pair) -> str | None:
        """Say why a factor made no difference to two cases, if all that it changes are variables that were idle."""
        old_level = self._plan.chosen(pair.old.case)[factor]
        new_level = self._plan.chosen(pair.new.case)[factor]
        reasons = []
        for key, value in new_level.values.items():
            if value == old_level.values[key]:
                continue
            reason = _why_idle(key, pair) if key in new_level.setting.env else None
            if not reason:
                return None
            reasons.append(reason)
        return "; ".join(reasons)

    def _effect(self, contrast: _Contrast) -> Effect:
        factor = self._plan.factors[contrast.factor]
        level = factor.levels[contrast.new_level].label
        against = factor.levels[contrast.old_level].label
        pairs = contrast.pairs
        if not pairs:
            return Effect(factor.name, level, against, verdict=self._verdict_without_pairs(contrast))

        change = self._mean_change(pairs)
        old_s = sum(pair.old.step_s for pair in pairs) / len(pairs)
        verdict, largest = self._judge(contrast, change, old_s)
        where = {}
        if largest:
            values = self._plan.values(largest.old.case)
            where = {key: value for key, value in values.items() if key not in factor.levels[0].values}
        deciding_pairs = [largest] if largest else pairs
        return Effect(
            factor=factor.name,
            level=level,
            against=against,
            verdict=verdict,
            change=change,
            share=change.s / old_s,
            cause=_main_cause(deciding_pairs) if verdict in _CLEAR_VERDICTS else None,
            largest=self._mean_change([largest]) if largest else None,
            where=where,
            obstacle=contrast.obstacle,
        )

    def _verdict_without_pairs(self, contrast: _Contrast) -> Verdict:
        with_level = [tally for tally in self._tallies if tally.case.levels[contrast.factor] == contrast.new_level]
        was_tried = any(tally.statuses for tally in with_level)
        ever_worked = any(tally.measurements for tally in with_level)
        return "fails" if was_tried and not ever_worked else "cannot tell"

    def _judge(self, contrast: _Contrast, change: Estimate, old_s: float) -> tuple[Verdict, _Pair | None]:
        """Return the verdict on a mean change. If it is "depends", also return the pair that changes most."""
        if contrast.obstacle:
            return "cannot act", None
        if not self._noise.freedom:
            return "cannot tell", None
        mean_is_clear = change.exceeds(judging.SMALLEST * old_s)
        if clear := [pair for pair in contrast.pairs if self._noise.differs(pair.old, pair.new, self.comparisons)]:
            largest = max(clear, key=lambda pair: abs(pair.change_s))
            go_both_ways = len({pair.change_s > 0 for pair in clear}) > 1
            unclear = [pair for pair in contrast.pairs if pair not in clear]
            if go_both_ways or not mean_is_clear or self._stands_out(largest, unclear):
                return "depends", largest
        if not mean_is_clear:
            return "no measurable effect", None
        return ("slower" if change.s > 0 else "faster"), None

    def _stands_out(self, largest: _Pair, unclear: Sequence[_Pair]) -> bool:
        """Tell whether the pairs with no clear change are measurably unlike the largest, and not just noisier."""
        if not unclear:
            return False
        minus_unclear = [(-weight, tally) for weight, tally in _mean_change_terms(unclear)]
        return self._noise.estimate([*_mean_change_terms([largest]), *minus_unclear], self.comparisons).exceeds()

    def _mean_change(self, pairs: Sequence[_Pair]) -> Estimate:
        return self._noise.estimate(_mean_change_terms(pairs), self.comparisons)


def _agree(first: cases.Tally, second: cases.Tally, factors: Sequence[int]) -> bool:
    """Tell whether two cases have the same levels of these factors."""
    return all(first.case.levels[factor] == second.case.levels[factor] for factor in factors)


def _why_idle(name: str, pair: _Pair) -> str | None:
    """Return the first reason why a variable could not act on a launch of either case."""
    for tally in (pair.old, pair.new):
        for measurement in tally.measurements:
            if reason := measurement.why_idle(name, tally.case.setting.env[name]):
                return reason
    return None


def _mean_change_terms(pairs: Sequence[_Pair]) -> cases.WeightedCases:
    """Weigh the cases so that their sum is the mean change over the pairs."""
    terms = []
    for pair in pairs:
        terms += [(1 / len(pairs), pair.new), (-1 / len(pairs), pair.old)]
    return terms


def _main_cause(pairs: Sequence[_Pair]) -> causes.Cause:
    """Return the cause that moves most in the direction of the step."""
    terms = _mean_change_terms(pairs)
    changes_s = {}
    for cause in causes.CAUSES:
        changes_s[cause] = sum(weight * (tally.causes_s[cause] or 0) for weight, tally in terms)
    step_change_s = sum(changes_s.values())
    return max(changes_s, key=lambda cause: changes_s[cause] * step_change_s)
