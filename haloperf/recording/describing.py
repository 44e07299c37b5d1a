"""The description of a recorded run."""

import dataclasses
import datetime
import os
import socket
import sys
from collections.abc import Iterator, Sequence

import msgspec

from haloperf.recording import common_events, exchange_points, recorder, step_selection, steps
from haloperf.results import environment as variables
from haloperf.results import run
from haloperf.system import machine, placement

_DIMS = ("cell", "edge", "vertex")


@dataclasses.dataclass(frozen=True)
class Place:
    """What one rank knows of itself."""

    rank: run.Rank
    environment: dict[str, str]
    halos: dict[str, exchange_points.Halo]
    cells: int


def place_of(own: recorder.Recorder) -> Place:
    """Describe this rank."""
    gpu = own.gpu.describe() if own.gpu else None
    rank = run.Rank(host=socket.gethostname(), cpus=machine.usable_cpus(), gpu=gpu, launch_cost_s=0.0, shares={})
    return Place(rank, variables.recorded(os.environ), {name: p.halo for name, p in own.points.items()}, own.cells)


def describe(
    own: recorder.Recorder, places: Sequence[Place], plan: step_selection.Selection, timing: steps.Timing
) -> run.Run:
    """Describe the run on rank 0."""
    used = list(dict.fromkeys(key.name for key in plan.template if key.kind == "post"))
    ranks = tuple(_rank(number, places, used) for number in range(len(places)))
    environment, cells = places[0].environment, sum(place.cells for place in places)
    libraries, ignored = machine.libraries("numpy", *own.libraries), []
    if own.peers.comm is not None:
        from haloperf.system import mpi_library

        libraries, ignored = libraries | {"mpi": mpi_library.version()}, mpi_library.ignored(environment)
    by_metrics = "gt4py" in own.libraries
    kernels = "by CUDA events" if timing.queued else "by GT4Py's metrics" if by_metrics else "on the host"
    compute = (
        "device regions" if timing.queued else "kernels and innermost regions" if by_metrics else "innermost regions"
    )
    modelled = [f"{compute} count as compute, and all other time outside exchanges as Python"]
    modelled += ["across rank counts, the problem's size is taken to be the same"] * (not cells and len(ranks) > 1)
    return run.Run(
        format=run.FORMAT_VERSION,
        started=datetime.datetime.fromtimestamp(own.started).astimezone(),
        finished=datetime.datetime.now().astimezone(),
        settings=settings("all" if plan.modes[1:] else plan.modes[0], "cuda" if any(r.gpu for r in ranks) else "cpu"),
        grid=run.GridSummary(name=run.OWN, kind=run.OWN, points=dict.fromkeys(_DIMS, 0) | {"cell": cells}, path=None),
        synchronous=not timing.queued,
        measured=f"the program's own steps and whole exchange calls; its kernels, {kernels}",
        modelled="; ".join(modelled),
        halos_checked=False,
        checksum=None,
        warnings=(*_caveats(own, places, plan, timing, used), *plan.warnings, *_placement(ranks)),
        machine=machine.describe(),
        libraries=libraries,
        environment=environment,
        ranks=ranks,
        exchanges={
            name: run.ExchangeSummary(
                dim=places[0].halos[name].dim,
                bytes_per_point=max(place.halos[name].bytes_per_point for place in places),
                opaque=True,
            )
            for name in used
        },
        links={},
        events=tuple(common_events.events_of(plan.template)),
        timers=tuple(common_events.timers_of(plan.template)),
        workload_toml="",
        ignored_variables=tuple(ignored),
        recording=run.Recording(command=tuple(_command()), steps=own.steps, steps_vary=plan.steps_vary),
    )


def settings(mode: str, device: str) -> run.Settings:
    """Fill in what only the replay chooses."""
    chosen = {"mode": mode, "device": device, "cfl": "off", "levels": 1, "sync": "device", "overlap": False}
    chosen |= {"halo_levels": None, "steps": None, "budget_s": 0, "warmup": recorder.WARMUP_STEPS, "inject": ()}
    return msgspec.convert(dict.fromkeys(run.Settings.__struct_fields__, run.OWN) | chosen, run.Settings)


def _command() -> Iterator[str]:
    """Runs are shared, so an option that looks like a secret loses its value."""
    words = [word.encode(errors="replace").decode() for word in sys.orig_argv]
    for before, word in zip(["", *words], words, strict=False):
        name, equals, _ = word.partition("=")
        if equals and variables.looks_secret(name):
            yield f"{name}=..."
        else:
            hidden = before.startswith("-") and "=" not in before and variables.looks_secret(before)
            yield "..." if hidden else word if before else "python"


def _rank(number: int, places: Sequence[Place], used: Sequence[str]) -> run.Rank:
    shares = {
        halo.dim: run.HeldPoints(level_ends=(halo.owned,) * 3, receives=halo.senders(number, len(places)))
        for halo in (places[number].halos[name] for name in used)
    }
    differing = variables.differing(places[number].environment, places[0].environment)
    return msgspec.structs.replace(places[number].rank, shares=shares, environment=differing)


def _placement(ranks: Sequence[run.Rank]) -> Iterator[run.Caveat]:
    return filter(None, (placement.oversubscribed(ranks), placement.shared_gpu(ranks)))


def _caveats(
    own: recorder.Recorder,
    places: Sequence[Place],
    plan: step_selection.Selection,
    timing: steps.Timing,
    used: Sequence[str],
) -> Iterator[run.Caveat]:
    if own.asked != "real":
        message = f"Mode {own.asked} {recorder.WRONG_RESULTS}. If its work depends on the values, so do the times."
        yield run.Caveat(kind="wrong-results", message=message)
    if own.asked == "all" and not plan.modes[1:]:
        least = recorder.WARMUP_STEPS + len(run.MODES) * recorder.BLOCK_STEPS
        yield run.Caveat(kind="few-samples", message=f"Only mode {plan.modes[0]} is stored: all need {least} steps.")
    if len(places) > 1 and not plan.has_exchanges:
        message = "No wrapped exchange ran, so any communication counts as compute or Python. See wrap_exchange."
        yield run.Caveat(kind="regions", message=message)
    if len(places) > 2 and (assumed := [name for name in used if places[0].halos[name].receives is None]):
        message = (
            f"The exchange '{assumed[0]}' has no neighbours given, so each rank is taken to wait for all others. If it "
            "does not, waiting and communication are parted wrongly. Pass neighbours= to its wrapper."
        )
        yield run.Caveat(kind="assumed-neighbours", message=message)
    if timing.drains:
        message = (
            "No region has device=True, so launches and waits for the GPU count as compute, and Python is hidden in it."
        )
        if "gt4py" in own.libraries:
            message = (
                "GT4Py's metrics wait for the GPU after each program, so Python time shows that a queue would hide."
            )
        yield run.Caveat(kind="gpu-timing", message=message)
