"""What the difference between two runs is made of, and whether it is more than noise."""

from collections.abc import Iterator
from typing import Final, Literal, TypeAlias

import msgspec
import numpy as np

from haloperf.attribution import causes, speedup
from haloperf.attribution.causes import Cause, Causes
from haloperf.attribution.logs import program_names
from haloperf.attribution.runs import explanation, launch_noise
from haloperf.results import compatibility, provenance, run
from haloperf.results.measurement import Measurement
from haloperf.results.statistics import Estimate
from haloperf.simulation import what_if

SMALLEST: Final = 0.01  # Of the baseline's step. A smaller difference is not called one.
STATISTIC: Final = "time per step: the mean over ranks, then the median over steps"
_NOTHING = Estimate.around(0.0, 0.0)

ComparisonVerdict: TypeAlias = Literal["slower", "faster", "no measurable difference"]


class RunSide(provenance.Sourced, frozen=True):
    """One of the two runs of a comparison."""

    source: str
    mode: run.Mode
    ranks: int
    step: Estimate


class TimerChange(run.Record, frozen=True):
    """One timer in both runs. A field is None if a run lacks the timer, or if there is nothing to divide by."""

    name: str
    baseline_s: float | None
    candidate_s: float | None
    ratio: float | None
    gap_per_step_s: float | None = None  # Its part of the step's difference.
    self_gap_per_step_s: float | None = None  # The same without its children's.


class Scaling(run.Record, frozen=True):
    """How well the candidate scales from a baseline that has another rank count.

    `ideal_s` is the baseline's step, scaled by the points per rank. `loss` adds up to the time beyond that ideal.
    """

    kind: speedup.ScalingKind
    speedup: float
    efficiency: float
    ideal_s: float
    loss: Causes
    computation_scaling: float | None
    global_efficiency: float | None


class Comparison(run.Record, frozen=True):
    """All that `compare` says about two runs.

    A difference is the candidate's time minus the baseline's, and its interval allows for the noise between launches.
    `established` holds the causes whose change is more than noise, and `established_s` is the part of the measured
    difference that is.
    """

    baseline: RunSide
    candidate: RunSide
    verdict: ComparisonVerdict
    ratio: float
    difference: Estimate
    causes: Causes
    established: dict[Cause, float]
    established_s: float
    scaling: Scaling | None
    differences: tuple[compatibility.Difference, ...]
    statistic: str
    timers: tuple[TimerChange, ...]
    warnings: tuple[run.Caveat, ...]

    @property
    def provenance(self) -> provenance.Provenance:
        """Return what either run rests on."""
        return provenance.joined([self.baseline.provenance, self.candidate.provenance])

    def regressed(self, share: float) -> bool:
        """Tell whether the candidate is slower by more than a share of the baseline, beyond noise."""
        return self.verdict == "slower" and self.established_s > share * self.baseline.step.s


def compare(baseline: Measurement, candidate: Measurement) -> Comparison:
    """Compare two stored runs."""
    return compare_analyses(
        explanation.Analysis(compatibility.by_mode([baseline])),
        explanation.Analysis(compatibility.by_mode([candidate])),
    )


def compare_analyses(baseline: explanation.Analysis, candidate: explanation.Analysis) -> Comparison:
    """Compare the fullest mode that both runs have, or else the fullest mode of each.

    If both runs have the same modes, whatever the two analyses have already worked out is used again.
    """
    old = _in_common_modes(baseline, candidate)
    new = _in_common_modes(candidate, baseline)
    allowances_s = {cause: _allowance_s(cause, old, new) for cause in causes.CAUSES}
    changes = _changes_by_cause(old, new, allowances_s)
    difference = new.step.minus(old.step).widened(*allowances_s.values())
    least_s = SMALLEST * old.step.s
    established = _established_causes(old, new, changes, least_s)
    established_s = _established_s(difference, established, least_s)
    return Comparison(
        baseline=_side(old),
        candidate=_side(new),
        verdict=_verdict(established_s),
        ratio=new.step.s / old.step.s,
        difference=difference,
        causes=changes,
        established=established,
        established_s=established_s,
        scaling=_scaling(old, new, allowances_s),
        differences=tuple(compatibility.differences(old.description, new.description)),
        statistic=STATISTIC,
        timers=_timer_changes(old, new),
        warnings=(*_warnings("baseline", old), *_warnings("candidate", new)),
    )


def timed_size(analysis: explanation.Analysis) -> speedup.TimedSize:
    """Return a run's ranks, step time and grid points, which place it in a scaling study."""
    return speedup.TimedSize(len(analysis.description.ranks), analysis.step.s, analysis.description.points)


def _in_common_modes(analysis: explanation.Analysis, other: explanation.Analysis) -> explanation.Analysis:
    """Leave out the modes that the other run lacks, unless that would leave none."""
    common = {mode: stored for mode, stored in analysis.runs.items() if mode in other.runs}
    if not common or len(common) == len(analysis.runs):
        return analysis
    return explanation.Analysis(common)


def _side(analysis: explanation.Analysis) -> RunSide:
    return RunSide(
        source=str(analysis.runs[analysis.mode].folder),
        mode=analysis.mode,
        ranks=len(analysis.description.ranks),
        step=analysis.step,
        provenance=analysis.description.provenance,
    )


def _cause(analysis: explanation.Analysis, cause: Cause) -> Estimate:
    """Return the time of one cause. A mode that sends no messages spends nothing on communication."""
    return analysis.causes[cause] or _NOTHING


