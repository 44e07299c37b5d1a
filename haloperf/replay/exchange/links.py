"""What a bare message costs, by size: between two ranks of one node, and between two nodes."""

from collections.abc import Sequence

import numpy as np

from haloperf.devices import base
from haloperf.replay import timed_loop
from haloperf.replay.exchange import requests, wire
from haloperf.results import run

_SIZES_BYTES = (0, *(4**power for power in range(4, 13)))
_FEWEST_REPEATS = 3
_MOST_REPEATS = 15
_SIZE_BUDGET_S = 0.03
_BUSY_S = 100e-6  # As in a step, a message follows other work: a tight loop is faster.


def pairs(hosts: Sequence[str]) -> dict[run.Reach, tuple[int, int]]:
    """Choose the first two ranks that share a node, and the first two that do not, where the job has such."""
    first_rank_on: dict[str, int] = {}
    chosen: dict[run.Reach, tuple[int, int]] = {}
    for rank, host in enumerate(hosts):
        if host in first_rank_on:
            chosen.setdefault("within-node", (first_rank_on[host], rank))
        elif rank > 0:
            chosen.setdefault("between-nodes", (0, rank))
        first_rank_on.setdefault(host, rank)
    return chosen


def measure(way: wire.Wire, device: base.Device, partner: int, *, with_bytes: bool) -> run.Link:
    """Time messages as an exchange sends them, both ways at once. The partner must do the same."""
    sizes = _SIZES_BYTES if with_bytes else _SIZES_BYTES[:1]
    value_bytes = device.message_buffer(0).itemsize
    send = device.message_buffer(sizes[-1] // value_bytes)
    receive = device.message_buffer(sizes[-1] // value_bytes)
    send.fill(1)  # Pages that were never written are all the same one.
    device.synchronize()
    times_s: list[float] = []
    for size in sizes:
        values = size // value_bytes
        outgoing = send[:values] if values else np.empty(0)
        incoming = receive[:values] if values else np.empty(0)
        transfer = way.transfer(0, {partner: outgoing}, {partner: incoming})
        median_s = _median_transfer_s(way, transfer, partner)
        transfer.close()
        times_s.append(max([median_s, *times_s]))  # A larger message is never taken to be faster.
        if times_s[-1] - times_s[0] > _SIZE_BUDGET_S:
            break  # Bandwidth rules from this size on, so larger sizes follow from the slope.
    return run.Link(sizes_bytes=sizes[: len(times_s)], times_s=tuple(times_s))


def _median_transfer_s(way: wire.Wire, transfer: requests.Transfer, partner: int) -> float:
    """Repeat a transfer while the budget lasts. Both ranks see the same times, so they stop together."""
    _time_once(way, transfer, partner)  # The first one warms up.
    times_s = [_time_once(way, transfer, partner) for _ in range(_FEWEST_REPEATS)]
    while len(times_s) < _MOST_REPEATS and sum(times_s) < _SIZE_BUDGET_S:
        times_s.append(_time_once(way, transfer, partner))
    return float(np.median(times_s))


def _time_once(way: wire.Wire, transfer: requests.Transfer, partner: int) -> float:
    """Return the mean of both ranks' times: a head start lengthens one wait as much as it shortens the other."""
    start, _, end = timed_loop.record([(_BUSY_S, transfer.post), (0.0, transfer.wait)], 1)
    local_s = end - start - _BUSY_S
    partner_s: float = way.comm.sendrecv(local_s, partner, source=partner)
    return (local_s + partner_s) / 2
