"""Warnings about placements and partitions that distort the times."""

import collections
from collections.abc import Sequence

from haloperf import units
from haloperf.results import run


def caveats(ranks: Sequence[run.Rank]) -> list[run.Caveat]:
    """Return all warnings about these ranks, with at most one of each kind."""
    warnings = [oversubscribed(ranks), shared_gpu(ranks), _large_halo(ranks)]
    return [warning for warning in warnings if warning]


def oversubscribed(ranks: Sequence[run.Rank]) -> run.Caveat | None:
    """Warn if there are more ranks than CPUs, either on a whole node or within the CPUs that one rank is bound to."""
    bindings_by_host = collections.defaultdict(list)
    for rank in ranks:
        bindings_by_host[rank.host].append(frozenset(rank.cpus))
    for host, bindings in bindings_by_host.items():
        node_cpus = frozenset().union(*bindings)
        for cpus in (node_cpus, *set(bindings)):
            confined = [binding for binding in bindings if binding <= cpus]
            if len(confined) > len(cpus):
                return run.Caveat(
                    kind="oversubscribed",
                    message=f"{len(confined)} ranks share {units.counted(len(cpus), 'core')} on {host}. Waiting for a "
                    "core looks like communication or Python time, so the times cannot be trusted. Use fewer "
                    "ranks per node, or check the launcher's CPU binding.",
                )
    return None


def shared_gpu(ranks: Sequence[run.Rank]) -> run.Caveat | None:
    """Warn if several ranks use the same GPU."""
    ranks_by_gpu = collections.defaultdict(list)
    for number, rank in enumerate(ranks):
        if rank.gpu:
            # The key includes the GPU's bus, because CuPy may cut a UUID short at a zero byte.
            ranks_by_gpu[rank.host, rank.gpu].append(number)
    for (host, gpu), numbers in ranks_by_gpu.items():
        if len(numbers) > 1:
            return run.Caveat(
                kind="shared-gpu",
                message=f"Ranks {', '.join(map(str, numbers))} share the GPU {gpu.uuid} on {host}. Their kernels take "
                "turns, which looks like compute and imbalance. Give each rank its own GPU.",
            )
    return None


def _large_halo(ranks: Sequence[run.Rank]) -> run.Caveat | None:
    affected = [number for number, rank in enumerate(ranks) if _dims_with_large_halo(rank)]
    if not affected:
        return None
    example = affected[0]
    dim = _dims_with_large_halo(ranks[example])[0]
    points = ranks[example].shares[dim]
    return run.Caveat(
        kind="large-halo",
        message=f"The halo is larger than the owned part on {len(affected)} of {len(ranks)} ranks ({dim} points on "
        f"rank {example}: {points.halo} in the halo, {points.owned} owned). No model runs like that; use a finer "
        "grid or fewer ranks.",
    )


def _dims_with_large_halo(rank: run.Rank) -> list[str]:
    return [dim for dim, points in rank.shares.items() if points.halo > points.owned]
