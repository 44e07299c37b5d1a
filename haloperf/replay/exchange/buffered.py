"""Transports that pack into one buffer, hand it to MPI, and unpack from another: `p2p` and `neighbor`."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from haloperf.devices import base
from haloperf.replay.exchange import requests, transport, wire


class _Buffered(abc.ABC):
    """With `reallocate`, all exchanges share one pair of buffers, which is replaced when the size changes."""

    def __init__(self, way: wire.Wire, device: base.Device, held: contextlib.ExitStack, *, reallocate: bool) -> None:
        self._way, self._device, self._held, self._reallocate = way, device, held, reallocate
        self._idle: list[Any] = []

    @abc.abstractmethod
    def _connector(self, route: transport.Route) -> Callable[[Any, Any, base.Unpack], requests.Transfer]:
        """Return what makes a route's transfer from a send and a receive buffer. Collective."""

    def channel(self, route: transport.Route) -> transport.Channel:
        packer, unpacker = self._device.packer(route.sent), self._device.unpacker(route.received)
        connect, sizes = self._connector(route), [route.sent.size, route.received.size]

        def bind(send: Any, receive: Any) -> tuple[base.Launch, requests.Transfer, base.Launch]:
            unpack = unpacker(receive, route.received.starts)
            return packer(send, route.sent.starts), connect(send, receive, unpack), unpack.rest

        if self._reallocate:
            return self._reallocating(sizes, bind)
        pack, transfer, unpack = bind(*map(self._device.message_buffer, sizes))
        self._held.callback(transfer.close)
        return transport.Channel(transfer.post, transfer.wait, pack, unpack)

    def _reallocating(
        self, sizes: list[int], bind: Callable[..., tuple[base.Launch, requests.Transfer, base.Launch]]
    ) -> transport.Channel:
        now: dict[str, Any] = {}

        def pack() -> None:
            if [buffer.size for buffer in self._idle] != sizes:
                self._device.synchronize_stream()  # The last unpack may still read its buffer.
                self._idle = []
            now["buffers"], self._idle = self._idle or [self._device.message_buffer(size) for size in sizes], []
            launch, now["transfer"], now["unpack"] = bind(*now["buffers"])
            launch()

        def unpack() -> None:
            now["transfer"].close()
            if self._idle:  # Another exchange finished meanwhile.
                self._device.synchronize_stream()
            now["unpack"]()
            self._idle = now["buffers"]
            now.clear()

        return transport.Channel(lambda: now["transfer"].post(), lambda: now["transfer"].wait(), pack, unpack)


class PointToPoint(_Buffered):
    """Persistent requests. A device that gains by it unpacks each message as it arrives."""

    def _connector(self, route: transport.Route) -> Callable[[Any, Any, base.Unpack], requests.Transfer]:
        return lambda send, receive, unpack: self._way.transfer(
            route.tag, route.sent.parcels(send), route.received.parcels(receive), unpack.early
        )


class Neighbourhood(_Buffered):
    """MPI_Ineighbor_alltoallv on a graph communicator. Its persistent form needs MPI 4, which Cray MPICH 8 lacks."""

    def _connector(self, route: transport.Route) -> Callable[[Any, Any, base.Unpack], requests.Transfer]:
        graph = self._way.comm.Create_dist_graph_adjacent(route.received.ranks, route.sent.ranks, reorder=False)
        self._held.callback(graph.Free)

        def connect(send: Any, receive: Any, unpack: base.Unpack) -> requests.Transfer:
            sides = (
                (buffer, (layout.sizes, layout.starts), MPI.DOUBLE if buffer.itemsize == 8 else MPI.FLOAT)
                for buffer, layout in ((send, route.sent), (receive, route.received))
            )
            return self._way.delayed(_Collective(graph, *sides), route, send.itemsize)

        return connect


class _Collective:
    def __init__(self, graph: MPI.Distgraphcomm, send: Any, receive: Any) -> None:
        self._graph, self._send, self._receive = graph, send, receive
        self._request = MPI.REQUEST_NULL

    def post(self) -> None:
        self._request = self._graph.Ineighbor_alltoallv(self._send, self._receive)

    def wait(self) -> None:
        self._request.Wait()

    def close(self) -> None:
        pass
