"""How far a workload's replay is from the timers that it was made from."""

import collections
from collections.abc import Mapping

import msgspec
import tomli_w

from haloperf.prediction.calibration import fitting
from haloperf.results import run
from haloperf.workload import events, format, loading, per_rank
from haloperf.workload.grid import mesh

_HEAD = "# Made by `haloperf calibrate`. Costs are microseconds per call; docs/workloads.md explains the keys.\n\n"


class Distance(run.Record, frozen=True):
    """One timer's time per step, without exchanges. The replay's is modelled."""

    timer: str
    calls_per_step: int
    measured_s: float
    replayed_s: float
    error: float | None


def as_toml(workload: format.Workload) -> str:
    """Spell a workload, and make sure that it reads back."""

    def pruned(value: object) -> object:
        if isinstance(value, dict):
            return {key: pruned(item) for key, item in value.items() if item not in (None, (), {})}
        return list(map(pruned, value)) if isinstance(value, list | tuple) else value

    text = _HEAD + tomli_w.dumps(msgspec.convert(pruned(msgspec.to_builtins(workload)), dict))
    loading.parse(text, "from these timers")
    return text


def distances(workload: format.Workload, measured_s: Mapping[str, float], ranks: int) -> list[Distance]:
    """Hold the timers of one step on a queue, with free exchanges, against the measured."""
    listed, times = _worked_through(workload, "sync-only", ranks, synchronous=False)
    found = []
    for timer in events.timers_of(listed, workload):
        if (target_s := measured_s.get(timer.name)) is not None:
            replayed_s = sum(times[timer.clock][n] for call in timer.calls for n in call)
            error = replayed_s / target_s - 1 if target_s else None
            found.append(Distance(timer.name, len(timer.calls), target_s, replayed_s, error))
    return found


def step_s(workload: format.Workload, mode: run.Mode, ranks: int, *, synchronous: bool) -> float:
    """Return the time of one step in a mode, in which only an exchange with a cost takes any."""
    return sum(_worked_through(workload, mode, ranks, synchronous=synchronous)[1]["host"])


def _worked_through(
    workload: format.Workload, mode: run.Mode, ranks: int, *, synchronous: bool
) -> tuple[list[run.Event], dict[run.Clock, list[float]]]:
    step = per_rank.make_step(workload, fitting.PROFILE, None, workload.reference.levels)
    ends = {dim: [workload.reference.size(dim)] * 3 for dim in mesh.DIMS}
    placed = events.events_of(step)
    times: dict[run.Clock, list[float]] = collections.defaultdict(list)
    now = ready = 0.0
    for event, position in placed:
        began, device_s = now, 0.0
        if event.kind in ("program", "reduce") and position is not None:
            work = per_rank.work_of(step.operations[position], step, ends)
            now, device_s = now + work.host_s, work.device_s
            ready = max(ready, now) + device_s
        elif event.exchange and event.acts(mode, ranks) and (cost := workload.exchanges[event.name].cost):
            now += cost.host_s(event.kind)
        if synchronous or (event.kind in ("sync", "readback") and event.acts(mode, ranks)):
            now = max(now, ready)
        times["host"].append(now - began)
        times["device"].append(device_s)
    return [event for event, _ in placed], times
