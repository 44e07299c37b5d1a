"""Measured steps that can be replayed with changes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Final, Self

import numpy as np

from haloperf.results import reading, run, samples, statistics
from haloperf.simulation import costs, network, schedule

# Ranks x steps x events. It bounds the time and memory of the dozens of replays in one explanation.
MOST_VALUES: Final = 12_000_000


@dataclasses.dataclass(frozen=True)
class StepModel:
    """Some or all blocks of one mode. `measured_s` and `kept` have one entry for each of their steps."""

    parts: Sequence[schedule.Timeline]
    measured_s: samples.Times
    kept: statistics.Mask

    @property
    def network(self) -> network.Network:
        """Return the ranks' connections."""
        return self.parts[0].network

    def changed(self, *changes: schedule.Change) -> Self:
        """Apply changes in order."""
        return dataclasses.replace(self, parts=[part.changed(*changes) for part in self.parts])

    def series(self, of_part: Callable[[schedule.Timeline], samples.Times]) -> samples.Times:
        """Join what each part gives for its steps."""
        return np.concatenate([of_part(part) for part in self.parts])

    def step_s(self, *changes: schedule.Change) -> samples.Times:
        """Replay each step with some changes."""
        return self.changed(*changes).series(schedule.Timeline.step_s)

    def estimate(self, values: samples.Times) -> statistics.Estimate:
        """Average a value per step, leaving out the outliers."""
        return statistics.estimate(values, self.kept)


def load(
    stored: reading.StoredRun,
    mode: run.Mode,
    step_s: samples.Times,
    visit: Callable[[schedule.Timeline, samples.Samples], None] | None = None,
) -> StepModel:
    """Keep evenly spaced blocks up to MOST_VALUES, and show every block to `visit` on the way."""
    description, net = stored.description, network.Network.of(stored.description)
    stride = -(-len(step_s) * len(description.ranks) * len(description.events) // MOST_VALUES)
    kept = statistics.typical(step_s, vary=description.steps_vary)
    parts, chosen, first = [], np.zeros_like(kept), 0
    for number, chunk in enumerate(stored.chunks(mode)):
        steps = slice(first, first := first + chunk.start_s.shape[1])
        chosen[steps] = number % stride == 0 or not kept[chosen].any()
        if visit or chosen[steps].any():
            part = costs.measure(chunk, description, mode, net)
            parts += [part] * bool(chosen[steps].any())
            if visit:
                visit(part, chunk)
    return StepModel(parts, step_s[chosen], kept[chosen])
