"""The transports of one run against each other, and each exchange against the bare link."""

import collections

import numpy as np

from haloperf.attribution.runs import step_series
from haloperf.results import reading, run
from haloperf.results.statistics import Estimate
from haloperf.simulation import step_model

_SMALLEST = 0.001  # Of the step.


class ExchangeCost(run.Record, frozen=True):
    """One call on an average rank, hidden or not: all four phases; post and wait; those two on the bare link."""

    name: str
    received_bytes: float
    whole: Estimate
    messages: Estimate
    bare_link_s: float


class RankedTransport(run.Record, frozen=True):
    """`behind` is the excess over the best transport's communication, which compute's noise does not blur."""

    name: str
    step: Estimate
    communication: Estimate
    behind: Estimate
    measurably_behind: bool
    exchanges: tuple[ExchangeCost, ...]


def ranking(stored: reading.StoredRun, first: step_series.StepSeries) -> tuple[RankedTransport, ...]:
    """Rank the transports by their communication, best first. `first` is the survey of the first one's `real`."""
    found = []
    for number, name in enumerate(stored.description.settings.transports):
        surveyed = step_series.take(stored.using(name), "real") if number else first
        step, communication = map(surveyed.estimate, (surveyed.step_s, surveyed.by_cause["communication"]))
        found.append((name, step, communication, _exchanges(surveyed.model)))
    found.sort(key=lambda entry: entry[2].s)
    best = found[0][2]
    return tuple(
        RankedTransport(
            name=name,
            step=step,
            communication=communication,
            behind=behind,
            measurably_behind=behind.exceeds(_SMALLEST * step.s),
            exchanges=exchanges,
        )
        for name, step, communication, exchanges in found
        for behind in [Estimate.around(0.0, 0.0) if communication is best else communication.minus(best)]
    )


def _exchanges(steps: step_model.StepModel) -> tuple[ExchangeCost, ...]:
    net = steps.network
    calls = collections.Counter(op.name for op in steps.parts[0].ops if op.kind == "post")

    def per_call(name: str, *kinds: str) -> Estimate:
        series = []
        for part in steps.parts:
            ops = [op for op in part.ops if op.name == name and op.kind in kinds]
            costs = [cost for op in ops for cost in (op.host_s, op.device_s, op.background_s)]
            # The latency passes while the post returns.
            posts, waits = ([op for op in ops if op.kind == kind] for kind in ("post", "wait"))
            costs += [np.maximum(wait.latency_s - post.host_s, 0) for post, wait in zip(posts, waits, strict=True)]
            series.append(part.total_s(costs).mean(axis=1) / calls[name])
        return steps.estimate(np.concatenate(series))

    return tuple(
        ExchangeCost(
            name=name,
            received_bytes=float(net.sizes_bytes(name).sum(axis=0).mean()),
            whole=per_call(name, "pack", "post", "wait", "unpack"),
            messages=per_call(name, "post", "wait"),
            bare_link_s=float((net.latency_s(name) + net.bytes_s(name)).mean()),
        )
        for name in calls
    )
