"""The gap between timer reports of which at least one side has several."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final

import msgspec
import numpy as np

from haloperf.attribution import causes
from haloperf.attribution.causes import Cause
from haloperf.attribution.launches import judging, mean_gap, sides, spread
from haloperf.attribution.logs.comparison import Gap, ReportSide
from haloperf.errors import InputError
from haloperf.results import bounds, run, timer_report
from haloperf.results.bounds import Bounds
from haloperf.results.statistics import Estimate

# The times of a `ReportSide` in which a regression counts. The later ones leave out less.
STEP: Final = "step_s"
MEAN: Final = "mean_step_s"
LOOP: Final = "loop_s"


class RepeatedSide(ReportSide, frozen=True):
    """A side whose times are means over its launches."""

    launches: tuple[sides.LaunchStep, ...]


class RepeatedGap(Gap, frozen=True, kw_only=True):
    """A gap whose figures are means over the launches.

    `changes` has the difference in each of a side's whole times, by the name of that field. `judged_by` names the one
    that decides the verdict, and `difference` is its change. The bounds of `causes` are widened by the intervals of
    `cause_changes`.
    """

    baseline: RepeatedSide
    candidate: RepeatedSide
    verdict: judging.Verdict
    judged_by: str
    difference: Estimate
    established_s: float
    changes: dict[str, Estimate]
    cause_changes: dict[Cause, Estimate | None]
    noise: judging.Noise

    @property
    def margin(self) -> float:
        """Return half the width of the widest interval of a whole time, as a share of the baseline's."""
        return max(change.margin_s / self.baseline_s(name) for name, change in self.changes.items())

    def baseline_s(self, name: str) -> float:
        """Return one of the baseline's whole times."""
        return float(getattr(self.baseline, name))

    def outcome(self, limit: float) -> judging.Outcome:
        """Tell whether any whole time of the candidate is longer by more than a share of the baseline's."""
        measured = max(change.s / self.baseline_s(name) for name, change in self.changes.items())
        return judging.outcome(measured, self.established_s / self.baseline_s(self.judged_by), limit)


def between(
    baseline: Sequence[timer_report.Report],
    candidate: Sequence[timer_report.Report],
    gap_of: Callable[[int, int], Gap],
) -> RepeatedGap:
    """Compare the launches' reports. `gap_of` compares one launch of each side, given their places."""
    _require_alike("baseline", baseline)
    _require_alike("candidate", candidate)
    first = gap_of(0, 0)
    # Each launch is held against the first of the other side, which cancels in every difference.
    old = [first, *(gap_of(index, 0) for index in range(1, len(baseline)))]
    new = [first, *(gap_of(0, index) for index in range(1, len(candidate)))]
    _require_one_measure("baseline", baseline, old)
    _require_one_measure("candidate", candidate, new)

    times_s = _whole_times_s(old, new)
    old_steps_s, new_steps_s = list(times_s.values())[-1]
    launches = spread.Spread.of_steps(old_steps_s, new_steps_s)
    old_side = _side([gap.baseline for gap in old], sides.listed(_places(baseline), old_steps_s, launches.old_kept))
    new_side = _side([gap.candidate for gap in new], sides.listed(_places(candidate), new_steps_s, launches.new_kept))
    # No cause decides this verdict, so the whole times share the risk that the causes take among runs.
    risk = (spread.STEP_RISK + 2 * spread.CAUSE_RISK) / len(set(times_s.values()))
    changes = {name: launches.difference(*of_sides, risk) for name, of_sides in times_s.items()}
    judged_by, established_s = _deciding_change(changes, old_side)

    mean = mean_gap.MeanGap(
        first, list(itertools.compress(old, launches.old_kept)), list(itertools.compress(new, launches.new_kept))
    )
    cause_changes = {cause: _cause_change(cause, old, new, launches) for cause in causes.CAUSES}
    ratios = {name: getattr(new_side, name) / getattr(old_side, name) for name in changes}
    mean_difference_s = changes[MEAN].s if MEAN in changes else None
    fields: dict[str, Any] = {
        "baseline": old_side,
        "candidate": new_side,
        "ratio": ratios[STEP],
        "difference_s": changes[STEP].s,
        "mean_ratio": ratios.get(MEAN),
        "mean_difference_s": mean_difference_s,
        "loop_ratio": ratios.get(LOOP),
        "explained_s": changes[STEP].s if first.explained_s == first.difference_s else mean_difference_s,
        "causes": {cause: _widened(mean.cause(cause), change) for cause, change in cause_changes.items()},
        "late_rank": sides.late_rank([gap.late_rank for gap in mean.new]),
        "timers": mean.timers(),
        "programs": mean.programs(),
        "warnings": (
            *_warnings("baseline", baseline, old, old_side),
            *_warnings("candidate", candidate, new, new_side),
            *(caveat for caveat in first.warnings if not caveat.message.startswith(("baseline: ", "candidate: "))),
        ),
    }
    return RepeatedGap(
        **msgspec.structs.asdict(first) | fields,
        verdict=judging.verdict(established_s),
        judged_by=judged_by,
        difference=changes[judged_by],
        established_s=established_s,
        changes=changes,
        cause_changes=cause_changes,
        noise=judging.Noise(basis="launches"),
    )


