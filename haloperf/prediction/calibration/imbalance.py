"""The imbalance that makes ranks with the mean costs wait as long as the recorded ones did."""

import dataclasses

import numpy as np

from haloperf.attribution.runs import step_series
from haloperf.simulation import schedule, what_if
from haloperf.workload import format

_BISECTIONS = 10


def fitted(surveyed: step_series.StepSeries) -> format.Imbalance | None:
    """Fit the slowest rank to the step of ranks that are not tied, and the jitter to the rest of the waiting.

    A rank that leads for a whole block counts as the slowest, even if it is another in the next.
    """
    device_s = surveyed.device_s[surveyed.kept].mean(axis=0)
    if len(device_s) == 1 or not device_s.any():
        return None
    untied = surveyed.model.changed(what_if.as_mode("sync-only", surveyed.model.network))
    lead_s = untied.estimate(untied.step_s() - untied.step_s(_alike)).s
    fixed = format.Imbalance(int(device_s.argmax()), round(1 + max(0, lead_s) / float(device_s.mean()), 4))
    steps = surveyed.model.changed(what_if.free_exchange)
    alike_s = steps.estimate(steps.step_s(_alike)).s
    waiting_s, low, high = steps.estimate(steps.step_s()).s - alike_s, 0.0, 1.0
    for _ in range(_BISECTIONS):
        trial = format.Imbalance(fixed.rank, fixed.slowest, middle := (low + high) / 2)
        low, high = (middle, high) if added_s(surveyed, trial, what_if.free_exchange) < waiting_s else (low, middle)
    return format.Imbalance(fixed.rank, fixed.slowest, round(low, 3))


def added_s(surveyed: step_series.StepSeries, imbalance: format.Imbalance, change: schedule.Change) -> float:
    """Return what an imbalance adds to the changed step of ranks that are otherwise alike."""
    steps, random = surveyed.model.changed(change, _alike), np.random.default_rng(0)
    factors = np.array([[imbalance.factor(rank, steps.network.ranks)] for rank in range(steps.network.ranks)])

    def uneven_s(part: schedule.Timeline) -> np.ndarray:
        def uneven(op: schedule.Op) -> schedule.Op:
            spread = 1 + imbalance.jitter * random.uniform(-1, 1, part.shape)
            return dataclasses.replace(op, device_s=op.device_s * factors * spread)

        return part.changed(what_if.each(lambda op: op.kind == "program", uneven)).step_s()

    return steps.estimate(steps.series(uneven_s) - steps.step_s()).s


def _alike(ops: what_if.Ops) -> what_if.Ops:
    def mean(op: schedule.Op) -> schedule.Op:
        host_s, device_s = (cost.mean(axis=1, keepdims=True) for cost in (op.host_s, op.device_s))
        return dataclasses.replace(op, host_s=host_s, device_s=device_s)

    return list(map(mean, ops))
