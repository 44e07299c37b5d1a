"""Measured costs, carried over to another partition."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import numpy as np

from haloperf.errors import InputError
from haloperf.results import run, samples
from haloperf.simulation import network, schedule, step_model, what_if
from haloperf.simulation.schedule import FREE, Op
from haloperf.workload import loading, per_rank
from haloperf.workload.grid import mesh

# Ranks x steps. Many ranks average the noise out by themselves, and need few steps.
_MOST_TRACES = 10_000
_MOST_STEPS = 100

_Size = Callable[[network.Network, str], samples.Times]


class Resizer:
    """Each new rank takes a measured rank's costs in turn, from steps drawn at random, scaled to its own sizes."""

    def __init__(self, measured: step_model.StepModel, description: run.Run) -> None:
        # Blocks differ in which exchanges met a busy core, and another job would meet it elsewhere.
        measured = measured.changed(what_if.no_stalls)
        self._net = measured.network
        self._first = measured.parts[0]
        self._block_steps = self._first.shape[0]

        def typical(field: str, index: int) -> samples.Times:
            costs = measured.series(lambda part: part.total_s([getattr(part.ops[index], field)]))
            return np.asarray(costs[measured.kept], np.float32)

        # By op and field, with the axes (step, rank).
        self._costs = [
            {
                field: typical(field, index)
                for field in ("host_s", "device_s", "latency_s", "background_s")
                if getattr(op, field) is not FREE
            }
            for index, op in enumerate(self._first.ops)
        ]
        settings = description.settings
        workload = loading.parse(description.workload_toml, settings.workload)
        self._step = per_rank.make_step(workload, settings.profile, settings.cfl, settings.levels)
        self._fit = functools.cache(self._fitted)
        self._points = self._sizes([rank.shares for rank in description.ranks])
        for event in description.events:
            if event.kind in ("program", "reduce") and (event.name, event.part) not in self._points:
                raise InputError(f"The run is damaged: its workload lacks the program '{event.name}'.")

    def timeline(
        self, shares: network.Shares, net: network.Network, supplied: tuple[run.Reach, ...]
    ) -> schedule.Timeline:
        """Return steps on the new network, whose `supplied` links are taken as they are and not as a ratio."""
        steps = min(_MOST_STEPS, _MOST_TRACES // net.ranks)
        shape = (self._block_steps, net.ranks, max(2, steps // self._block_steps))
        source = np.arange(net.ranks) % self._net.ranks
        drawn = np.random.default_rng(0).integers(len(self._costs[0]["host_s"]), size=shape), source[:, None]
        points = self._sizes(shares)
        measured_links = tuple(reach for reach in net.links if reach not in supplied)

        def growth(kind: str, fields: tuple[str, ...], name: str, size: _Size, new: samples.Times) -> samples.Times:
            fixed, per_unit = self._fit(kind, fields, size)
            return _ratio(fixed + per_unit * new, (fixed + per_unit * size(self._net, name))[source])

        def resized(op: Op, costs: Mapping[str, samples.Times]) -> Op:
            changed = {field: cost[drawn] for field, cost in costs.items()}
            if op.kind in ("program", "reduce"):
                changed["device_s"] *= _ratio(points[op.name, op.part], self._points[op.name, op.part][source])
            elif op.kind in ("pack", "unpack") and op.action == "launch":
                changed["device_s"] *= growth(op.kind, ("device_s",), op.name, _bytes, _bytes(net, op.name))
            elif op.kind == "post":
                neighbours = net.patterns[op.name].neighbours
                changed["host_s"] *= _ratio(neighbours, self._net.patterns[op.name].neighbours[source])
            elif op.kind == "wait":
                bare_s = net.bytes_s(op.name, measured_links)
                factor = growth("wait", ("host_s", "background_s"), op.name, _bare_s, bare_s)
                changed["host_s"] = changed["host_s"] * factor + net.bytes_s(op.name, supplied)
                changed["background_s"] *= factor
                changed["latency_s"] = net.latency_s(op.name)[None]
            return dataclasses.replace(op, **changed)  # type: ignore[arg-type]

        ops = [resized(op, costs) for op, costs in zip(self._first.ops, self._costs, strict=True)]
        if net.ranks == 1:
            ops = [op for op in ops if not op.communicates and not (op.kind == "sync" and op.name in net.exchanges)]
        return schedule.Timeline(ops, shape, net, self._first.synchronous)

    def _fitted(self, kind: str, fields: tuple[str, ...], size: _Size) -> tuple[float, float]:
        """Part a phase's cost into a fixed time and one per unit of size, from the exchanges' different sizes."""
        found = [
            (size(self._net, op.name)[:, 0], sum(costs[field].mean(axis=0) for field in fields))
            for op, costs in zip(self._first.ops, self._costs, strict=True)
            if op.kind == kind and op.action != "drain"
        ]
        sizes, times = (np.concatenate(column) for column in zip(*found, strict=True))
        if sizes.std() > 0.1 * sizes.mean():
            per_unit, fixed = np.polyfit(sizes, times, 1)
            if min(per_unit, fixed) >= 0:
                return fixed, per_unit
        return 0.0, 1.0

    def _sizes(self, shares: network.Shares) -> dict[tuple[str, run.Part | None], samples.Times]:
        """Return what each launch's cost grows with, with the axes (rank, 1). A rim is as large as the halo."""
        ends = [{dim: share[dim].level_ends for dim in mesh.DIMS} for share in shares]
        launched = {op.name: op for op in self._step.operations if op.action in ("program", "readback")}
        sizes: dict[tuple[str, run.Part | None], samples.Times] = {}
        for name, operation in launched.items():
            works = [per_rank.work_of(operation, self._step, own) for own in ends]
            whole = np.array([[work.scale] for work in works])
            rim = np.array([[min(1, own[works[0].dim][-1] / max(1, own[works[0].dim][0]) - 1)] for own in ends])
            sizes |= {
                (name, None): whole,
                (name, "divisible"): whole,
                (name, "rim"): whole * rim,
                (name, "interior"): whole * (1 - rim),
            }
        return sizes


def _bytes(net: network.Network, exchange: str) -> samples.Times:
    return np.asarray(net.sizes_bytes(exchange).sum(axis=0)[:, None])


def _bare_s(net: network.Network, exchange: str) -> samples.Times:
    return net.bytes_s(exchange)


def _ratio(new: samples.Times, old: samples.Times) -> samples.Times:
    """Divide, and leave a cost as it is where the measured rank had nothing to do."""
    return np.asarray(np.divide(new, old, out=np.ones_like(new), where=old > 0))
