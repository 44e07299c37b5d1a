"""One task of `haloperf record`: claim the folder, run the program with the recorder, and name its call sites.

The tasks never talk to each other. Each writes files of its own, and the first also writes those that all share.
"""

import contextlib
import dataclasses
import datetime
import itertools
import logging
import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Final

import msgspec

from haloperf import documents, units, version
from haloperf.calls import facts, stacks, symbols
from haloperf.errors import HaloperfError, InputError
from haloperf.recording import forwarding
from haloperf.recording.pmpi import building, supervising
from haloperf.results import environment, run
from haloperf.system import launcher, machine

_BYTES_VARIABLE: Final = "HALOPERF_RECORDER_BYTES"
_HOOKS = Path(__file__).with_name("hooks")
_BINDINGS_HOOK = "haloperf_bindings:install"

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Request:
    """The options of `record`. `icon4py` is the halo mode under which icon4py is to run, if it is to be hooked."""

    command: Sequence[str]
    out: Path | None
    step: str | None
    most_bytes: int
    icon4py: str | None


def record(request: Request) -> int:
    """Record a program. Return its exit code, or minus the signal that ended it."""
    try:
        if not shutil.which(request.command[0]):
            raise InputError(f"{request.command[0]} is not a program that can be run.{_hint(request.command[0])}")
        library = building.library()
        folder = _claim(request)
        exit_code = supervising.run(request.command, _programs_environment(request, library, folder))
    except HaloperfError as error:
        launcher.end_launch(str(error))  # The other tasks may be waiting in MPI_Init.
        raise
    try:
        _finish(folder, exit_code)
    except HaloperfError as error:
        if exit_code == 0 and isinstance(error, InputError):
            raise
        _log.warning("%s", error)
    return exit_code


def _hint(program: str) -> str:
    if not Path(program).is_file():
        return ""
    return (
        f" Try: python {program}" if program.endswith(".py") else f" Try ./{program}, and check that it is executable."
    )


def _claim(request: Request) -> Path:
    """Make the folder this launch's. Without a name for it, all tasks count up to the same free one."""
    named = request.out or os.environ.get(environment.OUT)
    numbered = (environment.DEFAULT_PARENT / f"recording-{number}" for number in itertools.count(1))
    folder = Path(named) if named else next(filter(_is_free, numbered))
    try:
        if not _is_free(folder):
            raise FileExistsError
        for name in (facts.RANKS_FOLDER, facts.TASKS_FOLDER):
            (folder / name).mkdir(parents=True, exist_ok=True)
        with _task_file(folder).open("xb") as file:
            file.write(msgspec.json.encode(_task(exit_code=None)))
    except FileExistsError as error:
        raise InputError(f"{folder} already holds a run, or is a file. Choose another --out.") from error
    except OSError as error:
        raise InputError(f"The output folder {folder} cannot be written: {error.strerror}.") from error
    if launcher.task_number() == 0:
        documents.write_whole(folder / run.RUN_FILE, documents.as_json(_launch(request)))
    return folder


def _is_free(folder: Path) -> bool:
    """Tell whether a folder holds no run, but for what this launch's other tasks have begun."""
    if os.path.lexists(_task_file(folder)):
        return False
    if not os.path.lexists(folder / run.RUN_FILE):
        return True
    try:
        launch = msgspec.json.decode((folder / run.RUN_FILE).read_bytes(), type=facts.Launch)
    except (OSError, msgspec.MsgspecError):
        return False
    return launcher.task_number() > 0 and launch.tasks == launcher.task_count()


def _task_file(folder: Path) -> Path:
    return folder / facts.TASKS_FOLDER / f"{launcher.task_number()}.json"


def _task(exit_code: int | None) -> facts.Task:
    return facts.Task(environment=environment.recorded(os.environ), exit_code=exit_code)


def _launch(request: Request) -> facts.Launch:
    return facts.Launch(
        format=run.CALLS_FORMAT_VERSION,
        started=datetime.datetime.now().astimezone(),
        command=environment.without_secrets(request.command),
        tasks=launcher.task_count(),
        step=request.step,
        most_bytes=request.most_bytes,
        icon4py=request.icon4py,
        machine=machine.describe(),
        libraries={"haloperf": version.VERSION},
    )


def _programs_environment(request: Request, library: Path, folder: Path) -> dict[str, str]:
    # `os.environ` would also hold what Python has set for itself, such as LC_CTYPE.
    entries = (os.fsdecode(entry).partition("=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
    variables = {name: value for name, _, value in entries if name}
    variables.pop(environment.OUT, None)  # It has named this recording, so `store` must not take it too.

    def prepend(name: str, value: object, separator: str = os.pathsep) -> None:
        variables[name] = separator.join(filter(None, [str(value), variables.get(name)]))

    # LD_PRELOAD is split at blanks and colons, and has no way to quote them.
    is_plain = not set(str(library)) & set(" :$")
    prepend("LD_PRELOAD", library if is_plain else f"/proc/{os.getpid()}/fd/{os.open(library, os.O_RDONLY)}")
    variables[forwarding.FOLDER_VARIABLE] = str((folder / facts.RANKS_FOLDER).absolute())
    variables[_BYTES_VARIABLE] = str(request.most_bytes)
    prepend("PYTHONPATH", _HOOKS / "bindings")
    prepend("PY2FGEN_EXTRA_CALLABLES", _BINDINGS_HOOK, ",")
    if request.icon4py:
        prepend("PYTHONPATH", _HOOKS / "icon4py")
        variables[environment.MODE] = request.icon4py
    return variables


def _finish(folder: Path, exit_code: int) -> None:
    """Note how the program ended. The first task also names the call sites, while the program's files are the same."""
    rank_files = facts.files_of_ranks(folder)
    if not rank_files:
        _give_back(folder)
        raise InputError(f"The program made no MPI call that could be seen, not even MPI_Init. {facts.NO_CALLS_REMEDY}")
    documents.write_whole(_task_file(folder), msgspec.json.encode(_task(exit_code)))
    if launcher.task_number() != 0:
        return

    addresses: dict[str, facts.NativeFrame] = {}
    has_sites = False
    for file in rank_files:
        with contextlib.suppress(OSError, ValueError):  # `explain` says what is wrong with it.
            rank_facts = facts.read(file)
            addresses |= {symbols.key_of(address): address for address in stacks.addresses_to_name(rank_facts)}
            was_cut_short = not any(isinstance(fact, facts.End) for fact in rank_facts)
            has_sites |= was_cut_short or any(isinstance(fact, facts.Site | facts.OtherThreads) for fact in rank_facts)
    if len(rank_files) > 1 and not has_sites:
        raise InputError(f"The program made no MPI call that could be seen after MPI_Init. {facts.NO_CALLS_REMEDY}")
    documents.write_whole(folder / facts.SYMBOLS_FILE, msgspec.json.encode(symbols.look_up(addresses.values())))
    _log.info("to see where the time went: haloperf explain %s", units.printable(shlex.quote(str(folder))))


def _give_back(folder: Path) -> None:
    """Remove what this task has written, so that the same command can be tried again."""
    with contextlib.suppress(OSError):
        _task_file(folder).unlink()
        if launcher.task_number() == 0:
            (folder / run.RUN_FILE).unlink()
        for emptied in (folder / facts.TASKS_FOLDER, folder / facts.RANKS_FOLDER, folder):
            emptied.rmdir()
