"""All that happens before the first step: checks, the grid, fields and kernels. All of it is collective."""

import collections
import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import msgspec
import psutil
from mpi4py import MPI

from haloperf import units
from haloperf.devices import base, selection
from haloperf.errors import InputError
from haloperf.replay import allreduce, driver, transport_choice
from haloperf.replay.exchange import halo, links, wire
from haloperf.results import environment, faults, run
from haloperf.system import gpu_aware, job, machine
from haloperf.workload import format, loading, per_rank
from haloperf.workload.grid import generated, halos, interior, mesh, partition, source

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Replay:
    """One rank, ready to step."""

    plan: base.RankPlan
    way: wire.Wire
    device: base.Device
    exchanges: dict[str, dict[str, halo.HaloExchange]]  # By transport and name.
    allreduces: dict[str, allreduce.Allreduce]
    held: contextlib.ExitStack  # Closing it is collective, so an error must leave it open.
    driver: driver.Driver


def load_step(ranks: job.Job, settings: run.Settings) -> tuple[per_rank.Step, str]:
    """Return the step and its TOML. Only rank 0 touches the file."""
    loaded = None
    with ranks.together():
        if ranks.is_root:
            text = loading.read_text(settings.workload)
            workload = loading.parse(text, settings.workload)
            cfl = cast(format.Cfl | None, settings.cfl or None)
            loaded = (
                per_rank.make_step(workload, settings.profile or None, cfl, settings.levels, overlap=settings.overlap),
                text,
            )
    return cast(tuple[per_rank.Step, str], ranks.comm.bcast(loaded))


def choose_device(ranks: job.Job, settings: run.Settings, step: per_rank.Step) -> tuple[selection.Choice, run.Settings]:
    """Agree on the device, and resolve the settings that depend on it."""
    with ranks.together():
        choice = selection.choose(settings.device, ranks.node.rank)
    names = ranks.comm.allgather(choice.name)
    with ranks.together():
        if len(counts := collections.Counter(names)) > 1:
            raise InputError(
                f"Only {counts['cuda']} of {ranks.size} ranks see a GPU; rank {names.index('emulated')} is the "
                "first that does not. Give every rank a GPU, or pass --device emulated."
            )
        resolved = msgspec.structs.replace(
            settings, device=choice.name, kernels=selection.kernels_for(choice.name, settings)
        )
        if settings.gpu_buffers == "device":
            if choice.name == "cpu":
                raise InputError("--gpu-buffers device needs a GPU, and --device cpu has only host buffers.")
            if choice.name == "cuda" and ranks.size > 1 and "real" in settings.modes:
                gpu_aware.require_gpu_aware_mpi()
        transport = transport_choice.resolve(resolved, step)
    if settings.device == "auto":
        _log.info("device: %s", f"cuda ({choice.gpu.name})" if choice.gpu else "emulated, as there is no GPU")
    resolved = msgspec.structs.replace(resolved, transport=ranks.comm.bcast(transport))
    with ranks.together():
        libraries = transport_choice.libraries(resolved)
    return dataclasses.replace(choice, libraries=(*choice.libraries, *libraries.items())), resolved


def distribute_grid(ranks: job.Job, settings: run.Settings) -> tuple[halos.Subdomain, run.GridSummary]:
    """Build the grid on rank 0 and hand each rank its part, one at a time."""
    summary = None
    with ranks.together():
        if ranks.is_root:
            grid = source.load_grid(settings.grid, ranks.size)
            _log.info("partitioning %s for %s", grid.name, units.counted(ranks.size, "rank"))
            owners = partition.cell_owners(grid, ranks.size, cast(partition.Method, settings.partition))
            parts = halos.Decomposition(grid, owners, ranks.size, settings.halo_levels)
            path = None if generated.parse_name(settings.grid) else str(Path(settings.grid).absolute())
            points: dict[str, int] = {dim: grid.size(dim) for dim in mesh.DIMS}
            summary = run.GridSummary(name=grid.name, kind=grid.kind, points=points, path=path)
    if ranks.is_root:
        for rank in range(1, ranks.size):
            ranks.comm.send(parts.subdomain(rank), rank)
    subdomain = parts.subdomain(0) if ranks.is_root else ranks.comm.recv(source=0)
    return interior.first(subdomain) if settings.overlap else subdomain, ranks.comm.bcast(summary)


