"""What is known of one timer's calls on each rank, without the calls themselves."""

import dataclasses
from typing import Self

import numpy as np
import numpy.typing as npt

from haloperf.results import samples


@dataclasses.dataclass(frozen=True)
class Tally:
    """Each array has a value for each rank. `shortest_s` is infinite on a rank that made no call."""

    calls: samples.Times
    shortest_s: samples.Times
    longest_s: samples.Times
    total_s: samples.Times

    @classmethod
    def empty(cls, ranks: int) -> Self:
        """Return the tally of no calls."""
        return cls(np.zeros(ranks), np.full(ranks, np.inf), np.zeros(ranks), np.zeros(ranks))

    def with_calls(
        self, calls_s: samples.Times, was_made: npt.NDArray[np.bool_], repeats: samples.Times | float = 1.0
    ) -> "Tally":
        """Return the tally with further calls, each `repeats` times. The other arrays have the axes (rank, call)."""
        return Tally(
            calls=self.calls + (was_made * repeats).sum(axis=1),
            shortest_s=np.minimum(self.shortest_s, calls_s.min(axis=1, where=was_made, initial=np.inf)),
            longest_s=np.maximum(self.longest_s, calls_s.max(axis=1)),
            total_s=self.total_s + (calls_s * repeats).sum(axis=1),
        )

    def in_whole_calls(self) -> "Tally":
        """Round the numbers of calls, which are fractions where steps have weights. A call that was made stays."""
        return dataclasses.replace(self, calls=np.where(self.calls > 0, np.maximum(self.calls.round(), 1), 0))
