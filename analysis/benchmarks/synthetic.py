"""A large run, made from a real one on 2 ranks. Its times are for timing the analysis, and mean nothing."""

import dataclasses

import msgspec
import numpy as np

from analysis.benchmarks import harness
from haloperf.prediction import partitions
from haloperf.results import reading, run, samples, writing
from haloperf.workload.grid import source

BLOCK_STEPS = 5


def large_run(small_folder, ranks, steps_in_all=100, grid_name="R2B6"):
    """Give every rank a real part of the grid, and the small run's times with some noise."""
    small, grid = reading.open_run(small_folder), source.load_grid(grid_name, ranks)
    own, modes = small.description, small.description.settings.modes
    placed = tuple(
        msgspec.structs.replace(own.ranks[0], host=f"node{rank // 4}", cpus=(rank % 4,), shares=shares)
        for rank, shares in enumerate(partitions.shares_of(grid, ranks, "geometric"))
    )
    description = msgspec.structs.replace(
        own,
        ranks=placed,
        grid=run.GridSummary(
            name=grid.name, kind=grid.kind, points={d: grid.size(d) for d in own.grid.points}, path=None
        ),
        links=dict.fromkeys(("within-node", "between-nodes"), own.links["within-node"]),
    )
    writer, random = writing.RunWriter(harness.scratch_folder()), np.random.default_rng(0)
    writer.begin(ranks, own.events, own.timers)
    for _ in range(steps_in_all // BLOCK_STEPS // len(modes)):
        for mode in modes:
            block = next(small.chunks(mode))
            arrays = {name: getattr(block, name)[np.arange(ranks) % 2, :BLOCK_STEPS] for name in samples.ARRAYS}
            arrays["host_s"] *= random.uniform(0.999, 1.001, arrays["host_s"].shape)
            writer.append(mode, dataclasses.replace(block, block_steps=BLOCK_STEPS, **arrays))
    return writer.commit(description)
