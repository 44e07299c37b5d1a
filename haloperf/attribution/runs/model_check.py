"""How closely the model of one mode reproduces the modes that were measured."""

from collections.abc import Mapping

from haloperf.results import run, statistics
from haloperf.simulation import step_model, what_if


class Check(run.Record, frozen=True):
    """A modelled step against the measured one. `error` is the excess, as a share of the measured step."""

    measured_s: float
    modelled_s: float
    error: float


def checks(
    model: step_model.StepModel, mode: run.Mode, measured: Mapping[run.Mode, statistics.Estimate], *, steps_vary: bool
) -> dict[run.Mode, Check]:
    """Simulate the model of `mode` as each of the measured modes."""
    by_mode = {}
    for other, step in measured.items():
        if other == mode:
            modelled = model.estimate(model.step_s())
        else:
            # A stall in a program spoils the step in any mode, but it may be an outlier only in a quieter one.
            step_s = model.step_s(what_if.as_mode(other))
            modelled = statistics.estimate(step_s, statistics.typical(step_s, vary=steps_vary), model.weights)
        by_mode[other] = Check(measured_s=step.s, modelled_s=modelled.s, error=modelled.s / step.s - 1)
    return by_mode
