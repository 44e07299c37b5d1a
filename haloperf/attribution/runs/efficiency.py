"""The POP and TALP efficiencies, as docs/metrics.md defines them. A ratio with nothing to divide by is None."""

import numpy as np

from haloperf.results import run, samples, statistics
from haloperf.simulation import step_model, what_if


class Pop(run.Record, frozen=True):
    """Useful time is all time outside MPI. `useful_s` is its mean over ranks, per step."""

    parallel_efficiency: float | None
    load_balance: float | None
    communication_efficiency: float | None
    serialisation_efficiency: float | None
    transfer_efficiency: float | None
    useful_s: float


class Talp(run.Record, frozen=True):
    """TALP's extension for GPUs."""

    device_parallel_efficiency: float | None
    device_load_balance: float | None
    device_communication_efficiency: float | None
    device_orchestration_efficiency: float | None
    device_offload_efficiency: float | None


class Efficiency(run.Record, frozen=True):
    """POP's needs messages, and TALP's a device that runs beside the host."""

    pop: Pop | None
    talp: Talp | None


class Totals:
    """Each rank's mean time per step in each kind of event, as recorded."""

    def __init__(self, description: run.Run, kept: statistics.Mask) -> None:
        self._kinds, self._kept = np.array([event.kind for event in description.events]), kept
        self._host_s = np.zeros((len(description.ranks), len(self._kinds)))
        self._device_s = np.zeros_like(self._host_s)
        self._seen = 0

    def add(self, chunk: samples.Samples) -> None:
        """Count the next steps."""
        steps = slice(self._seen, self._seen + chunk.host_s.shape[1])
        kept = self._kept[steps].astype(np.float32)
        self._host_s += kept @ chunk.host_s / self._kept.sum()
        self._device_s += kept @ chunk.device_s / self._kept.sum()
        self._seen = steps.stop

    def host_s(self, *kinds: run.EventKind) -> samples.Times:
        """Return the host's time by rank."""
        return np.asarray(self._host_s[:, np.isin(self._kinds, kinds)].sum(axis=1))

    def device_s(self, *kinds: run.EventKind) -> samples.Times:
        """Return the device's time by rank."""
        return np.asarray(self._device_s[:, np.isin(self._kinds, kinds)].sum(axis=1))


def of(totals: Totals, steps: step_model.StepModel, step_s: float, *, has_messages: bool) -> Efficiency:
    """Work out both sets for a mean step of `step_s`."""
    python_s = totals.host_s("program", "reduce", "host")
    runtime_s = totals.host_s("sync", "readback", "pack", "unpack")
    pop = talp = None
    if has_messages:
        useful_s = python_s + runtime_s
        ideal_s = step_s * steps.estimate(steps.step_s(what_if.ideal_network)).s / steps.estimate(steps.step_s()).s
        pop = Pop(
            parallel_efficiency=_ratio(useful_s.mean(), step_s),
            load_balance=_ratio(useful_s.mean(), useful_s.max()),
            communication_efficiency=_ratio(useful_s.max(), step_s),
            serialisation_efficiency=_ratio(useful_s.max(), ideal_s),
            transfer_efficiency=_ratio(ideal_s, step_s),
            useful_s=float(useful_s.mean()),
        )
    if not steps.parts[0].synchronous:
        kernels_s = totals.device_s("program", "reduce")
        active_s = kernels_s + totals.device_s("pack", "unpack")
        talp = Talp(
            device_parallel_efficiency=_ratio(kernels_s.mean(), step_s),
            device_load_balance=_ratio(kernels_s.mean(), kernels_s.max()),
            device_communication_efficiency=_ratio(kernels_s.max(), active_s.max()),
            device_orchestration_efficiency=_ratio(active_s.max(), step_s),
            device_offload_efficiency=_ratio(python_s.sum(), python_s.sum() + runtime_s.sum()),
        )
    return Efficiency(pop=pop, talp=talp)


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
