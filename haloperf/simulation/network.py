"""Who receives how much from whom, and what that costs on the bare links."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from haloperf.results import run, samples

Shares: TypeAlias = Sequence[Mapping[str, run.HeldPoints]]


@dataclasses.dataclass(frozen=True)
class Pattern:
    """The messages of one dimension, with the axes (neighbour, rank).

    A rank with fewer neighbours repeats its first, or itself if it has none, with 0 points.
    """

    senders: NDArray[np.intp]
    points: samples.Times
    crosses_nodes: NDArray[np.bool_]

    @functools.cached_property
    def neighbours(self) -> samples.Times:
        """Count each rank's senders, with the axes (rank, 1)."""
        return np.asarray((self.points > 0).sum(axis=0, dtype=np.float64)[:, None])

    def latest(self, times: samples.Times) -> samples.Times:
        """Return for each rank the latest of its senders' times. Ranks are the first axis."""
        usual, crowded, further = self._by_width
        latest = times.take(usual, axis=0).max(axis=0)
        if len(crowded):
            latest[crowded] = np.maximum(latest[crowded], times.take(further, axis=0).max(axis=0))
        return np.asarray(latest)

    @functools.cached_property
    def _by_width(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
        """Set apart the few ranks with many neighbours, as at the poles, which would slow down all."""
        width = max(1, int(np.percentile(self.neighbours, 95)))
        crowded = np.flatnonzero(self.neighbours > width)
        return self.senders[:width].copy(), crowded, self.senders[width:, crowded]


class Network:
    """Times have the axes (rank, 1). A reach without a link costs nothing."""

    def __init__(
        self,
        shares: Shares,
        nodes: Sequence[object],
        exchanges: Mapping[str, run.ExchangeSummary],
        links: Mapping[run.Reach, run.Link],
    ) -> None:
        self.ranks, self.exchanges, self.links = len(shares), exchanges, links
        by_dim = {dim: _pattern(shares, dim, np.array(nodes)) for dim in {e.dim for e in exchanges.values()}}
        self.patterns = {name: by_dim[exchange.dim] for name, exchange in exchanges.items()}
        self.latency_s, self.bytes_s = functools.cache(self._latency_s), functools.cache(self._bytes_s)

    @classmethod
    def of(cls, description: run.Run) -> Self:
        """Return the network as a run had it."""
        ranks = description.ranks
        return cls([r.shares for r in ranks], [r.host for r in ranks], description.exchanges, description.links)

    def sizes_bytes(self, exchange: str) -> samples.Times:
        """Return the size of each message, with the axes (neighbour, rank)."""
        return self.patterns[exchange].points * self.exchanges[exchange].bytes_per_point

    def _latency_s(self, exchange: str) -> samples.Times:
        """Return the time of an empty message on the slowest link that a rank uses."""
        times = [self._uses(exchange, reach).any(axis=0) * link.times_s[0] for reach, link in self.links.items()]
        return np.asarray(np.max([np.zeros(self.ranks), *times], axis=0)[:, None])

    def _bytes_s(self, exchange: str, reaches: tuple[run.Reach, ...] | None = None) -> samples.Times:
        """Return what the bytes add to that, when a rank takes its messages one after the other."""
        total = np.zeros(self.ranks)
        for reach in self.links if reaches is None else reaches:
            link = self.links[reach]
            added = message_s(link, self.sizes_bytes(exchange)) - link.times_s[0]
            total += (added * self._uses(exchange, reach)).sum(axis=0)
        return total[:, None]

    def _uses(self, exchange: str, reach: run.Reach) -> NDArray[np.bool_]:
        pattern = self.patterns[exchange]
        return np.asarray((pattern.points > 0) & (pattern.crosses_nodes == (reach == "between-nodes")))


def message_s(link: run.Link, size_bytes: samples.Times) -> samples.Times:
    """Read a link's curve. Beyond its last size, the bandwidth stays as it is there."""
    beyond = np.maximum(size_bytes - link.sizes_bytes[-1], 0) / bytes_per_s(link)
    return np.asarray(np.interp(size_bytes, link.sizes_bytes, link.times_s) + beyond)


def bytes_per_s(link: run.Link) -> float:
    """Return the bandwidth at the largest size."""
    added_s = link.times_s[-1] - link.times_s[0]
    return link.sizes_bytes[-1] / added_s if added_s > 0 else float("inf")


def _pattern(shares: Shares, dim: str, nodes: NDArray[np.generic]) -> Pattern:
    receives = [share[dim].receives or {own: 0} for own, share in enumerate(shares)]
    width = max(map(len, receives))
    senders = np.array([[*of_rank, *[next(iter(of_rank))] * (width - len(of_rank))] for of_rank in receives]).T
    points = np.array([[*of_rank.values(), *[0] * (width - len(of_rank))] for of_rank in receives], dtype=float).T
    return Pattern(senders, points, nodes[senders] != nodes)
