"""One pass over every step of a mode, for all that must not rest on a part of them."""

import collections
import dataclasses

import numpy as np

from haloperf.attribution import causes
from haloperf.attribution.runs import efficiency
from haloperf.results import reading, run, samples, statistics
from haloperf.simulation import schedule, step_model, what_if


@dataclasses.dataclass(frozen=True)
class StepSeries:
    """All arrays but `rungs_s`, `step_s` and `kept` have the axes (step, rank)."""

    model: step_model.StepModel
    totals: efficiency.Totals
    step_s: samples.Times
    kept: statistics.Mask  # The steps that are not outliers.
    rungs_s: samples.Times  # See `causes.ladder`.
    device_s: samples.Times  # In programs and reductions.
    alone_s: samples.Times  # The step with a free exchange and no neighbour to wait for.
    stalled_s: samples.Times
    gc_s: samples.Times

    @property
    def by_cause(self) -> dict[causes.Cause, samples.Times]:
        """Return each cause's part of each step."""
        return causes.split(self.rungs_s, self.step_s)

    def estimate(self, values: samples.Times) -> statistics.Estimate:
        """Average a value per step. The same steps are left out of everything, so that parts add up."""
        return statistics.estimate(values, self.kept)


def take(stored: reading.StoredRun, mode: run.Mode) -> StepSeries:
    """Read and replay one mode."""
    step_s = stored.step_s(mode)
    kept = statistics.typical(step_s, vary=stored.description.steps_vary)
    totals = efficiency.Totals(stored.description, kept)
    found = collections.defaultdict(list)

    def visit(part: schedule.Timeline, chunk: samples.Samples) -> None:
        totals.add(chunk)
        found["rungs_s"].append(causes.ladder(part))
        found["device_s"].append(causes.device_s(part))
        found["alone_s"].append(part.changed(what_if.free_exchange).alone_s())
        found["stalled_s"].append(chunk.stalled_s.sum(axis=2).T)
        found["gc_s"].append(chunk.gc_s.T)

    replayable = step_model.load(stored, mode, step_s, visit)
    return StepSeries(
        replayable, totals, step_s, kept, **{name: np.concatenate(arrays) for name, arrays in found.items()}
    )
