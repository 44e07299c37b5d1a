"""Runs blocks of steps on one rank, and turns their clock readings into samples."""

import itertools
import math
import random
from collections.abc import Mapping

import numpy as np

from haloperf.devices import base
from haloperf.replay import allreduce, timed_loop
from haloperf.replay.exchange import halo, wire
from haloperf.results import faults, run, samples
from haloperf.system import pauses
from haloperf.workload import events, format

_PROBES, _PROBE_ROUNDS, _PROBE_BUSY_S = 100, 3, 100e-6
# After a block that waited for its core this share of the time, the next one reads that wait around each
# exchange, so that it is not billed to communication. The readings cost too much to be taken always.
_CONTENDED = 0.05


class Driver:
    """Holds each mode's script. Everything that can be looked up or allocated is, beforehand."""

    def __init__(self, way: wire.Wire, device: base.Device, plan: base.RankPlan, planted: faults.Faults) -> None:
        self._way, self._device, self._planted = way, device, planted
        self._ranks, self._exchanges = way.comm.size, plan.step.exchanges()
        self._factors = _factors(
            planted, plan.step.workload.imbalance or format.Imbalance(), way.comm.rank, self._ranks
        )
        self._core_wait = pauses.CoreWait()
        self._core_readings: list[float] = []
        self._contended = False
        placed = events.events_of(plan.step)
        self.events = [event for event, _ in placed]
        self.launch_cost_s = self._measure_launch_cost()
        self._common = [self._common_line(event, position, plan) for event, position in placed]
        self._scripts: dict[tuple[run.Mode, str], tuple[timed_loop.Script, list[bool]]] = {}
        self._watched = [
            n for n, e in enumerate(self.events) if e.exchange and e.kind in ("sync", "unpack", "allreduce")
        ]

    def connect(
        self,
        transport: str,
        exchanges: Mapping[str, halo.HaloExchange],
        allreduces: Mapping[str, allreduce.Allreduce] | None = None,
    ) -> None:
        """Make each mode's script for one transport."""
        for mode in run.MODES:
            script, launches = [], []
            for event, (busy_s, action) in zip(self.events, self._common, strict=True):
                communicates = event.exchange and event.acts(mode, self._ranks)
                if communicates and allreduces and event.name in allreduces:
                    action = allreduces[event.name].phases[event.kind]
                elif communicates:
                    action = exchanges[event.name].phases(mode)[event.kind]
                    if mode == "real" and (cost := self._exchanges[event.name].cost):
                        busy_s = cost.host_s(event.kind)
                        empty = exchanges[event.name].phases("handshake")
                        action = timed_loop.nothing if event.launches else empty[event.kind]
                launches.append(event.launches and action is not timed_loop.nothing)
                label = event.name if event.kind == "program" else f"{event.name} {event.kind}"
                script.append(
                    (busy_s, action if action is timed_loop.nothing else self._device.labelled(label, action))
                )
            self._scripts[mode, transport] = script, launches

    def run_block(self, mode: run.Mode, steps: int, transport: str = "p2p") -> samples.Samples:
        """Time consecutive steps, and return them with this rank as the only one. Collective."""
        plain, launches = self._scripts[mode, transport]
        watched = self._watched if self._contended else []
        script = list(plain)
        for index in watched:
            script[index] = script[index][0], self._then_read_core_wait(script[index][1])
        self._device.start_timing(steps * sum(launches))
        with pauses.collections() as collected:
            self._way.clock.meet()
            self._core_readings[:] = [self._core_wait.total_s()]
            marks = np.array(timed_loop.record(script, steps))
            self._core_readings.append(self._core_wait.total_s())
        launch_starts, launch_durations = self._device.take_times()

        host_s = np.diff(marks).reshape(1, steps, -1)
        bounds = marks[:: len(self.events)]
        device_s, device_start_s = np.zeros_like(host_s), np.full_like(host_s, np.nan)
        device_s[..., launches] = launch_durations.reshape(steps, -1)
        device_start_s[..., launches] = launch_starts.reshape(steps, -1) - bounds[:-1, None]
        stalled_s, waits = np.zeros_like(host_s), np.diff(self._core_readings)
        stalled_s[..., watched] = waits[:-1].reshape(steps, -1)
        stalled_s[..., -1] += waits[-1] / steps
        self._contended = waits.sum() > _CONTENDED * host_s.sum()
        start_s, gc_s = bounds[None, :-1] - self._way.clock.origin, pauses.by_step(collected, bounds)[None]
        return samples.Samples(steps, start_s, host_s, device_s, device_start_s, stalled_s, gc_s)

    def _then_read_core_wait(self, action: base.Launch) -> base.Launch:
        def watched() -> None:
            action()
            self._core_readings.append(self._core_wait.total_s())

        return watched

    def _measure_launch_cost(self) -> float:
        """Launch as a step does, each program once and after busy time: a tight loop is several times faster."""
        launches = (self._device.labelled("empty launch", self._device.empty_launch()) for _ in range(_PROBES))
        script = [(_PROBE_BUSY_S, launch) for launch in launches]
        self._device.start_timing(_PROBES * _PROBE_ROUNDS)
        host_s = np.diff(timed_loop.record(script, _PROBE_ROUNDS)) - _PROBE_BUSY_S
        self._device.synchronize()
        _, device_s = self._device.take_times()
        return float(np.median(host_s - device_s if self._device.synchronous else host_s))

    def _common_line(self, event: run.Event, position: int | None, plan: base.RankPlan) -> tuple[float, base.Launch]:
        if event.exchange:
            return 0.0, timed_loop.nothing
        if position is None:
            return 0.0, self._device.synchronize
        if event.kind == "readback":
            return 0.0, self._device.read_back
        # The profile's host time includes a launch, so ours is not added on top.
        busy_s = max(0.0, plan.work(position).host_s - self.launch_cost_s)
        if event.kind == "reduce":
            return busy_s, self._device.reduction(position)
        return busy_s + self._planted.host_s, self._device.program(position, self._factors)


def _factors(planted: faults.Faults, own: format.Imbalance, rank: int, ranks: int) -> base.Factors | None:
    """Yield how many times as long each launch of a program takes; None if none is changed."""
    mean, spread = planted.factor(rank) * own.factor(rank, ranks), min(1, math.hypot(planted.jitter, own.jitter))
    if not spread:
        return None if mean == 1 else itertools.repeat(mean)
    uniform = random.Random(rank).uniform
    return (mean * uniform(1 - spread, 1 + spread) for _ in itertools.count())
