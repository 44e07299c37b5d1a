"""The five causes of a step's time, which add up. Only samples are read, never a profile or a fault."""

from typing import Final, Literal, TypeAlias

import numpy as np

from haloperf.results import samples, statistics
from haloperf.simulation import schedule, what_if

Cause: TypeAlias = Literal["compute", "imbalance", "python", "communication", "unexplained"]
Causes: TypeAlias = dict[Cause, statistics.Estimate | None]
CAUSES: Final[tuple[Cause, ...]] = ("compute", "imbalance", "python", "communication", "unexplained")
NAMES: Final[dict[Cause, str]] = {
    "compute": "compute",
    "imbalance": "imbalance between ranks",
    "python": "Python overhead",
    "communication": "communication",
    "unexplained": "unexplained time",
}


def device_s(part: schedule.Timeline) -> samples.Times:
    """Return the device's time in programs and reductions, with the axes (step, rank)."""
    return part.total_s([op.device_s for op in part.ops if op.action == "launch" and not op.communicates])


def ladder(part: schedule.Timeline) -> samples.Times:
    """Return each step's time as one kind of cost after the other is added, with the axes (step, 4)."""
    free = part.changed(what_if.free_exchange)
    return np.stack(
        [device_s(part).mean(axis=1), *(t.step_s() for t in (free.changed(what_if.free_host), free, part))], 1
    )


def split(rungs: samples.Times, step_s: samples.Times) -> dict[Cause, samples.Times]:
    """Return what each kind of cost adds to each step, and the rest."""
    return dict(zip(CAUSES, np.diff(np.column_stack([rungs, step_s]), prepend=0).T, strict=True))
