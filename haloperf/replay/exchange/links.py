"""What a bare message costs, by size: between two ranks of one node, and between two nodes."""

from collections.abc import Sequence

import numpy as np

from haloperf.devices import base
from haloperf.replay import timed_loop
from haloperf.replay.exchange import wire
from haloperf.results import run

_SIZES_BYTES = (0, *(4**power for power in range(4, 13)))
_REPEATS, _FEWEST_REPEATS = 15, 3
_SIZE_BUDGET_S = 0.03
_BUSY_S = 100e-6  # As in a step, a message follows other work: a tight loop is faster.


def pairs(hosts: Sequence[str]) -> dict[run.Reach, tuple[int, int]]:
    """Choose the first two ranks for each reach that the job has."""
    first_on: dict[str, int] = {}
    chosen: dict[run.Reach, tuple[int, int]] = {}
    for rank, host in enumerate(hosts):
        if host in first_on:
            chosen.setdefault("within-node", (first_on[host], rank))
        elif rank:
            chosen.setdefault("between-nodes", (0, rank))
        first_on.setdefault(host, rank)
    return chosen


def measure(way: wire.Wire, device: base.Device, partner: int, *, with_bytes: bool) -> run.Link:
    """Time messages as an exchange sends them, both ways at once. The partner must do the same."""
    sizes = _SIZES_BYTES if with_bytes else _SIZES_BYTES[:1]
    value_bytes = device.message_buffer(0).itemsize
    send, receive = (device.message_buffer(sizes[-1] // value_bytes) for _ in range(2))
    send.fill(1)  # Pages that were never written are all the same one.
    device.synchronize()
    times_s: list[float] = []
    for size in sizes:
        out, back = (buffer[: size // value_bytes] if size else np.empty(0) for buffer in (send, receive))
        transfer = way.transfer(0, {partner: out}, {partner: back})
        tries: list[float] = []
        while len(tries) <= _FEWEST_REPEATS or (len(tries) <= _REPEATS and sum(tries[1:]) < _SIZE_BUDGET_S):
            start, _, end = timed_loop.record([(_BUSY_S, transfer.post), (0.0, transfer.wait)], 1)
            # One rank's head start lengthens its wait as much as it shortens the other's.
            own_s = end - start - _BUSY_S
            tries.append((own_s + way.comm.sendrecv(own_s, partner, source=partner)) / 2)
        transfer.close()
        times_s.append(max([float(np.median(tries[1:])), *times_s]))
        if times_s[-1] - times_s[0] > _SIZE_BUDGET_S:
            break  # Bandwidth rules by now, so larger sizes follow from the slope.
    return run.Link(sizes_bytes=sizes[: len(times_s)], times_s=tuple(times_s))
