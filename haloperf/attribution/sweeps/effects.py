"""What each factor of a sweep does to the step, and which settings to take."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from haloperf.attribution import causes
from haloperf.attribution.runs import comparison
from haloperf.attribution.sweeps import cases
from haloperf.results import run, sweep
from haloperf.results.statistics import Estimate

Verdict: TypeAlias = Literal[
    "slower", "faster", "depends", "no measurable effect", "cannot act", "cannot tell", "fails"
]
_Pair: TypeAlias = tuple[cases.Tally, cases.Tally]


class Effect(run.Record, frozen=True):
    """A level against the factor's first that works, averaged over the pairs of cases that differ in nothing else.

    If the pairs disagree, `largest` is the clear change that is largest, and `where` names its other factors.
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


class Recommendation(run.Record, frozen=True):
    """The levels that matter in the fastest case that never failed. `where` names what was run."""

    where: dict[str, str]
    case: str
    levels: tuple[sweep.Level, ...]


@dataclasses.dataclass(frozen=True)
class _Contrast:
    factor: int
    old: int
    new: int
    pairs: list[_Pair]
    obstacle: str | None


class Study:
    """All comparisons of a sweep, whose intervals hold together."""

    def __init__(self, plan: sweep.SweepPlan, tallies: Sequence[cases.Tally], noise: cases.Noise) -> None:
        self._plan, self._tallies, self._noise = plan, tallies, noise
        self._contrasts = list(self._find_contrasts())
        self.comparisons = max(1, sum(len(c.pairs) + (len(c.pairs) > 1) for c in self._contrasts))

    def effects(self) -> tuple[Effect, ...]:
        """Return one for each level but the first of each factor."""
        return tuple(map(self._effect, self._contrasts))

    def recommendations(self) -> tuple[Recommendation, ...]:
        """Return one for each thing that was run: a coarser grid is no remedy."""
        fixed = [number for number, factor in enumerate(self._plan.factors) if not factor.tuning]
        alike = collections.defaultdict(list)
        for tally in self._tallies:
            if tally.statuses:
                alike[tuple(tally.case.levels[number] for number in fixed)].append(tally)
        found = []
        for rivals in alike.values():
            if best := min((t for t in rivals if not t.failed), key=lambda t: t.step_s, default=None):
                chosen = self._plan.chosen(best.case)
                where = {key: value for number in fixed for key, value in chosen[number].values.items()}
                levels = tuple(chosen[number] for number in self._needed(best, rivals))
                found.append(Recommendation(where=where, case=best.case.id, levels=levels))
        return tuple(found)

    def _needed(self, best: cases.Tally, rivals: Sequence[cases.Tally]) -> list[int]:
        """Drop one factor after the other, as long as those left still keep out every bad case."""
        bad = [t for t in rivals if t.failed or self._noise.differs(best, t, self.comparisons)]
        needed = [number for number, factor in enumerate(self._plan.factors) if factor.tuning]
        for number in list(needed):
            others = [other for other in needed if other != number]
            let_in = (t for t in bad if all(t.case.levels[n] == best.case.levels[n] for n in others))
            changed = (t for t in let_in if t.case.levels[number] != best.case.levels[number])
            if all(self._obstacle(number, (best, tally)) for tally in changed):
                needed = others
        return needed

    def _find_contrasts(self) -> Iterator[_Contrast]:
        working = {tally.case.levels: tally for tally in self._tallies if tally.measurements}
        for number, factor in enumerate(self._plan.factors):
            old = min((levels[number] for levels in working), default=0)
            for new in (level for level in range(len(factor.levels)) if level != old):
                partners = (
                    (t, (*at[:number], new, *at[number + 1 :])) for at, t in working.items() if at[number] == old
                )
                pairs = [(tally, working[at]) for tally, at in partners if at in working]
                acting = [pair for pair in pairs if not self._obstacle(number, pair)]
                obstacle = self._obstacle(number, pairs[0]) if pairs and not acting else None
                yield _Contrast(number, old, new, acting or pairs, obstacle)

    def _obstacle(self, factor: int, pair: _Pair) -> str | None:
        """Say why a factor made no difference to two launches, if it is made of variables that all were idle."""
        old, new = (self._plan.chosen(tally.case)[factor] for tally in pair)
        reasons = [
            next(filter(None, (m.idle(key, t.case.setting.env[key]) for t in pair for m in t.measurements)), None)
            if key in new.setting.env
            else None
            for key in new.values
            if old.values[key] != new.values[key]
        ]
        return "; ".join(map(str, reasons)) if all(reasons) else None

    def _effect(self, contrast: _Contrast) -> Effect:
        factor, pairs = self._plan.factors[contrast.factor], contrast.pairs
        names = factor.name, factor.levels[contrast.new].label, factor.levels[contrast.old].label
        if not pairs:
            tried = [t for t in self._tallies if t.case.levels[contrast.factor] == contrast.new and t.statuses]
            fails = tried and not any(tally.measurements for tally in tried)
            return Effect(
                factor=names[0], level=names[1], against=names[2], verdict="fails" if fails else "cannot tell"
            )
        change, old_s = self._change(pairs), sum(old.step_s for old, _ in pairs) / len(pairs)
        clear = [pair for pair in pairs if self._noise.differs(*pair, self.comparisons)]
        verdict: Verdict = "no measurable effect"
        if contrast.obstacle or not self._noise.freedom:
            verdict, clear = "cannot act" if contrast.obstacle else "cannot tell", []
        elif change.exceeds(comparison.SMALLEST * old_s):
            verdict = "slower" if change.s > 0 else "faster"
        largest = max(clear, key=lambda pair: abs(pair[1].step_s - pair[0].step_s), default=None)
        opposed = len({new.step_s > old.step_s for old, new in clear}) > 1
        if largest and (opposed or verdict == "no measurable effect" or self._stands_out(largest, pairs, clear)):
            verdict = "depends"
        else:
            largest = None
        where = self._plan.values(largest[0].case) if largest else {}
        return Effect(
            factor=names[0],
            level=names[1],
            against=names[2],
            verdict=verdict,
            change=change,
            share=change.s / old_s,
            cause=_through([largest] if largest else pairs) if verdict in ("slower", "faster", "depends") else None,
            largest=self._change([largest]) if largest else None,
            where={key: value for key, value in where.items() if key not in factor.levels[0].values},
            obstacle=contrast.obstacle,
        )

    def _stands_out(self, largest: _Pair, pairs: Sequence[_Pair], clear: Sequence[_Pair]) -> bool:
        """Tell whether the pairs with no clear change are measurably unlike the largest, and not just noisier."""
        unclear = [pair for pair in pairs if pair not in clear]
        terms = [*_terms([largest]), *((-weight, tally) for weight, tally in _terms(unclear))]
        return bool(unclear) and self._noise.estimate(terms, self.comparisons).exceeds()

    def _change(self, pairs: Sequence[_Pair]) -> Estimate:
        return self._noise.estimate(_terms(pairs), self.comparisons)


def _terms(pairs: Sequence[_Pair]) -> list[tuple[float, cases.Tally]]:
    return [term for old, new in pairs for term in ((1 / len(pairs), new), (-1 / len(pairs), old))]


def _through(pairs: Sequence[_Pair]) -> causes.Cause:
    """Return the cause that moves most in the direction of the step."""
    moved = {cause: sum(w * (t.causes_s[cause] or 0) for w, t in _terms(pairs)) for cause in causes.CAUSES}
    return max(moved, key=lambda cause: moved[cause] * sum(moved.values()))
