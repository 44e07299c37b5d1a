"""The `shared` transport: within a node, a rank unpacks straight from its neighbours' send buffers."""

import contextlib
import itertools
import mmap

import numpy as np
from mpi4py import MPI

from haloperf.devices import base
from haloperf.replay.exchange import requests, transport, wire

_NOTHING = np.empty(0)


class SharedMemory:
    """Buffers lie in an MPI window. An empty message says that one is ready; to other nodes the bytes go instead.

    Two buffers take turns. A rank packs one anew only after its neighbours' next signals, which they send after
    unpacking it, so nothing has to say that a buffer is free.
    """

    def __init__(self, way: wire.Wire, device: base.Device, held: contextlib.ExitStack) -> None:
        self._way, self._device, self._held = way, device, held
        self._node = node_of(way.comm)
        held.callback(self._node.Free)
        self._on_node = {rank: number for number, rank in enumerate(self._node.allgather(way.comm.rank))}

    def channel(self, route: transport.Route) -> transport.Channel:
        sent, received, own_rank = route.sent, route.received, self._way.comm.rank
        remote_size = sum(
            size for rank, size in zip(received.ranks, received.sizes, strict=True) if rank not in self._on_node
        )
        window, values, first = self._window(2 * (sent.size + remote_size))
        self._held.enter_context(self._device.pinned(values))
        packer, unpacker = self._device.packer(sent), self._device.unpacker(received)
        # The signals go both ways even where the bytes go one way.
        signals = {rank: _NOTHING for rank in route.points.neighbours if rank in self._on_node}

        packs, transfers, unpacks = [], [], []
        for turn in range(2):
            base_at = first + turn * (sent.size + remote_size)
            sent_at = [base_at + start for start in sent.starts]
            offered = self._node.allgather(dict(zip(sent.ranks, sent_at, strict=True)))
            free_at, received_at = base_at + sent.size, []
            for rank, size in zip(received.ranks, received.sizes, strict=True):
                received_at.append(offered[self._on_node[rank]][own_rank] if rank in self._on_node else free_at)
                free_at += size * (rank not in self._on_node)
            parcels = sent.parcels(values, sent_at) | signals, received.parcels(values, received_at) | signals
            messages = requests.PersistentTransfer(self._way.comm, 2 * route.tag, *parcels)
            transfers.append(self._way.delayed(_Fenced(window, messages), route, values.itemsize))
            self._held.callback(transfers[-1].close)
            packs.append(packer(values, sent_at))
            unpacks.append(unpacker(values, received_at).rest)

        def in_turn(actions: list[base.Launch]) -> base.Launch:
            turns = itertools.cycle(actions)
            return lambda: next(turns)()

        posts, waits = [t.post for t in transfers], [t.wait for t in transfers]
        return transport.Channel(*map(in_turn, (posts, waits, packs, unpacks)))

    def _window(self, size: int) -> tuple[MPI.Win, base.Values, int]:
        """Return a window, all of the node's part as one array, and where this rank's `size` values start in it."""
        dtype = self._device.message_buffer(0).dtype
        own_bytes = (size * dtype.itemsize // mmap.PAGESIZE + 1) * mmap.PAGESIZE
        bounds = np.cumsum([0, *self._node.allgather(own_bytes)]) // dtype.itemsize
        window = MPI.Win.Allocate_shared(own_bytes, comm=self._node)
        self._held.callback(window.Free)
        window.Lock_all(MPI.MODE_NOCHECK)
        self._held.callback(window.Unlock_all)
        # Unless asked otherwise, MPI lays the ranks' parts end to end.
        whole = MPI.buffer.fromaddress(window.Shared_query(0)[0].address, int(bounds[-1]) * dtype.itemsize)
        values, first = np.asarray(whole).view(dtype), int(bounds[self._node.rank])
        values[first : first + size] = 0  # The rank that touches a page first gets it into its own memory.
        return window, values, first


def node_of(comm: MPI.Comm) -> MPI.Intracomm:
    """Return the ranks that can share memory with this one."""
    return MPI.Intracomm(comm.Split_type(MPI.COMM_TYPE_SHARED))


class _Fenced:
    """Orders the window's loads and stores against the signals."""

    def __init__(self, window: MPI.Win, messages: requests.Transfer) -> None:
        self._fence, self._messages = window.Sync, messages

    def post(self) -> None:
        self._fence()
        self._messages.post()

    def wait(self) -> None:
        self._messages.wait()
        self._fence()

    def close(self) -> None:
        self._messages.close()
