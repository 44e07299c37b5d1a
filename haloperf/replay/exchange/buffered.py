"""Transports that pack into one buffer, hand it to MPI, and unpack from another: `p2p` and `neighbor`."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from mpi4py import MPI

from haloperf.devices import base, messages
from haloperf.replay.exchange import requests, transport, wire

# Makes a route's transfer from a send buffer, a receive buffer and the unpack of the latter.
_Connect: TypeAlias = Callable[[Any, Any, base.Unpack], requests.Transfer]


class _BoundPhases(NamedTuple):
    """The phases of an exchange, bound to one pair of buffers."""

    pack: base.Launch
    transfer: requests.Transfer
    unpack: base.Launch


_Bind: TypeAlias = Callable[[Any, Any], _BoundPhases]


class _BufferPool:
    """One pair of buffers that all exchanges share, and that is replaced whenever other sizes are needed."""

    def __init__(self, device: base.Device) -> None:
        self._device = device
        self._idle: list[Any] = []

    def take(self, sizes: list[int]) -> list[Any]:
        """Hand out a send and a receive buffer."""
        if [buffer.size for buffer in self._idle] != sizes:
            self._device.synchronize_stream()  # The last unpack may still read its buffer.
            self._idle = []  # The old pair is freed before the new one is allocated.
            return [self._device.message_buffer(size) for size in sizes]
        buffers = self._idle
        self._idle = []
        return buffers

    def put_back(self, buffers: list[Any], unpack: base.Launch) -> None:
        """Launch the unpack of a pair, and keep that pair in place of any other."""
        if self._idle:  # Another exchange finished meanwhile, and its unpack may still read the pair that is dropped.
            self._device.synchronize_stream()
        unpack()
        self._idle = buffers


class _ReallocatingPhases:
    """The phases of an exchange that takes its buffers from the pool, and makes its requests anew, on every call."""

    _buffers: list[Any]
    _bound: _BoundPhases

    def __init__(self, pool: _BufferPool, sizes: list[int], bind: _Bind) -> None:
        self._pool = pool
        self._sizes = sizes
        self._bind = bind

    def pack(self) -> None:
        self._buffers = self._pool.take(self._sizes)
        self._bound = self._bind(*self._buffers)
        self._bound.pack()

    def post(self) -> None:
        self._bound.transfer.post()

    def wait(self) -> None:
        self._bound.transfer.wait()

    def unpack(self) -> None:
        self._bound.transfer.close()
        self._pool.put_back(self._buffers, self._bound.unpack)
        del self._buffers, self._bound  # Only the pool may keep the buffers alive.


class _Buffered(abc.ABC):
    """A transport whose exchanges each keep a pair of buffers, or with `reallocate` share one through a pool."""

    def __init__(self, way: wire.Wire, device: base.Device, held: contextlib.ExitStack, *, reallocate: bool) -> None:
        self._way = way
        self._device = device
        self._held = held
        self._pool = _BufferPool(device) if reallocate else None

    @abc.abstractmethod
    def _connector(self, route: transport.Route) -> _Connect:
        """Set up what a route needs whatever its buffers are. Collective."""

    def channel(self, route: transport.Route) -> transport.Channel:
        packer = self._device.packer(route.sent)
        unpacker = self._device.unpacker(route.received)
        connect = self._connector(route)

        def bind(send: Any, receive: Any) -> _BoundPhases:
            unpack = unpacker(receive, route.received.starts)
            return _BoundPhases(packer(send, route.sent.starts), connect(send, receive, unpack), unpack.rest)

        if self._pool:
            phases = _ReallocatingPhases(self._pool, [route.sent.size, route.received.size], bind)
            return transport.Channel(phases.post, phases.wait, phases.pack, phases.unpack)
        bound = bind(self._device.message_buffer(route.sent.size), self._device.message_buffer(route.received.size))
        self._held.callback(bound.transfer.close)
        return transport.Channel(bound.transfer.post, bound.transfer.wait, bound.pack, bound.unpack)


class PointToPoint(_Buffered):
    """The `p2p` transport, with persistent requests. A device that gains by it unpacks each message as it arrives."""

    def _connector(self, route: transport.Route) -> _Connect:
        def connect(send: Any, receive: Any, unpack: base.Unpack) -> requests.Transfer:
            sent, received = route.sent.parcels(send), route.received.parcels(receive)
            return self._way.transfer(route.tag, sent, received, unpack.early)

        return connect


class Neighbourhood(_Buffered):
    """The `neighbor` transport, which calls MPI_Ineighbor_alltoallv on a graph communicator.

    The persistent form of that call needs MPI 4, which Cray MPICH 8 lacks.
    """

    def _connector(self, route: transport.Route) -> _Connect:
        graph = self._way.comm.Create_dist_graph_adjacent(route.received.ranks, route.sent.ranks, reorder=False)
        self._held.callback(graph.Free)

        def connect(send: Any, receive: Any, unpack: base.Unpack) -> requests.Transfer:
            plain = _NeighbourTransfer(graph, _vector_buffer(send, route.sent), _vector_buffer(receive, route.received))
            return self._way.delayed(plain, route, send.itemsize)

        return connect


def _vector_buffer(buffer: Any, layout: messages.Messages) -> Any:
    """Describe a buffer as mpi4py's calls with counts and displacements take it."""
    return buffer, (layout.sizes, layout.starts), MPI.DOUBLE if buffer.itemsize == 8 else MPI.FLOAT


class _NeighbourTransfer:
    def __init__(self, graph: MPI.Distgraphcomm, send: Any, receive: Any) -> None:
        self._graph = graph
        self._send = send
        self._receive = receive
        self._request = MPI.REQUEST_NULL

    def post(self) -> None:
        self._request = self._graph.Ineighbor_alltoallv(self._send, self._receive)

    def wait(self) -> None:
        self._request.Wait()

    def close(self) -> None:
        """Do nothing, as a finished request holds no resources."""