def build(ranks: job.Job, settings: run.Settings, step: per_rank.Step, subdomain: halos.Subdomain) -> Replay:
    """Allocate fields and buffers, and compile."""
    plan = base.make_plan(
        step,
        subdomain,
        with_stencils=settings.kernels == "stencil",
        precision=settings.precision,
        fastest=settings.layout,
    )
    if settings.device == "cpu":
        _require_memory(ranks, plan)
    if settings.device != "emulated":
        _log.info("allocating fields and compiling kernels")
    planted = faults.parse(settings.inject)
    way = wire.Wire(ranks.comm, planted)
    # Rank 0 fills the kernel cache, and the others then only read it.
    for my_turn in (ranks.is_root, not ranks.is_root):
        with ranks.together(), _naming_memory():
            if my_turn:
                device = selection.create(settings.device, plan, staged=settings.gpu_buffers == "staged")
                allreduces = allreduce.allreduces_of(step, ranks.comm, device, stream_ordered=settings.sync == "stream")
                replay = Replay(
                    plan, way, device, {}, allreduces, contextlib.ExitStack(), driver.Driver(way, device, plan, planted)
                )
    options = {"reallocate": settings.buffers == "reallocated", "stream_ordered": settings.sync == "stream"}
    with _naming_memory():
        for name in settings.transports:
            replay.exchanges[name] = halo.halo_exchanges(way, device, plan, replay.held, name, **options)
            replay.driver.connect(name, replay.exchanges[name], replay.allreduces)
    return replay


def describe_ranks(ranks: job.Job, choice: selection.Choice, replay: Replay) -> tuple[run.Rank, ...]:
    """Gather where each rank runs and what it holds. Empty except on rank 0."""
    shares: dict[str, run.HeldPoints] = {
        dim: run.HeldPoints(level_ends=points.level_ends, receives=points.halo_by_owner)
        for dim, points in replay.plan.subdomain.points.items()
    }
    first = ranks.comm.bcast(seen := environment.recorded(os.environ))
    own = run.Rank(
        host=MPI.Get_processor_name(),
        cpus=machine.usable_cpus(),
        gpu=choice.gpu,
        launch_cost_s=replay.driver.launch_cost_s,
        shares=shares,
        environment=environment.differing(seen, first),
    )
    return tuple(ranks.comm.gather(own) or ())


def measure_links(ranks: job.Job, settings: run.Settings, replay: Replay) -> dict[run.Reach, run.Link]:
    """Time bare messages, if the run sends any."""
    measured: dict[run.Reach, run.Link] = {}
    hosts = ranks.comm.allgather(MPI.Get_processor_name()) if settings.sends_messages else []
    for reach, pair in links.pairs(hosts).items():
        replay.way.clock.meet()
        link = None
        with ranks.together():
            if ranks.rank in pair:
                partner = sum(pair) - ranks.rank
                link = links.measure(replay.way, replay.device, partner, with_bytes="real" in settings.modes)
        measured[reach] = ranks.comm.bcast(link, root=pair[0])
    return measured


@contextlib.contextmanager
def _naming_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:  # CuPy's OutOfMemoryError is one too.
        raise InputError(
            f"The fields and buffers do not fit into memory ({error}). "
            "Use more ranks, a coarser grid, fewer --levels or --kernels timed."
        ) from error


def _require_memory(ranks: job.Job, plan: base.RankPlan) -> None:
    """Refuse what the kernel would answer by killing the job."""
    needed = ranks.node.allreduce(plan.layout.size * plan.layout.dtype.itemsize)
    available = ranks.node.bcast(psutil.virtual_memory().available)
    with ranks.together():
        if needed > available:
            raise InputError(
                f"The fields take {units.format_bytes(needed)} on this node, and {units.format_bytes(available)} "
                "is free. Use more nodes, a coarser grid, fewer --levels or --device emulated."
            )


def slow_launch(ranks: Sequence[run.Rank], step: per_rank.Step) -> list[run.Caveat]:
    """Warn if our own launches add more than a tenth to the profile's host time."""
    programs = (step.workload.programs[op.name] for op in step.operations if op.action == "program")
    host_s = [program.cost[step.profile].host_us * 1e-6 for program in programs]
    launch_s = max(rank.launch_cost_s for rank in ranks)
    if (excess_s := sum(max(0.0, launch_s - asked) for asked in host_s)) <= 0.1 * sum(host_s):
        return []
    message = (
        f"A launch costs haloperf itself {units.format_duration(launch_s)}, more than the {step.profile} profile "
        f"allows. Up to {units.format_duration(excess_s)} of Python time per step is therefore not the model's."
    )
    return [run.Caveat(kind="slow-launch", message=message)]
