"""Checks that a replay moves and computes the right values. They run outside the timed loop, and are collective."""

from collections.abc import Iterable, Iterator

import numpy as np

from haloperf.errors import HaloperfError, WrongHaloError
from haloperf.replay import preparation, watchdog
from haloperf.replay.exchange import check, halo
from haloperf.results import faults
from haloperf.system import job


def require_right_values(
    ranks: job.Job, prepared: preparation.Replay, guard: watchdog.Watchdog, *, step: int, when: str
) -> None:
    """Fail on all ranks if an exchange or allreduce that the run times gives a wrong value.

    `step` makes the values differ from an earlier check's. `when` is "before" or "after" the timing.
    The fields' values are lost.
    """
    if prepared.moves_halos:
        _require_right_halos(ranks, prepared, guard, step, when)
    if prepared.sums_over_ranks:
        _require_right_sums(ranks, prepared, guard, step, when)


def checksum(ranks: job.Job, prepared: preparation.Replay) -> str | None:
    """Hash the owned values of the exchanged fields, in a way that no partition changes.

    There is no checksum without stencils, if modes are interleaved, or if a shortened program may leave out levels.
    """
    settings = prepared.settings
    may_skip_levels = faults.parse(settings.inject).shortens_programs or prepared.plan.step.workload.imbalance
    if settings.kernels != "stencil" or settings.mode == "all" or may_skip_levels:
        return None
    total = 0
    for field in set().union(*prepared.plan.exchanged.values()):
        points = prepared.plan.subdomain.points[field.dim]
        bits = prepared.device.read(field, np.arange(points.owned, dtype=np.int32)).view(np.uint64)
        # Odd weights lose no bit, and tie each value to its place.
        level_weights = 2 * np.arange(field.levels, dtype=np.uint64) + 1
        point_weights = 2 * points.global_index[: points.owned].astype(np.uint64) + 1
        total += int(level_weights @ bits @ point_weights)
    return f"{ranks.comm.allreduce(total) % 2**64:016x}"


def _require_right_halos(
    ranks: job.Job, prepared: preparation.Replay, guard: watchdog.Watchdog, step: int, when: str
) -> None:
    for number, (transport, exchanges) in enumerate(prepared.exchanges.items()):
        announced = _announced(exchanges.values(), transport, guard)
        problem = check.wrong_halo(announced, prepared.device, prepared.grid.points, step + number)
        with ranks.together():
            if problem:
                raise WrongHaloError(f"wrong halo {when} timing, over {transport}: {problem}. No run is stored.")


def _announced(
    exchanges: Iterable[halo.HaloExchange], transport: str, guard: watchdog.Watchdog
) -> Iterator[halo.HaloExchange]:
    """Name each exchange to the watchdog as its check begins."""
    for exchange in exchanges:
        senders = ", ".join(map(str, exchange.route.received.ranks))
        guard.enter(f"the halo check of exchange {exchange.route.name} over {transport}, with ranks {senders}")
        yield exchange


def _require_right_sums(
    ranks: job.Job, prepared: preparation.Replay, guard: watchdog.Watchdog, step: int, when: str
) -> None:
    for allreduce in prepared.allreduces.values():
        guard.enter(f"the check of allreduce {allreduce.name}")
        problem = allreduce.wrong_sum(step)
        with ranks.together():
            if problem:
                raise HaloperfError(f"wrong sum {when} timing: {problem}. No run is stored.")
