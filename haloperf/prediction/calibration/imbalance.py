"""The imbalance that makes ranks with the mean costs wait as long as the recorded ones did."""

import numpy as np

from haloperf.attribution.runs import step_series
from haloperf.results.trace import Kind
from haloperf.simulation import what_if
from haloperf.simulation.schedule import Change, Schedule
from haloperf.workload import format

_BISECTIONS = 10
_CLOSE_ENOUGH = 0.002  # A share of the waiting.


def fitted(series: step_series.StepSeries) -> format.Imbalance | None:
    """Fit the slowest rank to the step of ranks that are not tied, and the jitter to the rest of the waiting.

    A rank that leads for a whole block counts as the slowest, even if it is another in the next.
    """
    device_s = series.mean(series.device_s)
    if len(device_s) == 1 or not device_s.any():
        return None
    slowest_rank = int(device_s.argmax())
    lead_s = _waiting_s(series, what_if.as_mode("sync-only"))
    slowest = round(1 + max(0, lead_s) / float(device_s.mean()), 4)

    waiting_s = _waiting_s(series, what_if.free_communication)
    steady = format.Imbalance(slowest_rank, slowest, 0.0)
    if added_s(series, steady, what_if.free_communication) >= (1 - _CLOSE_ENOUGH) * waiting_s:
        return steady  # The slow rank's lead would hide any jitter, so the search below could end anywhere.
    low, high = 0.0, 1.0
    for _ in range(_BISECTIONS):
        jitter = (low + high) / 2
        if added_s(series, format.Imbalance(slowest_rank, slowest, jitter), what_if.free_communication) < waiting_s:
            low = jitter
        else:
            high = jitter
    return format.Imbalance(slowest_rank, slowest, round(low, 3))


def added_s(series: step_series.StepSeries, imbalance: format.Imbalance, change: Change) -> float:
    """Return what an imbalance adds to the changed step of ranks that are otherwise alike."""
    alike = series.model.changed(change, _alike)
    ranks = alike.layout.ranks
    factors = np.array([imbalance.factor(rank, ranks) for rank in range(ranks)])
    uneven = what_if.uneven_programs(factors, imbalance.jitter, np.random.default_rng(0))
    return alike.estimate(alike.step_s(uneven) - alike.step_s()).s


def _waiting_s(series: step_series.StepSeries, change: Change) -> float:
    """Return how much shorter the changed step would be if all ranks were alike."""
    model = series.model.changed(change)
    return model.estimate(model.step_s() - model.step_s(_alike)).s


def _alike(schedule: Schedule) -> Schedule:
    """Give all ranks the mean of each cost of their own."""
    return what_if.evened(schedule, ~schedule.of_kind(Kind.MARK, Kind.LATENCY, Kind.FLIGHT))
