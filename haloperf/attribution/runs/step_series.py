"""One pass over every step of a measurement, for all figures that must not rest on a part of the steps."""

import collections
import dataclasses

import numpy as np

from haloperf.attribution import causes
from haloperf.attribution.runs import efficiency, link_times, waiting
from haloperf.results import samples, statistics, trace
from haloperf.simulation import step_model, what_if
from haloperf.simulation.schedule import Schedule


@dataclasses.dataclass(frozen=True)
class StepSeries:
    """Values for each step, and a model of some or all of the steps for further simulations."""

    model: step_model.StepModel
    totals: efficiency.Totals
    waits: list[waiting.Wait]  # Only among recorded calls, and the longest first.
    deliveries: list[link_times.Group]  # Only on several nodes.
    step_s: samples.Times
    kept: statistics.Mask  # The steps that are not outliers.
    weights: samples.Times | None  # See `trace.Source`.
    rungs_s: samples.Times  # See `causes.ladder`.
    # The rest have the axes (step, rank).
    device_s: samples.Times  # See `causes.compute_s`.
    alone_s: samples.Times  # The step with free communication and no other rank to wait for.
    stalled_s: samples.Times
    gc_s: samples.Times

    @property
    def by_cause(self) -> dict[causes.Cause, samples.Times]:
        """Return each cause's part of each step."""
        return causes.split(self.rungs_s, self.step_s)

    def estimate(self, values: samples.Times) -> statistics.Estimate:
        """Average a value of each step, leaving out the outliers."""
        return statistics.estimate(values, self.kept, self.weights)

    def mean(self, values: samples.Times) -> samples.Times:
        """Average an array along its first axis, which is the step, leaving out the outliers."""
        return np.asarray(statistics.evened(values, self.weights)[self.kept].mean(axis=0))


def take(source: trace.Source) -> StepSeries:
    """Read and simulate every step."""
    weights = source.kept.astype(float) if source.weights is None else source.weights
    totals = efficiency.Totals(total_weight=float(weights.sum()))
    waits = waiting.Totals(len(source.step_s))
    deliveries = link_times.Collector(len(source.step_s))
    pieces = collections.defaultdict(list)

    def visit(measured: trace.Trace, schedule: Schedule, steps: slice) -> None:
        totals.add(measured, weights[steps])
        if measured.layout.known.sees_calls:
            waits.add(measured)
        deliveries.add(measured)
        compute_s = causes.compute_s(schedule)
        pieces["device_s"].append(compute_s)
        pieces["rungs_s"].append(causes.ladder(schedule, compute_s))
        pieces["alone_s"].append(what_if.alone(schedule).rank_step_s())
        pieces["stalled_s"].append(measured.steps["core_wait_s"])
        pieces["gc_s"].append(measured.steps["gc_s"])

    model = step_model.load(source, visit)
    arrays = {name: np.concatenate(of_traces) for name, of_traces in pieces.items()}
    longest_waits, groups = waits.longest_first(), deliveries.groups()
    return StepSeries(model, totals, longest_waits, groups, source.step_s, source.kept, source.weights, **arrays)
