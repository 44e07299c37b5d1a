"""Starting one job through a launcher, and ending all of it."""

import contextlib
import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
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
    """Arguments, and changes to the environment. None unsets."""

    words: tuple[str, ...]
    env: dict[str, str | None]

    def spelled(self) -> str:
        """Return a line for a shell."""
        unset = [word for name, value in self.env.items() if value is None for word in ("-u", name)]
        assigned = [f"{name}={value}" for name, value in self.env.items() if value is not None]
        return shlex.join([*["env"] * bool(self.env), *unset, *assigned, *self.words])


@dataclasses.dataclass(frozen=True)
class Ending:
    """`exit_code` is None if the job had to be ended."""

    exit_code: int | None
    wall_s: float


def find_launcher(name: str) -> str | None:
    """Look beside Python first: an MPI wheel's mpiexec is there, and belongs to the library that mpi4py loads."""
    return shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]))


def require_launcher(name: str) -> None:
    """Refuse a launcher that does not exist."""
    if not find_launcher(name):
        raise InputError(f"The launcher {name!r} is not on PATH. Load its module, or name another.")


def command(
    launcher: str, setting: sweep.Setting, program: Sequence[str], unrecorded: Mapping[str, str] | None = None
) -> Command:
    """Return the launch of a program on some ranks. `python` is this one, as its environment may not be active."""
    path = find_launcher(launcher) or launcher
    env = setting.env | ({environment.RECORD: ",".join(setting.env)} if setting.env else {}) | dict(unrecorded or {})
    program = [sys.executable if program[0] == "python" else program[0], *program[1:]]
    passing = []
    if Path(path).name == "srun" and os.environ.get("SLURM_EXPORT_ENV", "ALL") != "ALL":
        passing = ["--export=ALL"]
    elif Path(path).with_name("ompi_info").exists() and Path(path).name != "srun":
        # Open MPI passes other variables only to the ranks on its own node.
        passing = [word for name, value in env.items() if value is not None for word in ("-x", name)]
    start = path, "-n", str(setting.ranks), *passing, *setting.launcher_args
    return Command((*start, *setting.wrapper, *program), env)


def execute(job: Command, log: Path, must_end: Callable[[float], bool]) -> Ending:
    """Run until the job ends or `must_end` says so, given the time. None of its processes here is left."""
    marker = str(log.resolve())
    env = {name: value for name, value in {**os.environ, **job.env, _MARKER: marker}.items() if value is not None}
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
    """End the processes of the launches that write to these logs."""
    markers = {str(log.resolve()) for log in logs}

    def marked() -> list[psutil.Process]:
        return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(_MARKER) in markers]

    for end in (psutil.Process.terminate, psutil.Process.kill):
        deadline = time.monotonic() + _GRACE_S
        for process in (left := marked() if markers else []):
            with contextlib.suppress(psutil.Error):
                end(process)
        if not left:
            return
        while marked() and time.monotonic() < deadline:
            time.sleep(_POLL_S)
