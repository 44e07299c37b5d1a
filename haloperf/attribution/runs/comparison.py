"""What the difference between two runs is made of, and whether it is more than noise."""

import math
from collections.abc import Sequence
from typing import Final, Literal, TypeAlias

import msgspec
import numpy as np

from haloperf.attribution import causes
from haloperf.attribution.causes import Cause, Causes
from haloperf.attribution.runs import explanation, launch_noise
from haloperf.results import compatibility, reading, run
from haloperf.results.statistics import Estimate
from haloperf.simulation import what_if

SMALLEST: Final = 0.01  # Of the baseline's step. A smaller difference is not called one.
STATISTIC: Final = "time per step: the mean over ranks, then the median over steps"
_NOTHING = Estimate.around(0.0, 0.0)
_SAME_LOAD = 0.1

ScalingKind: TypeAlias = Literal["strong", "weak", "mixed"]


class RunSide(run.Record, frozen=True):
    """One of the two runs."""

    source: str
    mode: run.Mode
    ranks: int
    step: Estimate
    measured: str
    modelled: str


class TimerChange(run.Record, frozen=True):
    """None where a run lacks the timer, or where there is nothing to divide by."""

    name: str
    baseline_s: float | None
    candidate_s: float | None
    ratio: float | None


class Scaling(run.Record, frozen=True):
    """`ideal_s` is the baseline's step, scaled by the points per rank. `loss` adds up to the time beyond it."""

    kind: ScalingKind
    speedup: float
    efficiency: float
    ideal_s: float
    loss: Causes
    computation_scaling: float | None
    global_efficiency: float | None


class Comparison(run.Record, frozen=True):
    """Differences are the candidate's time minus the baseline's, with the allowance between launches.

    `established` holds those that are more than noise, and `established_s` is their part of the measured difference.
    """

    baseline: RunSide
    candidate: RunSide
    verdict: Literal["slower", "faster", "no measurable difference"]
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

    def regressed(self, share: float) -> bool:
        """Tell whether the candidate is slower by more than a share of the baseline, beyond noise."""
        return self.verdict == "slower" and self.established_s > share * self.baseline.step.s


def compare(baseline: reading.StoredRun, candidate: reading.StoredRun) -> Comparison:
    """Compare the fullest mode that both have, or else the fullest of each."""
    runs = [compatibility.by_mode([stored]) for stored in (baseline, candidate)]
    common = [mode for mode in runs[0] if mode in runs[1]]
    old, new = (explanation.Analysis({mode: of_run[mode] for mode in common} or of_run) for of_run in runs)

    allowances = {cause: _allowance_s(cause, old, new) for cause in causes.CAUSES}
    by_cause = _by_cause(old, new, 1.0, allowances)
    difference = new.step.minus(old.step).widened(*allowances.values())
    least_s = SMALLEST * old.step.s
    established = {cause: change.s for cause, change in by_cause.items() if change and change.exceeds(least_s)}
    if "communication" not in established and (per_message := _per_message(old, new)).exceeds(least_s):
        established["communication"] = per_message.s
    # One noisy cause must not mask a clear change in another.
    clear_s = difference.s if difference.exceeds(least_s) else sum(established.values())
    differs = abs(clear_s) > least_s and clear_s * difference.s > 0
    return Comparison(
        baseline=_side(old),
        candidate=_side(new),
        verdict=("slower" if clear_s > 0 else "faster") if differs else "no measurable difference",
        ratio=new.step.s / old.step.s,
        difference=difference,
        causes=by_cause,
        established=established,
        established_s=min(clear_s, difference.s, key=abs) if differs else 0.0,
        scaling=_scaling(old, new, allowances),
        differences=tuple(compatibility.differences(old.description, new.description)),
        statistic=STATISTIC,
        timers=_timers(old, new),
        warnings=tuple(
            msgspec.structs.replace(caveat, message=f"{name}: {caveat.message}")
            for name, analysis in (("baseline", old), ("candidate", new))
            for caveat in analysis.warnings
            if caveat.kind != "model-misfit"
        ),
    )


