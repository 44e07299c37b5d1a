"""How long all steps of a run took, and from that for how many of them each stored step stands."""

import collections
import math
from collections.abc import Sequence

import numpy as np

from haloperf.results import samples

_CLASSES_PER_DOUBLING = 2
_SHORTEST_S = 1e-9


def class_of(step_s: float) -> int:
    """Return a number that steps of about the same length share."""
    return math.floor(_CLASSES_PER_DOUBLING * math.log2(max(step_s, _SHORTEST_S)))


class Census:
    """Counts the steps of one rank in one mode, and sums their time, by the class of their block's mean step."""

    def __init__(self) -> None:
        self._steps: dict[int, int] = collections.defaultdict(int)
        self._total_s: dict[int, float] = collections.defaultdict(float)

    def add(self, steps: int, block_s: float) -> None:
        """Count one block."""
        length_class = class_of(block_s / steps)
        self._steps[length_class] += steps
        self._total_s[length_class] += block_s

    @property
    def steps(self) -> int:
        """Count all steps."""
        return sum(self._steps.values())

    @property
    def mean_s(self) -> float:
        """Return the mean of all steps, or 0 if there are none."""
        return sum(self._total_s.values()) / max(1, self.steps)

    def weights(self, stored_blocks_s: Sequence[samples.Times]) -> list[float]:
        """Share all steps out among the stored blocks, given the time of each of their steps. Return each one's weight.

        Stored blocks of one class form a group. The counted steps of a class go to the two groups that are nearest in
        length, in the proportion that keeps their total time.
        """
        classes = [class_of(float(block_s.mean())) for block_s in stored_blocks_s]
        _, groups = np.unique(classes, return_inverse=True)
        group_steps = np.bincount(groups, [len(block_s) for block_s in stored_blocks_s])
        group_mean_s = np.bincount(groups, [block_s.sum() for block_s in stored_blocks_s]) / group_steps

        numbers = np.arange(len(group_steps))
        stood_for = np.zeros(len(group_steps))
        for length_class, steps in self._steps.items():
            place = np.interp(self._total_s[length_class] / steps, group_mean_s, numbers)
            stood_for += steps * np.maximum(0, 1 - abs(numbers - place))
        return [float(weight) for weight in (stood_for / group_steps)[groups]]
