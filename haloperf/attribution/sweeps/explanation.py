"""All that a sweep shows."""

from collections.abc import Sequence

from haloperf.attribution import causes
from haloperf.attribution.sweeps import cases, effects, series, warnings
from haloperf.attribution.sweeps.effects import Effect, Recommendation
from haloperf.results import provenance, run, sweep
from haloperf.results.statistics import Estimate


class RankedCase(run.Record, frozen=True):
    """One case in the ranking.

    `step` is None if no launch worked. `behind_best` tells whether the case is measurably slower than the first, and
    is None if that cannot be told. `nodes` lists each number of nodes that a launch really had.
    """

    id: str
    values: dict[str, str]
    statuses: dict[sweep.Status, int]
    buffers: str | None
    nodes: tuple[int, ...]
    step: Estimate | None
    causes_s: dict[causes.Cause, float | None]
    behind_best: bool | None

    @property
    def failed(self) -> bool:
        """Tell whether any launch failed."""
        return any(status != "ok" for status in self.statuses)


class Failure(run.Record, frozen=True):
    """The first launch of a case that failed in a certain way."""

    case: str
    log: str
    outcome: sweep.Outcome


class Conclusion(provenance.Sourced, frozen=True):
    """All that `explain` says about a sweep. The cases are ranked, with the fastest first and failed ones last."""

    source: str
    launches: int
    has_intervals: bool
    cases: tuple[RankedCase, ...]
    failures: tuple[Failure, ...]
    effects: tuple[Effect, ...]
    recommendations: tuple[Recommendation, ...]
    scaling: tuple[series.Series, ...]
    warnings: tuple[run.Caveat, ...]

    @property
    def failed_cases(self) -> list[RankedCase]:
        """List the cases of which any launch failed."""
        return [case for case in self.cases if case.failed]


def conclude(stored: sweep.StoredSweep) -> Conclusion:
    """Draw the conclusion from the launches that have ended. The sweep need not be finished."""
    plan = stored.plan
    ended = stored.ended()
    tallies = cases.tallies(stored)
    noise = cases.Noise(tallies)
    study = effects.Study(plan, tallies, noise)
    measurements = [measurement for tally in tallies for measurement in tally.measurements]
    return Conclusion(
        source=str(stored.folder),
        launches=len(ended),
        has_intervals=noise.freedom > 0,
        provenance=provenance.joined(measurement.provenance for measurement in measurements),
        cases=_ranking(plan, tallies, noise, study.comparisons),
        failures=_failures(ended),
        effects=study.effects(),
        recommendations=study.recommendations(),
        scaling=series.studies(plan, tallies, noise),
        warnings=(*stored.changed_inputs(), *warnings.caveats(plan, tallies)),
    )


def _ranking(
    plan: sweep.SweepPlan, tallies: Sequence[cases.Tally], noise: cases.Noise, comparisons: int
) -> tuple[RankedCase, ...]:
    """Rank the cases: first those that always worked, then those that sometimes did, then those with no time."""
    timed = [tally for tally in tallies if tally.measurements]
    timed.sort(key=lambda tally: (tally.failed, tally.step_s))
    untimed = [tally for tally in tallies if not tally.measurements]
    untimed.sort(key=lambda tally: tally.failed)
    ranking = []
    for tally in [*timed, *untimed]:
        behind_best = None
        if tally.measurements and noise.freedom:
            best = timed[0]
            behind_best = tally.step_s > best.step_s and noise.differs(best, tally, comparisons)
        ranking.append(
            RankedCase(
                id=tally.case.id,
                values=plan.values(tally.case),
                statuses=dict(tally.statuses),
                buffers=tally.measurements[0].buffers if tally.measurements else None,
                nodes=tally.nodes,
                step=noise.step(tally) if tally.measurements else None,
                causes_s=tally.causes_s,
                behind_best=behind_best,
            )
        )
    return tuple(ranking)


def _failures(ended: Sequence[tuple[sweep.Launch, sweep.Outcome]]) -> tuple[Failure, ...]:
    first_failures: dict[tuple[str, sweep.Status], Failure] = {}
    for launch, outcome in ended:
        if outcome.status != "ok":
            failure = Failure(case=launch.case.id, log=str(launch.folder / sweep.LOG_FILE), outcome=outcome)
            first_failures.setdefault((launch.case.id, outcome.status), failure)
    return tuple(first_failures.values())
