"""The calls of all ranks of a job, in memory. The recorder's files and OTF2 traces are both read into this."""

import bisect
import dataclasses
import enum
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np

from haloperf.calls import facts
from haloperf.calls.stacks import Site
from haloperf.results import provenance, run, trace

UNNUMBERED: Final = 2**32 - 1
NO_CALL: Final = -1


class Part(enum.IntEnum):
    """What a call did to a message or a collective. The numbers are those of the recorder's records."""

    SEND = 4  # It started a send.
    SEND_DONE = 5
    RECEIVE = 6  # It completed a receive.
    PROBE = 7  # It saw a message that a later call receives.
    ENTER = 8  # It started a collective.
    LEAVE = 9


# Calls stand in the order of their ranks, and then of their times. A `stretch` is a rank's calls between two gaps in
# the recording, and has an EDGE mark at each end. `site` counts the job's sites, or for a mark its names. `python_s`
# and `unseen_s` belong to the time since the call before: in the interpreter, and in MPI calls that were not recorded.
CALL: Final = np.dtype(
    [
        ("rank", "i4"),
        ("stretch", "i4"),
        ("site", "i4"),
        ("mark", "u1"),
        ("is_unmodelled", "?"),
        ("start_s", "f8"),
        ("end_s", "f8"),
        ("python_s", "f4"),
        ("unseen_s", "f4"),
        ("kernel_s", "f4"),
    ],
    align=True,
)
# `posted` is the call that started what `call` completes. For a collective, `peer` is the root and `tag` the number of
# members. `number` counts the messages of one sender, receiver, communicator and tag, or a communicator's collectives.
PART: Final = np.dtype(
    [
        ("call", "i8"),
        ("posted", "i8"),
        ("size_bytes", "i8"),
        ("peer", "i4"),
        ("communicator", "u4"),
        ("tag", "i4"),
        ("number", "u4"),
        ("type", "u1"),
        ("operation", "u1"),
    ],
    align=True,
)
# A rank's totals at some moment: its time on a core, and in the queue for one.
USAGE: Final = np.dtype([("rank", "i4"), ("time_s", "f8"), ("cpu_s", "f8"), ("core_wait_s", "f8")])


class RankFacts(NamedTuple):
    """One rank. Those with the same `clock` share one, whose 0 is when the first of them had started MPI.

    `sampling_s` is None without an interpreter, and 0 if there may be one that was not sampled.
    """

    host: str
    clock: int
    cpus: tuple[int, ...] = ()
    environment: Mapping[str, str] = {}
    sampling_s: float | None = None
    is_whole: bool = True  # Its recording reaches the end of its MPI calls.


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """`has_gaps` says that only windows of the run are here. `warnings` are those of reading it."""

    folder: Path
    launch: facts.Launch
    ranks: Sequence[RankFacts]
    sites: Sequence[Site]
    names: Sequence[str]
    calls: trace.Table
    parts: trace.Table
    provenance: provenance.Provenance
    usage: trace.Table = dataclasses.field(default_factory=lambda: np.zeros(0, USAGE))
    halos: Mapping[str, facts.Halo] = dataclasses.field(default_factory=dict)
    owned_cells: int = 0
    mode: run.Mode = "real"  # The halo mode, where no step mark gives it.
    has_gaps: bool = False
    stopped_by: str | None = None
    warnings: Sequence[run.Caveat] = ()

    @functools.cached_property
    def first_calls(self) -> trace.Indices:
        """Return where each rank's calls begin, and at the end the number of all calls."""
        return np.searchsorted(self.calls["rank"], np.arange(len(self.ranks) + 1))

    def calls_of(self, rank: int) -> slice:
        """Return the rows of one rank's calls."""
        return slice(int(self.first_calls[rank]), int(self.first_calls[rank + 1]))

    def usage_of(self, rank: int) -> trace.Table:
        """Return one rank's rows of `usage`."""
        ranks = self.usage["rank"]
        return self.usage[bisect.bisect_left(ranks, rank) : bisect.bisect_right(ranks, rank)]

    def parts_of_type(self, *types: Part) -> trace.Table:
        """Return the parts that have one of the types."""
        return np.asarray(self.parts[np.isin(self.parts["type"], types)])

    def calls_with(self, *types: Part) -> trace.Mask:
        """Mark the calls that have a part of one of the types."""
        has_part = np.zeros(len(self.calls), bool)
        has_part[self.parts["call"][np.isin(self.parts["type"], types)]] = True
        return has_part

    def calls_named(self, *functions: str) -> trace.Mask:
        """Mark the calls of some MPI functions, which are named without "MPI_"."""
        sites = [number for number, site in enumerate(self.sites) if site.function in functions]
        return np.asarray(np.isin(self.calls["site"], sites) & (self.calls["mark"] == 0))


def group_numbers(*columns: trace.Table) -> trace.Indices:
    """Give equal rows of some columns the same number. The numbers rise with the rows' values, first column first."""
    order = np.lexsort(columns[::-1])
    is_new = np.zeros(len(order), bool)
    for column in columns:
        in_order = column[order]
        is_new[1:] |= in_order[1:] != in_order[:-1]
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(is_new)
    return numbers
