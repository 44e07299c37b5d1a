"""Which transports a job can use, and which options of the exchange cannot act on them."""

import logging
import typing

from haloperf.errors import InputError
from haloperf.results import run
from haloperf.system import ghex_build
from haloperf.workload import per_rank

_log = logging.getLogger(__name__)


def resolve(settings: run.Settings, step: per_rank.Step) -> str:
    """Spell out `all` as the transports that can run, and refuse a named one that cannot.

    The settings' device must already be resolved.
    """
    if settings.transport != "all":
        for name in settings.transports:
            _require_usable(name, settings, step)
        return settings.transport
    usable = []
    for name in typing.get_args(run.TransportName):
        try:
            _require_usable(name, settings, step)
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
    if step.has_exchange_costs and not _has_default_exchange(settings):
        messages.append(
            "The options of the exchange do not act on exchanges that have a cost in the workload. Remove those lines "
            "to move real halos."
        )
    if settings.overlap and step.operations == step.written:
        messages.append("--overlap does nothing, as no blocking exchange is followed by a program on all owned points.")
    return [run.Caveat(kind="idle-setting", message=message) for message in messages]


def _has_default_exchange(settings: run.Settings) -> bool:
    return (
        settings.transports == ["p2p"]
        and settings.buffers == "kept"
        and settings.gpu_buffers == "staged"
        and settings.precision == "float64"
        and settings.halo_levels is None
    )


def _require_usable(name: str, settings: run.Settings, step: per_rank.Step) -> None:
    if name == "shared" and settings.gpu_buffers == "device":
        raise InputError("--transport shared works on host buffers, so it needs --gpu-buffers staged.")
    if name not in run.GHEX_TRANSPORTS:
        return
    if settings.device == "emulated":
        raise InputError(f"--transport {name} needs real fields, and the emulated device has none. Use --device cpu.")
    if settings.device == "cuda" and settings.gpu_buffers == "staged":
        raise InputError(f"--transport {name} always hands GPU pointers to MPI, so it needs --gpu-buffers device.")
    if nested := _first_nested_exchange(step):
        raise InputError(f"GHEX, as icon4py uses it, runs one exchange at a time, and {nested} starts during another.")
    ghex_build.version(on_gpu=settings.device == "cuda")  # It raises if GHEX is missing or unfit for the device.


def _first_nested_exchange(step: per_rank.Step) -> str | None:
    """Name the first exchange that starts while another is in flight."""
    in_flight = False
    for operation in step.operations:
        if in_flight and operation.action in ("start", "exchange"):
            return operation.name
        if operation.action in ("start", "finish"):
            in_flight = operation.action == "start"
    return None
