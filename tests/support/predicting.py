"""Constructed runs that other rank counts can be predicted from."""

import msgspec

from haloperf.prediction import partitions, predictor, scenario
from haloperf.workload.grid import generated
from tests.support import constructed
from tests.support.constructed import describe, store


def predict(stored, *inject, **question):
    return predictor.predict(stored, scenario.Question(inject, **question))


def on_real_grid(folder, bisections=1, costs=constructed.plain_costs, **options):
    """A run whose shares are those of a real partition."""
    grid, plain = generated.global_grid(2, bisections), describe(mode="real", **options)
    shares = partitions.shares_of(grid, 2, "geometric")
    ranks = tuple(msgspec.structs.replace(rank, shares=share) for rank, share in zip(plain.ranks, shares, strict=True))
    summary = msgspec.structs.replace(
        plain.grid, name=grid.name, points={dim: grid.size(dim) for dim in plain.grid.points}
    )
    return store(folder, costs, description=plain, ranks=ranks, grid=summary)
