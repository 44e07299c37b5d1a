"""The wire carries halo messages between ranks, and applies any injected latency and bandwidth to them."""

import array
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from mpi4py import MPI

from haloperf.replay.exchange import requests, transport
from haloperf.results import faults
from haloperf.system import shared_clock

# One reading of the shared clock, in a buffer that MPI can send.
_Stamp: TypeAlias = "array.array[float]"


def message_tag(route_tag: int) -> int:
    """Return the MPI tag of a route's messages. The tag after it is for their time stamps."""
    return 2 * route_tag


class Wire:
    """Makes transfers. Each route's tag may have one transfer in flight."""

    def __init__(self, comm: MPI.Intracomm, planted: faults.Faults) -> None:
        """Set up the ranks' shared clock. Collective."""
        self.comm = comm
        self.clock = shared_clock.SharedClock(comm)
        self._planted = planted

    def transfer(
        self,
        tag: int,
        send: requests.Parcels,
        receive: requests.Parcels,
        arrived: Callable[[int], object] | None = None,
    ) -> requests.Transfer:
        """Prepare point-to-point messages between this rank and its neighbours."""
        plain = requests.PersistentTransfer(self.comm, message_tag(tag), send, receive, arrived)
        return self._delayed(plain, tag, send, {rank: parcel.nbytes for rank, parcel in receive.items()})

    def delayed(self, plain: requests.Transfer, route: transport.Route, value_bytes: int) -> requests.Transfer:
        """Apply the injected latency and bandwidth to a transfer that a transport has made by itself."""
        received = zip(route.received.ranks, route.received.sizes, strict=True)
        return self._delayed(plain, route.tag, route.sent.ranks, {rank: size * value_bytes for rank, size in received})

    def _delayed(
        self, plain: requests.Transfer, tag: int, targets: Iterable[int], received_bytes: Mapping[int, int]
    ) -> requests.Transfer:
        if not self._planted.delays_messages:
            return plain
        stamp = array.array("d", [0])
        sent_stamps = dict.fromkeys(targets, stamp)
        received_stamps = {rank: array.array("d", [0]) for rank in received_bytes}
        stamping = requests.PersistentTransfer(self.comm, message_tag(tag) + 1, sent_stamps, received_stamps)
        arrivals = [(received_stamps[rank], size / self._planted.bytes_per_s) for rank, size in received_bytes.items()]
        return _Delayed(plain, stamping, stamp, arrivals, self._planted.latency_s, self.clock)


class _Delayed:
    """A transfer that holds back each message, counted from its sender's post, so that overlap can hide the delay.

    `stamping` sends a second, small message that tells when that post was. For each sender, `arrivals` pairs that
    stamp with the time that the bytes take at the injected bandwidth.
    """

    def __init__(
        self,
        plain: requests.Transfer,
        stamping: requests.Transfer,
        stamp: _Stamp,
        arrivals: list[tuple[_Stamp, float]],
        latency_s: float,
        clock: shared_clock.SharedClock,
    ) -> None:
        self._plain = plain
        self._stamping = stamping
        self._stamp = stamp
        self._arrivals = arrivals
        self._latency_s = latency_s
        self._now = clock.now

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
            real_s = now() - max(began, last_post)
            until = self._latency_s + max(posted[0] + max(real_s, bytes_s) for posted, bytes_s in self._arrivals)
            while now() < until:
                pass

    def close(self) -> None:
        self._plain.close()
        self._stamping.close()
