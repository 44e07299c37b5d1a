"""What the launcher's variables say about this process, before and apart from MPI."""

import importlib
import math
import os
import signal
import socket
import sys
import time
from typing import Literal

from haloperf.errors import InputError, SharedError

# Not SLURM_NTASKS: that is the whole allocation's, also for a lone python in a batch script.
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")
_INTERACTIVE_STEP = "4294967290"


def _innermost(variables: tuple[str, ...]) -> tuple[str, int] | None:
    """An mpiexec inside a Slurm step leaves Slurm's variables behind, so its own come first."""
    values = ((name, os.environ.get(name, "")) for name in variables)
    return next(((name, int(value)) for name, value in values if value.isdecimal()), None)


def task_number() -> int:
    """Return this process's number in its launch. Task 0 speaks for the job."""
    return (_innermost(_RANKS) or ("", 0))[1]


def task_count() -> int:
    """Return the size of this process's launch, as far as the launcher tells it."""
    return (_innermost(_SIZES) or ("", 1))[1]


def is_task() -> bool:
    """Tell whether a launcher started this process. A batch script and salloc's shell have a rank, but no size."""
    in_shell = os.environ.get("SLURM_STEP_ID") == _INTERACTIVE_STEP
    variable = (_innermost(_SIZES) or _innermost(_RANKS[:-1]) or ("", 0))[0]
    return bool(variable) and not (in_shell and variable.startswith("SLURM"))


def load_mpi(thread_level: Literal["single", "funneled"] | None) -> None:
    """Load the library, and start it unless the level is None. The default level would put locks into every call."""
    try:
        import mpi4py

        mpi4py.rc.initialize, mpi4py.rc.thread_level = thread_level is not None, thread_level or "single"
        importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"mpi4py finds no MPI library ({str(error).splitlines()[0]}). On a cluster, load the site's MPI "
            "module; elsewhere, run 'pip install mpich'."
        ) from error


def require_matching_launcher(world_size: int, vendor: str) -> None:
    """Refuse to be one of N separate one-rank jobs."""
    variable, tasks = _innermost(_SIZES) or ("", 1)
    if world_size > 1 or (tasks <= 1 and (variable or not task_number())):
        return
    if variable.startswith("SLURM"):
        plugin = "pmix" if vendor == "Open MPI" else "pmi2"
        fix = f"Use 'srun --mpi={plugin}' ('srun --mpi=list' shows the choices), or {vendor}'s own mpiexec"
    else:
        fix = f"Use the mpiexec that belongs to {vendor}, the library that mpi4py has loaded"
    started = f"{tasks} tasks ({variable})" if variable else "several tasks"
    message = f"The launcher started {started}, but MPI sees each as a job of one rank, so no halo would be exchanged."
    # Without the size, task 0 cannot know, so the others must speak.
    raise (SharedError if variable else InputError)(f"{message} {fix}.")


def end_launch(message: str) -> None:
    """End a launch of several tasks before MPI has started. Returns if this process is alone.

    The other tasks may be waiting for this one in MPI_Init. Launchers end them only after a death by signal.
    """
    task = task_number()
    if task or task_count() > 1:
        time.sleep(math.log2(1 + task))  # If all fail, the first ends the launch before the others speak.
        print(f"haloperf: error: task {task} on {socket.gethostname()}: {message}", file=sys.stderr, flush=True)
        signal.raise_signal(signal.SIGTERM)
