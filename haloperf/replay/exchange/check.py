"""The check that exchanges deliver their owners' current values, through the buffers that are timed."""

from collections.abc import Iterable, Mapping

import numpy as np

from haloperf.devices import base
from haloperf.replay.exchange import halo
from haloperf.workload.grid import mesh

_UNFILLED = -1.0
_LARGEST_PRIMES = {4: 2**24 - 3, 8: 2**53 - 111}  # The largest prime that a float of so many bytes holds exactly.
_FIRST_STAMP = 2  # Above every value that a stencil computes.


def wrong_halo(
    exchanges: Iterable[halo.HaloExchange], device: base.Device, grid_points: Mapping[str, int], step: int
) -> str | None:
    """Run each exchange on stamped values, and describe the first wrong one. Collective.

    A stamp is unique to its global index, level, field and step, as far as the precision has whole numbers.
    The fields' values are lost.
    """
    problems = []
    # After a failure the other exchanges must still run, or the neighbours would wait for ever.
    for exchange in exchanges:
        for turn in range(2):  # A transport may have two sets of buffers.
            if problem := _check(exchange, device, grid_points, 2 * step + turn):
                problems.append(problem)
    return problems[0] if problems else None


def _check(exchange: halo.HaloExchange, device: base.Device, grid_points: Mapping[str, int], step: int) -> str | None:
    route = exchange.route
    sent = np.unique(route.sent.points)
    received = np.sort(route.received.points)
    modulus = _LARGEST_PRIMES[device.message_buffer(0).itemsize]
    first_rows = np.cumsum([0, *(field.levels for field in route.fields)])

    def stamps(field_number: int, places: mesh.Indices) -> base.Values:
        rows = np.arange(first_rows[field_number], first_rows[field_number + 1]) + step * first_rows[-1]
        serial_numbers = rows[:, None] * grid_points[route.dim] + route.points.global_index[places]
        return np.asarray(serial_numbers % modulus + _FIRST_STAMP, float)

    for number, field in enumerate(route.fields):
        device.write(field, sent, stamps(number, sent))
        device.write(field, received, np.full((field.levels, len(received)), _UNFILLED))
    for phase in exchange.phases("real").values():
        phase()

    for number, field in enumerate(route.fields):
        actual = device.read(field, received)
        expected = stamps(number, received)
        wrong = np.argwhere(actual != expected)
        if wrong.size:
            level, column = wrong[0]
            place = received[column]
            owner = next(rank for rank, places in route.points.receive.items() if place in places)
            return (
                f"exchange {route.name} left {len(wrong):,} of {actual.size:,} halo values of '{field.name}' "
                f"wrong; the first, {route.dim} {route.points.global_index[place]} level {level} from rank {owner}, "
                f"is {actual[level, column]:.17g} instead of {expected[level, column]:.17g}"
            )
    return None
