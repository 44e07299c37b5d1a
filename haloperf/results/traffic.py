"""The rank-to-rank matrix of one real step, as a list of the pairs that exchange anything."""

import collections
from typing import NamedTuple

from haloperf.results import run


class RankPair(NamedTuple):
    """What one rank sends to another in a step."""

    sender: int
    receiver: int
    bytes: int
    messages: int


def of(description: run.Run) -> list[RankPair]:
    """Add up the step's halo exchanges for each pair of ranks. Allreduces are not counted."""
    calls = collections.Counter(
        description.exchanges[event.name] for event in description.events if event.kind == "post"
    )
    sizes = collections.Counter[tuple[int, int]]()
    counts = collections.Counter[tuple[int, int]]()
    for receiver, rank in enumerate(description.ranks):
        for exchange, count in calls.items():
            for sender, points in rank.shares[exchange.dim].receives.items():
                sizes[sender, receiver] += count * points * exchange.bytes_per_point
                counts[sender, receiver] += count
    return [RankPair(*pair, sizes[pair], counts[pair]) for pair in sorted(sizes)]
