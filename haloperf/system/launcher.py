"""What the launcher's environment variables say about this process. They can be read before MPI starts."""

import contextlib
import importlib
import math
import os
import signal
import socket
import subprocess
import sys
import time
from typing import Literal, NoReturn

from haloperf.errors import InputError, SharedError

# An mpiexec inside a Slurm step leaves Slurm's variables behind, so those of mpiexec come first.
# SLURM_NTASKS is not listed: it counts the whole allocation, also for a lone python in a batch script.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_MPI_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID")
_RANK_VARIABLES = (*_MPI_RANK_VARIABLES, "SLURM_PROCID")
_INTERACTIVE_STEP = "4294967290"  # The SLURM_STEP_ID of salloc's shell.
_SCANCEL_S = 10


def _first_set(variables: tuple[str, ...]) -> str | None:
    """Return the name of the first of these variables that holds a number."""
    for name in variables:
        if os.environ.get(name, "").isdecimal():
            return name
    return None


def task_number() -> int:
    """Return this process's number in its launch. Task 0 speaks for the job."""
    variable = _first_set(_RANK_VARIABLES)
    return int(os.environ[variable]) if variable else 0


def task_count() -> int:
    """Return the size of this process's launch, or 1 if the launcher does not tell it."""
    variable = _first_set(_SIZE_VARIABLES)
    return int(os.environ[variable]) if variable else 1


def is_task() -> bool:
    """Tell whether a launcher started this process.

    Slurm gives a rank to a batch script and to salloc's shell too, so SLURM_PROCID alone does not count.
    """
    variable = _first_set(_SIZE_VARIABLES + _MPI_RANK_VARIABLES)
    if variable is None:
        return False
    if variable.startswith("SLURM"):
        return os.environ.get("SLURM_STEP_ID") != _INTERACTIVE_STEP
    return True


def load_mpi(thread_level: Literal["single", "funneled"] | None) -> None:
    """Load the MPI library, and start it at this thread level unless that is None.

    mpi4py's default level, "multiple", would put locks into every call.
    """
    try:
        import mpi4py

        mpi4py.rc.initialize = thread_level is not None
        mpi4py.rc.thread_level = thread_level or "single"
        importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"mpi4py finds no MPI library ({str(error).splitlines()[0]}). On a cluster, load the site's MPI "
            "module; elsewhere, run 'pip install mpich'."
        ) from error


def require_matching_launcher(world_size: int, vendor: str) -> None:
    """Raise an error if the launcher started several tasks, and MPI sees each as a separate job of one rank."""
    if world_size > 1:
        return
    size_variable = _first_set(_SIZE_VARIABLES)
    if size_variable and task_count() > 1:
        started = f"{task_count()} tasks ({size_variable})"
        raise SharedError(_mismatch_message(started, vendor, by_slurm=size_variable.startswith("SLURM")))
    if not size_variable and task_number() > 0:
        # Without the size, task 0 cannot know of the others, so they must speak.
        raise InputError(_mismatch_message("several tasks", vendor, by_slurm=False))


def _mismatch_message(started: str, vendor: str, *, by_slurm: bool) -> str:
    if by_slurm:
        plugin = "pmix" if vendor == "Open MPI" else "pmi2"
        fix = f"Use 'srun --mpi={plugin}' ('srun --mpi=list' shows the choices), or {vendor}'s own mpiexec"
    else:
        fix = f"Use the mpiexec that belongs to {vendor}, the library that mpi4py has loaded"
    return (
        f"The launcher started {started}, but MPI sees each as a job of one rank, so no halo would be exchanged. {fix}."
    )


def abandon_launch() -> NoReturn:
    """End this process and with it the whole launch, from any thread and without calling MPI.

    mpiexec ends the other ranks when one exits unfinished. srun does so only with --kill-on-bad-exit.
    """
    # Only Slurm's own task may end the step. Under an mpiexec, the step may be the user's shell.
    is_slurm_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    if is_slurm_task and task_count() > 1 and {"SLURM_JOB_ID", "SLURM_STEP_ID"} <= os.environ.keys():
        step = f"{os.environ['SLURM_JOB_ID']}.{os.environ['SLURM_STEP_ID']}"
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(["scancel", "--signal=KILL", step], stdin=subprocess.DEVNULL, timeout=_SCANCEL_S)
    os._exit(1)


def end_launch(message: str) -> None:
    """Print an error and end a launch of several tasks before MPI has started. Do nothing if this process is alone.

    The other tasks may be waiting for this one in MPI_Init. Launchers end them only after a death by signal.
    """
    task = task_number()
    if task > 0 or task_count() > 1:
        time.sleep(math.log2(1 + task))  # If all fail, the first ends the launch before the others speak.
        print(f"haloperf: error: task {task} on {socket.gethostname()}: {message}", file=sys.stderr, flush=True)
        signal.raise_signal(signal.SIGTERM)
