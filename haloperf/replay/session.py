"""A whole run, from the options to the stored folder."""

import contextlib
import datetime
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
from mpi4py import MPI

from haloperf import signals
from haloperf.devices import selection
from haloperf.errors import HaloperfError, WrongHaloError
from haloperf.replay import preparation, sampling, transport_choice, watchdog
from haloperf.replay.exchange import check, halo, transport
from haloperf.results import environment as variables
from haloperf.results import faults, run, writing
from haloperf.system import job, launcher, machine, mpi_library, placement
from haloperf.workload import events, per_rank

_log = logging.getLogger(__name__)


def replay(world: MPI.Intracomm, settings: run.Settings, out: Path | None, watchdog_s: float) -> Path | None:
    """Measure and store a run; return its folder on rank 0. Collective.

    An empty `profile`, `cfl`, `sync` or `kernels` stands for the default of the workload or device.
    """
    launcher.require_matching_launcher(world.size, MPI.get_vendor()[0])
    faults.parse(settings.inject).require_ranks(world.size)
    ranks = job.Job(world)
    writer = None
    with ranks.aborting(), contextlib.ExitStack() as held:
        try:
            step, workload_toml = preparation.load_step(ranks, settings)
            with ranks.together():
                if ranks.is_root:
                    writer = writing.RunWriter(out)
            settings = msgspec.structs.replace(
                settings,
                profile=step.profile,
                cfl=step.cfl,
                sync=settings.sync or step.workload.sync,
                device=step.workload.device if settings.device == "auto" else settings.device,
                kernels=settings.kernels or step.workload.kernels or "",
            )
            description = _measure(ranks, settings, step, workload_toml, writer, watchdog_s, held)
            return writer.commit(description) if writer and description else None
        except BaseException:
            if writer:
                writer.discard()
            raise


def _measure(
    ranks: job.Job,
    settings: run.Settings,
    step: per_rank.Step,
    workload_toml: str,
    writer: writing.RunWriter | None,
    watchdog_s: float,
    held: contextlib.ExitStack,
) -> run.Run | None:
    """`held` keeps signals deferred until the run is stored."""
    started = datetime.datetime.now().astimezone()
    choice, settings = preparation.choose_device(ranks, settings, step)
    subdomain, grid = preparation.distribute_grid(ranks, settings)
    prepared = preparation.build(ranks, settings, step, subdomain)
    placed = preparation.describe_ranks(ranks, choice, prepared)
    timers = events.timers_of(prepared.driver.events, step.workload)
    planted = faults.parse(settings.inject)
    exchanges = ranks.size > 1 and bool(prepared.plan.exchanged)
    caveats = placement.caveats(placed) + preparation.slow_launch(placed, step) if ranks.is_root else []
    if planted.delays_messages and not (exchanges and settings.sends_messages):
        message = "The injected latency or bandwidth does nothing, as this run sends no halo message."
        caveats.append(run.Caveat(kind="idle-setting", message=message))
    caveats += transport_choice.caveats(settings, step)
    for caveat in caveats:
        _log.warning("%s", caveat.message)
    if writer:
        writer.begin(ranks.size, prepared.driver.events, timers)

    checks_halos = exchanges and "real" in settings.modes
    reduces = ranks.size > 1 and settings.sends_messages and bool(prepared.allreduces)
    environment = variables.recorded(os.environ)
    senders = {route.name: route.received.ranks for route in transport.routes(prepared.plan)}
    guard = watchdog.Watchdog(ranks.comm, watchdog_s, prepared.driver.events, senders)
    checksum = None
    with guard.watching():
        if checks_halos:
            _check_halos(ranks, prepared, grid, 0, "before", guard)
        if reduces:
            _check_allreduces(ranks, prepared, 0, "before", guard)
        guard.enter("the measurement of the bare links")
        links = preparation.measure_links(ranks, settings, prepared)
        prepared.device.reset_fields()
        received = held.enter_context(signals.deferred())
        _log.info("timing %s%s", ", ".join(settings.modes), f" over {settings.transport}" * checks_halos)
        sampler = sampling.Sampler(ranks, prepared.driver, settings, writer, guard, received)
        sampler.warm_up()
        sampler.sample()
        if sampler.stopped_by:  # A SIGKILL may follow within a second.
            message = f"{sampler.stopped_by} stopped this run early, and its halos were not checked again afterwards."
            caveats.append(run.Caveat(kind="partial", message=message))
        else:
            if (
                settings.kernels == "stencil"
                and settings.mode != "all"
                and not (planted.shortens_programs or step.workload.imbalance)
            ):
                checksum = _checksum(ranks, prepared)
            if checks_halos:
                _check_halos(ranks, prepared, grid, sampler.steps_run, "after", guard)
            if reduces:
                _check_allreduces(ranks, prepared, sampler.steps_run, "after", guard)
        guard.enter("the release of the buffers")
        clock_error_s = ranks.comm.reduce(prepared.way.clock.error_s, MPI.MAX)
        prepared.held.close()
    if not ranks.is_root:
        return None

    measured, modelled = selection.provenance(settings, step.workload.profiles[step.profile], exchanges=exchanges)
    if checks_halos and any(exchange.cost for exchange in step.exchanges().values()):
        measured = measured.replace("; pack and unpack", "")
        modelled += "; exchanges with a cost in the workload, as busy host time around empty messages"
    if reduces:
        measured += "; MPI allreduces between host buffers"
    if step.workload.imbalance:
        modelled += "; the workload's imbalance"
    if not step.workload.reference.scaled:
        modelled = modelled.replace(", scaled by local points", "")
    if settings.kernels == "timed" and (reference := step.workload.reference).assumed:
        size = f"{reference.cells:,} cells x {reference.levels} levels" if reference.scaled else "this grid"
        modelled += f"; the profile is assumed to hold for {size}"
    return run.Run(
        format=run.FORMAT_VERSION,
        started=started,
        finished=datetime.datetime.now().astimezone(),
        settings=settings,
        grid=grid,
        synchronous=prepared.device.synchronous,
        measured=measured,
        modelled=modelled,
        halos_checked=checks_halos,
        checksum=checksum,
        warnings=tuple(caveats),
        machine=machine.describe(),
        libraries=machine.libraries("mpi4py", "numpy", "numba")
        | {"mpi": mpi_library.version()}
        | dict(choice.libraries),
        environment=environment,
        ranks=placed,
        exchanges={
            name: run.ExchangeSummary(
                dim=exchange.dim,
                bytes_per_point=step.values_per_point(exchange) * prepared.plan.layout.dtype.itemsize,
                opaque=exchange.cost is not None,
            )
            for name, exchange in step.exchanges().items()
        },
        links=links,
        events=tuple(prepared.driver.events),
        timers=tuple(timers),
        workload_toml=workload_toml,
        ignored_variables=tuple(mpi_library.ignored(environment)),
        stopped_by=sampler.stopped_by,
        clock_error_s=clock_error_s,
        allreduce_bytes={name: allreduce.size_bytes for name, allreduce in step.allreduces().items()},
    )


