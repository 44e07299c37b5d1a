"""How closely the model of one mode reproduces the modes that were measured."""

from collections.abc import Mapping

from haloperf.results import run, statistics
from haloperf.simulation import step_model, what_if


class Check(run.Record, frozen=True):
    """`error` is the modelled step's excess, as a share of the measured."""

    measured_s: float
    modelled_s: float
    error: float


def checks(
    steps: step_model.StepModel, mode: run.Mode, measured: Mapping[run.Mode, statistics.Estimate], *, vary: bool
) -> dict[run.Mode, Check]:
    """Replay `mode` as each measured mode."""
    found = {}
    for other, estimate in measured.items():
        change = [] if other == mode else [what_if.as_mode(other, steps.network)]
        replayed_s = steps.step_s(*change)
        # A stall in a program spoils the step in any mode, and is an outlier only among the quieter ones.
        modelled_s = statistics.estimate(replayed_s, steps.kept if other == mode or vary else None).s
        found[other] = Check(measured_s=estimate.s, modelled_s=modelled_s, error=modelled_s / estimate.s - 1)
    return found
