"""How long each rank works and waits, from a run or from a log."""

import dataclasses

import numpy as np

from haloperf.attribution.logs import explanation
from haloperf.attribution.runs import step_series
from haloperf.results import samples

_FREE_EXCHANGE_RUNG = 2  # The step with all costs but those of the exchange.


@dataclasses.dataclass(frozen=True)
class Balance:
    """Each rank's mean times per step. `python_s` is None for a log, which cannot part Python from compute."""

    ranks: list[int]
    compute_s: samples.Times
    python_s: samples.Times | None
    wait_s: samples.Times
    late_rank: int | None


def of_run(series: step_series.StepSeries, late_rank: int | None) -> Balance:
    """Take a rank's work as its step without neighbours, and its wait as the rest of the step with a free exchange."""
    device_s = series.mean(series.device_s)
    alone_s = series.mean(series.alone_s)
    free_exchange_s = series.mean(series.rungs_s)[_FREE_EXCHANGE_RUNG]
    return Balance(
        ranks=list(range(len(alone_s))),
        compute_s=device_s,
        python_s=alone_s - device_s,
        wait_s=np.maximum(free_exchange_s - alone_s, 0),
        late_rank=late_rank,
    )


def of_log(split: explanation.Split) -> Balance | None:
    """Take a rank's wait as the time by which its exchanges outlast the quickest rank's.

    Return None unless the log lists single ranks, which few do.
    """
    if len(split.exchanges_s) < 2 or not split.step_s:
        return None
    ranks = sorted(split.exchanges_s)
    exchanges_s = np.array([split.exchanges_s[rank] for rank in ranks])
    return Balance(
        ranks=ranks,
        compute_s=np.maximum(split.step_s - exchanges_s, 0),
        python_s=None,
        wait_s=exchanges_s - exchanges_s.min(),
        late_rank=split.late_rank,
    )
