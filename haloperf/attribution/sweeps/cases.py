"""A sweep's launches as measurements, and its cases with intervals across launches."""

import collections
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from haloperf.attribution import causes
from haloperf.attribution.runs import comparison, explanation
from haloperf.results import compatibility, environment, reading, run, sweep
from haloperf.results.statistics import Estimate


@dataclasses.dataclass(frozen=True)
class Measurement:
    """The fullest mode of one launch. `seen` holds each set of variables that a rank saw."""

    step: Estimate
    causes_s: dict[causes.Cause, float | None]
    mode: run.Mode
    ranks: int
    points: int
    settings: run.Settings
    facts: dict[str, str]
    seen: list[dict[str, str | None]]
    ignored: tuple[str, ...]
    measured: str
    modelled: str
    warnings: tuple[run.Caveat, ...]

    def idle(self, name: str, value: str | None) -> str | None:
        """Say why a variable could not act on this launch."""
        reasons = [environment.ignored_text(name, self.facts.get("mpi", "")) if name in self.ignored else None]
        reasons.append(environment.obstacle(name, value, self.settings, self.ranks))
        if any(seen.get(name) != value for seen in self.seen):
            reasons.append(f"some ranks did not see {name} as it was set")
        return "; ".join(filter(None, reasons)) or None


@functools.cache
def measure(folder: Path) -> Measurement:
    """Analyse the run of a launch that has ended."""
    analysis = explanation.Analysis(compatibility.by_mode([reading.open_run(folder)]))
    description = analysis.description
    deviations = {tuple(rank.environment.items()) for rank in description.ranks}
    return Measurement(
        step=analysis.step,
        causes_s={cause: part.s if part else None for cause, part in analysis.causes.items()},
        mode=analysis.mode,
        ranks=len(description.ranks),
        points=description.points,
        settings=description.settings,
        facts=compatibility.lasting_facts(description),
        seen=[{**description.environment, **dict(own)} for own in deviations],
        ignored=description.ignored_variables,
        measured=description.measured,
        modelled=description.modelled,
        warnings=analysis.warnings,
    )


@dataclasses.dataclass(frozen=True)
class Tally:
    """All launches of one case that have ended."""

    case: sweep.Case
    measurements: Sequence[Measurement]
    statuses: Mapping[sweep.Status, int]

    @property
    def failed(self) -> bool:
        """Tell whether any launch did."""
        return any(status != "ok" for status in self.statuses)

    @property
    def steps_s(self) -> list[float]:
        """Return each launch's step."""
        return [measurement.step.s for measurement in self.measurements]

    @property
    def step_s(self) -> float:
        """Return the mean over launches."""
        return float(np.mean(self.steps_s))

    @property
    def causes_s(self) -> dict[causes.Cause, float | None]:
        """Return the means over launches."""
        columns = {cause: [m.causes_s[cause] for m in self.measurements] for cause in causes.CAUSES}
        return {c: None if None in of or not of else float(np.array(of).mean()) for c, of in columns.items()}


def tallies(stored: sweep.StoredSweep) -> list[Tally]:
    """Return one for each case, in the plan's order."""
    ended = collections.defaultdict(list)
    for launch, outcome in stored.ended():
        ended[launch.case.id].append((launch.folder, outcome.status))
    return [
        Tally(
            case,
            [measure(folder) for folder, status in ended[case.id] if status == "ok"],
            collections.Counter(status for _, status in ended[case.id]),
        )
        for case in stored.plan.cases
    ]


class Noise:
    """How launches of the same case differ. A few repeats tell little, so all cases pool their relative spread."""

    def __init__(self, all_tallies: Sequence[Tally]) -> None:
        shares = [np.array(t.steps_s) / t.step_s - 1 for t in all_tallies if t.measurements]
        self.freedom = sum(len(of_case) - 1 for of_case in shares)
        self._share = math.sqrt(sum(of @ of for of in shares) / self.freedom) if self.freedom else math.inf

    def estimate(self, terms: Sequence[tuple[float, Tally]], comparisons: int = 1) -> Estimate:
        """Estimate a weighted sum of cases' steps. So many `comparisons` hold together at 95 % (Bonferroni)."""
        from scipy import special

        error_s = math.hypot(*(weight * self._error_s(tally) for weight, tally in terms))
        quantile = special.stdtrit(self.freedom, 1 - 0.025 / comparisons) if self.freedom else math.inf
        return Estimate.around(sum(weight * tally.step_s for weight, tally in terms), float(quantile * error_s))

    def step(self, tally: Tally) -> Estimate:
        """Estimate one case's step."""
        return self.estimate([(1, tally)])

    def differs(self, old: Tally, new: Tally, comparisons: int) -> bool:
        """Tell whether two cases do, by enough to matter."""
        return self.estimate([(1, new), (-1, old)], comparisons).exceeds(comparison.SMALLEST * old.step_s)

    def _error_s(self, tally: Tally) -> float:
        """A case that is noisier than the others keeps its own spread."""
        count = len(tally.measurements)
        own_s = float(np.std(tally.steps_s, ddof=1)) if count > 1 else 0.0
        return max(own_s, self._share * tally.step_s) / math.sqrt(count)
