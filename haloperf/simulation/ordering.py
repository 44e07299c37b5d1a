"""An order of a trace's events in which each comes after all that it waits for.

It follows from the dependencies alone, and never from the times, because the clocks of ranks disagree. An event's
start and end are ordered apart: two ranks in a `Sendrecv` each wait for the other's start.
"""

import heapq
from typing import NamedTuple

import numpy as np

from haloperf import jit
from haloperf.errors import InputError
from haloperf.results import trace


class Order(NamedTuple):
    """The place of each event's start, of each event's end, and of each collective's hub."""

    starts: trace.Indices
    ends: trace.Indices
    hubs: trace.Indices


def of(layout: trace.Layout, arrivals: trace.Table) -> Order:
    """Order the events, and keep the table's own order wherever that is possible."""
    event_count = len(layout.events)
    starts = 2 * np.arange(event_count)
    ends = starts + 1
    hubs = 2 * event_count + np.arange(len(layout.collectives))
    arrival_nodes = np.concatenate([starts[layout.cell_events], hubs])
    followed, following = successions(layout)

    # Each pair holds nodes that come first, and the nodes that must come after them.
    edges = [
        (starts, ends),
        (ends[followed], starts[following]),
        (ends[layout.dependencies["source"]], starts[layout.dependencies["target"]]),
        (arrival_nodes[layout.members["entering"]], hubs[layout.members["collective"]]),
        (arrival_nodes[arrivals["source"]], ends[layout.cell_events[arrivals["target"]]]),
    ]
    earlier, later = (np.concatenate(nodes) for nodes in zip(*edges, strict=True))
    if (earlier < later).all():
        return Order(starts, ends, hubs)

    is_optional = np.concatenate([np.zeros(len(earlier) - len(arrivals), bool), arrivals["is_optional"]])
    by_earlier = np.argsort(earlier)
    first_edges = np.searchsorted(earlier[by_earlier], np.arange(2 * event_count + len(hubs) + 1))
    places = _sorted(first_edges, later[by_earlier], is_optional[by_earlier])
    if (places < 0).any():
        name = layout.names[layout.events["name"][np.argmax(places[ends] < 0)]]
        raise InputError(
            f"The trace cannot be simulated: its events wait for each other in a circle, from '{name}' on."
        )
    return Order(places[starts], places[ends], places[hubs])


def successions(layout: trace.Layout) -> tuple[trace.Indices, trace.Indices]:
    """Return the events that are followed by another on their tracks, and those others."""
    tracks = layout.events["track"]
    by_track = np.argsort(tracks, kind="stable")
    same_track = tracks[by_track[:-1]] == tracks[by_track[1:]]
    return by_track[:-1][same_track], by_track[1:][same_track]


def _sort(first_edges: trace.Indices, later: trace.Indices, is_optional: trace.Mask) -> trace.Indices:
    """Return each node's place by Kahn's algorithm, lowest node first. A node in or behind a circle gets -1.

    Optional edges can form a circle if they held in different cycles, or if clocks were off. A node that lacks only
    optional edges is therefore queued too, behind all others. The waiting that this cuts off is left unexplained.
    """
    count = len(first_edges) - 1
    unmet = np.bincount(later, minlength=count)
    unmet_required = np.bincount(later[~is_optional], minlength=count)
    queue = [node + count if unmet[node] else node for node in range(count) if not unmet_required[node]]
    heapq.heapify(queue)
    places = np.full(count, -1)
    place = 0
    while queue:
        node = heapq.heappop(queue) % count
        if places[node] >= 0:
            continue
        places[node] = place
        place += 1
        for edge in range(first_edges[node], first_edges[node + 1]):
            successor = later[edge]
            unmet[successor] -= 1
            if not is_optional[edge]:
                unmet_required[successor] -= 1
            if not unmet_required[successor]:
                heapq.heappush(queue, successor + count if unmet[successor] else successor)
    return places


_sorted = jit.on_first_use(_sort)
