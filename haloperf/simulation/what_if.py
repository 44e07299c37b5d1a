"""What-if versions of a step. Each takes the ops and returns new ones, sharing the costs that it keeps."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final, Literal, TypeAlias

import numpy as np

from haloperf.results import run
from haloperf.simulation import network
from haloperf.simulation.schedule import FREE, Change, Op

Ops: TypeAlias = Sequence[Op]
Phase: TypeAlias = Literal["call", "pack", "transfer", "unpack"]
PHASES: Final[tuple[Phase, ...]] = ("call", "pack", "transfer", "unpack")


def each(applies: Callable[[Op], bool], change: Callable[[Op], Op]) -> Change:
    """Change some ops one by one."""
    return lambda ops: [change(op) if applies(op) else op for op in ops]


def _freed(op: Op) -> Op:
    return Op(op.kind, op.name, op.action, FREE)


def free_exchange(ops: Ops) -> Ops:
    """Make every exchange cost nothing. It still syncs, and still ties a rank to its neighbours."""
    return only_exchanges(())(ops)


def only_exchanges(names: Sequence[str]) -> Change:
    """Make all other exchanges free."""
    return each(lambda op: op.communicates and op.name not in names, _freed)


def only_phases(phases: Sequence[Phase]) -> Change:
    """Make the other phases of every exchange free. `call` is the host's time in the post and the two launches."""

    def change(op: Op) -> Op:
        if op.action == "wait":
            return op if "transfer" in phases else _freed(op)
        host_s = op.host_s if ("pack" if op.action == "drain" else "call") in phases else FREE
        return replace(op, host_s=host_s, device_s=op.device_s if op.kind in phases else FREE)

    return each(lambda op: op.communicates, change)


def free_host(ops: Ops) -> Ops:
    """Take away all host time outside the exchanges."""
    return each(lambda op: not op.communicates, lambda op: replace(op, host_s=FREE))(ops)


def ideal_network(ops: Ops) -> Ops:
    """Make MPI's calls free, but not pack and unpack."""
    return each(lambda op: op.kind in ("post", "wait"), _freed)(ops)


def as_mode(mode: run.Mode, net: network.Network) -> Change:
    """Leave out what a lesser mode does not do."""

    def emptied(op: Op) -> Op:
        if op.action == "post":
            return replace(op, host_s=np.minimum(op.host_s, net.latency_s(op.name)))
        return replace(op, host_s=FREE, background_s=FREE)

    def change(ops: Ops) -> Ops:
        if mode == "handshake":
            ops = [op for op in ops if op.kind not in ("pack", "unpack")]
            return each(lambda op: op.communicates, emptied)(ops)
        ops = [op for op in ops if not op.communicates and op.kind != "stall"]
        return ops if mode == "sync-only" else no_device_sync(net)(ops)

    return change


def no_stalls(ops: Ops) -> Ops:
    """Leave out the waits for a core that fell into exchanges."""
    return [op for op in ops if op.kind != "stall"]


def no_readback(ops: Ops) -> Ops:
    """Leave each maximum on the device."""
    return [op for op in ops if op.kind != "readback"]


def no_device_sync(net: network.Network) -> Change:
    """Queue the pack behind earlier work. The host still waits for it before it calls MPI."""
    return lambda ops: [op for op in ops if not (op.kind == "sync" and op.name in net.exchanges)]


def queued_exchange(net: network.Network) -> Change:
    """Queue the messages too, as NCCL does, so that the host waits for nothing."""

    def change(ops: Ops) -> Ops:
        ops = [op for op in no_device_sync(net)(ops) if (op.kind, op.action) != ("pack", "drain")]
        return each(lambda op: op.kind in ("post", "wait"), lambda op: replace(op, queued=True))(ops)

    return change


def balanced(ops: Ops) -> Ops:
    """Give every rank the mean device time of each launch."""
    return each(
        lambda op: op.kind in ("program", "reduce"),
        lambda op: replace(op, device_s=op.device_s.mean(axis=1, keepdims=True, dtype=np.float64)),
    )(ops)


def half_latency(ops: Ops) -> Ops:
    """Halve the time of an empty message."""
    return each(lambda op: op.action == "wait", lambda op: replace(op, latency_s=op.latency_s / 2))(ops)


def twice_bandwidth(ops: Ops) -> Ops:
    """Halve what a transfer takes beyond that."""
    return each(
        lambda op: op.action == "wait", lambda op: replace(op, host_s=op.host_s / 2, background_s=op.background_s / 2)
    )(ops)


def more_latency(added_s: float, net: network.Network) -> Change:
    """Delay every message."""
    return each(
        lambda op: op.action == "wait",
        lambda op: replace(op, latency_s=op.latency_s + added_s * (net.patterns[op.name].neighbours > 0)),
    )


def blocking(ops: Ops) -> Ops:
    """Finish every exchange right after its post, and wait for its unpack."""
    changed: list[Op] = []
    for index, op in enumerate(ops):
        if op.kind not in ("wait", "unpack"):
            changed.append(op)
        if op.kind == "post":
            own = (later for later in ops[index + 1 :] if later.name == op.name and later.communicates)
            changed += itertools.takewhile(lambda later: later.kind in ("wait", "unpack"), own)
            changed.append(Op("unpack", op.name, "drain", FREE))
    return changed


def overlapped(description: run.Run, net: network.Network) -> Change:
    """Launch the program after a blocking exchange twice: on the interior before the wait, on the rim after it.

    The rim is taken to be as large as the halo.
    """
    rims = {
        dim: np.array([[min(1, rank.shares[dim].halo / max(1, rank.shares[dim].owned))] for rank in description.ranks])
        for dim in {exchange.dim for exchange in net.exchanges.values()}
    }

    def change(ops: Ops) -> Ops:
        changed: list[Op] = []
        finish: list[Op] = []
        for op in ops:
            if finish and op.part == "divisible":
                rim = rims[net.exchanges[finish[0].name].dim]
                changed += [replace(op, device_s=op.device_s * (1 - rim)), *finish]
                op, finish = replace(op, device_s=op.device_s * rim), []
            elif (finish and op.kind in ("unpack", "stall")) or (op.kind == "wait" and _just_posted(changed, op.name)):
                finish.append(op)
                continue
            changed += [*finish, op]
            finish = []
        return changed

    return change


def _just_posted(ops: Ops, name: str) -> bool:
    last = next(op for op in reversed(ops) if op.kind != "stall")
    return (last.kind, last.name) == ("post", name)
