"""The `ghex` transports: the real library, driven as icon4py drives it."""

import contextlib
from typing import Any

from haloperf.devices import base
from haloperf.replay.exchange import transport, wire
from haloperf.workload.grid import mesh


class Ghex:
    """One context and one communication object, and a pattern per dimension that GHEX works out by itself.

    With `rebuild`, every call makes its field descriptors anew, as icon4py did in 2025.
    """

    def __init__(
        self, way: wire.Wire, device: base.Device, held: contextlib.ExitStack, *, rebuild: bool, scheduled: bool
    ) -> None:
        import ghex.context
        import ghex.unstructured

        self._api, self._way, self._device, self._held, self._rebuild = ghex.unstructured, way, device, held, rebuild
        self._stream = device.stream if scheduled else None
        self._context = ghex.context.make_context(way.comm, False)
        self._exchanger = self._api.make_communication_object(self._context)
        self._patterns: dict[mesh.Dim, tuple[Any, Any]] = {}
        # GHEX's objects point to each other without owning, so all must live as long as the channels.
        held.callback(lambda: self)

    def channel(self, route: transport.Route) -> transport.Channel:
        dim = route.fields[0].dim
        if dim not in self._patterns:
            self._patterns[dim] = self._pattern(route)
        domain, pattern = self._patterns[dim]
        arrays = [self._device.array(field).T for field in route.fields]

        def items() -> list[Any]:
            descriptors = [self._api.make_field_descriptor(domain, array[: domain.size()]) for array in arrays]
            return [descriptors, [pattern(descriptor) for descriptor in descriptors]]

        cached = items()
        calls = _Calls(self._exchanger, self._stream, items if self._rebuild else lambda: cached)
        transfer = self._way.delayed(calls, route, arrays[0].itemsize)
        self._held.callback(transfer.close)
        return transport.Channel(transfer.post, transfer.wait)

    def _pattern(self, route: transport.Route) -> tuple[Any, Any]:
        comm, points = self._way.comm, route.points
        # Domains of different dimensions need different numbers, or their messages' tags collide.
        number = mesh.DIMS.index(route.fields[0].dim) * comm.size + comm.rank
        halo = list(range(points.owned, len(points.global_index)))
        domain = self._api.DomainDescriptor(number, points.global_index.tolist(), halo)
        wanted = points.global_index[sorted(route.received.points)].tolist()
        return domain, self._api.make_pattern(self._context, self._api.HaloGenerator.from_gids(wanted), [domain])


class _Calls:
    def __init__(self, exchanger: Any, stream: object, items: Any) -> None:
        self._exchanger, self._stream, self._items = exchanger, stream, items
        self._handle: Any = None

    def post(self) -> None:
        # GHEX holds raw pointers to the descriptors until it has unpacked.
        _, bound = self._alive = self._items()
        exchanger, stream = self._exchanger, self._stream
        self._handle = exchanger.exchange(bound) if stream is None else exchanger.schedule_exchange(stream, bound)

    def wait(self) -> None:
        if self._stream is None:
            self._handle.wait()
        else:
            self._handle.schedule_wait(self._stream)

    def close(self) -> None:
        self._handle = None
