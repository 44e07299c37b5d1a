"""Placements and partitions that distort the times."""

import collections
from collections.abc import Sequence

from haloperf import units
from haloperf.results import run


def caveats(ranks: Sequence[run.Rank]) -> list[run.Caveat]:
    """Warn of each kind once."""
    return [caveat for check in (oversubscribed, shared_gpu, _large_halo) if (caveat := check(ranks))]


def oversubscribed(ranks: Sequence[run.Rank]) -> run.Caveat | None:
    """Find more ranks than CPUs, on a node or within one binding."""
    by_host = collections.defaultdict(list)
    for rank in ranks:
        by_host[rank.host].append(frozenset(rank.cpus))
    for host, bindings in by_host.items():
        for cpus in (frozenset().union(*bindings), *set(bindings)):
            if (confined := sum(binding <= cpus for binding in bindings)) > len(cpus):
                return run.Caveat(
                    kind="oversubscribed",
                    message=f"{confined} ranks share {units.counted(len(cpus), 'core')} on {host}. Waiting for a "
                    "core looks like communication or Python time, so the times cannot be trusted. Use fewer "
                    "ranks per node, or check the launcher's CPU binding.",
                )
    return None


def shared_gpu(ranks: Sequence[run.Rank]) -> run.Caveat | None:
    """Find ranks on the same GPU."""
    users = collections.defaultdict(list)
    for number, rank in enumerate(ranks):
        if rank.gpu:
            users[rank.host, rank.gpu].append(number)  # With the bus: CuPy may cut a UUID at a zero byte.
    for (host, gpu), numbers in users.items():
        if len(numbers) > 1:
            return run.Caveat(
                kind="shared-gpu",
                message=f"Ranks {', '.join(map(str, numbers))} share the GPU {gpu.uuid} on {host}. Their kernels take "
                "turns, which looks like compute and imbalance. Give each rank its own GPU.",
            )
    return None


def _large_halo(ranks: Sequence[run.Rank]) -> run.Caveat | None:
    large = [n for n, rank in enumerate(ranks) if any(share.halo > share.owned for share in rank.shares.values())]
    if not large:
        return None
    dim, share = next((dim, share) for dim, share in ranks[large[0]].shares.items() if share.halo > share.owned)
    return run.Caveat(
        kind="large-halo",
        message=f"The halo is larger than the owned part on {len(large)} of {len(ranks)} ranks ({dim} points on "
        f"rank {large[0]}: {share.halo} in the halo, {share.owned} owned). No model runs like that; use a finer "
        "grid or fewer ranks.",
    )
