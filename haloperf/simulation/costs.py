"""What each event cost a rank by itself, with all waiting taken out."""

import dataclasses

import numpy as np

from haloperf.results import run, samples
from haloperf.simulation import network, schedule
from haloperf.simulation.schedule import Op

_RANKS_IN_CACHE = 64  # Transposing so many at a time is several times faster than all at once.


def measure(chunk: samples.Samples, description: run.Run, mode: run.Mode, net: network.Network) -> schedule.Timeline:
    """Turn recorded times into costs."""

    def arranged(array: samples.Times) -> samples.Times:
        """Return the axes (event, step of the block, rank, block)."""
        turned = array.reshape(net.ranks, -1, chunk.block_steps, array.shape[2]).transpose(3, 2, 0, 1)
        copy = np.empty(turned.shape, array.dtype)
        for first in range(0, net.ranks, _RANKS_IN_CACHE):
            copy[:, :, first : first + _RANKS_IN_CACHE] = turned[:, :, first : first + _RANKS_IN_CACHE]
        return copy

    host_s, device_s, device_start_s = map(arranged, (chunk.host_s, chunk.device_s, chunk.device_start_s))
    begin = device_done = step_start = arranged(chunk.start_s[..., None])[0]
    stalls = _stalls(chunk, description, net)
    ops: list[Op] = []
    posted = {}
    for index, event in enumerate(description.events):
        end, kind, name = begin + host_s[index], event.kind, event.name
        if not event.acts(mode, net.ranks):
            found = []
        elif kind == "host" or (event.launches and np.isnan(device_start_s[index].flat[0])):
            found = [Op(kind, name, "busy", host_s[index])]  # A library may pack inside its own calls.
        elif kind in ("program", "reduce", "unpack"):
            device_done = step_start + device_start_s[index] + device_s[index]
            own_s = _cost(host_s[index] - device_s[index]) if description.synchronous else host_s[index]
            found = [Op(kind, name, "launch", own_s, device_s[index], part=event.part)]
        elif kind == "pack":
            started = step_start + device_start_s[index]
            launch = Op(kind, name, "launch", _cost(started - np.maximum(begin, device_done)), device_s[index])
            device_done = started + device_s[index]
            found = [launch, Op(kind, name, "drain", _cost(end - device_done))]
        elif kind == "post":
            posted[name] = np.clip(device_done, begin, end)  # A stream-ordered library waits for the queue here.
            found = [Op(kind, name, "post", _cost(end - posted[name]))]
        elif kind == "wait":
            last_post = np.stack([net.patterns[name].latest(of_step) for of_step in posted[name]])
            bytes_s = net.bytes_s(name) if mode == "real" and not net.exchanges[name].opaque else 0
            found = [_wait(name, end - last_post, np.maximum(begin - last_post, 0), net.latency_s(name), bytes_s)]
        else:
            found = [Op(kind, name, "drain", _cost(end - np.maximum(begin, device_done)))]
        for op in found:
            ops += _without_stalls(op, arranged(stalls[index])[0]) if op.communicates and index in stalls else [op]
        begin = end
    return schedule.Timeline(ops, step_start.shape, net, description.synchronous)


def _cost(values: samples.Times) -> samples.Times:
    """A negative cost is an error between clocks. Cutting it off leaves that error in `unexplained`."""
    return np.asarray(np.maximum(values, 0), dtype=np.float32)


def _wait(
    name: str, since_post_s: samples.Times, lag_s: samples.Times, bare_s: samples.Times, bytes_s: samples.Times | int
) -> Op:
    """Part a message's time into what passes by itself and what takes place inside the wait.

    The wait began `lag_s` after the last post. Whatever it then took less than the bare link must have
    passed before it began.
    """
    latency_s = np.clip(since_post_s, 0, bare_s)
    passed_s = np.clip(bare_s + bytes_s - (since_post_s - lag_s), 0, lag_s)
    flight_s = np.maximum(latency_s, passed_s)
    own_s = _cost(since_post_s - np.maximum(lag_s, flight_s))
    return Op("wait", name, "wait", own_s, latency_s=_cost(latency_s), background_s=_cost(flight_s - latency_s))


def _stalls(chunk: samples.Samples, description: run.Run, net: network.Network) -> dict[int, samples.Times]:
    """Return how long a rank or a neighbour was without a core during each exchange, by its events.

    The axes are (rank, step, 1). An exchange in which none was is left out.
    """
    stalls: dict[int, samples.Times] = {}
    phases: dict[str, list[int]] = {}
    for index, event in enumerate(description.events if chunk.stalled_s[..., :-1].any() else ()):
        if event.exchange:
            phases.setdefault(event.name, []).append(index)
        if event.kind == "unpack":
            sync, *others = phases.pop(event.name)
            own_s = chunk.stalled_s[..., sync + 1 : index + 1].sum(axis=2, keepdims=True)
            if own_s.any():
                stalls |= dict.fromkeys(others, own_s + net.patterns[event.name].latest(own_s))
    return stalls


def _without_stalls(op: Op, stalled_s: samples.Times) -> list[Op]:
    """Bill the host for what a phase took beyond its undisturbed mean, up to the time without a core."""

    def excess(cost: samples.Times) -> samples.Times:
        calm = stalled_s == 0
        count = calm.sum(axis=(0, 2), keepdims=True)
        calm_s = (cost * calm).sum(axis=(0, 2), keepdims=True) / np.maximum(count, 1)
        return _cost(np.minimum(cost - np.where(count, calm_s, cost.min(axis=(0, 2), keepdims=True)), stalled_s))

    host_s, device_s = excess(op.host_s), excess(op.device_s) if op.action == "launch" else schedule.FREE
    calmed = dataclasses.replace(op, host_s=op.host_s - host_s, device_s=op.device_s - device_s)
    stall = Op("stall", op.name, "busy", host_s + device_s)
    return [stall, calmed] if op.action == "launch" else [calmed, stall]
