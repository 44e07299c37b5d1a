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
    """Add up the step's exchanges."""
    calls = collections.Counter(
        description.exchanges[event.name] for event in description.events if event.kind == "post"
    )
    sizes, counts = collections.Counter[tuple[int, int]](), collections.Counter[tuple[int, int]]()
    for receiver, rank in enumerate(description.ranks):
        for exchange, count in calls.items():
            for sender, points in rank.shares[exchange.dim].receives.items():
                sizes[sender, receiver] += count * points * exchange.bytes_per_point
                counts[sender, receiver] += count
    return [RankPair(*ranks, sizes[ranks], counts[ranks]) for ranks in sorted(sizes)]
