"""The steps of a whole measurement as schedules, which can be simulated with changes."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Final, Self

import numpy as np

from haloperf.results import samples, statistics, trace
from haloperf.simulation import costs
from haloperf.simulation.schedule import Change, Schedule

# This bounds the time and the memory of the dozens of simulations in one explanation.
MOST_CELLS: Final = 22_000_000
# A row of events costs as much as this many cells, which matters where each row holds one rank and one step.
_CELLS_PER_ROW = 40


@dataclasses.dataclass(frozen=True)
class StepModel:
    """Some or all blocks of a measurement. `kept` marks those of their steps that are not outliers.

    `weights` are those of `trace.Source`.
    """

    schedules: Sequence[Schedule]
    kept: statistics.Mask
    weights: samples.Times | None = None

    @property
    def layout(self) -> trace.Layout:
        """Return the first schedule's layout, for what all have in common: the ranks, and what the source saw."""
        return self.schedules[0].layout

    def changed(self, *changes: Change) -> Self:
        """Apply some changes in order."""
        return dataclasses.replace(self, schedules=[schedule.changed(*changes) for schedule in self.schedules])

    def series(self, of_schedule: Callable[[Schedule], samples.Times]) -> samples.Times:
        """Join the values that each schedule gives for its steps."""
        return np.concatenate([of_schedule(schedule) for schedule in self.schedules])

    def step_s(self, *changes: Change) -> samples.Times:
        """Simulate each step with some changes."""
        return self.series(lambda schedule: schedule.changed(*changes).step_s())

    def estimate(self, values: samples.Times) -> statistics.Estimate:
        """Average a value of each step, leaving out the outliers."""
        return statistics.estimate(values, self.kept, self.weights)


def load(source: trace.Source, visit: Callable[[trace.Trace, Schedule, slice], None]) -> StepModel:
    """Show each trace to `visit` with its schedule and its steps, and keep evenly spaced ones up to MOST_CELLS."""
    kept = source.kept
    schedules = []
    chosen = np.zeros_like(kept)
    first = 0
    for number, measured in enumerate(source.traces()):
        steps = slice(first, first + len(measured.steps))
        first = steps.stop
        schedule = costs.schedule_of(measured)
        visit(measured, schedule, steps)

        layout = measured.layout
        cells_per_step = layout.cell_count / layout.steps_per_cycle
        if layout.known.sees_calls:
            cells_per_step *= _CELLS_PER_ROW
        stride = math.ceil(len(kept) * cells_per_step / MOST_CELLS)
        has_only_outliers = not kept[chosen].any()
        if number % stride == 0 or has_only_outliers:
            chosen[steps] = True
            schedules.append(schedule)
    return StepModel(schedules, kept[chosen], None if source.weights is None else source.weights[chosen])
