"""The `ghex` transports: the real library, driven as icon4py drives it."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from haloperf.devices import base
from haloperf.replay.exchange import transport, wire
from haloperf.workload.grid import mesh


class _Fields(NamedTuple):
    """GHEX's descriptors of an exchange's fields, and the same descriptors bound to their pattern."""

    descriptors: list[Any]
    bound: list[Any]


class Ghex:
    """Holds one context, one communication object, and a pattern per dimension that GHEX works out by itself.

    With `rebuild`, every call makes its field descriptors anew, as icon4py did in 2025. With `scheduled`, the
    exchanges are ordered on the device's stream.
    """

    def __init__(
        self, way: wire.Wire, device: base.Device, held: contextlib.ExitStack, *, rebuild: bool, scheduled: bool
    ) -> None:
        import ghex.context
        import ghex.unstructured

        self._api = ghex.unstructured
        self._way = way
        self._device = device
        self._held = held
        self._rebuild = rebuild
        self._stream = device.stream if scheduled else None
        self._context = ghex.context.make_context(way.comm, False)
        self._exchanger = self._api.make_communication_object(self._context)
        self._patterns: dict[mesh.Dim, tuple[Any, Any]] = {}
        # GHEX's objects point to each other without owning, so all must live as long as the channels.
        held.callback(lambda: self)

    def channel(self, route: transport.Route) -> transport.Channel:
        if route.dim not in self._patterns:
            self._patterns[route.dim] = self._domain_and_pattern(route)
        domain, pattern = self._patterns[route.dim]
        arrays = [self._device.array(field).T for field in route.fields]

        def describe_fields() -> _Fields:
            descriptors = [self._api.make_field_descriptor(domain, array[: domain.size()]) for array in arrays]
            return _Fields(descriptors, [pattern(descriptor) for descriptor in descriptors])

        cached = describe_fields()
        calls = _GhexTransfer(self._exchanger, self._stream, describe_fields if self._rebuild else lambda: cached)
        transfer = self._way.delayed(calls, route, arrays[0].itemsize)
        self._held.callback(transfer.close)
        return transport.Channel(transfer.post, transfer.wait)

    def _domain_and_pattern(self, route: transport.Route) -> tuple[Any, Any]:
        comm = self._way.comm
        points = route.points
        # Domains of different dimensions need different numbers, or their messages' tags collide.
        number = mesh.DIMS.index(route.dim) * comm.size + comm.rank
        halo = list(range(points.owned, len(points.global_index)))
        domain = self._api.DomainDescriptor(number, points.global_index.tolist(), halo)
        wanted = points.global_index[sorted(route.received.points)].tolist()
        return domain, self._api.make_pattern(self._context, self._api.HaloGenerator.from_gids(wanted), [domain])


class _GhexTransfer:
    def __init__(self, exchanger: Any, stream: object, fields: Callable[[], _Fields]) -> None:
        self._exchanger = exchanger
        self._stream = stream
        self._fields = fields
        self._fields_in_use: _Fields | None = None
        self._handle: Any = None

    def post(self) -> None:
        # GHEX holds raw pointers to the descriptors until it has unpacked, so they must stay alive.
        fields = self._fields_in_use = self._fields()
        if self._stream is None:
            self._handle = self._exchanger.exchange(fields.bound)
        else:
            self._handle = self._exchanger.schedule_exchange(self._stream, fields.bound)

    def wait(self) -> None:
        if self._stream is None:
            self._handle.wait()
        else:
            self._handle.schedule_wait(self._stream)

    def close(self) -> None:
        self._handle = None
