"""The faults of `--inject` as a change to measured costs. They come on top of whatever the run had."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from haloperf.results import faults
from haloperf.simulation import schedule, what_if


def injected(part: schedule.Timeline, planted: faults.Faults, random: np.random.Generator) -> schedule.Timeline:
    """Plant faults in some blocks."""
    net = part.network
    factors = np.ones((net.ranks, 1), np.float32) * planted.compute
    # A partition that stands for a larger one has fewer ranks.
    for rank, factor in sorted(planted.slow_ranks.items(), key=lambda slow: slow[1]):
        factors[rank % net.ranks] = planted.compute * factor

    def change(ops: Sequence[schedule.Op]) -> Iterator[schedule.Op]:
        for op in what_if.more_latency(planted.latency_s, net)(ops):
            if op.kind == "program":
                spread = random.uniform(-planted.jitter, planted.jitter, part.shape) if planted.jitter else 0
                yield replace(op, host_s=op.host_s + planted.host_s, device_s=op.device_s * factors * (1 + spread))
            elif op.action == "wait" and planted.bytes_per_s < np.inf:
                yield replace(op, least_s=net.sizes_bytes(op.name)[..., None] / planted.bytes_per_s)
            else:
                yield op

    return part.changed(lambda ops: list(change(ops)))
