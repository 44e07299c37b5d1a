"""The places at which a user's program exchanges halos, and what happens there in each halo mode."""

import operator
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final, NamedTuple, TypeVar

from haloperf.calls import facts
from haloperf.errors import InputError
from haloperf.recording import gpu, regions, state
from haloperf.recording.regions import Mark

MOST_ASSUMED_RANKS: Final = 512
_R = TypeVar("_R")


class Halo(NamedTuple):
    """What one rank receives in an exchange.

    `receives` maps each sender to its number of points, and is None if the senders are unknown. `bytes_per_point`
    and `owned`, the number of points that the rank owns, are 0 if they are unknown.
    """

    dim: str
    receives: dict[int, int] | None
    bytes_per_point: int
    owned: int = 0

    def senders(self, rank: int, rank_count: int) -> dict[int, int]:
        """Map the other ranks that send to this one to their points. If they are unknown, all ranks count."""
        receives = self.receives
        if receives is None:
            if rank_count > MOST_ASSUMED_RANKS:
                raise InputError(f"On more than {MOST_ASSUMED_RANKS} ranks, every exchange needs its neighbours.")
            receives = dict.fromkeys(range(rank_count), 1)
        highest = max(receives, default=0)
        if highest >= rank_count:
            raise InputError(f"Rank {rank} names {highest} as a neighbour, and the ranks are 0 to {rank_count - 1}.")
        # A negative rank is MPI_PROC_NULL.
        return {sender: points for sender, points in receives.items() if sender != rank and sender >= 0}


def halo_of(name: str, neighbours: Mapping[int, int] | Iterable[int] | None) -> Halo:
    """Turn the `neighbours` argument of a wrapper into a halo. Sizes in bytes become points of one byte."""
    dim = f"of {name}"
    if neighbours is None:
        return Halo(dim, receives=None, bytes_per_point=0)
    try:
        if isinstance(neighbours, Mapping):
            sizes = {operator.index(rank): max(1, operator.index(size)) for rank, size in neighbours.items()}
            return Halo(dim, receives=sizes, bytes_per_point=1)
        return Halo(dim, receives={operator.index(rank): 1 for rank in neighbours}, bytes_per_point=0)
    except TypeError as error:
        raise InputError(f"The neighbours of {name} must be ranks, or map ranks to bytes: {error}.") from error


class _Partners(NamedTuple):
    """The ranks with which this one shakes hands."""

    senders: list[int]
    receivers: list[int]


class ExchangePoint:
    """Times the calls of one exchange, and skips them or replaces them by a handshake as the mode demands.

    A call from inside another exchange is part of that exchange, and is passed on untouched.
    """

    def __init__(self, program: state.ProgramState, name: str, halo: Halo) -> None:
        self.name = name
        self.halo = halo
        self._program = program
        self._sync_mark = Mark("sync", name)
        self._post_mark = Mark("post", name)
        self._wait_mark = Mark("wait", name)
        self._annotation = program.annotator.around(regions.Region(), name)
        self._is_first_call = True
        self._partners: _Partners | None = None
        self._handshake_requests: list[Any] = []
        self._mode_at_start = program.mode

    def whole(
        self, function: Callable[..., _R], args: Any, kwargs: Any, instead: Callable[..., _R] | None = None
    ) -> _R | None:
        """Exchange in one call, all of which counts as the wait. If the mode skips the call, call `instead`."""
        program = self._program
        if program.in_exchange:
            return function(*args, **kwargs)
        self._sync_and_post(args, kwargs)
        program.note((self._wait_mark, time.perf_counter()))
        result = self._call(function, args, kwargs, ends_exchange=True)
        if instead and self._mode_at_start != "real":
            return instead(*args, **kwargs)
        return result

    def start(self, function: Callable[..., _R], args: Any, kwargs: Any) -> _R | None:
        """Make the first call of a split exchange, which counts as the post."""
        if self._program.in_exchange:
            return function(*args, **kwargs)
        self._sync_and_post(args, kwargs)
        return self._call(function, args, kwargs, ends_exchange=False)

    def finish(self, function: Callable[..., _R], args: Any, kwargs: Any) -> _R | None:
        """Make the second call of a split exchange, which counts as the wait. It obeys the mode of the first."""
        if self._program.in_exchange:
            return function(*args, **kwargs)
        self._program.note((self._wait_mark, time.perf_counter()))
        return self._call(function, args, kwargs, ends_exchange=True)

    def _sync_and_post(self, args: Any, kwargs: Any) -> None:
        """Wait for the GPU and start the handshake, if the mode has those."""
        program = self._program
        if self._is_first_call:
            self._is_first_call = False
            if program.forwarder:
                program.forwarder.fact(facts.HaloMode(program.mode))
            if gpu.holds_gpu_array([*args, *kwargs.values()]):
                program.use_gpu()
        if self._partners is None and program.requested_mode in ("handshake", "all"):
            self._partners = self._find_partners()
        self._mode_at_start = program.mode
        program.note((self._sync_mark, time.perf_counter()))
        if program.gpu and program.mode != "none" and program.peers.size > 1:
            program.gpu.synchronize()
        program.note((self._post_mark, time.perf_counter()))
        if program.mode == "handshake" and self._partners:
            self._handshake_requests += program.peers.post_empty(self._partners.senders, self._partners.receivers)

    def _find_partners(self) -> _Partners:
        """Ask the other ranks which of them receive from this one. Collective."""
        peers = self._program.peers
        senders = list(self.halo.senders(peers.rank, peers.size))
        return _Partners(senders, peers.receivers(senders, self.name))

    def _call(self, function: Callable[..., _R], args: Any, kwargs: Any, *, ends_exchange: bool) -> _R | None:
        """Call the user's function in mode `real`. In other modes, only finish a handshake that is due."""
        program = self._program
        program.in_exchange = True
        try:
            if self._mode_at_start == "real":
                with self._annotation:
                    return function(*args, **kwargs)
            if ends_exchange and self._handshake_requests:
                program.peers.wait(self._handshake_requests, f"the exchange {self.name}")
                self._handshake_requests.clear()
            return None
        finally:
            program.in_exchange = False
            program.note((regions.RESUME, time.perf_counter()))
