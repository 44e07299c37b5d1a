"""Several logs at different rank counts."""

from collections.abc import Sequence
from typing import Any

import msgspec

from haloperf.attribution.logs import explanation
from haloperf.errors import InputError
from haloperf.results import run


class LogPoint(run.Record, frozen=True):
    """Against the fewest ranks. A log does not say whether the problem grew with them, hence two efficiencies."""

    ranks: int
    speedup: float | None
    strong_efficiency: float | None
    weak_efficiency: float | None
    split: explanation.Split


class LogSeries(explanation.Split, frozen=True, kw_only=True):
    """The split at the most ranks, and all points."""

    scaling: tuple[LogPoint, ...]


def study(splits: Sequence[explanation.Split]) -> LogSeries:
    """Refuse logs that are not one series."""
    for one in splits:
        if one.ranks is None:
            raise InputError(f"{one.source} does not state its rank count, which a scaling study needs.")
        if twin := next((other for other in splits if other is not one and other.ranks == one.ranks), None):
            raise InputError(f"{one.source} and {twin.source} have the same rank count. Use 'haloperf compare'.")
        if (one.format, one.steps is None) != (splits[0].format, splits[0].steps is None):
            raise InputError(f"{splits[0].source} and {one.source} are reports of different kinds.")
    first, *_, last = ordered = sorted(splits, key=lambda one: one.ranks or 0)
    points = []
    for one in ordered:
        ranks, speedup = one.ranks or 1, first.step_s / one.step_s if first.step_s and one.step_s else None
        points.append(LogPoint(ranks, speedup, speedup and speedup * (first.ranks or 1) / ranks, speedup, one))
    warnings = tuple(run.Caveat(c.kind, f"{one.source}: {c.message}") for one in ordered for c in one.warnings)
    fields: dict[str, Any] = msgspec.structs.asdict(last) | {"warnings": warnings}
    return LogSeries(**fields, scaling=tuple(points))
