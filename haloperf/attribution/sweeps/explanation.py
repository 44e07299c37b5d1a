"""All that a sweep shows."""

import collections
from collections.abc import Iterator, Sequence
from typing import Final

from haloperf import units
from haloperf.attribution import causes
from haloperf.attribution.sweeps import cases, effects, series
from haloperf.attribution.sweeps.effects import Effect, Recommendation
from haloperf.results import run, sweep
from haloperf.results.statistics import Estimate

# The spread between launches already shows these.
_COVERED: Final = ("drift", "outliers", "few-samples", "model-misfit")


class RankedCase(run.Record, frozen=True):
    """One case. `behind_best` is None where that cannot be told."""

    id: str
    values: dict[str, str]
    statuses: dict[sweep.Status, int]
    buffers: str | None
    step: Estimate | None
    causes_s: dict[causes.Cause, float | None]
    behind_best: bool | None


class Failure(run.Record, frozen=True):
    """The first launch of a case that ended in a certain way."""

    case: str
    log: str
    outcome: sweep.Outcome


class Conclusion(run.Record, frozen=True):
    """Cases are ranked, fastest first and failed ones last."""

    source: str
    launches: int
    has_intervals: bool
    measured: str
    modelled: str
    cases: tuple[RankedCase, ...]
    failures: tuple[Failure, ...]
    effects: tuple[Effect, ...]
    recommendations: tuple[Recommendation, ...]
    scaling: tuple[series.Series, ...]
    warnings: tuple[run.Caveat, ...]


def conclude(stored: sweep.StoredSweep) -> Conclusion:
    """Read the launches that have ended."""
    plan, tallies, ended = stored.plan, cases.tallies(stored), stored.ended()
    noise = cases.Noise(tallies)
    study = effects.Study(plan, tallies, noise)
    ranked = sorted(tallies, key=lambda t: (not t.measurements, t.failed, t.step_s if t.measurements else 0))
    measurements = [measurement for tally in tallies for measurement in tally.measurements]
    failures: dict[tuple[str, str], Failure] = {}
    for launch, outcome in ended:
        if outcome.status != "ok":
            failure = Failure(case=launch.case.id, log=str(launch.folder / sweep.LOG_FILE), outcome=outcome)
            failures.setdefault((launch.case.id, outcome.status), failure)
    return Conclusion(
        source=str(stored.folder),
        launches=len(ended),
        has_intervals=noise.freedom > 0,
        measured=run.joined_clauses(m.measured for m in measurements) or "nothing",
        modelled=run.joined_clauses(m.modelled for m in measurements) or "nothing",
        cases=tuple(
            RankedCase(
                id=tally.case.id,
                values=plan.values(tally.case),
                statuses=dict(tally.statuses),
                buffers=_buffers(tally.measurements[0]) if tally.measurements else None,
                step=noise.estimate([(1, tally)]) if tally.measurements else None,
                causes_s=tally.causes_s,
                behind_best=noise.differs(ranked[0], tally, study.comparisons) and tally.step_s > ranked[0].step_s
                if tally.measurements and noise.freedom
                else None,
            )
            for tally in ranked
        ),
        failures=tuple(failures.values()),
        effects=study.effects(),
        recommendations=study.recommendations(),
        scaling=series.studies(plan, tallies, noise),
        warnings=(*_of_runs(measurements), *_of_variables(plan, tallies), *_of_cases(plan, tallies)),
    )


def _buffers(measurement: cases.Measurement) -> str:
    return "host" if measurement.settings.device == "cpu" else measurement.settings.gpu_buffers


def _of_runs(measurements: Sequence[cases.Measurement]) -> Iterator[run.Caveat]:
    alike = collections.defaultdict(list)
    for caveat in (caveat for m in measurements for caveat in m.warnings if caveat.kind not in _COVERED):
        alike[caveat.kind, caveat.message if caveat.kind == "idle-setting" else ""].append(caveat)
    for first, *others in alike.values():
        message = f"In {1 + len(others)} of {len(measurements)} launches: {first.message}"
        yield run.Caveat(kind=first.kind, message=message)


def _of_variables(plan: sweep.SweepPlan, tallies: Sequence[cases.Tally]) -> Iterator[run.Caveat]:
    found: dict[tuple[run.WarningKind, str], set[str]] = collections.defaultdict(set)
    for tally in tallies:
        for m in tally.measurements:
            for name, value in tally.case.setting.env.items():
                if value is not None or any(seen.get(name) for seen in m.seen):
                    unseen = any(seen.get(name) != value for seen in m.seen)
                    kind: run.WarningKind = "unseen-variable" if unseen else "idle-setting"
                    if reason := m.idle(name, value):
                        found["ignored-variable" if name in m.ignored else kind, reason].add(tally.case.id)
    for (kind, reason), affected in found.items():
        message = f"In {len(affected)} of {len(plan.cases)} cases {reason}. These say nothing about its effect."
        yield run.Caveat(kind=kind, message=message)


def _of_cases(plan: sweep.SweepPlan, tallies: Sequence[cases.Tally]) -> Iterator[run.Caveat]:
    missing = sum(plan.repeats - sum(t.statuses.values()) for t in tallies if "timeout" not in t.statuses)
    if missing:
        untried = sum(not tally.statuses for tally in tallies)
        cause = f", and {units.counted(untried, 'case')} never ran" * bool(untried)
        message = f"{missing:,} of the launches did not run{cause}. The same sweep command goes on with them."
        yield run.Caveat(kind="unfinished", message=message)
    if {"staged", "device"} <= {_buffers(m) for tally in tallies for m in tally.measurements}:
        message = (
            "This ranks staged buffers, which are copied through the host, against device buffers, which MPI gets "
            "directly. They are different paths, and GHEX has only the second."
        )
        yield run.Caveat(kind="unlike-cases", message=message)
    changed = {
        name
        for tally in tallies
        for m in tally.measurements
        for name in m.facts | tally.measurements[0].facts
        if m.facts.get(name) != tally.measurements[0].facts.get(name)
    }
    if changed:
        message = f"Repeats of one case differ in {', '.join(sorted(changed))}, so something changed between them."
        yield run.Caveat(kind="unlike-cases", message=message)
