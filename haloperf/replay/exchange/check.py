"""Proof that exchanges deliver their owners' current values, through the buffers that are timed."""

from collections.abc import Iterable, Mapping

import numpy as np

from haloperf.devices import base
from haloperf.replay.exchange import halo
from haloperf.workload.grid import mesh

_UNFILLED = -1.0
_LARGEST_PRIMES = {4: 2**24 - 3, 8: 2**53 - 111}  # That a float of so many bytes holds exactly.
_FIRST_STAMP = 2  # Above every value that a stencil computes.


def wrong_halo(
    exchanges: Iterable[halo.HaloExchange], device: base.Device, grid_points: Mapping[str, int], step: int
) -> str | None:
    """Run each exchange on stamped values, and describe the first wrong one. Collective.

    A stamp is unique to its global index, level, field and step, as far as the precision has whole numbers.
    The fields' values are lost.
    """
    # A list: after a failure the other exchanges must still run, or the neighbours would wait for ever.
    # Twice, as a transport may have two sets of buffers.
    problems = [_check(exchange, device, grid_points, 2 * step + turn) for exchange in exchanges for turn in range(2)]
    return next(filter(None, problems), None)


def _check(exchange: halo.HaloExchange, device: base.Device, grid_points: Mapping[str, int], step: int) -> str | None:
    route = exchange.route
    points, dim = route.points, route.fields[0].dim
    sent, received = np.unique(route.sent.points), np.sort(route.received.points)
    modulus = _LARGEST_PRIMES[device.message_buffer(0).itemsize]
    first_rows = np.cumsum([0, *(field.levels for field in route.fields)])

    def stamps(number: int, where: mesh.Indices) -> base.Values:
        rows = np.arange(first_rows[number], first_rows[number + 1]) + step * first_rows[-1]
        return np.asarray(
            (rows[:, None] * grid_points[dim] + points.global_index[where]) % modulus + _FIRST_STAMP, float
        )

    for number, field in enumerate(route.fields):
        device.write(field, sent, stamps(number, sent))
        device.write(field, received, np.full((field.levels, len(received)), _UNFILLED))
    for phase in exchange.phases("real").values():
        phase()

    for number, field in enumerate(route.fields):
        found, expected = device.read(field, received), stamps(number, received)
        if (wrong := np.argwhere(found != expected)).size:
            level, place = wrong[0]
            owner = next(rank for rank, places in points.receive.items() if received[place] in places)
            return (
                f"exchange {route.name} left {len(wrong):,} of {found.size:,} halo values of '{field.name}' "
                f"wrong; the first, {dim} {points.global_index[received[place]]} level {level} from rank {owner}, "
                f"is {found[level, place]:.17g} instead of {expected[level, place]:.17g}"
            )
    return None
