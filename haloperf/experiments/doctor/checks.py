"""Checks of the installation and the launch. Importing this needs an MPI library, but does not start it."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from mpi4py import MPI

from haloperf.errors import InputError
from haloperf.experiments import failures, launching
from haloperf.experiments.doctor import probe, verdicts
from haloperf.experiments.doctor.verdicts import Finding
from haloperf.results import environment, sweep
from haloperf.system import job, launcher, mpi_library

_TIMEOUT_S = 60


def of_library() -> Finding:
    """Name the library."""
    return Finding(
        topic="MPI library", status="ok", text=", ".join([mpi_library.version(), *map(str, mpi_library.files()[:1])])
    )


def on_ranks() -> Iterator[Finding]:
    """Examine this launch, which is the throw-away one: what may crash comes last. Collective."""
    yield of_library()
    MPI.Init_thread(MPI.THREAD_SINGLE)
    try:
        launcher.require_matching_launcher(MPI.COMM_WORLD.size, MPI.get_vendor()[0])
    except InputError as error:
        yield Finding(topic="Launcher", status="problem", text=str(error))
    else:
        yield Finding(topic="Launcher", status="ok", text="It matches the library.")
        ranks = job.Job(MPI.COMM_WORLD)
        with ranks.aborting():
            yield from _of_seats(seats := probe.survey(ranks))
            if verdicts.can_try_gpu_messages(seats):
                text = "Trying it. If the job dies here, run 'haloperf doctor' alone, which explains the crash."
                yield Finding(topic="GPU-aware MPI", status="note", text=text)
                yield verdicts.of_gpu_messages(probe.gpu_messages_arrive(ranks))
    MPI.Finalize()


def alone(launch: Sequence[str]) -> Iterator[Finding]:
    """Examine 2 ranks of a throw-away launch. `launch` is a launcher with its arguments, or empty for the usual one."""
    yield of_library()
    name, *arguments = launch or ["srun" if "SLURM_JOB_ID" in os.environ else "mpiexec"]
    if not launching.find_launcher(name):
        text = f"{name} is not on PATH. Load its module, get an allocation for srun, or name one with --launcher."
        yield Finding(topic="Launcher", status="problem", text=text)
        yield from _of_seats([])
        return
    command = launching.command(
        name, sweep.Setting(ranks=2, launcher_args=tuple(arguments)), ["python", "-m", probe.__name__]
    )
    with tempfile.TemporaryDirectory(prefix="haloperf-") as folder:
        ending = launching.execute(command, log := Path(folder, sweep.LOG_FILE), lambda so_far_s: so_far_s > _TIMEOUT_S)
        text = failures.read_ends(log)
    started = " ".join(command.words[:-3])
    if not (said := re.search(f"{verdicts.SEATS_TAG}(.*)", text)):
        what = f"hung for {_TIMEOUT_S} s" if ending.exit_code is None else f"failed with exit code {ending.exit_code}"
        reason = failures.explanation(text) or f"Check that it belongs to this library. It said: {text[-400:]}"
        yield Finding(topic="Launcher", status="problem", text=f"'{started}' {what}. {' '.join(reason.split())}")
        yield from _of_seats([])
        return
    yield Finding(topic="Launcher", status="ok", text=f"'{started}' matches the library.")
    yield from _of_seats(seats := msgspec.json.decode(said[1], type=list[verdicts.Seat]))
    if verdicts.can_try_gpu_messages(seats):
        arrived = re.search(f"{verdicts.ARRIVED_TAG}(true|false)", text)
        yield verdicts.of_gpu_messages(arrived and arrived[1] == "true", failures.known(text))


def _of_seats(seats: Sequence[verdicts.Seat]) -> Iterator[Finding]:
    yield from verdicts.of_seats(seats) if seats else ()
    yield verdicts.of_ghex(has_gpu=any(seat.rank.gpu for seat in seats))
    names = seats[0].environment if seats else environment.recorded(os.environ)
    # Modules and launchers set others, such as MPICH_DIR, that are not meant for the library.
    ignored = mpi_library.ignored(name for name in names if re.search("GPU|IPC", name.upper()))
    yield from verdicts.of_variables(seats, mpi_library.version(), ignored)