def scaling_kind(points: Sequence[int], loads: Sequence[float]) -> ScalingKind:
    """Name a study by its grids' sizes, and their points per rank as multiples of the first's."""
    if len(set(points)) == 1:
        return "strong"
    return "weak" if all(math.isclose(load, 1, rel_tol=_SAME_LOAD) for load in loads) else "mixed"


def _side(analysis: explanation.Analysis) -> RunSide:
    description = analysis.description
    return RunSide(
        source=str(analysis.runs[analysis.mode].folder),
        mode=analysis.mode,
        ranks=len(description.ranks),
        step=analysis.step,
        measured=description.measured,
        modelled=description.modelled,
    )


def _cause(analysis: explanation.Analysis, cause: Cause) -> Estimate:
    """A mode without messages spends nothing on them."""
    return analysis.causes[cause] or _NOTHING


def _allowance_s(cause: Cause, *sides: explanation.Analysis) -> float:
    """If nothing has changed the two agree, and otherwise the change should not widen its own interval."""
    return min(
        launch_noise.allowance_s(cause, _cause(side, cause).s, _cause(side, "compute").s, side.description.settings)
        for side in sides
    )


def _by_cause(
    old: explanation.Analysis, new: explanation.Analysis, scale: float, allowances: dict[Cause, float]
) -> Causes:
    return {
        cause: _cause(new, cause).minus(_cause(old, cause).scaled(scale)).widened(allowances[cause])
        if _known(cause, old, new)
        else None
        for cause in causes.CAUSES
    }


def _known(cause: Cause, *sides: explanation.Analysis) -> bool:
    """A lesser mode against one that sends messages differs by all of them. Against a lone rank it shows nothing."""
    return all(side.causes[cause] for side in sides) or any(
        side.causes[cause] and len(side.description.ranks) > 1 for side in sides
    )


def _per_message(old: explanation.Analysis, new: explanation.Analysis) -> Estimate:
    """Compare the communication of empty messages, which varies far less than that of the bytes."""
    if {old.mode, new.mode} != {"real"}:
        return _NOTHING

    def of(side: explanation.Analysis) -> Estimate:
        if "handshake" in side.runs:
            return _cause(explanation.Analysis({"handshake": side.runs["handshake"]}), "communication")
        emptied = side.survey.model.changed(what_if.as_mode("handshake", side.survey.model.network))
        return emptied.estimate(emptied.step_s() - emptied.step_s(what_if.free_exchange))

    return of(new).minus(of(old)).widened(launch_noise.EMPTY_MESSAGES_SHARE * old.modes.get("handshake", old.step).s)


def _scaling(old: explanation.Analysis, new: explanation.Analysis, allowances: dict[Cause, float]) -> Scaling | None:
    ranks = [len(side.description.ranks) for side in (old, new)]
    if ranks[0] == ranks[1]:
        return None
    points = [side.description.points for side in (old, new)]
    load = (points[1] / ranks[1]) / (points[0] / ranks[0])
    before, after = old.efficiency.pop, new.efficiency.pop
    computation = before.useful_s * load / after.useful_s if before and after and after.useful_s else None
    return Scaling(
        kind=scaling_kind(points, [load]),
        speedup=old.step.s / new.step.s,
        efficiency=old.step.s * load / new.step.s,
        ideal_s=old.step.s * load,
        loss=_by_cause(old, new, load, allowances),
        computation_scaling=computation,
        global_efficiency=computation * after.useful_s / new.step.s if computation and after else None,
    )


def _timers(old: explanation.Analysis, new: explanation.Analysis) -> tuple[TimerChange, ...]:
    def medians(side: explanation.Analysis) -> dict[str, float]:
        times = np.median(side.runs[side.mode].timer_s(side.mode), axis=0).tolist()
        return dict(zip((timer.name for timer in side.description.timers), times, strict=True))

    before, after = medians(old), medians(new)
    return tuple(
        TimerChange(
            name=name,
            baseline_s=before.get(name),
            candidate_s=after.get(name),
            ratio=after[name] / before[name] if before.get(name) and name in after else None,
        )
        for name in before | after
    )