def _allowance_s(cause: Cause, *sides: explanation.Analysis) -> float:
    """Return how far a cause may differ between two launches of the same job.

    It is the smaller of the two runs' allowances. They agree if nothing has changed, and a change should not widen
    its own interval.
    """
    return min(
        launch_noise.allowance_s(cause, _cause(side, cause).s, _cause(side, "compute").s, side.description.settings)
        for side in sides
    )


def _changes_by_cause(
    old: explanation.Analysis, new: explanation.Analysis, allowances_s: dict[Cause, float], load: float = 1.0
) -> Causes:
    """Subtract each of the baseline's causes, multiplied by `load`, from the candidate's."""
    changes: Causes = {}
    for cause in causes.CAUSES:
        if _is_comparable(cause, old, new):
            expected = _cause(old, cause).scaled(load)
            changes[cause] = _cause(new, cause).minus(expected).widened(allowances_s[cause])
        else:
            changes[cause] = None
    return changes


def _is_comparable(cause: Cause, *sides: explanation.Analysis) -> bool:
    """Tell whether the change in a cause is known.

    A mode without messages differs from one that sends them by all of its communication. Held against a single rank,
    which has nobody to send to, it shows nothing about communication.
    """
    if all(side.causes[cause] for side in sides):
        return True
    if cause == "python":
        return False
    return any(side.causes[cause] and len(side.description.ranks) > 1 for side in sides)


def _established_causes(
    old: explanation.Analysis, new: explanation.Analysis, changes: Causes, least_s: float
) -> dict[Cause, float]:
    """Return the changes that are more than noise, and more than `least_s`."""
    established = {cause: change.s for cause, change in changes.items() if change and change.exceeds(least_s)}
    if "communication" not in established:
        per_message = _per_message(old, new)
        if per_message.exceeds(least_s):
            established["communication"] = per_message.s
    return established


def _established_s(difference: Estimate, established: dict[Cause, float], least_s: float) -> float:
    """Return the part of the measured difference that is more than noise, or zero if there is none."""
    if difference.exceeds(least_s):
        return difference.s
    # One noisy cause must not mask a clear change in another.
    clear_s = sum(established.values())
    has_same_sign = clear_s * difference.s > 0
    if abs(clear_s) > least_s and has_same_sign:
        return min(clear_s, difference.s, key=abs)
    return 0.0


def _verdict(established_s: float) -> ComparisonVerdict:
    if established_s > 0:
        return "slower"
    if established_s < 0:
        return "faster"
    return "no measurable difference"


def _per_message(old: explanation.Analysis, new: explanation.Analysis) -> Estimate:
    """Return the change in the communication of empty messages, which varies far less than that of the bytes."""
    if {old.mode, new.mode} != {"real"} or old.known.sees_calls or new.known.sees_calls:
        return _NOTHING

    def with_empty_messages(side: explanation.Analysis) -> Estimate:
        if "handshake" in side.runs:
            return _cause(explanation.Analysis({"handshake": side.runs["handshake"]}), "communication")
        emptied = side.series.model.changed(what_if.as_mode("handshake"))
        return emptied.estimate(emptied.step_s() - emptied.step_s(what_if.free_communication))

    allowance_s = launch_noise.EMPTY_MESSAGES_SHARE * old.modes.get("handshake", old.step).s
    return with_empty_messages(new).minus(with_empty_messages(old)).widened(allowance_s)


def _scaling(old: explanation.Analysis, new: explanation.Analysis, allowances_s: dict[Cause, float]) -> Scaling | None:
    """Return how the candidate scales, or None if both runs have as many ranks."""
    before, after = timed_size(old), timed_size(new)
    if before.ranks == after.ranks:
        return None
    point = speedup.scaling_point(before, after)
    computation_scaling, global_efficiency = None, None
    old_pop, new_pop = old.efficiency.pop, new.efficiency.pop
    if old_pop and new_pop and new_pop.useful_s:
        # POP holds the baseline's useful time against the candidate's useful time, and against its whole step.
        useful = before._replace(step_s=old_pop.useful_s)
        computation_scaling = speedup.scaling_point(useful, after._replace(step_s=new_pop.useful_s)).efficiency
        global_efficiency = speedup.scaling_point(useful, after).efficiency or None
    return Scaling(
        kind=speedup.scaling_kind([before, after]),
        speedup=point.speedup,
        efficiency=point.efficiency,
        ideal_s=point.ideal_s,
        loss=_changes_by_cause(old, new, allowances_s, point.load),
        computation_scaling=computation_scaling,
        global_efficiency=global_efficiency,
    )


def _timer_changes(old: explanation.Analysis, new: explanation.Analysis) -> tuple[TimerChange, ...]:
    before_s, after_s = _timer_medians_s(old), _timer_medians_s(new)
    after_s = program_names.respelled(after_s, like=before_s)
    changes = []
    for name in before_s | after_s:
        baseline_s, candidate_s = before_s.get(name), after_s.get(name)
        ratio = candidate_s / baseline_s if baseline_s and candidate_s is not None else None
        changes.append(TimerChange(name=name, baseline_s=baseline_s, candidate_s=candidate_s, ratio=ratio))
    return tuple(changes)


def _timer_medians_s(analysis: explanation.Analysis) -> dict[str, float]:
    """Return each timer's median over the steps, by its name."""
    medians_s = np.median(analysis.runs[analysis.mode].timer_s(analysis.mode), axis=0).tolist()
    names = [timer.name for timer in analysis.runs[analysis.mode].timers]
    return dict(zip(names, medians_s, strict=True))


def _warnings(side_name: str, analysis: explanation.Analysis) -> Iterator[run.Caveat]:
    """Yield a run's warnings, each with the name of its side in front."""
    for caveat in analysis.warnings:
        if caveat.kind != "model-misfit":
            yield msgspec.structs.replace(caveat, message=f"{side_name}: {caveat.message}")
