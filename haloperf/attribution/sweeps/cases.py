"""A sweep's launches as measurements, and its cases with intervals across launches."""

import collections
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from haloperf.attribution import causes
from haloperf.attribution.launches import judging
from haloperf.attribution.runs import explanation
from haloperf.calls import opening
from haloperf.results import compatibility, environment, run, sweep
from haloperf.results.provenance import Provenance
from haloperf.results.statistics import Estimate


@dataclasses.dataclass(frozen=True)
class LaunchFigures:
    """What one launch measured in its fullest mode.

    `seen_variables` holds each distinct set of variables that a rank saw, and `ignored_variables` names those that
    the MPI library does not read.
    """

    step: Estimate
    causes_s: dict[causes.Cause, float | None]
    mode: run.Mode
    ranks: int
    placement: sweep.Placement
    points: int
    settings: run.Settings
    facts: dict[str, str]
    seen_variables: list[dict[str, str | None]]
    ignored_variables: tuple[str, ...]
    provenance: Provenance
    warnings: tuple[run.Caveat, ...]

    @property
    def buffers(self) -> str:
        """Name the buffers that MPI was given: "host", "staged" or "device"."""
        return "host" if self.settings.device == "cpu" else self.settings.gpu_buffers

    def all_ranks_saw(self, name: str, value: str | None) -> bool:
        """Tell whether a variable had this value on every rank. None means unset."""
        return all(variables.get(name) == value for variables in self.seen_variables)

    def why_idle(self, name: str, value: str | None) -> str | None:
        """Say why a variable could not act on this launch. Return None if it could."""
        reasons = []
        if name in self.ignored_variables:
            reasons.append(environment.ignored_text(name, self.facts.get("mpi", "")))
        if obstacle := environment.obstacle(name, value, self.settings, self.ranks):
            reasons.append(obstacle)
        if not self.all_ranks_saw(name, value):
            reasons.append(f"some ranks did not see {name} as it was set")
        return "; ".join(reasons) or None


@functools.cache
def measure(folder: Path) -> LaunchFigures:
    """Analyse the run of a launch that has ended."""
    analysis = explanation.Analysis(compatibility.by_mode([opening.open_stored(folder)]))
    description = analysis.description
    # A rank stores only those variables in which it differs from rank 0.
    deviations = {tuple(rank.environment.items()) for rank in description.ranks}
    return LaunchFigures(
        step=analysis.step,
        causes_s={cause: part.s if part else None for cause, part in analysis.causes.items()},
        mode=analysis.mode,
        ranks=len(description.ranks),
        placement=sweep.placement_of(description),
        points=description.points,
        settings=description.settings,
        facts=compatibility.lasting_facts(description),
        seen_variables=[{**description.environment, **dict(deviation)} for deviation in deviations],
        ignored_variables=description.ignored_variables,
        provenance=description.provenance,
        warnings=analysis.warnings,
    )


@dataclasses.dataclass(frozen=True)
class Tally:
    """All launches of one case that have ended. Only those that worked have a measurement."""

    case: sweep.Case
    measurements: Sequence[LaunchFigures]
    statuses: Mapping[sweep.Status, int]

    @property
    def failed(self) -> bool:
        """Tell whether any launch failed."""
        return any(status != "ok" for status in self.statuses)

    @property
    def nodes(self) -> tuple[int, ...]:
        """List the numbers of nodes that the launches ran on. There is more than one if they differed."""
        return tuple(sorted({len(measurement.placement) for measurement in self.measurements}))

    @property
    def steps_s(self) -> list[float]:
        """Return each launch's step time."""
        return [measurement.step.s for measurement in self.measurements]

    @property
    def step_s(self) -> float:
        """Return the mean step time over the launches."""
        return float(np.mean(self.steps_s))

    @property
    def causes_s(self) -> dict[causes.Cause, float | None]:
        """Return each cause's mean over the launches. It is None unless all of them know that cause."""
        means_s: dict[causes.Cause, float | None] = {}
        for cause in causes.CAUSES:
            times_s = [measurement.causes_s[cause] for measurement in self.measurements]
            is_known = bool(times_s) and None not in times_s
            means_s[cause] = float(np.array(times_s).mean()) if is_known else None
        return means_s


# Cases, each with the weight that its step time has in a sum.
WeightedCases: TypeAlias = Sequence[tuple[float, Tally]]


def tallies(stored: sweep.StoredSweep) -> list[Tally]:
    """Return the tally of each case, in the plan's order."""
    measurements = collections.defaultdict(list)
    statuses = collections.defaultdict(list)
    for launch, outcome in stored.ended():
        statuses[launch.case.id].append(outcome.status)
        if outcome.status == "ok":
            measurements[launch.case.id].append(measure(launch.folder))
    return [Tally(case, measurements[case.id], collections.Counter(statuses[case.id])) for case in stored.plan.cases]


class Noise:
    """How much launches of the same case differ.

    A few repeats tell little, so all cases pool their relative spread. `freedom` is that spread's degrees of freedom.
    It is zero if no case was measured twice, and then every interval is unknown.
    """

    def __init__(self, all_tallies: Sequence[Tally]) -> None:
        self.freedom = 0
        sum_of_squares = 0.0
        for tally in all_tallies:
            if tally.measurements:
                deviations = np.array(tally.steps_s) / tally.step_s - 1
                sum_of_squares += deviations @ deviations
                self.freedom += len(deviations) - 1
        self._relative_spread = math.sqrt(sum_of_squares / self.freedom) if self.freedom else math.inf

    def estimate(self, terms: WeightedCases, comparisons: int = 1) -> Estimate:
        """Estimate a weighted sum of the cases' step times.

        The interval is so wide that this many `comparisons` hold together at 95 % (Bonferroni's correction).
        """
        from scipy import special

        sum_s = sum(weight * tally.step_s for weight, tally in terms)
        error_s = math.hypot(*(weight * self._standard_error_s(tally) for weight, tally in terms))
        student_t = special.stdtrit(self.freedom, 1 - 0.025 / comparisons) if self.freedom else math.inf
        return Estimate.around(sum_s, float(student_t * error_s))

    def step(self, tally: Tally) -> Estimate:
        """Estimate one case's step time."""
        return self.estimate([(1, tally)])

    def differs(self, old: Tally, new: Tally, comparisons: int) -> bool:
        """Tell whether two cases differ by more than noise, and by enough to matter."""
        return self.estimate([(1, new), (-1, old)], comparisons).exceeds(judging.SMALLEST * old.step_s)

    def _standard_error_s(self, tally: Tally) -> float:
        """Return the error of a case's mean. A case that is noisier than the others keeps its own spread."""
        count = len(tally.measurements)
        spread_s = float(np.std(tally.steps_s, ddof=1)) if count > 1 else 0.0
        return max(spread_s, self._relative_spread * tally.step_s) / math.sqrt(count)
