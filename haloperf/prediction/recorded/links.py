"""What messages cost within and between nodes, as far as recordings show it.

A link is the time of one round of an exchange by its *load*, the bytes in flight. Within a node those are the rank's
own. Between nodes they are all that its node receives from other nodes, since the ranks share one connection.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np
from scipy import optimize

from haloperf.prediction.recorded import stages
from haloperf.prediction.recorded.stages import Ending
from haloperf.results import run, samples

WITHIN: Final = "within-node"
BETWEEN: Final = "between-nodes"
# At about this size, latency and bytes take equally long on today's networks: 2 us at 10 GB/s.
_USUAL_HALF_SIZE_BYTES = 20_000
_SMALL_BYTES = _USUAL_HALF_SIZE_BYTES / 10  # Below this, a message shows the latency and not the bandwidth.
_SIZES_PER_DOUBLING = 2
# A round within a node takes between nothing and as long as one between nodes. Where it was not seen, take the middle.
_UNSEEN_ROUND_SHARE = 0.5


class Fit(NamedTuple):
    """A link, and whether the recordings really showed its two parts."""

    link: run.Link
    shows_latency: bool
    shows_bandwidth: bool
    may_be_hidden: bool  # Only overlapped exchanges used it, so it may be slower than it looked.


def tree_rounds(ranks: int, nodes: int) -> dict[run.Reach, int]:
    """Count the rounds of a collective on each link: one for each doubling of the nodes, and the rest within them."""
    between = math.ceil(math.log2(nodes))
    return {WITHIN: max(0, math.ceil(math.log2(ranks)) - between), BETWEEN: between}


def tree_s(links: Mapping[run.Reach, run.Link], ranks: int, nodes: int) -> float:
    """Return the time of a collective without data."""
    return sum(rounds * links[reach].times_s[0] for reach, rounds in tree_rounds(ranks, nodes).items())


def fitted(recordings: Sequence[stages.Stages]) -> dict[run.Reach, Fit]:
    """Fit the links that any of the recordings used. The last is the largest."""
    rounds_s = _collective_rounds_s(recordings)
    fits = {}
    reach: run.Reach
    for reach in (WITHIN, BETWEEN):
        points = np.hstack([_points(recording, reach) for recording in recordings])
        is_exposed = points[2] == 0
        is_hidden = bool(points.size) and not is_exposed.any()
        if points.size:
            sizes_bytes, times_s, _ = points if is_hidden else points[:, is_exposed]
            fits[reach] = _through(sizes_bytes, times_s, rounds_s.get(reach), may_be_hidden=is_hidden)
        elif reach in rounds_s:
            times_s = rounds_s[reach] * np.array([1, 2])
            link = run.Link((0, _USUAL_HALF_SIZE_BYTES), tuple(times_s.tolist()))
            fits[reach] = Fit(link, shows_latency=True, shows_bandwidth=False, may_be_hidden=False)
    return fits


def stand_in(fits: Mapping[run.Reach, run.Link], reach: run.Reach) -> run.Link:
    """Make a link that nobody measured from the other one."""
    if reach == BETWEEN:
        return fits[WITHIN]
    other = fits[BETWEEN]
    saved_s = (1 - _UNSEEN_ROUND_SHARE) * other.times_s[0]
    return run.Link(other.sizes_bytes, tuple(time_s - saved_s for time_s in other.times_s))


def _points(recording: stages.Stages, reach: run.Reach) -> samples.Times:
    """Return three rows: the load and the time of each round on a link, and whether work may hide them."""
    rounds = recording.rounds
    # A rank that uses both links shows the one between nodes at best.
    rounds = rounds[rounds["ends_between"] > 0 if reach == BETWEEN else rounds["crosses_nodes"] == 0]
    load_bytes = rounds["between_bytes" if reach == BETWEEN else "within_bytes"]
    return np.array([load_bytes, rounds["time_s"], rounds["may_be_hidden"]])


def _collective_rounds_s(recordings: Sequence[stages.Stages]) -> dict[run.Reach, float]:
    """Work out the time of a round on each link from the small collectives of all ranks."""
    rounds_s: dict[run.Reach, float] = {}
    for recording in recordings:
        table = recording.table
        is_plain = (table["ending"] == Ending.TREE) & (table["is_partial"] == 0) & (table["may_be_hidden"] == 0)
        times_s = table["wait_s"][is_plain.all(axis=1)].mean(axis=1)
        if not len(times_s):
            continue
        # The quicker ones carry the least data, and met no busy core.
        whole_s = float(np.quantile(times_s, 0.25))
        rounds = tree_rounds(recording.ranks, len(np.unique(recording.nodes)))
        if not rounds[BETWEEN]:
            rounds_s[WITHIN] = whole_s / rounds[WITHIN]
        elif WITHIN in rounds_s:
            rest_s = whole_s - rounds[WITHIN] * rounds_s[WITHIN]
            rounds_s[BETWEEN] = max(rest_s / rounds[BETWEEN], whole_s / sum(rounds.values()))
        else:
            rounds_s[BETWEEN] = whole_s / (rounds[BETWEEN] + _UNSEEN_ROUND_SHARE * rounds[WITHIN])
    return rounds_s


def _through(sizes_bytes: samples.Times, times_s: samples.Times, round_s: float | None, *, may_be_hidden: bool) -> Fit:
    """Lay a rising curve through the usual time of each size, from the latency on.

    A rank that lost its core inside a call says nothing of the link, so this takes medians.
    """
    sizes_bytes = np.maximum(sizes_bytes, 1)
    _, groups, counts = np.unique(
        np.round(np.log2(sizes_bytes) * _SIZES_PER_DOUBLING), return_inverse=True, return_counts=True
    )
    sizes, firsts = np.unique(np.round(np.bincount(groups, sizes_bytes) / counts), return_index=True)
    medians_s = [np.median(times_s[groups == group]) for group in range(len(counts))]
    usual_s = optimize.isotonic_regression(medians_s, weights=counts).x[firsts]

    shows_latency = round_s is not None or sizes[0] < _SMALL_BYTES
    latency_s = usual_s[0] * _USUAL_HALF_SIZE_BYTES / (_USUAL_HALF_SIZE_BYTES + sizes[0])
    if round_s is not None:
        latency_s = round_s if may_be_hidden else min(round_s, usual_s[0])
    elif not shows_latency and sizes[-1] > 1.5 * sizes[0]:
        fixed_s = np.polyfit(sizes, usual_s, 1, w=1 / sizes)[1]
        if fixed_s > 0:
            latency_s, shows_latency = min(fixed_s, usual_s[0]), True
    shows_bandwidth = sizes[-1] >= _SMALL_BYTES and not may_be_hidden
    if 1 < sizes[0] < _SMALL_BYTES:  # An exchange gets no quicker than this, even if a collective's round is.
        sizes, usual_s = np.append(1, sizes), np.append(usual_s[0], usual_s)
    if sizes[-1] < _SMALL_BYTES:
        sizes, usual_s = np.append(sizes, _USUAL_HALF_SIZE_BYTES), np.append(usual_s, 2 * usual_s[-1])
    link = run.Link((0, *map(int, sizes)), (float(latency_s), *np.maximum(usual_s, latency_s).tolist()))
    return Fit(link, bool(shows_latency), bool(shows_bandwidth), may_be_hidden)
