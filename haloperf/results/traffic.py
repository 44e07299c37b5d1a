"""The rank-to-rank matrix of one real step, as a list of the pairs that exchange anything."""

import collections
import math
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
    calls: dict[run.ExchangeSummary, float] = collections.defaultdict(float)
    calls_by_name = description.exchanges_per_step
    for name, exchange in description.exchanges.items():
        if name in calls_by_name:
            calls[exchange] += calls_by_name[name]
    sizes: dict[tuple[int, int], float] = collections.defaultdict(float)
    counts: dict[tuple[int, int], float] = collections.defaultdict(float)
    for receiver, rank in enumerate(description.ranks):
        for exchange, count in calls.items():
            for sender, points in rank.shares[exchange.dim].receives.items():
                sizes[sender, receiver] += count * points * exchange.bytes_per_point
                counts[sender, receiver] += count
    return [RankPair(*pair, round(sizes[pair]), math.ceil(counts[pair])) for pair in sorted(sizes)]
