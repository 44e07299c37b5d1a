"""The functions that a user's program calls. Nothing is loaded or read before the first call."""

import collections
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeAlias, TypeVar, cast

from haloperf.errors import InputError
from haloperf.recording import regions

if TYPE_CHECKING:
    from mpi4py import MPI

    from haloperf.recording import recorder

_P = ParamSpec("_P")
_Q = ParamSpec("_Q")
_R = TypeVar("_R")
_S = TypeVar("_S")
Neighbours: TypeAlias = Mapping[int, int] | Iterable[int] | None

# The limit bounds the memory of a program that never pops.
_pushed: collections.deque[regions.Region] = collections.deque(maxlen=1000)
_is_off = False  # Spares push_region and pop_region a call when recording is off.


@functools.cache
def _recorder() -> "recorder.Recorder | None":
    """Return the process's recorder, or None if recording is off.

    It is global, because the modules of a model cannot pass it to each other.
    """
    global _is_off
    mode = os.environ.get("HALOPERF_MODE", "").strip() or "real"
    _is_off = mode == "off"
    if _is_off:
        return None
    from haloperf.recording import recorder, termination

    recording = recorder.Recorder(mode)
    # The recorder of MPI calls saves its own recording.
    termination.guard(None if recording.state.forwarder else functools.partial(_rescue, recording))
    return recording


def _rescue(recording: "recorder.Recorder", hold_the_program: Callable[[], None]) -> None:
    from haloperf.recording import storing

    storing.rescue(recording, _folder(None), hold_the_program)


def _folder(out: str | os.PathLike[str] | None) -> Path | None:
    folder = os.environ.get("HALOPERF_OUT") or out
    return None if folder is None else Path(folder)


def _cached(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Cache a function and keep its signature. A call with known arguments then runs no Python code."""
    return cast(Callable[_P, _R], functools.lru_cache(maxsize=4096)(function))


@_cached
def region(name: str, *, device: bool = False) -> regions.Region:
    """Time a `with` block or a decorated function. `device` times its kernels by CUDA events."""
    if not isinstance(name, str) or not name.strip():
        raise InputError(f'A region needs a name, as in region("advection"), and got {name!r}.')
    if recording := _recorder():
        return recording.region(name, device=device)
    return regions.Region()


def push_region(name: str, device: bool = False) -> None:
    """Open a region, as `Kokkos::Profiling::pushRegion` does."""
    if not _is_off:
        # The cache finds a call without keywords faster.
        opened = region(name, device=True) if device else region(name)
        _pushed.append(opened)
        opened.__enter__()


def pop_region() -> None:
    """Close the last region that was pushed."""
    if _pushed:
        _pushed.pop().__exit__(None, None, None)
    elif not _is_off:
        _count_stray_pop()


def _count_stray_pop() -> None:
    if recording := _recorder():
        recording.stray_pops += 1


def mark_step() -> None:
    """End one step and begin the next. Every rank must mark the same steps."""
    if recording := _recorder():
        recording.mark_step()


def use_communicator(comm: "MPI.Intracomm") -> None:
    """Name the ranks that step, if they are not all of COMM_WORLD. Call it before anything else."""
    if recording := _recorder():
        recording.state.peers.use(comm)


def wrap_exchange(
    function: Callable[_P, _R],
    *,
    name: str | None = None,
    neighbours: Neighbours = None,
    instead: Callable[_P, _R] | None = None,
) -> Callable[_P, _R | None]:
    """Make a blocking exchange obey the halo mode, and time it.

    `neighbours` are the ranks that it receives from, or map them to the bytes; by default they are all others.
    A mode that skips the exchange returns None, or what `instead` returns.
    """
    recording = _recorder()
    if recording is None:
        return function
    point = recording.point(name or getattr(function, "__name__", "exchange"), neighbours)

    @functools.wraps(function)
    def wrapped(*args: _P.args, **kwargs: _P.kwargs) -> _R | None:
        return point.whole(function, args, kwargs, instead)

    return wrapped


def wrap_split_exchange(
    start: Callable[_P, _R], finish: Callable[_Q, _S], *, name: str, neighbours: Neighbours = None
) -> tuple[Callable[_P, _R | None], Callable[_Q, _S | None]]:
    """Wrap an exchange in two calls, between which the program works, as `wrap_exchange` wraps a blocking one."""
    recording = _recorder()
    if recording is None:
        return start, finish
    point = recording.point(name, neighbours)

    @functools.wraps(start)
    def wrapped_start(*args: _P.args, **kwargs: _P.kwargs) -> _R | None:
        return point.start(start, args, kwargs)

    @functools.wraps(finish)
    def wrapped_finish(*args: _Q.args, **kwargs: _Q.kwargs) -> _S | None:
        return point.finish(finish, args, kwargs)

    return wrapped_start, wrapped_finish


def wrap_icon4py(exchange: _R) -> _R:
    """Make icon4py's exchange runtime obey the halo mode, and time it and every GT4Py program. Collective."""
    if recording := _recorder():
        from haloperf.recording import icon4py

        icon4py.attach(recording, exchange)
    return exchange


def store(out: str | os.PathLike[str] | None = None) -> Path | None:
    """Store the steps so far as a run, and return its folder, or None if recording is off. Collective.

    HALOPERF_OUT takes the place of `out`, so that a sweep can choose it. A rank that gives up waiting for the others
    leaves its steps for the last of them to store, and also returns None.
    """
    recording = _recorder()
    if recording is None:
        return None
    from haloperf.recording import storing

    return storing.store(recording, _folder(out))
