"""Putting the steps of all ranks on one clock."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from haloperf.results import run, samples
from haloperf.system import clock_offset


class Clock(NamedTuple):
    """One rank's readings at the ranks' meetings, if they met, and how far the time of day is ahead of its clock."""

    meetings_s: Sequence[float]
    wall_ahead_s: float


def origins_s(clocks: Sequence[Clock]) -> tuple[samples.Times, float | None]:
    """Return one moment on each rank's clock, and how far it may be off. Without meetings that is unknown."""
    root = clocks[0]
    if not all(clock.meetings_s for clock in clocks):
        return np.array([root.wall_ahead_s - clock.wall_ahead_s for clock in clocks]), None
    alignments = [clock_offset.align(rank, clock.meetings_s, root.meetings_s) for rank, clock in enumerate(clocks)]
    return np.array([each.origin_s for each in alignments]), max(each.error_s for each in alignments)


def drifts_s(description: run.Run, block: samples.Samples) -> samples.Times:
    """Return the least by which each rank's times must be put later, so that no message arrives before it was sent.

    If no such shifts exist, the exchanges do not wait for the neighbours that they name, and nothing is shifted.
    """
    ends_s = block.start_s[..., np.newaxis] + np.cumsum(block.host_s, axis=2)
    messages = []
    for name, exchange in description.exchanges.items():
        pairs = [
            (sender, receiver)
            for receiver, rank in enumerate(description.ranks)
            for sender in rank.shares[exchange.dim].receives
        ]
        senders, receivers = np.array(pairs, int).reshape(-1, 2).T
        posts, waits = (_events_of(description, name, kind) for kind in ("post", "wait"))
        posted_s = ends_s[..., posts] - block.host_s[..., posts]
        was_called = block.host_s[..., waits].any(axis=0)
        too_early_s = posted_s[senders] - ends_s[..., waits][receivers]
        messages.append((senders, receivers, too_early_s.max(axis=(1, 2), where=was_called, initial=-np.inf)))

    shifts_s = np.zeros(len(description.ranks))
    for _ in description.ranks:  # As in Bellman and Ford's algorithm, a shift passes through each rank at most once.
        before_s = shifts_s.copy()
        for senders, receivers, too_early_s in messages:
            np.maximum.at(shifts_s, receivers, shifts_s[senders] + too_early_s)
        if np.allclose(shifts_s, before_s, rtol=0, atol=1e-9):
            return shifts_s
    return np.zeros_like(shifts_s)


def _events_of(description: run.Run, exchange: str, kind: str) -> list[int]:
    return [number for number, event in enumerate(description.events) if (event.name, event.kind) == (exchange, kind)]
