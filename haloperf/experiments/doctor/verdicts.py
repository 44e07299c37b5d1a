"""The doctor's judgement of what the ranks see."""

import collections
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Final, Literal

from haloperf import units
from haloperf.errors import InputError
from haloperf.results import environment as variables
from haloperf.results import run
from haloperf.system import ghex_build, placement

SEATS_TAG: Final = "haloperf-seats:"
ARRIVED_TAG: Final = "haloperf-arrived:"
_MOST_LISTED = 8
_IPC_DEFAULTS: dict[variables.Family, str] = {
    "Cray MPICH": "IPC is on with GPU support, so the experiment is MPICH_GPU_IPC_ENABLED=0",
    "MPICH": "IPC is used from 1 MiB on, and many halo messages are smaller",
    "Open MPI": "IPC is on",
}


class Finding(run.Record, frozen=True):
    """The text of a problem ends with its fix."""

    topic: str
    status: Literal["ok", "note", "problem"]
    text: str


class Seat(run.Record, frozen=True):
    """What one rank sees."""

    rank: run.Rank
    libraries: dict[str, str]
    gpu_trouble: str | None
    gpu_aware_obstacle: str | None
    environment: dict[str, str]


def can_try_gpu_messages(seats: Sequence[Seat]) -> bool:
    """Tell whether all ranks have a GPU and a library that claims to support it."""
    return len(seats) > 1 and all(seat.rank.gpu and not seat.gpu_aware_obstacle for seat in seats)


def of_seats(seats: Sequence[Seat]) -> Iterator[Finding]:
    """Judge ranks per node, binding and GPUs."""
    ranks = [seat.rank for seat in seats]
    per_node = collections.Counter(rank.host for rank in ranks).values()
    spread = f"{units.counted(len(ranks), 'rank')} on {units.counted(len(per_node), 'node')}"
    if min(per_node) < max(per_node):
        text = f"{spread}, {min(per_node)} to {max(per_node)} on each. Even them out with --ntasks-per-node."
        yield Finding(topic="Ranks", status="problem", text=text)
    else:
        yield Finding(topic="Ranks", status="ok", text=f"{spread}, {max(per_node)} on each.")
    yield _binding(ranks)
    yield from _gpus(seats)


def of_gpu_messages(arrived: bool | None, explanation: str | None = None) -> Finding:
    """Judge the trial. None means that the launch died or hung in it."""
    if arrived:
        return Finding(topic="GPU-aware MPI", status="ok", text="GPU buffers went round all ranks, and arrived intact.")
    what = "the launch died or hung on sending GPU buffers" if arrived is None else "GPU buffers arrived changed"
    fix = explanation or "Turn IPC off, or use --gpu-buffers staged."
    return Finding(topic="GPU-aware MPI", status="problem", text=f"The library claims support, but {what}. {fix}")


def of_ghex(*, has_gpu: bool) -> Finding:
    """Judge GHEX's build. It is optional, so only an installed one can be a problem."""
    try:
        version = ghex_build.version(on_gpu=has_gpu)
    except InputError as error:
        absent = isinstance(cause := error.__cause__, ModuleNotFoundError) and cause.name == "ghex"
        text = f"Only --transport ghex needs it. {error}" if absent else str(error)
        return Finding(topic="GHEX", status="note" if absent else "problem", text=text)
    return Finding(
        topic="GHEX", status="ok", text=f"{version}, built for {'GPUs' if ghex_build.has_gpu() else 'CPUs only'}."
    )


def of_variables(seats: Sequence[Seat], version: str, ignored: Sequence[str]) -> Iterator[Finding]:
    """Say which IPC variables are in effect. Without seats, this process's stand for the ranks'."""
    seen = [seat.environment for seat in seats] or [variables.recorded(os.environ)]
    for name in ignored:
        yield Finding(topic="Variables", status="problem", text=f"{variables.ignored_text(name, version)}. Unset it.")
    ipc = [{n: v for n, v in own.items() if variables.steers_ipc(n, v) and n not in ignored} for own in seen]
    text = _assignments(ipc[0]) or f"None is set. {_IPC_DEFAULTS.get(variables.family(version), 'The defaults hold')}"
    if other := next((rank for rank, own in enumerate(ipc) if own != ipc[0]), None):
        text = f"Rank 0 has {_assignments(ipc[0]) or 'none'}, rank {other} {_assignments(ipc[other]) or 'none'}"
        yield Finding(topic="IPC variables", status="problem", text=f"{text}. Pass the same to all ranks.")
    else:
        yield Finding(topic="IPC variables", status="ok", text=f"{text}. They act only with --gpu-buffers device.")


def _binding(ranks: Sequence[run.Rank]) -> Finding:
    if caveat := placement.oversubscribed(ranks):
        return Finding(topic="CPU binding", status="problem", text=caveat.message)
    users = collections.Counter((rank.host, cpu) for rank in ranks for cpu in rank.cpus)
    if max(users.values()) > 1:
        text = "Ranks may move between the same cores, which adds noise. Use 'mpiexec -bind-to core' or "
        return Finding(topic="CPU binding", status="note", text=f"{text}'srun --cpu-bind=cores'.")
    spans = (f"{r.cpus[0]}" if len(r.cpus) == 1 else f"{len(r.cpus)} from {r.cpus[0]}" for r in ranks)
    return Finding(topic="CPU binding", status="ok", text=f"Each rank has its own CPUs: {_listed(list(spans))}.")


def _gpus(seats: Sequence[Seat]) -> Iterator[Finding]:
    gpus = [seat.rank.gpu for seat in seats]
    if trouble := next((f"Rank {n}: {seat.gpu_trouble}" for n, seat in enumerate(seats) if seat.gpu_trouble), None):
        yield Finding(topic="CuPy", status="problem", text=trouble)
        return
    if not any(gpus):
        text = "No rank sees one, so runs emulate it. To get one, ask the launcher, as in 'srun --gpus-per-node=4'."
        yield Finding(topic="GPU", status="note", text=text)
        yield Finding(topic="GPU-aware MPI", status="note", text="Not tried, as there is no GPU.")
        return
    if None in gpus:
        yield Finding(topic="GPU", status="problem", text=f"Rank {gpus.index(None)} sees none. Give every rank a GPU.")
    elif caveat := placement.shared_gpu([seat.rank for seat in seats]):
        yield Finding(topic="GPU", status="problem", text=caveat.message)
    else:
        listed = _listed([f"{gpu.name} at {gpu.pci_bus_id}" for gpu in gpus if gpu])
        yield Finding(topic="GPU", status="ok", text=f"Each rank has its own: {listed}.")
    libraries = next(seat.libraries for seat in seats if seat.rank.gpu)
    text = ", ".join(f"{name} {version}" for name, version in libraries.items())
    yield Finding(topic="CuPy", status="ok", text=f"{text}; a kernel compiled and ran.")
    if obstacle := next(filter(None, (seat.gpu_aware_obstacle for seat in seats)), None):
        yield Finding(topic="GPU-aware MPI", status="problem", text=f"{obstacle}, or use --gpu-buffers staged.")
    elif len(seats) == 1:
        yield Finding(topic="GPU-aware MPI", status="note", text="Claimed by the library. A trial needs 2 ranks.")


def _listed(texts: Sequence[str]) -> str:
    return "; ".join(texts[:_MOST_LISTED]) + "; ..." * (len(texts) > _MOST_LISTED)


def _assignments(values: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
