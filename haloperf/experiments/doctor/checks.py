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


def on_ranks() -> Iterator[Finding]:
    """Examine the launch that this process is a rank of. The check that may crash it comes last. Collective."""
    yield _name_library()
    MPI.Init_thread(MPI.THREAD_SINGLE)
    try:
        launcher.require_matching_launcher(MPI.COMM_WORLD.size, MPI.get_vendor()[0])
    except InputError as error:
        yield Finding(topic="Launcher", status="problem", text=str(error))
    else:
        yield Finding(topic="Launcher", status="ok", text="It matches the library.")
        ranks = job.Job(MPI.COMM_WORLD)
        with ranks.aborting():
            seats = probe.gather_seats(ranks)
            yield from _judge_installation(seats)
            if verdicts.can_try_gpu_messages(seats):
                text = "Trying it. If the job dies here, run 'haloperf doctor' alone, which explains the crash."
                yield Finding(topic="GPU-aware MPI", status="note", text=text)
                yield verdicts.judge_gpu_messages(probe.gpu_messages_arrive(ranks))
    MPI.Finalize()


def alone(launcher_words: Sequence[str]) -> Iterator[Finding]:
    """Start 2 ranks in a throw-away launch, and examine them.

    `launcher_words` is a launcher with its arguments. If it is empty, the usual launcher is taken.
    """
    yield _name_library()
    usual_launcher = "srun" if "SLURM_JOB_ID" in os.environ else "mpiexec"
    name, *arguments = launcher_words or [usual_launcher]
    if not launching.find_launcher(name):
        text = f"{name} is not on PATH. Load its module, get an allocation for srun, or name one with --launcher."
        yield Finding(topic="Launcher", status="problem", text=text)
        yield from _judge_installation([])
        return

    program = ["python", "-m", probe.__name__]
    command = launching.command(name, sweep.Setting(ranks=2, launcher_args=tuple(arguments)), program)
    ending, log_text = _launch_probe(command)
    launched_by = " ".join(command.words[: -len(program)])
    seats_line = re.search(f"{verdicts.SEATS_TAG}(.*)", log_text)
    if not seats_line:
        yield Finding(topic="Launcher", status="problem", text=f"'{launched_by}' {_describe_failure(ending, log_text)}")
        yield from _judge_installation([])
        return

    yield Finding(topic="Launcher", status="ok", text=f"'{launched_by}' matches the library.")
    seats = msgspec.json.decode(seats_line[1], type=list[verdicts.Seat])
    yield from _judge_installation(seats)
    if verdicts.can_try_gpu_messages(seats):
        arrived_line = re.search(f"{verdicts.ARRIVED_TAG}(true|false)", log_text)
        arrived = arrived_line[1] == "true" if arrived_line else None
        yield verdicts.judge_gpu_messages(arrived, failures.explain_known_error(log_text))


def _name_library() -> Finding:
    text = mpi_library.version()
    if files := mpi_library.files():
        text += f", {files[0]}"
    return Finding(topic="MPI library", status="ok", text=text)


def _launch_probe(command: launching.Command) -> tuple[launching.Ending, str]:
    """Run the probe, and return how it ended and what it printed."""
    with tempfile.TemporaryDirectory(prefix="haloperf-") as folder:
        log = Path(folder, sweep.LOG_FILE)
        ending = launching.execute(command, log, lambda elapsed_s: elapsed_s > _TIMEOUT_S)
        return ending, failures.read_ends(log)


def _describe_failure(ending: launching.Ending, log_text: str) -> str:
    symptom = f"hung for {_TIMEOUT_S} s" if ending.exit_code is None else f"failed with exit code {ending.exit_code}"
    reason = failures.explain(log_text) or f"Check that it belongs to this library. It said: {log_text[-400:]}"
    return f"{symptom}. {' '.join(reason.split())}"


def _judge_installation(seats: Sequence[verdicts.Seat]) -> Iterator[Finding]:
    """Judge the ranks, GHEX and the variables. If no launch worked there are no seats, and this process stands in."""
    if seats:
        yield from verdicts.judge_seats(seats)
    yield verdicts.judge_ghex(has_gpu=any(seat.rank.gpu for seat in seats))
    variables_by_rank = [seat.environment for seat in seats] or [environment.recorded(os.environ)]
    # Modules and launchers set others, such as MPICH_DIR, that are not meant for the library.
    gpu_names = [name for name in variables_by_rank[0] if re.search("GPU|IPC", name.upper())]
    yield from verdicts.judge_variables(variables_by_rank, mpi_library.version(), mpi_library.ignored(gpu_names))
