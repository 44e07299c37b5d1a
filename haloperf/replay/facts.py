"""The provenance of a replay: what it measures, and what it takes from the workload or from a model."""

from collections.abc import Iterator

from haloperf.devices import emulated
from haloperf.results import provenance, run
from haloperf.workload import per_rank


def facts_of(settings: run.Settings, step: per_rank.Step, ranks: int) -> provenance.Provenance:
    """List what a replay's times rest on. The settings must have their defaults resolved."""
    return (*_measured(settings, step, ranks), *_modelled(settings, step, ranks))


def _measured(settings: run.Settings, step: per_rank.Step, ranks: int) -> Iterator[provenance.Fact]:
    communicates = ranks > 1 and settings.sends_messages
    is_emulated = settings.device == "emulated"
    yield provenance.measured("the host's timeline")
    if communicates and step.exchanges():
        yield provenance.measured("MPI messages between host buffers" if is_emulated else "MPI messages")
    if communicates and step.allreduces():
        yield provenance.measured("MPI allreduces between host buffers")
    if settings.kernels == "stencil":
        yield provenance.measured(f"synthetic stencils on the {settings.device} device")
    if _moves_halos(settings, step, ranks) and not is_emulated and not step.has_exchange_costs:
        yield provenance.measured("pack and unpack")


def _modelled(settings: run.Settings, step: per_rank.Step, ranks: int) -> Iterator[provenance.Fact]:
    reference = step.workload.reference
    moves_halos = _moves_halos(settings, step, ranks)
    yield provenance.modelled(
        f"Python's cost per program, spent as busy host time, from the {step.profile} profile",
        source=step.workload.profiles[step.profile],
        cause="python",
    )
    if settings.kernels == "timed":
        source = "the same profile, scaled by local points" if reference.scaled else "the same profile"
        yield provenance.modelled("kernel times", source, cause="compute")
        if (settings.precision, settings.layout) != ("float64", "points"):
            yield provenance.modelled("precision and layout are taken not to change them")
    if moves_halos and settings.device == "emulated":
        yield _copy_rate("pack and unpack", emulated.PACK_LATENCY_S, emulated.PACK_BYTES_PER_S)
        if settings.gpu_buffers == "staged":
            yield _copy_rate("staging", emulated.STAGING_LATENCY_S, emulated.STAGING_BYTES_PER_S)
    if settings.inject:
        # The faults are part of the quantity, so that not even a short note leaves them out.
        yield provenance.modelled(f"injected faults ({', '.join(settings.inject)})")
    if moves_halos and step.has_exchange_costs:
        yield provenance.modelled("exchanges with a cost in the workload, as busy host time around empty messages")
    if step.workload.imbalance:
        yield provenance.modelled("the workload's imbalance")
    if settings.kernels == "timed" and reference.assumed:
        size = f"{reference.cells:,} cells x {reference.levels} levels" if reference.scaled else "this grid"
        yield provenance.modelled(f"the profile is assumed to hold for {size}")


def _moves_halos(settings: run.Settings, step: per_rank.Step, ranks: int) -> bool:
    return ranks > 1 and bool(step.exchanges()) and "real" in settings.modes


def _copy_rate(quantity: str, latency_s: float, bytes_per_s: float) -> provenance.Fact:
    return provenance.modelled(quantity, f"{latency_s * 1e6:g} us + {bytes_per_s / 1e9:g} GB/s")