def _check_halos(
    ranks: job.Job, prepared: preparation.Replay, grid: run.GridSummary, step: int, when: str, guard: watchdog.Watchdog
) -> None:
    def watched(exchanges: Iterable[halo.HaloExchange], over: str) -> Iterator[halo.HaloExchange]:
        for exchange in exchanges:
            senders = ", ".join(map(str, exchange.route.received.ranks))
            guard.enter(f"the halo check of exchange {exchange.route.name} over {over}, with ranks {senders}")
            yield exchange

    for number, (name, exchanges) in enumerate(prepared.exchanges.items()):
        problem = check.wrong_halo(watched(exchanges.values(), name), prepared.device, grid.points, step + number)
        with ranks.together():
            if problem:
                raise WrongHaloError(f"wrong halo {when} timing, over {name}: {problem}. No run is stored.")


def _check_allreduces(
    ranks: job.Job, prepared: preparation.Replay, step: int, when: str, guard: watchdog.Watchdog
) -> None:
    for allreduce in prepared.allreduces.values():
        guard.enter(f"the check of allreduce {allreduce.name}")
        problem = allreduce.wrong_sum(step)
        with ranks.together():
            if problem:
                raise HaloperfError(f"wrong sum {when} timing: {problem}. No run is stored.")


def _checksum(ranks: job.Job, prepared: preparation.Replay) -> str:
    """Hash the owned values of the exchanged fields, in a way that no partition changes."""
    total = 0
    for field in {field for fields in prepared.plan.exchanged.values() for field in fields}:
        points = prepared.plan.subdomain.points[field.dim]
        bits = prepared.device.read(field, np.arange(points.owned, dtype=np.int32)).view(np.uint64)
        # Odd weights lose no bit, and tie each value to its place.
        by_point = 2 * points.global_index[: points.owned].astype(np.uint64) + 1
        total += int((2 * np.arange(field.levels, dtype=np.uint64) + 1) @ bits @ by_point)
    return f"{ranks.comm.allreduce(total) % 2**64:016x}"
