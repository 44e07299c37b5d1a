"""An exchange point in a user's program, in each halo mode."""

import operator
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeVar

from haloperf.errors import InputError
from haloperf.recording import gpu, regions
from haloperf.recording.regions import Mark

if TYPE_CHECKING:
    from haloperf.recording import recorder

MOST_ASSUMED_RANKS: Final = 512
_R = TypeVar("_R")


class Halo(NamedTuple):
    """What one rank receives from whom, in points of `bytes_per_point`; 0 is unknown. None is from all others."""

    dim: str
    receives: dict[int, int] | None
    bytes_per_point: int
    owned: int = 0

    def senders(self, rank: int, ranks: int) -> dict[int, int]:
        """Spell out who sends. A negative rank is MPI_PROC_NULL."""
        if self.receives is None and ranks > MOST_ASSUMED_RANKS:
            raise InputError(f"On more than {MOST_ASSUMED_RANKS} ranks, every exchange needs its neighbours.")
        listed = dict.fromkeys(range(ranks), 1) if self.receives is None else self.receives
        if (highest := max(listed, default=0)) >= ranks:
            raise InputError(f"Rank {rank} names {highest} as a neighbour, and the ranks are 0 to {ranks - 1}.")
        return {other: size for other, size in listed.items() if other != rank and other >= 0}


def halo_of(name: str, neighbours: Mapping[int, int] | Iterable[int] | None) -> Halo:
    """Read what the user says of an exchange."""
    dim, sized = f"of {name}", isinstance(neighbours, Mapping)
    if neighbours is None:
        return Halo(dim, None, 0)
    try:
        sizes = neighbours if isinstance(neighbours, Mapping) else dict.fromkeys(neighbours, 1)
        return Halo(dim, {operator.index(r): max(1, operator.index(n)) for r, n in sizes.items()}, int(sized))
    except TypeError as error:
        raise InputError(f"The neighbours of {name} must be ranks, or map ranks to bytes: {error}.") from error


class ExchangePoint:
    """A call inside another exchange is part of that one, and is left alone."""

    def __init__(self, own: "recorder.Recorder", name: str, halo: Halo) -> None:
        self._own, self.name, self.halo = own, name, halo
        self._sync, self._post, self._wait = Mark("sync", name), Mark("post", name), Mark("wait", name)
        self._label = own.annotator.around(regions.Region(), name)
        self._is_new = True
        self._partners: tuple[list[int], list[int]] | None = None
        self._requests: list[Any] = []
        self._started_in = own.mode

    def whole(
        self, function: Callable[..., _R], args: Any, kwargs: Any, instead: Callable[..., _R] | None = None
    ) -> _R | None:
        """Exchange in one call, all of which counts as the wait."""
        own = self._own
        if own.in_exchange:
            return function(*args, **kwargs)
        self._begin(args, kwargs)
        own.note((self._wait, time.perf_counter()))
        result = self._call(function, args, kwargs, ends=True)
        return instead(*args, **kwargs) if instead and self._started_in != "real" else result

    def start(self, function: Callable[..., _R], args: Any, kwargs: Any) -> _R | None:
        """Make the first of two calls."""
        if self._own.in_exchange:
            return function(*args, **kwargs)
        self._begin(args, kwargs)
        return self._call(function, args, kwargs, ends=False)

    def finish(self, function: Callable[..., _R], args: Any, kwargs: Any) -> _R | None:
        """Make the second, in the mode of the first."""
        if self._own.in_exchange:
            return function(*args, **kwargs)
        self._own.note((self._wait, time.perf_counter()))
        return self._call(function, args, kwargs, ends=True)

    def _begin(self, args: Any, kwargs: Any) -> None:
        own = self._own
        if self._is_new:
            self._is_new = False
            if gpu.holds_gpu_array([*args, *kwargs.values()]):
                own.use_gpu()
        if self._partners is None and own.asked in ("handshake", "all"):
            senders = list(self.halo.senders(*own.peers.place))
            self._partners = senders, own.peers.receivers(senders, self.name)
        self._started_in = own.mode
        own.note((self._sync, time.perf_counter()))
        if own.gpu and own.mode != "none" and own.peers.place[1] > 1:
            own.gpu.synchronize()
        own.note((self._post, time.perf_counter()))
        if own.mode == "handshake" and self._partners:
            self._requests += own.peers.post_empty(*self._partners)

    def _call(self, function: Callable[..., _R], args: Any, kwargs: Any, *, ends: bool) -> _R | None:
        own = self._own
        own.in_exchange = True
        try:
            if self._started_in == "real":
                with self._label:
                    return function(*args, **kwargs)
            if ends and self._requests:
                own.peers.wait(self._requests, f"the exchange {self.name}")
                self._requests.clear()
            return None
        finally:
            own.in_exchange = False
            own.note((regions.RESUME, time.perf_counter()))
