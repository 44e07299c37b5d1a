"""A step as operations with costs, replayed on a host and a device clock per rank.

This is a max-plus recurrence over the neighbour graph, vectorised over ranks and blocks.
"""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Final, Literal, Self, TypeAlias

import numpy as np

from haloperf.results import run, samples
from haloperf.simulation import network

FREE: Final[samples.Times] = np.zeros((1, 1, 1))
Kind: TypeAlias = run.EventKind | Literal["stall"]


@dataclasses.dataclass(frozen=True, slots=True)
class Op:
    """Costs have the axes (step of the block, rank, block), or length 1 where they do not vary.

    `host_s` starts once what the op waits for is there: the device's earlier work for a drain, and for
    a wait the last neighbour's post, plus `latency_s` and `background_s`. These two pass whatever the host
    does meanwhile. A launch then queues `device_s`.
    """

    kind: Kind
    name: str
    action: Literal["launch", "drain", "post", "wait", "busy"]
    host_s: samples.Times
    device_s: samples.Times = dataclasses.field(default_factory=lambda: FREE)
    latency_s: samples.Times = dataclasses.field(default_factory=lambda: FREE)
    background_s: samples.Times = dataclasses.field(default_factory=lambda: FREE)
    # A wait ends no sooner than this long after each post and its latency. The axes are (neighbour, rank, 1).
    least_s: samples.Times | None = None
    # The post or wait is queued on the device, and the host goes on.
    queued: bool = False
    part: run.Part | None = None

    @property
    def communicates(self) -> bool:
        """Tell whether a free exchange would save the op's costs."""
        return self.kind in ("pack", "post", "wait", "unpack")


Change: TypeAlias = Callable[[Sequence[Op]], Sequence[Op]]


@dataclasses.dataclass
class Trace:
    """Sums for each step, with the axes (step of the block, rank, block).

    `idle_after_s` is the device's idle time, by the last drain before it.
    """

    host_waits_s: samples.Times
    idle_after_s: dict[str, samples.Times]


@dataclasses.dataclass(frozen=True)
class Timeline:
    """Blocks of equal length. `shape` is (steps of a block, ranks, blocks)."""

    ops: Sequence[Op]
    shape: tuple[int, int, int]
    network: network.Network
    synchronous: bool

    def changed(self, *changes: Change) -> Self:
        """Apply changes in order."""
        ops = self.ops
        for change in changes:
            ops = change(ops)
        return dataclasses.replace(self, ops=ops)

    def step_s(self) -> samples.Times:
        """Return the time of each step in the order of measurement, defined as in `samples.step_s`."""
        return np.ravel(np.diff(self._ends().max(axis=1), axis=0, prepend=0).T)

    def alone_s(self, trace: Trace | None = None) -> samples.Times:
        """Return each rank's step time if it waited for no neighbour, with the axes (step, rank)."""
        untied = dataclasses.replace(self, ops=[op for op in self.ops if op.action not in ("post", "wait")])
        return self.by_step(np.diff(untied._ends(trace), axis=0, prepend=0))

    def new_trace(self) -> Trace:
        """Return empty sums for `alone_s` to fill."""
        return Trace(np.zeros(self.shape), collections.defaultdict(lambda: np.zeros(self.shape)))

    def total_s(self, costs: Sequence[samples.Times]) -> samples.Times:
        """Sum some costs, with the axes (step, rank)."""
        total = np.zeros(self.shape)
        for cost in costs:
            total += cost
        return self.by_step(total)

    def by_step(self, values: samples.Times) -> samples.Times:
        """Rearrange to the axes (step in the order of measurement, rank)."""
        return values.transpose(2, 0, 1).reshape(-1, self.shape[1])

    def _ends(self, trace: Trace | None = None) -> samples.Times:
        ends = np.empty(self.shape)
        host, device = np.zeros(self.shape[1:]), np.zeros(self.shape[1:])
        posted: dict[str, samples.Times] = {}
        drained = next((op.name for op in reversed(self.ops) if op.action == "drain"), "")
        for step in range(len(ends)):
            for op in self.ops:
                clock = np.maximum(device, host, out=device) if op.queued else host
                if op.action == "wait":
                    self._wait(op, step, clock, posted[op.name])
                    continue
                if op.action == "post":
                    posted[op.name] = clock.copy()
                elif op.action == "drain":
                    if trace:
                        trace.host_waits_s[step] += np.maximum(device - host, 0)
                        drained = op.name
                    np.maximum(host, device, out=host)
                if op.host_s is not FREE:
                    host += _at(op.host_s, step)
                if op.action == "launch":
                    if trace:
                        trace.idle_after_s[drained][step] += np.maximum(host - device, 0)
                    np.maximum(device, host, out=device)
                    device += _at(op.device_s, step)
                    if self.synchronous:
                        host[...] = device
            ends[step] = host
        return ends

    def _wait(self, op: Op, step: int, clock: samples.Times, posted: samples.Times) -> None:
        pattern, latency_s = self.network.patterns[op.name], _at(op.latency_s, step)
        np.maximum(clock, pattern.latest(posted) + latency_s + _at(op.background_s, step), out=clock)
        clock += _at(op.host_s, step)
        if op.least_s is not None:
            np.maximum(clock, (posted[pattern.senders] + op.least_s).max(axis=0) + latency_s, out=clock)


def _at(cost: samples.Times, step: int) -> samples.Times:
    return cost[step % len(cost)]  # type: ignore[no-any-return]
