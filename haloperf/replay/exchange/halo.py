"""The exchanges of a step on one rank, in each mode."""

import contextlib
import dataclasses

import numpy as np

from haloperf.devices import base
from haloperf.replay import timed_loop
from haloperf.replay.exchange import buffered, ghex, requests, shared, transport, wire
from haloperf.results import run


@dataclasses.dataclass(frozen=True)
class HaloExchange:
    """One exchange over one transport."""

    route: transport.Route
    channel: transport.Channel
    handshake: requests.Transfer
    device: base.Device
    stream_ordered: bool

    def phases(self, mode: run.Mode) -> dict[run.EventKind, base.Launch]:
        """Return the action of each phase, in order. `Event.acts` says which of them a mode uses.

        A stream-ordered pack waits for the queue by itself. The lesser modes have no pack, so they wait in its place.
        """
        sync = self.device.synchronize
        if self.stream_ordered:
            sync = timed_loop.nothing if mode == "real" else self.device.synchronize_stream
        messages = self.handshake if mode == "handshake" else self.channel
        pack, unpack = self.channel.pack or timed_loop.nothing, self.channel.unpack or timed_loop.nothing
        return {"sync": sync, "pack": pack, "post": messages.post, "wait": messages.wait, "unpack": unpack}


def halo_exchanges(
    way: wire.Wire,
    device: base.Device,
    plan: base.RankPlan,
    held: contextlib.ExitStack,
    name: str = "p2p",
    *,
    reallocate: bool = False,
    stream_ordered: bool = False,
) -> dict[str, HaloExchange]:
    """Set up every exchange that the step uses over one transport. Collective, and so is closing `held`."""
    chosen: transport.Transport
    if name == "shared":
        chosen = shared.SharedMemory(way, device, held)
    elif name in run.GHEX_TRANSPORTS:
        chosen = ghex.Ghex(way, device, held, rebuild=name == "ghex-rebuilt", scheduled=stream_ordered)
    else:
        kind = buffered.Neighbourhood if name == "neighbor" else buffered.PointToPoint
        chosen = kind(way, device, held, reallocate=reallocate)
    exchanges = {}
    for route in transport.routes(plan):
        send, receive = (dict.fromkeys(side.ranks, np.empty(0)) for side in (route.sent, route.received))
        handshake = way.transfer(route.tag, send, receive)
        held.callback(handshake.close)
        exchanges[route.name] = HaloExchange(route, chosen.channel(route), handshake, device, stream_ordered)
    return exchanges
