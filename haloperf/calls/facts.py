"""What a recording of format 2 holds besides its calls. docs/runs.md explains it to users.

`haloperf record` stays alive beside each rank, so this module loads no large library.
"""

import datetime
import enum
from pathlib import Path
from typing import Annotated, Final, Literal, TypeAlias

import msgspec

from haloperf.results import run

RANKS_FOLDER: Final = "ranks"
TASKS_FOLDER: Final = "tasks"
SYMBOLS_FILE: Final = "symbols.json"
NO_CALLS_REMEDY: Final = (
    "The recorder sees calls into a shared MPI library of the MPICH family or Open MPI. If the program is linked "
    "statically, link MPI dynamically (on a Cray, set CRAYPE_LINK_TYPE=dynamic). If a script or a container clears "
    "LD_PRELOAD, put 'haloperf record' inside it. Calls through ctypes, as in numba-mpi, pass the recorder by: wrap "
    "those exchanges with the Python API instead."
)

_Number: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=2**20)]
_Nanoseconds: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Mark(enum.IntEnum):
    """What the Python API can note between two MPI calls. Each mark has a name, and may have a value."""

    OPEN_REGION = 1
    OPEN_EXCHANGE = 2
    OPEN_BINDING = 3
    CLOSE = 4  # The innermost of those. The value is the time of its kernels in nanoseconds, if that is known.
    STEP = 5  # A step ends, if one is under way, and the next begins. The name is its halo mode.
    PAUSE = 6  # A step ends, and none begins.
    DISCARD = 7  # What began at the last mark is no step.
    LAST = 8  # The recorder adds this when MPI ends.
    EDGE = 9  # Readers add this where a stretch of the recording begins or ends.


class Launch(run.Record, frozen=True):
    """The content of `run.json`, which the first task writes before the program starts."""

    format: int
    started: datetime.datetime
    command: tuple[str, ...]
    tasks: int
    step: str | None
    most_bytes: int
    icon4py: str | None
    machine: dict[str, str]
    libraries: dict[str, str]


class Task(run.Record, frozen=True):
    """One process of the launcher. `exit_code` is negative for a signal, and None until the program has ended."""

    environment: dict[str, str]
    exit_code: int | None = None


class _Fact(msgspec.Struct, frozen=True, tag_field="type"):
    """One line of a rank's file of facts."""


class Rank(_Fact, frozen=True, tag="rank"):
    """Ranks with the same `clock` read the same clock. `began_ns` is the end of MPI_Init on it."""

    rank: _Number
    ranks: Annotated[int, msgspec.Meta(ge=1, le=2**20)]
    host: str
    cpus: Annotated[str, msgspec.Meta(pattern=r"^(\d{1,4}(-\d{1,4})?(,|$))*$")]
    library: str
    clock: int
    began_ns: _Nanoseconds


class NativeFrame(_Fact, frozen=True, tag="native"):
    """An address in a file of code. `size` and `modified` tell whether the file is still the same."""

    frame: int
    file: str
    offset: int
    size: int
    modified: int
    interpreter: bool


class PythonFrame(_Fact, frozen=True, tag="python"):
    """A line of a Python function."""

    frame: int
    function: str
    file: str
    line: int


class Site(_Fact, frozen=True, tag="site"):
    """An MPI function, with the frames that called it from the innermost on."""

    site: _Number
    function: str
    native: tuple[int, ...]
    python: tuple[int, ...]


class Name(_Fact, frozen=True, tag="name"):
    """The name of some marks."""

    number: _Number
    name: str


class Sampler(_Fact, frozen=True, tag="sampler"):
    """The rank has a Python interpreter. A period of 0 says that it could not be sampled from here on."""

    period_ns: _Nanoseconds


class OtherThreads(_Fact, frozen=True, tag="other-threads"):
    """The calls of one function so far, by the threads that did not start MPI."""

    function: str
    calls: int
    total_ns: _Nanoseconds


class Halo(_Fact, frozen=True, tag="halo"):
    """What one of icon4py's exchanges moves: fields with these `levels`, on a dimension of which the rank owns some."""

    exchange: str
    dim: Literal["cell", "edge", "vertex"]
    levels: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]
    owned_cells: run.Count


class HaloMode(_Fact, frozen=True, tag="mode"):
    """The mode in which the Python API runs the exchanges that it has wrapped, until a step mark says otherwise."""

    mode: run.Mode


class End(_Fact, frozen=True, tag="end"):
    """The rank's recording ended in good order."""

    how: Literal["finalize", "abort", "exit"]
    ended_ns: _Nanoseconds
    has_gpu_driver: bool


Fact: TypeAlias = Rank | NativeFrame | PythonFrame | Site | Name | Sampler | OtherThreads | Halo | HaloMode | End
_DECODER: "msgspec.json.Decoder[Fact]" = msgspec.json.Decoder(Fact)


def files_of_ranks(folder: Path) -> list[Path]:
    """List a recording's files of facts."""
    return list((folder / RANKS_FOLDER).glob("*.facts"))


def read(file: Path) -> list[Fact]:
    """Read a rank's facts. A kill or a full disk may have cut the last line short, and it is then left out."""
    whole_lines, _, _ = file.read_text("utf-8", errors="replace").rpartition("\n")
    return _DECODER.decode_lines(whole_lines)
