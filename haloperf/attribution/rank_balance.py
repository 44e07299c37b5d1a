"""Each rank's work and wait."""

import dataclasses

import numpy as np

from haloperf.attribution.logs import explanation
from haloperf.attribution.runs import step_series
from haloperf.results import samples


@dataclasses.dataclass(frozen=True)
class Balance:
    """Means per step, by rank. A log cannot part Python from compute."""

    ranks: list[int]
    compute_s: samples.Times
    python_s: samples.Times | None
    wait_s: samples.Times
    late_rank: int | None


def of_run(surveyed: step_series.StepSeries, late_rank: int | None) -> Balance:
    """A rank's work is its step without neighbours, and its wait the rest of the step with a free exchange."""
    device_s, alone_s = (times[surveyed.kept].mean(axis=0) for times in (surveyed.device_s, surveyed.alone_s))
    wait_s = np.maximum(surveyed.rungs_s[surveyed.kept, 2].mean() - alone_s, 0)
    return Balance(list(range(len(alone_s))), device_s, alone_s - device_s, wait_s, late_rank)


def of_log(found: explanation.Split) -> Balance | None:
    """A rank waits for as long as its exchanges outlast the quickest rank's. Few logs list every rank."""
    if len(found.exchanges_s) < 2 or not found.step_s:
        return None
    ranks = sorted(found.exchanges_s)
    exchanges_s = np.array([found.exchanges_s[rank] for rank in ranks])
    work_s = np.maximum(found.step_s - exchanges_s, 0)
    return Balance(ranks, work_s, None, exchanges_s - exchanges_s.min(), found.late_rank)
