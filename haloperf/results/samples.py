"""Raw times of consecutive steps in one mode."""

import dataclasses
from typing import Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from haloperf.results import run

Times: TypeAlias = NDArray[np.floating]

WARMUP_GROUP: Final = "warmup"  # Where the file of samples keeps the warm-up steps.


@dataclasses.dataclass(frozen=True)
class Samples:
    """Whole blocks of `block_steps` steps each. Ranks meet before a block and nowhere inside it.

    The arrays have the axes (rank, step, event), except `start_s` and `gc_s` with (rank, step).
    """

    block_steps: int
    start_s: Times  # When the step began, on a clock that the ranks share within a block.
    host_s: Times  # Events follow each other without a gap.
    device_s: Times  # 0 for an event that gave the device no work.
    device_start_s: Times  # Since the step began; NaN for an event that gave the device no work.
    stalled_s: Times  # The wait for a core since the previous event that holds a reading; 0 without one.
    gc_s: Times  # Pauses of Python's garbage collector.

    def step_s(self) -> Times:
        """Return the slowest rank's time for each step."""
        return step_s(self.block_steps, self.start_s, self.host_s.sum(axis=2, dtype=np.float64))

    def some_steps(self, first: int, stop: int) -> "Samples":
        """Return consecutive steps of one block, as a block of their own."""
        return Samples(stop - first, *(getattr(self, name)[:, first:stop] for name in ARRAYS))

    def calls_s(self, timer: run.Timer) -> Times:
        """Return the time of each call of a timer, with the axes (rank, step, call)."""
        return calls_s(self.host_s if timer.clock == "host" else self.device_s, timer)


ARRAYS: Final = tuple(field.name for field in dataclasses.fields(Samples)[1:])


def step_s(block_steps: int, start_s: Times, duration_s: Times) -> Times:
    """Return how far the end of each step advances on whichever rank is last.

    A wait for one delay is thus not counted again in the next step on another rank.
    """
    ends = (start_s + duration_s).max(axis=0)
    starts = start_s[:, ::block_steps].max(axis=0)
    return np.ravel(np.diff(ends.reshape(-1, block_steps), prepend=starts[:, None]))


def calls_s(events_s: Times, timer: run.Timer) -> Times:
    """Sum the events of each call, along the last axis."""
    covered_s = events_s.take([event for call in timer.calls for event in call], axis=-1)
    if len(timer.calls) == covered_s.shape[-1]:  # Each call is one event, and copying is faster than summing.
        return covered_s.astype(float)
    firsts = np.cumsum([0, *map(len, timer.calls[:-1])])
    return np.add.reduceat(covered_s, firsts, axis=-1, dtype=np.float64)
