"""Deciding whether some points are one series, and whether it is strong or weak.

A log does not state its problem, so a mix of problems can only be told from times that no one problem would give.
"""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from haloperf import units
from haloperf.attribution import speedup
from haloperf.errors import InputError
from haloperf.prediction import forecast
from haloperf.prediction.series.points import Point

Kind: TypeAlias = Literal["strong", "weak"]

# A slope is the power of the resources by which a time changes: -1 is ideal strong scaling, and 0 is ideal weak.
_PAYING_SLOPE = -math.log2(forecast.PAYING_SPEEDUP)
_STEEPEST_FALL = -1.5  # Caches can beat the ideal, but rarely by this much.
_STEEPEST_RISE = 1.1  # Even a message to every rank only grows with the ranks.
_MOST_RECOVERY = 0.5  # Scaling gets worse with size. It does not get this much better again.
_MOST_REPEAT_RATIO = 1.3
_MOST_WEAK_GAIN = 1.3
_LEAST_GROWTH = 1.3  # Between sizes that are closer, the noise of launches would decide the slope.
_LARGE_TIMER = 0.05  # Of the step.
_FEWEST_SHARED_TIMERS = 0.5
_MOST_CALLS_RATIO = 1.5  # A solver's iterations may drift with the ranks, but a longer run multiplies every count.


def kind_of(points: Sequence[Point], stated: Kind | None) -> Kind:
    """Return the kind of a series whose sizes rise, or raise InputError if it is none.

    A user who states the kind vouches for the problem, so the times are then not held against it.
    """
    for before, after in itertools.pairwise(points):
        _require_same_program(before, after)
    if all(point.problem_size for point in points):
        return _by_problem_size(points, stated)
    if stated:
        return stated
    apart = _well_apart(points)
    if len(apart) < 2:
        raise InputError(
            f"Runs on {points[0].size:,} to {points[-1].size:,} {points[-1].resource}s are too close in size to show "
            "how the step scales. Add a run of twice the size."
        )
    kind: Kind = "strong" if _step_slope(apart[0], apart[1]) < _PAYING_SLOPE else "weak"
    for reason in itertools.chain(_signs_of_other_problems(apart, kind), _jumps(points)):
        raise InputError(
            f"This series seems to mix problems: {reason}. Give runs of one problem, or of one load for each rank. "
            "If they are that, say which with --scaling strong or --scaling weak."
        )
    return kind


def require_repeats(points: Sequence[Point]) -> None:
    """Raise InputError unless some points of one size are launches of the same thing."""
    for before, after in itertools.pairwise(points):
        _require_same_program(before, after)
        ratio = max(before.step_s, after.step_s) / min(before.step_s, after.step_s)
        if before.ranks != after.ranks or before.problem_size != after.problem_size or ratio > _MOST_REPEAT_RATIO:
            raise InputError(
                f"{before.source} and {after.source} both use {after.size:,} {after.resource}s, but they are no "
                "repeats of one run: their ranks, problems or times differ. Leave one out."
            )


def _require_same_program(before: Point, after: Point) -> None:
    both = f"{before.source} and {after.source} are not one series"
    if (before.resource == "GPU") != (after.resource == "GPU"):
        raise InputError(f"{both}: only one of them ran on GPUs.")
    for name in {**before.settings, **after.settings}:
        if (old := before.settings.get(name, "unset")) != (new := after.settings.get(name, "unset")):
            raise InputError(f"{both}: they differ in {name} ({old} and {new}).")
    if not (before.calls and after.calls):
        return
    shared = before.calls.keys() & after.calls.keys()
    if len(shared) < _FEWEST_SHARED_TIMERS * min(len(before.calls), len(after.calls)):
        raise InputError(f"{both}: most of their timers differ, as those of two programs do.")
    ratios = [after.calls[name] / before.calls[name] for name in shared if before.calls[name] and after.calls[name]]
    ratio = statistics.median(ratios) if ratios else 1.0
    if max(ratio, 1 / ratio) > _MOST_CALLS_RATIO:
        raise InputError(
            f"{both}: within {after.scope}, the second calls its timers {ratio:.2g} times as often, as a run of "
            "another length does. Name a timer that is called once in each step with --step."
        )


def _by_problem_size(points: Sequence[Point], stated: Kind | None) -> Kind:
    sizes = [speedup.TimedSize(point.size, point.step_s, point.problem_size or 1) for point in points]
    kind = speedup.scaling_kind(sizes)
    listed = ", ".join(f"{timed.problem_size:,.0f} on {timed.ranks:,}" for timed in sizes)
    if kind == "mixed":
        raise InputError(
            f"This series mixes problems: the grid points neither stay the same nor grow with the ranks ({listed})."
        )
    if stated not in (None, kind):
        raise InputError(f"--scaling {stated} does not fit these runs, whose grid points show {kind} ({listed}).")
    return kind


def _well_apart(points: Sequence[Point]) -> list[Point]:
    apart = [points[0]]
    for point in points[1:]:
        if point.size >= _LEAST_GROWTH * apart[-1].size:
            apart.append(point)
    return apart


def _jumps(points: Sequence[Point]) -> Iterator[str]:
    """Name close sizes whose steps differ by more than their sizes and the noise of launches explain."""
    for before, after in itertools.pairwise(points):
        growth = after.size / before.size
        ratio = max(before.step_s, after.step_s) / min(before.step_s, after.step_s)
        if growth < _LEAST_GROWTH and ratio > _MOST_REPEAT_RATIO * growth:
            yield f"{before.source} and {after.source} are close in size, but one step is {ratio:.2g} times the other"


def _signs_of_other_problems(points: Sequence[Point], kind: Kind) -> Iterator[str]:
    if kind == "weak" and min(point.step_s for point in points) < points[0].step_s / _MOST_WEAK_GAIN:
        steps = ", ".join(f"{units.format_duration(point.step_s)} on {point.size:,}" for point in points)
        yield f"the step neither stays the same, nor falls from the start as that of one problem does ({steps})"
    worst_so_far = -math.inf
    for before, after in itertools.pairwise(points):
        slope = _step_slope(before, after)
        change = (
            f"from {before.source} to {after.source}, the {after.resource}s grow {after.size / before.size:.3g} times "
            f"and the step goes from {units.format_duration(before.step_s)} to {units.format_duration(after.step_s)}"
        )
        if slope < _STEEPEST_FALL:
            yield f"{change}, which is far better than ideal"
        elif slope > _STEEPEST_RISE:
            yield f"{change}, which is more than any overhead grows"
        elif slope < min(worst_so_far - _MOST_RECOVERY, _PAYING_SLOPE):
            yield f"{change}, although the smaller runs gained much less"
        elif kind == "strong" and slope > _PAYING_SLOPE and _no_timer_gains(before, after):
            yield f"{change}, and none of its large timers gets quicker, as if the problem had grown"
        worst_so_far = max(worst_so_far, slope)


def _no_timer_gains(before: Point, after: Point) -> bool:
    """Tell whether even the work stays as long. In a step that has stopped scaling, that still falls."""
    large = [name for name, time_s in before.timers_s.items() if time_s > _LARGE_TIMER * before.step_s]
    slopes = [
        _slope(before, after, before.timers_s[name], after.timers_s[name]) for name in large if after.timers_s.get(name)
    ]
    return len(slopes) > 1 and min(slopes) > _PAYING_SLOPE


def _step_slope(before: Point, after: Point) -> float:
    return _slope(before, after, before.step_s, after.step_s)


def _slope(before: Point, after: Point, before_s: float, after_s: float) -> float:
    return math.log(after_s / before_s) / math.log(after.size / before.size)
