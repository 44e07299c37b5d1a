"""The way between ranks, with any injected latency and bandwidth."""

import array
from collections.abc import Callable, Iterable, Mapping

from mpi4py import MPI

from haloperf.replay.exchange import requests, transport
from haloperf.results import faults
from haloperf.system import shared_clock


class Wire:
    """Makes transfers. Each tag may have one in flight."""

    def __init__(self, comm: MPI.Intracomm, planted: faults.Faults) -> None:
        """Collective."""
        self.comm, self.clock, self._planted = comm, shared_clock.SharedClock(comm), planted

    def transfer(
        self,
        tag: int,
        send: requests.Parcels,
        receive: requests.Parcels,
        arrived: Callable[[int], object] | None = None,
    ) -> requests.Transfer:
        """Prepare point-to-point messages between this rank and its neighbours."""
        plain = requests.PersistentTransfer(self.comm, 2 * tag, send, receive, arrived)
        return self._delayed(plain, tag, send, {rank: parcel.nbytes for rank, parcel in receive.items()})

    def delayed(self, plain: requests.Transfer, route: transport.Route, value_bytes: int) -> requests.Transfer:
        """Subject another kind of transfer to the faults."""
        received = zip(route.received.ranks, route.received.sizes, strict=True)
        return self._delayed(plain, route.tag, route.sent.ranks, {rank: size * value_bytes for rank, size in received})

    def _delayed(
        self, plain: requests.Transfer, tag: int, targets: Iterable[int], received_bytes: Mapping[int, int]
    ) -> requests.Transfer:
        if not self._planted.delays_messages:
            return plain
        stamp, stamps = array.array("d", [0]), {rank: array.array("d", [0]) for rank in received_bytes}
        stamping = requests.PersistentTransfer(self.comm, 2 * tag + 1, dict.fromkeys(targets, stamp), stamps)
        arrivals = [(stamps[rank], size / self._planted.bytes_per_s) for rank, size in received_bytes.items()]
        return _Delayed(plain, stamping, stamp, arrivals, self._planted.latency_s, self.clock)


class _Delayed:
    """Holds back each message's arrival, counted from its sender's post, so that overlap can hide the delay.

    A second, small message tells when that post was. `arrivals` pairs it with the least time for the bytes.
    """

    def __init__(
        self,
        plain: requests.Transfer,
        stamping: requests.Transfer,
        stamp: "array.array[float]",
        arrivals: "list[tuple[array.array[float], float]]",
        latency_s: float,
        shared: shared_clock.SharedClock,
    ) -> None:
        self._plain, self._stamping, self._stamp = plain, stamping, stamp
        self._arrivals, self._latency_s, self._now = arrivals, latency_s, shared.now

    def post(self) -> None:
        self._stamp[0] = self._now()
        self._stamping.post()
        self._plain.post()

    def wait(self) -> None:
        now = self._now
        began = now()
        self._stamping.wait()
        self._plain.wait()
        if self._arrivals:
            # The real transfer comes on top of the latency, and not inside it.
            last_post = max(posted[0] for posted, _ in self._arrivals)
            own_s = now() - max(began, last_post)
            until = self._latency_s + max(posted[0] + max(own_s, bytes_s) for posted, bytes_s in self._arrivals)
            while now() < until:
                pass

    def close(self) -> None:
        self._plain.close()
        self._stamping.close()
