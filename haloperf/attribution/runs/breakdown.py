"""What each cause is made of. docs/metrics.md defines every figure."""

import collections
import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np

from haloperf.attribution.runs import step_series
from haloperf.results import run, samples
from haloperf.results.statistics import Estimate
from haloperf.simulation import schedule, step_model, what_if

_Key = TypeVar("_Key")
_LATE_SHARE = 0.01


class Imbalance(run.Record, frozen=True):
    """The two parts add up to the cause."""

    fixed: Estimate
    moving: Estimate
    slowest_device: int

    def moves(self, step_s: float) -> bool:
        """Tell whether ranks take turns being slow, to a degree that matters."""
        return self.moving.s > max(self.fixed.s, _LATE_SHARE * step_s)


class Python(run.Record, frozen=True):
    """`exposed` is the cause. `idle_after` is the device's idle time after each sync, largest first."""

    exposed: Estimate
    hidden: Estimate
    headroom: Estimate
    idle_after: dict[str, Estimate]
    gc_s: float
    gc_max_s: float
    gc_max_rank: int | None


class Communication(run.Record, frozen=True):
    """The exchanges add up to the cause, and so do the phases if they are known. What overlap hides is beside it."""

    exchanges: dict[str, Estimate]
    phases: dict[what_if.Phase, Estimate]
    hidden_by_overlap: Estimate | None


class Details(run.Record, frozen=True):
    """`steps` is how many steps the figures that need a replay rest on. `compute` is by program, largest first."""

    steps: int
    compute: dict[str, Estimate]
    imbalance: Imbalance
    python: Python
    communication: Communication | None


def of(surveyed: step_series.StepSeries, *, has_messages: bool, sees_flights: bool) -> Details:
    """Break down every cause."""
    steps = surveyed.model
    return Details(
        steps=len(steps.kept),
        compute=programs(steps),
        imbalance=imbalance(surveyed),
        python=_python(surveyed),
        communication=_communication(steps, sees_flights) if has_messages else None,
    )


def late_rank(surveyed: step_series.StepSeries) -> int | None:
    """Name the rank that would be slowest without neighbours, if it clearly is."""
    alone_s = surveyed.alone_s
    slowest = int(alone_s[surveyed.kept].mean(axis=0).argmax())
    lead = surveyed.estimate(alone_s[:, slowest] - np.median(alone_s, axis=1))
    # The more ranks there are, the further ahead chance alone puts one of them.
    chance_s = lead.margin_s * math.sqrt(math.log2(max(2, alone_s.shape[1])))
    return slowest if lead.s - chance_s > _LATE_SHARE * surveyed.estimate(surveyed.step_s).s else None


def _largest_first(steps: step_model.StepModel, series: Mapping[str, list[samples.Times]]) -> dict[str, Estimate]:
    estimates = {name: steps.estimate(np.concatenate(parts)) for name, parts in series.items()}
    return dict(sorted(estimates.items(), key=lambda item: -item[1].s))


def programs(steps: step_model.StepModel) -> dict[str, Estimate]:
    """Estimate each program's device time per step, largest first."""
    series = collections.defaultdict(list)
    for part in steps.parts:
        launches = collections.defaultdict(list)
        for op in part.ops:
            if op.kind in ("program", "reduce"):
                launches[op.name].append(op.device_s)
        for name, costs in launches.items():
            series[name].append(part.total_s(costs).mean(axis=1))
    return _largest_first(steps, series)


def imbalance(surveyed: step_series.StepSeries) -> Imbalance:
    """Part the imbalance into one rank's lead and the rest."""
    slowest = int(surveyed.device_s[surveyed.kept].mean(axis=0).argmax())
    fixed_s = surveyed.device_s[:, slowest] - surveyed.device_s.mean(axis=1)
    moving_s = surveyed.by_cause["imbalance"] - fixed_s
    return Imbalance(fixed=surveyed.estimate(fixed_s), moving=surveyed.estimate(moving_s), slowest_device=slowest)


def _python(surveyed: step_series.StepSeries) -> Python:
    steps = surveyed.model.changed(what_if.free_exchange)
    hidden, headroom, idle = [], [], collections.defaultdict(list)
    for part in steps.parts:
        trace = part.new_trace()
        own_s = part.total_s([cost for op in part.ops for cost in (op.host_s, op.device_s)])
        hidden.append((own_s - part.alone_s(trace)).mean(axis=1))
        headroom.append(part.by_step(trace.host_waits_s).mean(axis=1))
        for name, idle_s in trace.idle_after_s.items():
            idle[name].append(part.by_step(idle_s).mean(axis=1))
    gc_s = surveyed.gc_s
    return Python(
        exposed=surveyed.estimate(surveyed.by_cause["python"]),
        hidden=steps.estimate(np.concatenate(hidden)),
        headroom=steps.estimate(np.concatenate(headroom)),
        idle_after={} if steps.parts[0].synchronous else _largest_first(steps, idle),
        gc_s=float(gc_s.mean()),
        gc_max_s=float(gc_s.max()),
        gc_max_rank=int(gc_s.max(axis=0).argmax()) if gc_s.any() else None,
    )


def _communication(steps: step_model.StepModel, sees_flights: bool) -> Communication:
    free_s, full_s = steps.step_s(what_if.free_exchange), steps.step_s()

    def ladder(keys: Iterable[_Key], rungs: list[schedule.Change]) -> dict[_Key, Estimate]:
        times = [free_s, *map(steps.step_s, rungs[:-1]), full_s]
        return dict(zip(keys, map(steps.estimate, np.diff(times, axis=0)), strict=False))

    names = list(steps.network.exchanges)
    phases = () if any(exchange.opaque for exchange in steps.network.exchanges.values()) else what_if.PHASES
    blocking_s = steps.step_s(what_if.blocking) - steps.step_s(what_if.free_exchange, what_if.blocking)
    return Communication(
        exchanges=ladder(names, [what_if.only_exchanges(names[: n + 1]) for n in range(len(names))]),
        phases=ladder(phases, [what_if.only_phases(phases[: n + 1]) for n in range(len(phases))]),
        hidden_by_overlap=steps.estimate(blocking_s - (full_s - free_s)) if sees_flights else None,
    )