def _places(reports: Sequence[timer_report.Report]) -> list[str]:
    return [report.source for report in reports]


def _require_alike(side: str, reports: Sequence[timer_report.Report]) -> None:
    facts = [{"format": report.format, "ranks": report.ranks, "threads": report.threads} for report in reports]
    sides.require_alike(side, _places(reports), facts)


def _require_one_measure(side: str, reports: Sequence[timer_report.Report], gaps: Sequence[Gap]) -> None:
    """Refuse launches that are not all compared in the same whole time."""
    for report, gap in zip(reports, gaps, strict=True):
        if gap.ratio is None:
            raise InputError(
                f"{report.source} has no whole time in common with the other side, so the launches cannot be "
                "compared. Name one with --step."
            )
    sides.require_alike(side, _places(reports), [{"step": gap.scope, "statistic": gap.statistic} for gap in gaps])


def _whole_times_s(old: Sequence[Gap], new: Sequence[Gap]) -> dict[str, tuple[tuple[float, ...], tuple[float, ...]]]:
    """Return both sides' launches in each whole time that all of them can be compared by."""
    names = [STEP]
    if all(gap.mean_ratio for gap in (*old, *new)):
        names.append(MEAN)
    if all(gap.loop_ratio for gap in (*old, *new)):
        names.append(LOOP)
    return {
        name: (tuple(getattr(gap.baseline, name) for gap in old), tuple(getattr(gap.candidate, name) for gap in new))
        for name in names
    }


def _side(by_launch: Sequence[ReportSide], launches: tuple[sides.LaunchStep, ...]) -> RepeatedSide:
    kept = [side for side, launch in zip(by_launch, launches, strict=True) if not launch.disturbed]
    fields = msgspec.structs.asdict(by_launch[0])
    for name in (STEP, MEAN, LOOP):
        times_s = [getattr(side, name) for side in kept]
        fields[name] = None if None in times_s else float(np.mean(times_s))
    for name in ("kernels", "host"):
        times = [getattr(side, name) for side in kept]
        fields[name] = None if None in times else bounds.total(times) / len(times)
    fields["source"] = ", ".join(launch.source for launch in launches)
    return RepeatedSide(**fields, launches=launches)


def _deciding_change(changes: dict[str, Estimate], baseline: ReportSide) -> tuple[str, float]:
    """Return the whole time that decides the verdict, and its change if that is more than noise.

    It is the one that has grown most, of the clear changes if there are any.
    """
    shares = {name: change.s / getattr(baseline, name) for name, change in changes.items()}
    clear = [name for name, change in changes.items() if change.exceeds(judging.SMALLEST * getattr(baseline, name))]
    deciding = max(clear or changes, key=lambda name: shares[name])
    return deciding, changes[deciding].s if clear else 0.0


def _cause_change(cause: Cause, old: Sequence[Gap], new: Sequence[Gap], launches: spread.Spread) -> Estimate | None:
    """Estimate the change in a cause's central value, if every launch gives one."""
    old_s, new_s = ([part.s for gap in gaps if (part := gap.causes[cause])] for gaps in (old, new))
    if len(old_s) < len(old) or len(new_s) < len(new):
        return None
    # Each launch's time in the cause, counted from that of the baseline's first.
    return launches.difference([old_s[0] - gap_s for gap_s in old_s], new_s, spread.CAUSE_RISK)


def _widened(time: Bounds | None, change: Estimate | None) -> Bounds | None:
    if time is None or change is None:
        return None
    return bounds.between(time.low_s - change.margin_s, time.s, time.high_s + change.margin_s)


def _warnings(
    name: str, reports: Sequence[timer_report.Report], gaps: Sequence[Gap], side: RepeatedSide
) -> Iterator[run.Caveat]:
    """Yield the warnings about a side's launches, and then their own."""
    sources = _places(reports)
    yield from sides.unlike(name, sources, [{row.name for row in report.timers} for report in reports], "their timers")
    step_rows = [report.row(gaps[0].scope) for report in reports]
    yield from sides.unlike(name, sources, [row.calls if row else None for row in step_rows], "their number of steps")
    yield from sides.copies(name, sources, [report.timers for report in reports])
    yield from sides.disturbed(name, side.launches)
    label = f"{name}: "
    by_launch = [
        [
            run.Caveat(each.kind, each.message.removeprefix(label))
            for each in gap.warnings
            if each.message.startswith(label)
        ]
        for gap in gaps
    ]
    yield from sides.warnings(name, sources, by_launch)
