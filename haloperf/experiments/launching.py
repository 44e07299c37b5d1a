"""Starting one job through a launcher, and ending all of it."""

import contextlib
import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

import psutil

from haloperf.errors import InputError
from haloperf.results import environment, sweep

# Launchers put ranks into sessions of their own, so only an inherited variable finds them all.
_MARKER = "HALOPERF_LAUNCH"
_POLL_S = 0.02
_GRACE_S = 3.0  # For the launcher to end the ranks on other nodes.


@dataclasses.dataclass(frozen=True)
class Command:
    """A command's words, and its changes to the environment. A variable whose value is None is unset."""

    words: tuple[str, ...]
    env: dict[str, str | None]

    def spelled(self) -> str:
        """Spell the command as a line for a shell."""
        if not self.env:
            return shlex.join(self.words)
        unsetting = []
        assignments = []
        for name, value in self.env.items():
            if value is None:
                unsetting += ["-u", name]
            else:
                assignments.append(f"{name}={value}")
        return shlex.join(["env", *unsetting, *assignments, *self.words])


@dataclasses.dataclass(frozen=True)
class Ending:
    """How a job ended. `exit_code` is None if it did not end by itself."""

    exit_code: int | None
    wall_s: float


def find_launcher(name: str) -> str | None:
    """Return a launcher's path, or None if there is no such program.

    Python's folder is searched before PATH: an MPI wheel's mpiexec is there, and belongs to the library that mpi4py
    loads.
    """
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH", "")]
    return shutil.which(name, path=os.pathsep.join(folders))


def require_launcher(name: str) -> None:
    """Refuse a launcher that does not exist."""
    if not find_launcher(name):
        raise InputError(f"The launcher {name!r} is not on PATH. Load its module, or name another.")


def is_open_mpi(launcher: Path) -> bool:
    """Tell whether an mpiexec is Open MPI's. Debian keeps MPICH's, which is Hydra, in the same folder."""
    return launcher.with_name("ompi_info").exists() and "hydra" not in launcher.resolve().name


def command(
    launcher: str, setting: sweep.Setting, program: Sequence[str], unrecorded: Mapping[str, str] | None = None
) -> Command:
    """Return the command that launches a program with a setting.

    The ranks are told to store the setting's variables, but not the `unrecorded` ones. A program named `python` or
    `haloperf` is this very interpreter's, because its environment may not be active.
    """
    path = find_launcher(launcher) or launcher
    env = dict(setting.env)
    if setting.env:
        env[environment.RECORD] = ",".join(setting.env)
    env.update(unrecorded or {})
    own_programs = {"python": (sys.executable,), "haloperf": (sys.executable, "-m", "haloperf")}
    executable = own_programs.get(program[0], program[:1])
    launcher_words = (path, "-n", str(setting.ranks), *_flags_to_pass_on(env, Path(path)), *setting.launcher_args)
    return Command((*launcher_words, *setting.wrapper, *executable, *program[1:]), env)


def execute(job: Command, log: Path, must_end: Callable[[float], bool]) -> Ending:
    """Run a job until it ends, or until `must_end` is true of the seconds that have passed.

    Afterwards none of its processes is left on this node.
    """
    variables = {**os.environ, **job.env, _MARKER: _marker_of(log)}
    env = {name: value for name, value in variables.items() if value is not None}
    began = time.monotonic()
    with log.open("wb") as file:
        process = subprocess.Popen(
            job.words, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
        )
    try:
        while process.poll() is None and not must_end(time.monotonic() - began):
            time.sleep(_POLL_S)
        return Ending(process.returncode, time.monotonic() - began)
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
        process.kill()
        process.wait()
        end_leftovers([log])


def end_leftovers(logs: Iterable[Path]) -> None:
    """End the processes of the launches that write to these logs. Those that do not end when asked are killed."""
    markers = {_marker_of(log) for log in logs}
    if not markers:
        return
    for end in (psutil.Process.terminate, psutil.Process.kill):
        deadline = time.monotonic() + _GRACE_S
        leftovers = _marked_processes(markers)
        if not leftovers:
            return
        for process in leftovers:
            with contextlib.suppress(psutil.Error):
                end(process)
        while _marked_processes(markers) and time.monotonic() < deadline:
            time.sleep(_POLL_S)


def _flags_to_pass_on(env: Mapping[str, str | None], launcher: Path) -> list[str]:
    """Return the flags that a launcher needs to pass these variables on to every rank."""
    if launcher.name == "srun":
        exports_all = os.environ.get("SLURM_EXPORT_ENV", "ALL") == "ALL"
        return [] if exports_all else ["--export=ALL"]
    flags = []
    if is_open_mpi(launcher):
        # Open MPI passes other variables only to the ranks on its own node.
        for name, value in env.items():
            if value is not None:
                flags += ["-x", name]
    return flags


def _marker_of(log: Path) -> str:
    return str(log.resolve())


def _marked_processes(markers: Collection[str]) -> list[psutil.Process]:
    marked = []
    for process in psutil.process_iter(["environ"]):
        variables = process.info["environ"] or {}  # Those of another user's process cannot be read.
        if variables.get(_MARKER) in markers:
            marked.append(process)
    return marked
