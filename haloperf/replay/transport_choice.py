"""Which of the transports a job can use."""

import itertools
import logging
import typing

from haloperf.errors import InputError
from haloperf.results import run
from haloperf.system import ghex_build
from haloperf.workload import per_rank

_log = logging.getLogger(__name__)


def resolve(settings: run.Settings, step: per_rank.Step) -> str:
    """Spell out `all` as those that can run, and refuse a named one that cannot. The device must be resolved."""
    if settings.transport != "all":
        for name in settings.transports:
            _require(name, settings, step)
        return settings.transport
    usable = []
    for name in typing.get_args(run.TransportName):
        try:
            _require(name, settings, step)
            usable.append(name)
        except InputError as error:
            _log.info("leaving out %s: %s", name, error)
    return ",".join(usable)


def libraries(settings: run.Settings) -> dict[str, str]:
    """Name the versions of the libraries behind the transports."""
    uses_ghex = set(settings.transports) & set(run.GHEX_TRANSPORTS)
    return {"ghex": ghex_build.version(on_gpu=settings.device == "cuda")} if uses_ghex else {}


def caveats(settings: run.Settings, step: per_rank.Step) -> list[run.Caveat]:
    """Warn of options that cannot act, since "no effect" would be a false finding."""
    messages = []
    if settings.buffers == "reallocated":
        if unaffected := [name for name in settings.transports if name not in ("p2p", "neighbor")]:
            messages.append(
                f"--buffers reallocated does not act on {', '.join(unaffected)}: shared keeps its window, and GHEX "
                "has its own pool, set by HWMALLOC_* variables."
            )
        if (settings.device, settings.gpu_buffers) != ("cuda", "device"):
            messages.append(
                "--buffers reallocated replaces host buffers here. Its effect on GPU IPC handles shows only on a GPU "
                "with --gpu-buffers device."
            )
    usual = (settings.transports, settings.buffers, settings.gpu_buffers, settings.precision, settings.halo_levels)
    if any(exchange.cost for exchange in step.exchanges().values()) and usual != (
        ["p2p"],
        "kept",
        "staged",
        "float64",
        None,
    ):
        messages.append(
            "The options of the exchange do not act on exchanges that have a cost in the workload. Remove those lines "
            "to move real halos."
        )
    if settings.overlap and step.operations == step.written:
        messages.append("--overlap does nothing, as no blocking exchange is followed by a program on all owned points.")
    return [run.Caveat(kind="idle-setting", message=message) for message in messages]


def _require(name: str, settings: run.Settings, step: per_rank.Step) -> None:
    if name == "shared" and settings.gpu_buffers == "device":
        raise InputError("--transport shared works on host buffers, so it needs --gpu-buffers staged.")
    if name not in run.GHEX_TRANSPORTS:
        return
    if settings.device == "emulated":
        raise InputError(f"--transport {name} needs real fields, and the emulated device has none. Use --device cpu.")
    if settings.device == "cuda" and settings.gpu_buffers == "staged":
        raise InputError(f"--transport {name} always hands GPU pointers to MPI, so it needs --gpu-buffers device.")
    changes = ({"start": 1, "finish": -1}.get(op.action, 0) for op in step.operations)
    in_flight = zip(step.operations, itertools.accumulate(changes), strict=True)
    if clash := next((op for op, count in in_flight if count + (op.action == "exchange") > 1), None):
        raise InputError(
            f"GHEX, as icon4py uses it, runs one exchange at a time, and {clash.name} starts during another."
        )
    ghex_build.version(on_gpu=settings.device == "cuda")
