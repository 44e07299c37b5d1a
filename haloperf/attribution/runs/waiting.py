"""Who waits for whom, and in which call. It is measured: a wait lasts until the last rank that it needs has arrived."""

import collections
from typing import Final

import numpy as np

from haloperf.results import run, trace
from haloperf.simulation import waits

MOST_LISTED: Final = 10


class Wait(run.Record, frozen=True):
    """The time per step for which one rank waits for another in one call."""

    rank: int
    for_rank: int
    where: str
    s: float


class Totals:
    """Adds up the waits of a measurement of `step_count` steps."""

    def __init__(self, step_count: int) -> None:
        self._step_count = step_count
        self._waits_s: dict[tuple[int, int, str], float] = collections.defaultdict(float)

    def add(self, measured: trace.Trace) -> None:
        """Add the waits of a trace whose steps are one cycle."""
        layout, (start_s,), (end_s,) = measured.layout, measured.start_s, measured.end_s
        (arrived_s,) = waits.measure(measured).last_arrival_s
        arrivals, members = waits.arrivals(layout), layout.members
        # A collective's hub stands for its last member.
        by_entry = np.lexsort((start_s[members["entering"]], members["collective"]))
        last_members = np.zeros(len(layout.collectives), np.int64)
        last_members[members["collective"][by_entry]] = members["entering"][by_entry]
        sources = np.concatenate([np.arange(layout.cell_count), last_members])[arrivals["source"]]

        is_last = (start_s[sources] == arrived_s[arrivals["target"]]) & (start_s[sources] > start_s[arrivals["target"]])
        cells, firsts = np.unique(arrivals["target"][is_last], return_index=True)
        ranks = layout.tracks["rank"][layout.cell_tracks]
        columns = ranks[cells], ranks[sources[is_last][firsts]], layout.events["origin"][layout.cell_events[cells]]
        shape = layout.ranks, layout.ranks, len(layout.names)
        keys, groups = np.unique(np.ravel_multi_index(columns, shape), return_inverse=True)
        sums_s = trace.summed(groups, np.minimum(arrived_s, end_s)[cells] - start_s[cells], len(keys))
        for rank, for_rank, name, sum_s in zip(*np.unravel_index(keys, shape), sums_s.tolist(), strict=True):
            self._waits_s[int(rank), int(for_rank), layout.names[name]] += sum_s / self._step_count

    def longest_first(self) -> list[Wait]:
        """List all waits."""
        listed = [Wait(rank=key[0], for_rank=key[1], where=key[2], s=wait_s) for key, wait_s in self._waits_s.items()]
        return sorted(listed, key=lambda wait: -wait.s)
