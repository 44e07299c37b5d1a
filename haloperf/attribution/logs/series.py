"""A scaling study from several logs at different rank counts."""

from collections.abc import Sequence
from typing import Any

import msgspec

from haloperf.attribution import speedup
from haloperf.attribution.logs import explanation
from haloperf.errors import InputError
from haloperf.results import run


class LogPoint(run.Record, frozen=True, kw_only=True):
    """One log against the log with the fewest cores.

    A log does not say whether the problem grew with the ranks, so there are figures for both cases: strong if it
    stayed the same, and weak if it grew. All of them are None if either log has no time in seconds.
    """

    ranks: int
    cores: int  # The ranks times their threads, which is what the efficiencies are by.
    speedup: float | None = None
    strong_efficiency: float | None = None
    weak_efficiency: float | None = None
    strong_ideal_s: float | None = None
    weak_ideal_s: float | None = None
    split: explanation.Split


class PartScaling(run.Record, frozen=True):
    """One part of the scope, such as a PETSc stage, in the smallest log and in the largest."""

    name: str
    smallest_s: float
    largest_s: float
    strong_efficiency: float
    weak_efficiency: float


class LogSeries(explanation.Split, frozen=True, kw_only=True):
    """The split of the log with the most cores, and a point for every log, with the fewest cores first."""

    scaling: tuple[LogPoint, ...]
    parts: tuple[PartScaling, ...]  # The longest in the largest log first.


def study(splits: Sequence[explanation.Split]) -> LogSeries:
    """Hold each log against the one with the fewest cores. Logs that are not one series are refused."""
    _require_one_series(splits)
    ordered = sorted(splits, key=lambda split: (_cores(split), split.ranks))
    fields: dict[str, Any] = msgspec.structs.asdict(ordered[-1])
    fields["warnings"] = tuple(
        run.Caveat(caveat.kind, f"{split.source}: {caveat.message}") for split in ordered for caveat in split.warnings
    )
    points = tuple(_point(ordered[0], split) for split in ordered)
    return LogSeries(**fields, scaling=points, parts=_parts(ordered[0], ordered[-1]))


def _cores(split: explanation.Split) -> int:
    return (split.ranks or 1) * (split.threads or 1)


def _parts(smallest: explanation.Split, largest: explanation.Split) -> tuple[PartScaling, ...]:
    growth = _cores(largest) / _cores(smallest)
    parts = [
        PartScaling(name, before_s, after_s, before_s / after_s / growth, before_s / after_s)
        for name, after_s in largest.parts_s.items()
        if after_s and (before_s := smallest.parts_s.get(name))
    ]
    return tuple(sorted(parts, key=lambda part: -part.largest_s))


def _require_one_series(splits: Sequence[explanation.Split]) -> None:
    first = splits[0]
    for split in splits:
        if split.ranks is None:
            raise InputError(f"{split.source} does not state its rank count, which a scaling study needs.")
        for other in splits:
            if other is not split and (other.ranks, _cores(other)) == (split.ranks, _cores(split)):
                raise InputError(f"{split.source} and {other.source} have the same rank count. Use 'haloperf compare'.")
        if split.format != first.format or (split.steps is None) != (first.steps is None):
            raise InputError(f"{first.source} and {split.source} are reports of different kinds.")


def _point(baseline: explanation.Split, split: explanation.Split) -> LogPoint:
    ranks = split.ranks or 1
    if not (baseline.step_s and split.step_s):
        return LogPoint(ranks=ranks, cores=_cores(split), split=split)
    before = speedup.TimedSize(_cores(baseline), baseline.step_s)
    after = speedup.TimedSize(_cores(split), split.step_s)
    strong = speedup.scaling_point(before, after)
    weak = speedup.scaling_point(before._replace(problem_size=before.ranks), after._replace(problem_size=after.ranks))
    return LogPoint(
        ranks=ranks,
        cores=_cores(split),
        speedup=strong.speedup,
        strong_efficiency=strong.efficiency,
        weak_efficiency=weak.efficiency,
        strong_ideal_s=strong.ideal_s,
        weak_ideal_s=weak.ideal_s,
        split=split,
    )
